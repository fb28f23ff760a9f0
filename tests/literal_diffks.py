"""Equations 1-20 of the DiffKS paper, one turn, one sentence and one word at a time, on a model's own weights.

It shares nothing with the model or the processor but the weights and the vocabulary. Texts are lower-case words with
spaces between them. Equations 16 and 17 take CopyNet's form, which sums each position's exponentiated score.
"""

import torch


class LiteralDiffKS:
    def __init__(self, model, vocabulary):
        self.config = model.config
        self.weights = dict(model.named_parameters())
        self.vocabulary = vocabulary

    def e(self, word):
        return self.weights["embeddings.weight"][self.vocabulary.get(word, self.vocabulary["<unk>"])]

    def linear(self, name, x):
        return self.weights[f"{name}.weight"] @ x + self.weights.get(f"{name}.bias", 0)

    def gru(self, name, h, x, direction=""):
        w_i, w_h, b_i, b_h = (
            self.weights[f"{name}.{kind}_l0{direction}"] for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        (x_r, x_z, x_n), (h_r, h_z, h_n) = (w_i @ x + b_i).chunk(3), (w_h @ h + b_h).chunk(3)
        r, z = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
        return (1 - z) * torch.tanh(x_n + r * h_n) + z * h

    def bigru(self, name, inputs):
        forward, backward = [torch.zeros(self.config.encoder_size)], [torch.zeros(self.config.encoder_size)]
        for x, x_from_end in zip(inputs, reversed(inputs), strict=True):
            forward.append(self.gru(name, forward[-1], x))
            backward.insert(0, self.gru(name, backward[0], x_from_end, "_reverse"))
        states = [torch.cat(pair) for pair in zip(forward[1:], backward[:-1], strict=True)]
        return states, torch.cat([forward[-1], backward[0]])

    def diff(self, x, y):
        return torch.tanh(self.linear("selector.difference.dense", torch.cat([x - y, x * y])))  # (6)

    def attend(self, query, key):
        hidden = self.linear("selector.attention.query", query) + self.linear("selector.attention.key", key)
        return self.linear("selector.attention.v", torch.tanh(hidden))[0]

    def beta(self, h_c, h_k, selected):
        config = self.config
        if not config.differential_selector:
            return torch.stack([h_c @ h for h in h_k])  # (8)
        r, _ = self.bigru("selector.comparison", h_k)  # (3)
        previous = selected[::-1][: config.history_turns]
        lambdas = (config.history_weights or [1] * config.history_turns)[: len(previous)]
        lambdas = [weight / sum(lambdas) for weight in lambdas]  # (5)
        beta = []
        for h_k_i, r_i in zip(h_k, r, strict=True):
            o_i = torch.zeros_like(r_i)
            for weight, h in zip(lambdas, previous, strict=True):
                o_i = o_i + weight * self.diff(h, r_i)  # (4)
            if config.selection == "fused":
                beta.append(self.attend(h_c, torch.cat([h_k_i, o_i])))  # (7)
            else:
                contextual = h_c @ h_k_i if config.contextual_selector else torch.tensor(0.0)  # (8)
                differential = self.attend(previous[0], torch.cat([r_i, o_i])) if previous else 0  # (9)
                beta.append(contextual + differential)  # (10)
        return torch.stack(beta)

    def distribution(self, s_t, k, h_k_words):
        phi_g = self.linear("decoder.vocabulary", s_t)  # (15)
        mass = {word: phi_g[index].exp() for word, index in self.vocabulary.items()}
        for word, h in zip(k, h_k_words, strict=False):
            mass[word] = mass.get(word, 0) + (s_t @ torch.tanh(self.linear("decoder.copy_key", h))).exp()  # (16)
        z = torch.stack(list(mass.values())).sum()
        return {word: value / z for word, value in mass.items()}  # (17)

    def turns(self, dialogue):
        """For each turn: beta, the gold index, the reply, and a function from the words so far to the next's odds."""
        said, selected = [], []
        for message in dialogue["messages"]:
            if message["role"] == "assistant":
                c = [word for words in said[-3:] for word in [*words, "</s>"]] or ["</s>"]
                _, h_c = self.bigru("context_encoder", [self.e(word) for word in c])  # (1)
                documents = message.get("documents", dialogue["documents"])
                k = [[], *(sentence.split() for document in documents for sentence in document["sentences"])]
                encoded = [self.bigru("knowledge_encoder", [self.e(w) for w in k_i or ["</s>"]]) for k_i in k]  # (2)
                gold = k.index(message["knowledge"][0]["sentence"].split()) if message["knowledge"] else 0
                h_k_words, h_k = encoded[gold]  # (12), with the gold choice

                def next_word(y, h_c=h_c, h_k=h_k, words=k[gold], h_k_words=h_k_words):
                    s_t = self.linear("decoder.initial", torch.cat([h_c, h_k]))  # (14)
                    for word in ["<s>", *y]:
                        s_t = self.gru("decoder.gru", s_t, torch.cat([self.e(word), h_k]))  # (13)
                    return self.distribution(s_t, words, h_k_words)

                yield self.beta(h_c, [h for _, h in encoded], selected), gold, message["content"].split(), next_word
                selected.append(h_k)
            said.append(message["content"].split())

    def loss(self, dialogue):
        nll = ks = 0
        for beta, gold, y, next_word in self.turns(dialogue):
            ks = ks - torch.softmax(beta, 0)[gold].log()  # (11), (19)
            for t, word in enumerate([*y, "</s>"]):
                p = next_word(y[:t])
                nll = nll - p.get(word, p["<unk>"]).log()  # (18)
        return nll + self.config.selection_loss_weight * ks  # (20)

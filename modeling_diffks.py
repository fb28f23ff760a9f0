"""DiffKS (Zheng, Cao, Jiang and Huang, 2020): knowledge selection that knows how candidates differ from past choices.

Equation numbers are the paper's. A batch is a flat list of turns, from any number of dialogues, which index one
table of distinct sentences: so each sentence is encoded once, and all turns are computed together.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel, initialization
from transformers.utils import ModelOutput, can_return_tuple

from .checkpoint import CompleteCheckpointMixin
from .configuration_kgd import DiffKSConfig, RecurrentConfig
from .recurrence import ABSENT, BiGRU, Encoding, Layout, Linear, full_precision, kernels, pack_words
from .selecting import Scored

_VOCABULARY_BLOCKS = 20
CONTEXT_MESSAGES = 3
COSINE_SCALE = 12.0
"""Turns cosines into logits."""
_MESSAGE_WEIGHTS = (0.3, 0.3, 1.0)
_SHARPNESS = 20.0
_PATTERNS = 16
# Adam moves every weight at about one rate, so gains set how fast each part learns beside the selectors.
_SUMMARY_GAIN, _CORRECTION_GAIN, _WEIGHT_GAIN, _PATTERN_GAINS = 16.0, 0.1, 20.0, (4.0, 5.0)


class Difference(nn.Module):
    """Equations 4-6: how each candidate differs from the last M selections. It is zero at the first turn."""

    def __init__(self, config: DiffKSConfig) -> None:
        super().__init__()
        self.weights = config.history_weights or [1.0] * config.history_turns
        self.dense = Linear(4 * config.encoder_size, 2 * config.encoder_size)

    def forward(self, previous: Tensor, exists: Tensor, candidates: Tensor) -> Tensor:
        """`(pairs, M, size)`, `(pairs, M)` and `(pairs, size)` give `(pairs, size)`."""
        weights = exists * torch.tensor(self.weights).to(exists.device, non_blocking=exists.is_cuda)
        weights = weights / weights.sum(-1, keepdim=True).clamp(min=torch.finfo(weights.dtype).tiny)
        candidates = candidates[:, None]
        differences = self.dense(torch.cat([previous - candidates, previous * candidates], dim=-1)).tanh()
        return (weights[..., None].to(differences.dtype) * differences).sum(1)


class AdditiveAttention(nn.Module):
    """Equations 7 and 9: `v . tanh(W_que query + W_key key)`."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.query = Linear(size, size, bias=False)
        self.key = Linear(2 * size, size, bias=False)
        self.v = Linear(size, 1, bias=False)

    def forward(self, queries: Tensor, keys: Tensor, turn: Tensor) -> Tensor:
        """`(turns, size)`, `(pairs, 2 * size)` and each pair's turn give `(pairs,)`."""
        return self.v((functional.embedding(turn, self.query(queries)) + self.key(keys)).tanh())[:, 0]


class KnowledgeSelector(nn.Module):
    """Equations 3-10, computed on the (turn, candidate) pairs that exist, so that padding costs nothing."""

    def __init__(self, config: DiffKSConfig) -> None:
        super().__init__()
        self.config = config
        if config.differential_selector:
            self.comparison = BiGRU(2 * config.encoder_size, config.encoder_size)
            self.difference = Difference(config)
            self.attention = AdditiveAttention(2 * config.encoder_size)

    def forward(
        self, context: Tensor, sentences: Tensor, candidates: Tensor, previous: Tensor, layout: Layout
    ) -> Tensor:
        """Returns beta, `(turns, candidates)`, with `-inf` for padding."""
        turn, position = layout["turn"], layout["position"]
        knowledge = functional.embedding(candidates[turn, position], sentences)
        scores = torch.zeros(len(turn), device=turn.device)
        if self.config.differential_selector:
            compared = self.comparison(sentences, layout.packed("pools")).at(layout["pool"], position)
            earlier, exists = functional.embedding(previous.clamp(min=0), sentences), previous != ABSENT
            difference = self.difference(earlier.index_select(0, turn), exists[turn], compared)
            if self.config.selection == "fused":
                scores = scores + self.attention(context, torch.cat([knowledge, difference], dim=-1), turn)
            else:
                differential = self.attention(earlier[:, 0], torch.cat([compared, difference], dim=-1), turn)
                scores = scores + differential * exists[turn, 0]
        if self.config.selection == "disentangled" and self.config.contextual_selector:
            products = (functional.embedding(turn, context).float() * knowledge.float()).sum(-1)  # Equation 8
            scores = scores + self.config.match_scale * products
        return scores.new_full(candidates.shape, -torch.inf).index_put((turn, position), scores)


class Surroundings(nn.Module):
    """Scores a candidate by where each message points among its neighbours, and not by what any of them says.

    So what it learns, such as to go on from the sentence that the last reply used, holds in other documents too.
    """

    def __init__(self, neighbours: int) -> None:
        super().__init__()
        self.patterns = Linear(2 * CONTEXT_MESSAGES * (2 * neighbours + 1), _PATTERNS)
        self.weights = nn.Parameter(torch.empty(_PATTERNS))
        self.neighbours = neighbours

    def forward(self, cosines: Tensor, exists: Tensor) -> Tensor:
        """Both are `(turns, messages, candidates)`. What does not exist has a cosine of 0."""
        shares = (_SHARPNESS * cosines).masked_fill(~exists, torch.finfo(cosines.dtype).min).softmax(-1) * exists
        padded = functional.pad(torch.cat([cosines, shares], dim=1), (self.neighbours, self.neighbours))
        windows = padded.unfold(2, 2 * self.neighbours + 1, 1).transpose(1, 2).flatten(2)
        before, after = _PATTERN_GAINS
        return after * (self.patterns(before * windows).relu() @ self.weights) * exists.any(1)


class VectorReader(nn.Module):
    """Not in the paper: reads a frozen sentence encoder's unit vectors, in place of equations 1 and 2.

    It projects them into summaries, and scores each candidate's similarity to the context at their full size.
    That starts as a weighted sum of cosines with the last three messages, and learns a correction.
    """

    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        given, size = config.sentence_encoder_size, 2 * config.encoder_size
        assert given
        self.rate = config.dropout
        self.context = Linear(CONTEXT_MESSAGES * given, size, bias=False)
        self.knowledge = Linear(given, size, bias=False)
        self.empty = nn.Parameter(torch.empty(size))
        self.correction = nn.Parameter(torch.empty(given, CONTEXT_MESSAGES * given))
        self.message_weights = nn.Parameter(torch.empty(CONTEXT_MESSAGES, 1))
        self.surroundings = Surroundings(config.neighbours) if config.neighbours else None

    def start_from_cosines(self) -> None:
        for parameter in (self.empty, self.correction, self.message_weights):
            initialization.zeros_(parameter)
        if self.surroundings is not None:
            initialization.zeros_(self.surroundings.weights)

    def forward(self, messages: Tensor, sentences: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The contexts' and the sentences' summaries, and the similarities, `(turns, candidates)`.

        `messages` are `(turns, 3, size)` and `sentences` are `(sentences, size)`. An empty text's vector is zero.
        """
        messages, sentences = messages.to(self.empty.dtype), sentences.to(self.empty.dtype)
        rows, is_sentence = candidates.clamp(min=0), sentences.any(1)
        exists = messages.any(2, keepdim=True) & ((candidates >= 0) & is_sentence[rows])[:, None]
        cosines = (messages @ sentences.T).gather(2, rows[:, None].expand_as(exists)) * exists
        by_cosines = _WEIGHT_GAIN * (self.message_weights * cosines).sum(1)
        if self.surroundings is not None:
            by_cosines = by_cosines + self.surroundings(cosines, exists)

        messages, sentences = (
            kernels().dropout(each, self.rate if self.training else 0.0) for each in (messages, sentences)
        )
        query = (messages * messages.new_tensor(_MESSAGE_WEIGHTS)[:, None]).sum(1)
        query = query + _CORRECTION_GAIN * functional.linear(messages.flatten(1), self.correction)
        similarity = COSINE_SCALE * (query @ sentences.T).gather(1, rows) + by_cosines

        knowledge = self.knowledge(sentences)
        knowledge = knowledge.where(is_sentence[:, None], self.empty.to(knowledge.dtype))
        return _SUMMARY_GAIN * self.context(messages.flatten(1)), _SUMMARY_GAIN * knowledge, similarity.float()


@dataclass
class Source:
    """Each turn's knowledge: its `summary`, and the `ids` and copy `keys` of its words where `mask` is set."""

    summary: Tensor
    ids: Tensor
    keys: Tensor
    mask: Tensor

    def __getitem__(self, rows: Tensor) -> "Source":
        return Source(self.summary[rows], self.ids[rows], self.keys[rows], self.mask[rows])


class CopyDecoder(nn.Module):
    """Equations 13-17, in log space. As in CopyNet, a word's copy scores are added after exponentiating."""

    def __init__(self, config: RecurrentConfig, copies: bool) -> None:
        super().__init__()
        size = 2 * config.encoder_size
        self.initial = Linear(2 * size, config.decoder_size)
        self.gru = nn.GRU(config.embedding_size + size, config.decoder_size, batch_first=True)
        self.vocabulary = Linear(config.decoder_size, config.vocab_size)
        if copies:
            self.copy_key = Linear(size, config.decoder_size)

    def start(self, context: Tensor, source: Source) -> Tensor:
        """Equation 14."""
        return self.initial(torch.cat([context, source.summary], dim=-1))

    def forward(self, embedded: Tensor, state: Tensor, source: Source) -> tuple[Tensor, Tensor]:
        """Equations 13 and 16: the states `(turns, steps, size)` and copy scores `(turns, steps, source words)`."""
        inputs = torch.cat([embedded, source.summary[:, None].expand(-1, embedded.shape[1], -1)], dim=-1)
        with full_precision():
            states, _ = self.gru(inputs, state[None].to(inputs.dtype).contiguous())
        copy = (states @ source.keys.to(states.dtype).mT).float()
        return states, copy.masked_fill(~source.mask[:, None], torch.finfo(copy.dtype).min)

    def log_prob(self, states: Tensor, copy: Tensor, source_ids: Tensor, words: Tensor) -> Tensor:
        """Equations 15 and 17 for the given `words`, one a row of the other arguments."""
        generated, total = kernels().pick_and_total(
            self.vocabulary(states).float(), self._in_vocabulary(words[:, None])
        )
        normaliser = torch.logaddexp(total, copy.logsumexp(-1))
        return self._word_scores(generated, copy, source_ids, words[:, None])[:, 0] - normaliser

    def best_word(self, states: Tensor, copy: Tensor, source_ids: Tensor, banned: list[int]) -> Tensor:
        """The argmax of equation 17, which is the vocabulary's best word or one of the source's."""
        # A few rows against a matrix that outgrows the CPU's cache multiply twice as fast block by block.
        blocks = self.vocabulary.weight.unflatten(0, (math.gcd(self.vocabulary.out_features, _VOCABULARY_BLOCKS), -1))
        products = torch.bmm(states.expand(len(blocks), -1, -1), blocks.mT)
        generate = products.transpose(0, 1).flatten(1).float().add_(self.vocabulary.bias)
        generate[:, banned] = -torch.inf
        words = torch.cat([generate.max(-1, keepdim=True).indices, source_ids], dim=1)
        scores = self._word_scores(generate.gather(1, self._in_vocabulary(words)), copy, source_ids, words)
        return words.gather(1, scores.argmax(-1, keepdim=True))[:, 0]

    def _in_vocabulary(self, words: Tensor) -> Tensor:
        return words.clamp(max=self.vocabulary.out_features - 1)

    def _word_scores(self, generated: Tensor, copy: Tensor, source_ids: Tensor, words: Tensor) -> Tensor:
        """The log of equation 17's numerator for `(rows, n)` words. Those past the vocabulary can only be copied."""
        never = torch.finfo(copy.dtype).min
        generated = generated.masked_fill(words >= self.vocabulary.out_features, never)
        copied = torch.where(words[..., None] == source_ids[:, None], copy[:, None], never)
        return torch.cat([generated[..., None], copied], dim=-1).logsumexp(-1)


@dataclass
class Reading:
    """A batch's `inputs`, and the summaries of its `contexts` and `sentences`.

    A sentence encoder adds each candidate's `similarity` to the context. A GRU adds its encoding of the `words`.
    """

    inputs: Mapping[str, Any]
    contexts: Tensor
    sentences: Tensor
    similarity: Tensor | float = 0.0
    words: Encoding | None = None

    def summaries(self, rows: Tensor) -> Tensor:
        """Those of rows of the table. `ABSENT` has an arbitrary one."""
        return functional.embedding(rows.clamp(min=0), self.sentences)

    def restrict(self, logits: Tensor) -> Tensor:
        """Rules out padding, and the candidates that may not be chosen."""
        allowed, mask = self.inputs["candidates"] != ABSENT, self.inputs.get("candidate_mask")
        return logits.masked_fill(~(allowed if mask is None else allowed & mask), -torch.inf)


@dataclass
class DiffKSOutput(ModelOutput):
    """
    Args:
        loss: With `labels`: equation 20, divided by the number of labelled turns.
        selection_logits: `(turns, candidates)`, beta. Column 0 is no knowledge, and padding is `-inf`.
        reply_log_probs: `(turns, reply words)`, with `labels`: each word's log probability, 0 where there is none.
        sequences: `(turns, 1 + reply words)`, from `generate`: the chosen candidate's number, then the reply.
        turn_losses: `(turns,)`, with `labels`: equation 20 for each turn.
    """

    loss: Tensor | None = None
    selection_logits: Tensor | None = None
    reply_log_probs: Tensor | None = None
    sequences: Tensor | None = None
    turn_losses: Tensor | None = None


class RecurrentModel(CompleteCheckpointMixin, PreTrainedModel):
    """The encoders and the decoder. A subclass says how a sentence is selected, and what else it learns from."""

    config: RecurrentConfig
    main_input_name = "context_ids"
    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True
    gradient_checkpointing = False

    def __init__(self, config: RecurrentConfig, selector: nn.Module | None, copies: bool = True) -> None:
        super().__init__(config)
        self.copies = copies and not config.selection_only
        reads_words = not config.sentence_encoder_size
        if reads_words or not config.selection_only:
            self.embeddings = nn.Embedding(config.vocab_size, config.embedding_size)
        self.dropout = nn.Dropout(config.dropout)
        if reads_words:
            self.context_encoder = BiGRU(config.embedding_size, config.encoder_size)
        else:
            self.vectors = VectorReader(config)
        if reads_words or self.copies:
            self.knowledge_encoder = BiGRU(config.embedding_size, config.encoder_size)
        self.selector: Any = selector
        if not config.selection_only:
            self.decoder = CopyDecoder(config, copies)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """The paper's standard normal for embeddings, and PyTorch's usual ranges for the rest."""
        if isinstance(module, nn.Embedding):
            initialization.normal_(module.weight)
        elif isinstance(module, VectorReader):
            module.start_from_cosines()
        elif isinstance(module, nn.GRU | nn.GRUCell | nn.Linear):
            bound = (module.in_features if isinstance(module, nn.Linear) else module.hidden_size) ** -0.5
            for parameter in module.parameters():
                initialization.uniform_(parameter, -bound, bound)

    def get_input_embeddings(self) -> nn.Embedding | None:
        return getattr(self, "embeddings", None)

    def known(self, ids: Tensor) -> Tensor:
        """With the unknown word for those that can only be copied."""
        return ids.where(ids < self.config.vocab_size, self.config.unk_token_id)

    def _encode(self, encoder: BiGRU, words: Tensor, rows: PackedSequence) -> Encoding:
        rate = self.config.dropout if self.training else 0.0
        return self._checkpointed(encoder, self.embeddings(self.known(words)), rows, rate)

    def _checkpointed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.gradient_checkpointing and self.training:
            return checkpoint(function, *arguments, use_reentrant=False)
        return function(*arguments)

    def laid_out(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """With their `layout`, which a trainer's collator has already added."""
        return inputs if "layout" in inputs else {**inputs, "layout": Layout.of(inputs, self.config)}

    def read(self, inputs: Mapping[str, Any]) -> Reading:
        if bool(self.config.sentence_encoder_size) != ("knowledge_vectors" in inputs):
            raise ValueError("The processor must have a sentence_encoder if, and only if, the model was made for one.")
        inputs = self.laid_out(inputs)
        if self.config.sentence_encoder_size:
            return Reading(
                inputs, *self.vectors(inputs["context_vectors"], inputs["knowledge_vectors"], inputs["candidates"])
            )
        layout = inputs["layout"]
        contexts = self._encode(self.context_encoder, layout["context_words"], layout.packed("context")).summary
        words = self._encode(self.knowledge_encoder, layout["knowledge_words"], layout.packed("knowledge"))
        return Reading(inputs, contexts, words.summary, words=words)

    def select(self, reading: Reading) -> Tensor:
        """`(turns, candidates)`: each one's logit, from what is known before the reply."""
        raise NotImplementedError

    def source(self, reading: Reading, logits: Tensor, turns: Tensor, chosen: Tensor) -> Source:
        """Equation 12: what the replies of these `turns` are written from. The empty sentence has nothing to copy."""
        sentence = reading.inputs["candidates"][turns, chosen]
        if not self.copies:
            return self.without_words(reading.summaries(sentence))
        ids = reading.inputs["knowledge_ids"][sentence]
        if reading.words is None:
            encoding = self._encode(self.knowledge_encoder, *pack_words(ids, self.config.pad_token_id))
            states = encoding.states(torch.arange(len(ids), device=ids.device))
        else:
            states = reading.words.states(sentence)
        ids = ids[:, : states.shape[1]]
        mask = (ids != self.config.pad_token_id) & (chosen[:, None] != 0)
        return Source(reading.summaries(sentence), ids, self.decoder.copy_key(states).tanh(), mask)

    def without_words(self, summary: Tensor) -> Source:
        """A source from which nothing can be copied."""
        mask = summary.new_zeros(len(summary), 1, dtype=torch.bool)
        return Source(summary, mask.long(), summary.new_zeros(len(summary), 1, self.config.decoder_size), mask)

    def learn(self, reading: Reading, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each turn's loss apart from its reply's, and its reply's log probabilities, from the labelled sentence."""
        selection_loss = functional.cross_entropy(logits, labels[:, 0], reduction="none")  # Equations 11 and 19
        return self.config.selection_loss_weight * selection_loss, self.from_gold(reading, logits, labels)

    def from_gold(self, reading: Reading, logits: Tensor, labels: Tensor) -> Tensor:
        if self.config.selection_only:
            return logits.new_zeros(len(logits), 0)
        turns = torch.arange(len(labels), device=labels.device)
        return self.reply_log_probs(reading, self.source(reading, logits, turns, labels[:, 0].clamp(min=0)), labels)

    def reply_log_probs(self, reading: Reading, source: Source, labels: Tensor) -> Tensor:
        """`(turns, reply words)`, with 0 where there is no word."""
        words = labels[:, 1:] if self.copies else self.known(labels[:, 1:])
        inputs = self.embeddings(self.known(functional.pad(words.clamp(min=0), (1, 0), value=self.config.bos_token_id)))
        states, copy = self.decoder(self.dropout(inputs), self.decoder.start(reading.contexts, source), source)
        turn, step = (reading.inputs["layout"][name] for name in ("reply_turn", "reply_step"))
        targets = states[turn, step], copy[turn, step], source.ids[turn], words[turn, step]
        log_probs = self._checkpointed(self.decoder.log_prob, *targets)
        return log_probs.new_zeros(words.shape).index_put((turn, step), log_probs)

    @can_return_tuple
    def forward(
        self,
        context_ids: Tensor,
        knowledge_ids: Tensor,
        candidates: Tensor,
        previous: Tensor,
        candidate_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **more: Tensor,
    ) -> DiffKSOutput:
        """Scores the candidates and, given `labels`, the reply from the labelled sentence.

        Args:
            context_ids: `(turns, words)`, the last three messages.
            knowledge_ids: `(sentences, words)`, each distinct sentence. A sentence's n-th word outside the vocabulary
                has the id `vocab_size + n`, under which it can be copied.
            candidates: `(turns, candidates)`, rows of `knowledge_ids`: the empty sentence, then the pool in order.
            previous: `(turns, M)`, the rows of the earlier selections, newest first.
            candidate_mask: `(turns, candidates)`, the candidates that may be chosen. All by default.
            labels: `(turns, 1 + reply words)`, the gold candidate's number and then the reply, padded with -100.
            **more: With a sentence encoder, `context_vectors`, `(turns, 3, size)`, and `knowledge_vectors`,
                `(sentences, size)`.
        """
        inputs = {"context_ids": context_ids, "knowledge_ids": knowledge_ids, "candidates": candidates}
        rest = {"previous": previous, "candidate_mask": candidate_mask, "labels": labels}
        reading = self.read({**inputs, **rest, **more})
        logits = reading.restrict(self.select(reading))
        if labels is None:
            return DiffKSOutput(selection_logits=logits)

        other_losses, log_probs = self.learn(reading, logits, labels)
        is_labelled = labels[:, 0] != -100
        losses = (other_losses - log_probs.sum(1)).where(is_labelled, 0)  # Equations 18 and 20
        return DiffKSOutput(
            loss=losses.sum() / is_labelled.sum().clamp(min=1),
            selection_logits=logits,
            reply_log_probs=log_probs.detach(),
            turn_losses=losses,
        )

    @torch.no_grad()
    def generate(
        self,
        context_ids: Tensor,
        knowledge_ids: Tensor,
        candidates: Tensor,
        previous: Tensor,
        candidate_mask: Tensor | None = None,
        labels: Tensor | None = None,
        max_new_tokens: int | None = None,
        return_dict_in_generate: bool = False,
        **options: Any,
    ) -> Tensor | DiffKSOutput:
        """Selects, then decodes greedily, never writing the unknown word. `labels` are ignored.

        Returns `DiffKSOutput.sequences`, or with `return_dict_in_generate` the whole output.
        """
        more = {name: options.pop(name) for name in list(options) if isinstance(options[name], Tensor)}
        inputs = {"context_ids": context_ids, "knowledge_ids": knowledge_ids, "candidates": candidates, **more}
        logits, write = self.score({**inputs, "previous": previous, "candidate_mask": candidate_mask})
        sequences = write(torch.arange(len(logits), device=logits.device), logits.argmax(-1), max_new_tokens, **options)
        return DiffKSOutput(selection_logits=logits, sequences=sequences) if return_dict_in_generate else sequences

    def score(self, inputs: Mapping[str, Any]) -> Scored:
        """Scores the candidates, and keeps the encoders' states for writing."""
        reading = self.read(inputs)
        logits = reading.restrict(self.select(reading))

        def write(turns: Tensor, chosen: Tensor, max_new_tokens: int | None = None, **options: Any) -> Tensor:
            greedy = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1}
            if unsupported := [name for name, value in options.items() if (name, value) not in greedy.items()]:
                name = type(self).__name__.removesuffix("Model")
                raise ValueError(f"{name} decodes greedily, and takes max_new_tokens but not {unsupported[0]}.")
            limit = self.config.max_reply_tokens if max_new_tokens is None else max_new_tokens
            if self.config.selection_only:
                return chosen[:, None]
            return self._write(reading.contexts[turns], self.source(reading, logits, turns, chosen), chosen, limit)

        return Scored(logits, write)

    def _write(self, context: Tensor, source: Source, chosen: Tensor, limit: int) -> Tensor:
        config = self.config
        source.ids = source.ids.where(source.mask, config.pad_token_id)
        state, word = self.decoder.start(context, source), torch.full_like(chosen, config.bos_token_id)
        banned = [config.pad_token_id, config.unk_token_id, config.bos_token_id]
        columns, active = [chosen], torch.arange(len(chosen), device=chosen.device)
        while len(active) and len(columns) <= limit:
            states, copy = self.decoder(self.embeddings(self.known(word[:, None])), state, source)
            word = self.decoder.best_word(states[:, 0], copy[:, 0], source.ids, banned)
            columns.append(torch.full_like(chosen, config.pad_token_id).index_put((active,), word))
            state, going = states[:, 0], word != config.eos_token_id
            if not going.all():
                active, word, state, source = active[going], word[going], state[going], source[going]
        return torch.stack(columns, dim=1)


class DiffKSModel(RecurrentModel):
    """Takes the inputs that `DiffKSProcessor` makes. It scores the whole pool, so its `ranker` is `None`.

    Example:
        >>> model = DiffKSModel.from_pretrained("runs/diffks")
        >>> loss = model(**model.processor(dialogue)).loss
    """

    config: DiffKSConfig
    config_class = DiffKSConfig

    def __init__(self, config: DiffKSConfig) -> None:
        super().__init__(config, KnowledgeSelector(config))

    def select(self, reading: Reading) -> Tensor:
        previous = reading.inputs["previous"]
        if previous.shape[1] != self.config.history_turns:
            raise ValueError(
                f"The processor's history_turns is {previous.shape[1]}, and the model's {self.config.history_turns}."
            )
        candidates, layout = reading.inputs["candidates"], reading.inputs["layout"]
        beta = self.selector(reading.contexts, reading.sentences, candidates, previous, layout)
        return beta + reading.similarity if self.config.contextual_selector else beta

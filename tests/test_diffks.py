import pytest
import torch
from literal_diffks import LiteralDiffKS
from strategies import up_to_each_reply

import kgd
from kgd.processing_diffks import word_tokenizer
from kgd.recurrence import BiGRU, Layout


def user(content):
    return {"role": "user", "content": content}


def labelled(content, sentence=None, **fields):
    return {"role": "assistant", "content": content, "knowledge": [{"sentence": sentence}] * bool(sentence), **fields}


POOL = ["tea is from zanzibar or zanzibar", "it is the tea", "bees make quux from the moon and zork", "yes"]
DIALOGUES = [
    {
        "documents": [{"sentences": POOL[:3]}, {"sentences": POOL[3:]}],
        "messages": [
            user("where is tea from"),
            labelled("from zanzibar", POOL[0]),
            user("thanks"),
            labelled("you are xyzzy"),
            user("and bees"),
            user("what do they make"),
            labelled("zork and the quux", POOL[2]),
            labelled("it is tea", "it has three", documents=[{"sentences": [POOL[1], "it has three"]}]),
            user("is it"),
            labelled("yes yes", POOL[3]),
        ],
    },
    {
        "documents": [{"sentences": [POOL[1], "the moon has no water"]}],
        "messages": [labelled("the moon", "the moon has no water"), user("no"), labelled("it is", POOL[1])],
    },
]
TURNS = [turn for dialogue in DIALOGUES for turn in up_to_each_reply(dialogue)]
VARIANTS = [
    *({"selection": kind, "history_turns": turns} for kind in ("fused", "disentangled") for turns in (1, 2, 3)),
    {"selection": "fused", "history_turns": 3, "history_weights": [0.6, 0.3, 0.1], "selection_loss_weight": 0.3},
    {"selection": "disentangled", "differential_selector": False},
    {"selection": "disentangled", "contextual_selector": False},
]


@pytest.mark.parametrize("packs_on", [(), ("cpu",)], ids=["by-step", "packed-as-on-cuda"])
@pytest.mark.parametrize("settings", VARIANTS, ids=lambda settings: "-".join(map(str, settings.values())))
def test_scores_loss_and_gradients_match_the_literal_equations(new_diffks, monkeypatch, settings, packs_on):
    monkeypatch.setattr(BiGRU, "packs_on", packs_on)
    model, processor = new_diffks(**settings)
    literal = LiteralDiffKS(model, processor.tokenizer.get_vocab())
    output = model(**processor(TURNS))

    betas = [beta for dialogue in DIALOGUES for beta, *_ in literal.turns(dialogue)]
    for logits, beta in zip(output.selection_logits, betas, strict=True):
        torch.testing.assert_close(logits[: len(beta)], beta, atol=1e-5, rtol=1e-4)
        assert logits[len(beta) :].isneginf().all()
    loss = sum(map(literal.loss, DIALOGUES)) / len(TURNS)
    torch.testing.assert_close(output.loss, loss)
    names, parameters = zip(*model.named_parameters(), strict=True)
    fast, slow = (dict(zip(names, torch.autograd.grad(x, parameters), strict=True)) for x in (output.loss, loss))
    torch.testing.assert_close(fast, slow, atol=1e-5, rtol=1e-3)
    assert [name for name, gradient in fast.items() if not gradient.any()] == []


@pytest.mark.parametrize("copying", [False, True])
def test_greedy_decoding_takes_the_literal_distributions_best_word(new_diffks, copying):
    model, processor = new_diffks()
    with torch.no_grad():
        model.decoder.vocabulary.bias += -5 if copying else 5
    literal = LiteralDiffKS(model, processor.tokenizer.get_vocab())
    inputs = processor(TURNS, select=False)
    replies = processor.decode(model.generate(**inputs, max_new_tokens=4), inputs)

    expected = []
    for *_, next_word in (turn for dialogue in DIALOGUES for turn in literal.turns(dialogue)):
        words = []
        while len(words) < 4 and "</s>" not in words:
            odds = {word: p for word, p in next_word(words).items() if word not in ("<unk>", "<pad>", "<s>")}
            words.append(max(odds, key=odds.get))
        expected.append("".join(words).removesuffix("</s>"))
    assert [reply["content"].lower().replace(" ", "") for reply in replies] == expected
    assert ("zanzibar" in expected[0]) == copying


@pytest.mark.parametrize("selection", ["fused", "disentangled"])
def test_padding_and_batch_company_change_nothing(new_diffks, sample, selection):
    model, processor = new_diffks(selection=selection, history_turns=2)
    turns = [*TURNS, *sample[:3]]
    inputs = processor(turns)
    together, replies = model(**inputs), processor.decode(model.generate(**inputs, max_new_tokens=8), inputs)
    for row, turn in enumerate(turns):
        inputs = processor(turn)
        alone = model(**inputs)
        for name in ("selection_logits", "reply_log_probs"):
            torch.testing.assert_close(together[name][row, : alone[name].shape[1]], alone[name][0])
        assert processor.decode(model.generate(**inputs, max_new_tokens=8), inputs) == [replies[row]]


def test_with_its_layout_a_training_step_reads_no_value_back(new_diffks, monkeypatch):
    """A meta tensor has no values to read."""
    monkeypatch.setattr(BiGRU, "packs_on", ("meta",))
    model, processor = new_diffks()
    inputs = processor(TURNS)
    layout = Layout.of(inputs, model.config).to("meta")
    model.to("meta").train()(**inputs.to("meta"), layout=layout).loss.backward()


def test_a_sentence_is_encoded_once_a_batch(new_diffks):
    _, processor = new_diffks()
    assert len(processor(TURNS)["knowledge_ids"]) == len({"", *POOL, "it has three", "the moon has no water"})


def test_every_parameter_is_initialised(new_diffks):
    model, _ = new_diffks()
    with torch.device("meta"):
        empty = kgd.DiffKSModel(model.config)
    empty.to_empty(device="cpu")
    with torch.no_grad():
        for parameter in empty.parameters():
            parameter.fill_(torch.nan)
    for module in empty.modules():
        module._is_hf_initialized = False
    empty.initialize_weights()
    assert [name for name, parameter in empty.named_parameters() if not parameter.std() > 0] == []


def test_first_turns_alone_still_reach_every_parameter(new_diffks):
    model, processor = new_diffks(selection="disentangled")
    model.train()(**processor({"documents": [], "messages": [user("hi"), labelled("yes")]})).loss.backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_survives_huge_scores(new_diffks, dtype, autocast):
    model, processor = new_diffks()
    with torch.no_grad():
        model.decoder.vocabulary.weight *= 200
    inputs = processor(TURNS)
    exact = model(**inputs).loss
    with torch.autocast("cpu", dtype, enabled=autocast):
        loss = (model if autocast else model.to(dtype))(**inputs).loss
        assert len(model.generate(**inputs, max_new_tokens=3)) == len(TURNS)
    loss.backward()
    assert loss.item() == pytest.approx(exact.item(), rel=0.05)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_tiny_model_overfits_and_copies_a_word_it_has_never_seen():
    def dialogue(name, place, question):
        sentences = [f"The river is called {name}.", f"Its source, they say, is in {place}."]
        answer = [f"It's {name}, I think.", f"It starts in {place}."][question]
        asked = ["What is it called?", "Where does it start?"][question]
        return {
            "documents": [{"sentences": sentences}],
            "messages": [user(asked), labelled(answer, sentences[question])],
        }

    known = "the river is called . its source , they say in it 's i think starts what ? where does start"
    processor = kgd.DiffKSProcessor(word_tokenizer(known.split()))
    torch.manual_seed(0)
    config = kgd.DiffKSConfig(
        vocab_size=len(processor.tokenizer), embedding_size=16, encoder_size=16, decoder_size=32, dropout=0.1
    )
    model = kgd.DiffKSModel(config).train()
    inputs = processor([dialogue("Severn", "Wales", question) for question in (0, 1)])
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(80):
        model(**inputs).loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    chat = kgd.KnowledgeGroundedDialoguePipeline(model.eval(), processor=processor)
    for question in (0, 1):
        unseen = dialogue("McKenzie", "Oregon", question)
        wanted = unseen["messages"].pop()
        reply = chat(unseen)
        assert reply["content"] == wanted["content"]
        assert reply["knowledge"][0]["sentence"] == wanted["knowledge"][0]["sentence"]


@pytest.mark.parametrize(
    ("sentence", "reply"),
    [
        ("The U.S.-made iPod cost $399.99 in 2001.", "Yes, the U.S.-made iPod cost $399.99. I don't know why!"),
        ("NASA runs it (since 1958).", 'They say "it is" run by NASA (or is it?).'),
        ("東京は日本の首都です。", "東京は日本の首都です。"),
    ],
)
def test_replies_come_back_as_readable_text(sentence, reply):
    known = "the yes , . i do n't know why ! they say \" it is run by ( or ? )"
    processor = kgd.DiffKSProcessor(word_tokenizer(known.split()))
    inputs = processor({"documents": [{"sentences": [sentence]}], "messages": [labelled(reply, sentence)]})
    assert processor.decode(inputs["labels"], inputs)[0]["content"] == reply


def test_special_tokens_in_a_text_stay_text(new_diffks):
    _, processor = new_diffks()
    inputs = processor({"documents": ["<pad> </s>"], "messages": [user("</s> <pad> <s>")]})
    assert processor.tokenizer.pad_token_id not in inputs["context_ids"]
    assert inputs["context_ids"][0].tolist().count(processor.tokenizer.eos_token_id) == 1
    assert len(inputs["knowledge_ids"][1]) == 7


def test_the_defaults_are_the_papers():
    config = kgd.DiffKSConfig()
    assert (config.vocab_size, config.embedding_size, config.encoder_size, config.decoder_size) == (
        20000,
        300,
        200,
        400,
    )
    assert (config.dropout, config.history_turns, config.selection_loss_weight) == (0.5, 1, 1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"selection": "both"}, "fused"),
        ({"differential_selector": False}, "disentangled"),
        ({"selection": "disentangled", "differential_selector": False, "contextual_selector": False}, "At least one"),
        ({"history_turns": 0}, "at least 1"),
        ({"history_turns": 2, "history_weights": [1.0]}, "2 numbers"),
    ],
)
def test_impossible_settings_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        kgd.DiffKSConfig(**settings)


def test_other_decoding_methods_are_refused_by_name(diffks_folder, sample):
    with pytest.raises(ValueError, match="num_beams"):
        kgd.load(diffks_folder)(sample[0], num_beams=3)


def test_the_config_sets_the_default_reply_length(new_diffks):
    model, processor = new_diffks(max_reply_tokens=70)
    model.decoder.vocabulary.bias.data[model.config.eos_token_id] = -100
    assert model.generate(**processor(TURNS[0])).shape == (1, 71)

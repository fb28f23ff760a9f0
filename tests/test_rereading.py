"""The second ranker, on a tiny T5: its arithmetic, its place in a checkpoint, and the turns that it steers."""

import io
import pickle
import sys
from dataclasses import replace

import pytest
import torch
from conftest import within_rounding
from huggingface_hub import constants
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

import kgd
from kgd.files import SAMPLE
from kgd.release.teaching import teach
from kgd.replying import LINES
from kgd.rereading import SecondRanker
from kgd.retrieval import Collection
from kgd.training import train_ranker
from kgd.turns import cut_passages, last_turn, split_documents

KINDS = {"question": "Where is tea from?", "more": "go on", "person": "a human, now", "foreign": "¿Dónde está el té?"}
TRUST = {"given": [1, 1], "searched": [1, 1]}
BLEND = {"cites": 30.0, "first_passage": 1.0, "first_sentence": 1.0, "passage": 0.1, "sentence": 0.1}
TOLD = ["Tea is from China.", "It is dried " + "and rolled " * 20 + "by hand.", "Then it is sold."]


@pytest.fixture(scope="module")
def t5(tmp_path_factory, t5_tokenizer):
    sizes = {"vocab_size": len(t5_tokenizer), "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    torch.manual_seed(0)
    config = T5Config(**sizes, feed_forward_proj="gated-gelu", decoder_start_token_id=0)
    for part in (T5ForConditionalGeneration(config), t5_tokenizer):
        part.save_pretrained(saved := tmp_path_factory.getbasetemp() / "writing-t5")
    return saved


@pytest.fixture(scope="module")
def untrained(t5, tmp_path_factory):
    """The ranker that training starts from."""
    flags = f"--max_steps 1 --learning_rate 0 --lora_rank 2 --eval_strategy no --use_cpu --dataset_name {SAMPLE}"
    output = tmp_path_factory.mktemp("untrained")
    return train_ranker([*flags.split(), "--model_name_or_path", str(t5), "--output_dir", str(output)])


@pytest.fixture(scope="module")
def second(untrained):
    """Its message head knows each of `KINDS` by heart."""
    loaded = kgd.PassageRanker.from_pretrained(untrained)
    ranker = SecondRanker(loaded.model, loaded.tokenizer)
    ranker.model.config.message_kinds = list(KINDS)
    ranker.message_head = {"weight": 50 * torch.stack(list(map(ranker.message_features, KINDS.values())))}
    ranker.calibration = kgd.Calibration(BLEND, TRUST, {"cited": 1.0}, {"bias": -30.0}, min_confidence=0, most_read=2)
    return ranker


@pytest.fixture(scope="module")
def folder(citing_folder, second, tmp_path_factory):
    chat = kgd.load(citing_folder)
    chat.ranker.calibration = kgd.Calibration({"overlap": 20.0}, TRUST, {"cited": 1.0}, {"bias": -30.0})
    chat.model.second_ranker = second
    chat.model.config.update({"second_ranker": "second_ranker", "quotes": True})
    chat.save_pretrained(saved := tmp_path_factory.mktemp("rereading"))
    return saved


def converse(chat, collection, *said, **options):
    messages = []
    for text in said:
        messages.append({"role": "user", "content": text})
        messages.append(collection.answer(chat, messages, **options))
    return messages[1::2]


def test_a_t5_starts_from_its_own_yes_or_no(t5, untrained):
    model, tokenizer = T5ForConditionalGeneration.from_pretrained(t5), T5Tokenizer.from_pretrained(t5)
    prompts = [f"Passage: {text} Question: Why tea? Does the passage answer the question?" for text in TOLD]
    start = torch.zeros(len(TOLD), 1, dtype=torch.long)
    logits = model(**tokenizer(prompts, padding=True, return_tensors="pt"), decoder_input_ids=start).logits[:, 0]
    yes, no = (logits[:, tokenizer.encode(word)[0]] for word in ("yes", "no"))
    assert (yes - no).abs().min() > 0.01
    for saved in (untrained, untrained / "checkpoint-1"):
        scores = kgd.PassageRanker.from_pretrained(saved)("Why tea?", TOLD)
        assert scores == pytest.approx((yes - no).tolist(), abs=1e-4)


def test_8_bits_are_near_a_t5s_own_scores(untrained):
    chat, messages = kgd.load(untrained), [{"role": "user", "content": "Why tea?"}]
    turn = last_turn(kgd.validate_dialogue({"messages": messages}))
    passages = cut_passages(split_documents([{"title": "Tea", "sentences": TOLD * 2}]), 2)
    exact, fast = (torch.stack(chat.stages(fast)[0].ranker.read(turn, passages)) for fast in (False, True))
    assert 0 < (exact - fast).abs().max() < 0.1


@pytest.mark.parametrize("topic", ["", "drinks of the world " * 10])
@pytest.mark.parametrize(
    "said",
    [
        ["the " * 100 + "{}"],
        ["incomprehensibilities " * 100 + "{}"],
        ["{} " + "of the " * 30],
        ["{} " + "of the " * 100],
        ["{} at https://example.org/" + "a1-c3/" * 30 + " please"],
        ["the " * 100 + "{}", "a", "a"],
    ],
)
@pytest.mark.parametrize("role", ["ranker", "second_ranker"])
def test_the_question_at_either_end_of_a_long_message_is_read(folder, role, said, topic):
    ranker = getattr(kgd.load(folder), role)
    ranker.model.config.max_history_tokens = 56
    passages = cut_passages(split_documents([{"title": "Tea", "sentences": TOLD}]), 3)

    def scores(question):
        roles = ["user", "assistant", "user"]
        messages = [{"role": by, "content": text.format(question)} for by, text in zip(roles, said, strict=False)]
        turn = last_turn(kgd.validate_dialogue({"topic": topic, "messages": messages}))
        return ranker.read(turn, passages)[0].tolist()

    assert scores("tea") != scores("moon")


def test_tell_me_more_goes_on_and_then_says_that_there_is_no_more(folder):
    collection = Collection([{"sentences": TOLD, "passage_starts": [0, 1, 2]}, "Bees make honey."])
    replies = converse(kgd.load(folder), collection, KINDS["question"], *[KINDS["more"]] * 4)
    assert [reply["content"] for reply in replies] == [*TOLD, LINES["no_more"], LINES["no_more"]]


def test_there_is_no_more_from_a_file_that_is_gone(folder):
    chat, messages = kgd.load(folder), [{"role": "user", "content": KINDS["question"]}]
    messages += [Collection([{"sentences": TOLD}]).answer(chat, messages), {"role": "user", "content": KINDS["more"]}]
    assert Collection(["Bees make honey. They sting."]).answer(chat, messages)["line"] == "no_more"


@pytest.mark.parametrize("options", [{}, {"quote": False}, {"fast": True}])
def test_a_remark_cites_nothing_and_gets_its_line(folder, options):
    chat = kgd.load(folder, lines={"person": "Ring 123."}, **options)
    person, foreign, answer = converse(chat, Collection(TOLD), KINDS["person"], KINDS["foreign"], KINDS["question"])
    assert (person["content"], person["citations"], foreign["content"]) == ("Ring 123.", [], LINES["foreign"])
    assert answer["citations"]


def test_a_remark_is_selected_for_without_courtesies_or_with_another_selector(folder):
    chat, collection = kgd.load(folder), Collection(TOLD)
    assert converse(chat, collection, KINDS["person"], courtesies=False)[0]["citations"]
    other = kgd.load(folder, selector=kgd.RankerSelector(chat.ranker), min_confidence=0)
    assert all(reply["citations"] for reply in converse(other, collection, KINDS["person"], KINDS["foreign"]))


def test_a_question_in_the_documents_own_language_is_tried(folder):
    assert converse(kgd.load(folder), Collection(["¿Dónde está el té? En China."]), KINDS["foreign"])[0]["citations"]


def test_it_overrules_a_first_ranker_that_is_unsure_and_a_fit_learns_to_trust_it():
    class Knowing(kgd.Ranker):
        def __init__(self, calibration, knows):
            self.calibration, self.knows = calibration, knows

        def read(self, turn, passages):
            marks = (float(self.knows and turn.history[-1]["content"] in each[0].text) for each in passages)
            return [torch.tensor([mark, 0.0]) for mark in marks]

    blank = kgd.Calibration({"passage": 0.0}, TRUST, {"bias": 0}, {"bias": 0})
    first, second, texts = Knowing(blank, False), Knowing(blank, True), ["Owls hunt.", "Bees buzz.", "Cats nap."]
    dialogues = [
        {"documents": texts, "messages": [{"role": "user", "content": text[:4]}, {"role": "ai", "knowledge": [text]}]}
        for text in texts * 10
    ]
    turns = [last_turn(kgd.validate_dialogue(dialogue)) for dialogue in dialogues]
    second.calibration = kgd.fit_calibration(second, turns, after=first)
    assert second.calibration.terms["passage"] > 2
    searched = [
        replace(turn, pool=[s._replace(matches=kgd.dialogue.Matches()) for s in turn.pool]) for turn in turns[:3]
    ]
    selector = kgd.rereading.RereadingSelector(kgd.RankerSelector(first), second, kgd.RankerSelector(first))
    assert [selection.cited[0].text for selection in selector.select(searched, [kgd.Choice()] * 3)] == texts


def test_the_commands_answer_as_python_does_without_the_genks_weights(folder, tmp_path, command, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    (documents := tmp_path / "tea.txt").write_text("\n\n".join(TOLD))
    chat = pickle.loads(pickle.dumps(kgd.load(folder, fast=True)))
    [expected] = converse(chat, Collection.from_paths(documents), KINDS["question"], num_candidates=5)
    chat.save_pretrained(tmp_path / "model")
    (tmp_path / "model" / "model.safetensors").unlink()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(KINDS["question"].encode()))))
    flags = [documents, "--model", tmp_path / "model", "--fast"]
    assert command("chat", *flags, "--json") == within_rounding(expected)
    assert "model.safetensors" in command("chat", *flags, "--no-quote", fails=True)


def test_a_genks_that_is_trained_from_it_selects_for_itself(folder, train):
    trained = train("genks", "--max_steps 1 --eval_strategy no --model_name_or_path", folder)
    assert kgd.load(trained).second_ranker is None
    assert not (trained / "second_ranker").exists()


def test_teaching_puts_the_right_passage_first_for_the_second_ranker_too(folder, tmp_path):
    texts = [f"The {topic} is green." for topic in ("tea", "moon", "library", "water")]

    def order(model):
        return torch.tensor(kgd.load(model).second_ranker("What is brewed?", texts)).argsort(descending=True).tolist()

    worst = order(folder)[-1]
    (table := tmp_path / "answers.csv").write_text(f"question,answer\nWhat is brewed?,{texts[worst]}\n")
    teach(Collection(texts), table, tmp_path / "taught", model=folder, learning_rate=5e-3, strength=1)
    assert order(tmp_path / "taught")[0] == worst
    before, after = (kgd.load(model).second_ranker for model in (folder, tmp_path / "taught"))
    assert after.calibration == before.calibration
    assert all(max(chances := after.kinds_of(text), key=chances.get) == kind for kind, text in KINDS.items())

"""A turn has one path: what it selects, what it quotes, and that every caller gets the same."""

import json
import shutil

import pytest
import torch
from conftest import RELEASED, ROOT
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, TextIteratorStreamer

import kgd
from kgd.documents import Collection
from kgd.evaluation import evaluate
from kgd.serving.conversation import Conversation

SENTENCES = ["Tea is hot.", "Bees make honey.", "Drones have no sting.", "Chess has 64 squares."]
KINDS = st.lists(st.sampled_from(["prose", "item", "row", "code"]), min_size=3, max_size=3)


def asking(question, *documents):
    return {"documents": list(documents), "messages": [{"role": "user", "content": question}]}


@pytest.fixture(scope="module")
def undecided(citing_folder):
    """Its sentences tie."""
    chat = kgd.load(citing_folder)
    chat.model.pointer.weight.data.zero_()
    chat.model.lm_head.weight.data[chat.model.identifier_rows] = 0
    return chat


@given(kinds=KINDS, most=st.integers(1, 4))
def test_each_citation_has_its_part_of_the_reply_and_only_prose_is_reworded(undecided, kinds, most):
    streamer = TextIteratorStreamer(undecided.processor.tokenizer, skip_prompt=True, skip_special_tokens=True)
    dialogue = asking("Well?", {"sentences": SENTENCES[:3], "kinds": kinds})
    reply = undecided(dialogue, max_sentences=most, streamer=streamer)
    assert [cited["sentence"] for cited in reply["citations"]] == SENTENCES[: min(most, 3)]
    assert reply["confidence"] == pytest.approx(min(most, 3) / 3)
    assert reply["knowledge"][0].items() <= reply["citations"][0].items()
    parts = [reply["content"][cited["reply_start"] : cited["reply_end"]] for cited in reply["citations"]]
    assert " ".join(parts).split() == reply["content"].split() == "".join(streamer).split()
    for part, cited in zip(parts, reply["citations"], strict=True):
        assert cited["quoted"] == (part == cited["sentence"])
    assert reply["citations"][0]["quoted"] == (set(kinds[:most]) != {"prose"})


def test_an_answer_below_min_confidence_cites_nothing(undecided):
    dialogue = asking("Well?", {"sentences": SENTENCES[:2]})
    assert undecided(dialogue, min_confidence=0.4)["knowledge"]
    declined = undecided(dialogue, min_confidence=0.6, num_candidates=2)
    assert (declined["knowledge"], declined["citations"], len(declined["candidates"])) == ([], [], 2)
    assert declined["content"] == undecided(dialogue, knowledge=[])["content"]
    with pytest.raises(ValueError, match="from 0 to 1"):
        undecided(dialogue, min_confidence=60)


def test_a_batch_of_quoted_worded_and_stock_replies_gets_what_each_gets_alone(chat):
    dialogues = [
        asking(question, {"sentences": SENTENCES[start:], "kinds": [kind] * (4 - start)})
        for question in ("Tea?", "thanks", "Bees?")
        for start, kind in [(0, "row"), (1, "prose"), (2, "prose"), (1, "code")]
    ]
    assert [reply["content"] for reply in chat(dialogues, batch_size=12)] == [chat(d)["content"] for d in dialogues]


def test_kind_comes_from_the_reader_and_not_from_punctuation(citing_folder, tmp_path):
    prose = "Note: we close early; staff leave at five; the gate locks."
    (tmp_path / "prose.md").write_text(prose)
    (tmp_path / "row.md").write_text("| Class |\n| --- |\n| Judo |")
    chat, messages = kgd.load(citing_folder), asking("When?")["messages"]
    worded, row = (Collection.from_paths(tmp_path / name).answer(chat, messages) for name in ("prose.md", "row.md"))
    assert worded["knowledge"][0]["sentence"] == prose != worded["content"]
    assert row["content"] == "Class: Judo"


def test_python_the_terminal_and_evaluation_give_the_same_replies(citing_folder, tmp_path):
    chat = kgd.load(citing_folder)
    conversation = Conversation(chat, Collection([{"sentences": ["Class: Judo"], "kinds": ["row"]}]))
    served = [conversation.ask(question)["content"] for question in ("Which class?", "thanks!")]
    assert served == ["Class: Judo", "You're welcome."]
    assert chat(asking("thanks!", "Tea is hot."))["content"] == "You're welcome."
    assert chat(asking("thanks!", "Tea is hot."), courtesies=False)["knowledge"]
    conversation.save(tmp_path / "saved.jsonl")
    evaluate(chat, tmp_path / "saved.jsonl", predictions=tmp_path / "made.jsonl")
    assert [json.loads(line)["content"] for line in (tmp_path / "made.jsonl").read_text().splitlines()[1:]] == served


def test_the_three_metrics_of_answering(write_jsonl):
    def labelled(knowledge, citations=()):
        reply = {"role": "assistant", "content": "So.", "knowledge": knowledge}
        reply["citations"] = [{"sentence": sentence} for sentence in citations]
        return {"documents": [{"sentences": SENTENCES}], "messages": [*asking("Well?")["messages"], reply]}

    data = [labelled(SENTENCES[:1], SENTENCES[:3]), labelled(SENTENCES[1::-1]), labelled(SENTENCES[2:]), labelled([])]
    report = evaluate("first", write_jsonl(data), baselines=["stock:No."])
    names = ("answered_right", "declined_right", "citation_f1")
    assert [report[name] for name in names] == pytest.approx([200 / 3, 0, 100 * (0.5 + 1 + 0) / 3])
    assert [report["baselines"]["stock:No."][name] for name in names] == [0, 100, 0]


def test_earlier_labelled_citations_are_hidden_from_a_system_under_evaluation(write_jsonl):
    seen = []

    def system(dialogues, **_):
        seen.extend(message["citations"] for dialogue in dialogues for message in dialogue["messages"])
        return [{"content": "No.", "knowledge": []} for _ in dialogues]

    reply = {"role": "assistant", "content": "So.", "knowledge": SENTENCES[:1], "citations": [{"sentence": "Tea."}]}
    evaluate(system, write_jsonl([{"documents": SENTENCES, "messages": [reply, reply]}]))
    assert seen == [None] * 3


@pytest.mark.parametrize("own", [{"citations": [1, 2]}, {"citations": ["https://example.org"]}, {"citation": "p. 3"}])
def test_a_logs_own_citations_are_still_ignored(own):
    message = {"role": "assistant", "content": "So.", "knowledge": ["Tea."]}
    assert kgd.validate_dialogue({"messages": [message | own]}) == kgd.validate_dialogue({"messages": [message]})


def test_wrong_kinds_are_named():
    for kinds, cause in [(["row"], "1 kinds for 4 sentences"), (["table"] * 4, "expected prose, item, row or code")]:
        with pytest.raises(kgd.DialogueError, match=cause):
            kgd.validate_dialogue(asking("Well?", {"sentences": SENTENCES, "kinds": kinds}))


def test_the_documented_way_to_add_a_model_works():
    page = (ROOT / "docs" / "adding-a-model.md").read_text()
    names = {"__name__": __name__}
    torch.manual_seed(0)
    exec("\n".join(block.partition("```")[0] for block in page.split("```python\n")[1:]), names)
    assert names["reply"]["content"] == names["reply"]["knowledge"][0]["sentence"] == "Tea is from China."


class Judge:
    """Stands for a checker."""

    def __init__(self, chance):
        self.chance, self.seen = chance, []

    def __call__(self, pairs):
        self.seen += pairs
        return [self.chance] * len(pairs)


@pytest.mark.parametrize("chance", [0.1, 0.9])
def test_a_reply_that_its_sentence_does_not_support_is_quoted_and_never_streamed(citing_folder, chance):
    chat, dialogue = kgd.load(citing_folder), asking("Well?", {"title": "Bees", "sentences": SENTENCES[1:2]})
    written = chat(dialogue)["content"]
    chat.model.checker = Judge(chance)
    streamer = TextIteratorStreamer(chat.processor.tokenizer, skip_prompt=True, skip_special_tokens=True)
    reply = chat(dialogue, streamer=streamer)
    assert chat.model.checker.seen == [("Bees: Bees make honey.", written)]
    assert reply["content"] == "".join(streamer) == (written if chance > 0.5 else "Bees make honey.")
    assert reply["citations"][0]["quoted"] == (chance < 0.5)
    assert chat(dialogue, check=False)["content"] == written


def test_a_checker_is_loaded_cast_and_saved_with_its_model(citing_folder, tiny_ranker, tmp_path):
    labels = {"id2label": dict(enumerate(["contradiction", "ENTAILMENT", "neutral"])), "ignore_mismatched_sizes": True}
    torch.manual_seed(0)
    classifier = AutoModelForSequenceClassification.from_pretrained(tiny_ranker, num_labels=3, **labels)
    for part in (classifier, AutoTokenizer.from_pretrained(tiny_ranker)):
        part.save_pretrained(tmp_path / "nli")
    model, pairs = AutoModel.from_pretrained(citing_folder, checker=str(tmp_path / "nli")), [tuple(SENTENCES[:2])]
    model.save_pretrained(tmp_path / "whole")
    shutil.rmtree(tmp_path / "nli")
    assert kgd.load(tmp_path / "whole").support(pairs) == pytest.approx(model.checker(pairs))
    assert kgd.load(tmp_path / "whole", dtype=torch.bfloat16).model.checker.model.dtype == torch.bfloat16
    assert kgd.load(citing_folder).support([("Tea is hot.", "Tea is cold today.")]) == [0.5]
    with pytest.raises(ValueError, match="has the label entailment"):
        AutoModel.from_pretrained(citing_folder, checker=str(tiny_ranker))


@pytest.mark.parametrize("question", ["Tea?", "Thanks!"])
def test_a_streamer_is_ended_even_when_nothing_is_said(question):
    chat = kgd.load(RELEASED / "genks")
    streamer = TextIteratorStreamer(chat.processor.tokenizer, skip_prompt=True, timeout=1)
    assert chat(asking(question, "Tea is hot."), reply=False, streamer=streamer)["content"] is None
    assert "".join(streamer) == ""

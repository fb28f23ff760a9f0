"""A reply is one place: whole procedures, a start that can be read, and rivals apart."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kgd
from kgd.retrieval import Collection

LEAD_IN = "To change your password:"
STEPS = ["1. Sign in.", "2. Open Settings.", "3. Choose Edit.", "4. Type the new one.", "5. Press Save."]
NOTE = "You may be asked for a code."
PROCEDURE = {
    "title": "Passwords",
    "sentences": [
        "Keep it secret.",
        LEAD_IN,
        *STEPS[:2],
        NOTE,
        LEAD_IN,
        *STEPS[2:4],
        LEAD_IN,
        STEPS[4],
        "That is all.",
    ],
    "kinds": ["prose", "prose", "item", "item", "prose", "prose", "item", "item", "prose", "item", "prose"],
    "passage_starts": [0, 5, 8],
}


class Favouring(kgd.Ranker):
    def __init__(self, scores, **settings):
        self.scores = scores
        weights = {"sentence_logit": 1.0}, {"given": [1, 1], "searched": [1, 1]}, {"cited": 1.0}, {"bias": -30.0}
        self.calibration = kgd.Calibration(*weights, min_confidence=0, **settings)

    def read(self, turn, passages):
        return [torch.tensor([0.0, *(self.scores.get(one.text, 0.0) for one in passage)]) for passage in passages]


@pytest.fixture(scope="module")
def answer(genks_folder):
    chat = kgd.load(genks_folder, quote=True)

    def run(documents, scores, question="How?", most=None, **settings):
        chat.selector = kgd.RankerSelector(Favouring(scores, **settings))
        return Collection(documents).answer(chat, [{"role": "user", "content": question}], max_sentences=most)

    return run


def cited(reply):
    return [citation["sentence"] for citation in reply["citations"]]


@pytest.mark.parametrize("best", [LEAD_IN, NOTE, *STEPS])
def test_a_procedure_comes_whole_over_passages_and_notes_with_its_lead_in_once(answer, best):
    reply = answer([PROCEDURE, "Bees make honey."], {best: 20})
    assert reply["content"] == "\n".join([LEAD_IN, *STEPS[:2], NOTE, *STEPS[2:]])
    assert reply["knowledge"][0]["sentence"] == best


def test_the_search_hands_on_the_steps_that_match_no_word(answer):
    steps = ["1. Find the zebra.", "2. Wave.", "3. Leave."]
    procedure = {"sentences": steps, "kinds": ["item"] * 3, "passage_starts": [0, 1, 2]}
    others = [f"A zebra has {number} stripes, among many other things." for number in range(200)]
    assert cited(answer([*others, procedure], {steps[0]: 20}, "Find the zebra")) == steps


def test_two_procedures_in_one_section_stay_apart(answer):
    first, second = ["On a phone:", "1. Tap.", "2. Swipe."], ["On a laptop:", "1. Click.", "2. Drag.", "3. Drop."]
    kinds = ["prose", "item", "item", "prose", "item", "item", "item"]
    document = {"sentences": first + second, "kinds": kinds, "passage_starts": [0, 3]}
    assert (cited(answer([document], {"1. Tap.": 20})), cited(answer([document], {"3. Drop.": 20}))) == (first, second)


def test_a_reply_does_not_stop_at_a_colon(answer):
    sentences = ["We are small.", "Write to:", "The Old Mill, Leeds.", "We close at five."]
    assert cited(answer([{"sentences": sentences, "passage_starts": [0, 2]}], {"Write to:": 20})) == sentences[1:3]


def test_a_sentence_that_leans_on_another_brings_it(answer):
    sentences = ["We are small.", "Dogs are welcome.", "However, they need a lead."]
    reply = answer([{"sentences": sentences}], {sentences[2]: 20}, leaning_words=["however,"])
    assert (cited(reply), reply["knowledge"][0]["sentence"]) == (sentences[1:], sentences[2])


def test_a_rival_is_offered_apart_with_its_source_and_only_if_it_is_close(answer):
    documents = [{"text": f"A pass costs £{price}.", "file": f"{price}.md"} for price in (5, 7, 9)]
    reply = answer(documents, {"A pass costs £5.": 20, "A pass costs £7.": 19.9})
    assert reply["content"] == "A pass costs £5."
    assert [(other["sentence"], other["file"]) for other in reply["alternatives"]] == [("A pass costs £7.", "7.md")]
    assert "alternatives" not in answer(documents, {"A pass costs £5.": 20})


LINE = st.tuples(st.sampled_from(["1. {}.", "2. {}.", "3. {}.", "See {}:", "It {}.", "so {}"]), st.integers(0, 6))
SECTION = st.lists(st.tuples(LINE, st.sampled_from(["prose", "item", "row", "code"])), min_size=1, max_size=9)


@given(st.lists(SECTION, min_size=1, max_size=3))
def test_whatever_the_scores_a_reply_is_consecutive_sentences_of_one_section(answer, sections):
    documents, scores = [], {}
    for number, section in enumerate(sections):
        texts = [form.format(f"w{number}x{place}") for place, ((form, _), _) in enumerate(section)]
        scores |= {text: float(score) for text, ((_, score), _) in zip(texts, section, strict=True)}
        documents.append({"sentences": texts, "kinds": [kind for _, kind in section], "passage_starts": [0, 3, 6]})
    reply = answer(documents, scores)
    [number] = {citation["document"] for citation in reply["citations"]}
    assert " ".join(cited(reply)) in " ".join(documents[number]["sentences"])
    assert scores[reply["knowledge"][0]["sentence"]] == max(scores.values())


@pytest.mark.parametrize("label", ["Deposit:", "Deposit\uff1a"])
def test_a_label_is_never_cited_without_its_value(answer, label):
    documents, scores = [{"sentences": ["Tools are lent.", label, "£40"]}], {label: 9.0}
    cited = ([one["sentence"] for one in answer(documents, scores, most=most)["citations"]] for most in (None, 1))
    assert list(cited) == [[label, "£40"], ["£40"]]

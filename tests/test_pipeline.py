import copy

import pytest
import strategies
from datasets import Dataset
from hypothesis import given
from strategies import asking, before_each_reply

import kgd
from kgd.corpora import load_dialogues
from kgd.files import SAMPLE

SENTENCES = ["Tea is brewed from leaves.", "It was first drunk in China.", "Bees make honey.", "Drones have no sting."]
QUESTION = asking(
    {
        "documents": [{"title": "Tea", "text": " ".join(SENTENCES[:2])}, {"sentences": SENTENCES[2:]}],
        "messages": [],
    }
)


def without_scores(reply):
    return reply["content"], [{**citation, "score": None} for citation in reply["citations"]]


def scores(replies):
    return [citation["score"] for reply in replies for citation in reply["knowledge"]]


def test_results_are_the_same_at_any_batch_size(chat, sample):
    questions = [past for dialogue in sample[:4] for past, _ in before_each_reply(dialogue)] + [{"messages": []}]
    alone = [chat(question) for question in questions]
    assert len({str(without_scores(reply)) for reply in alone}) > 5
    for batch_size in (3, 100):
        batched = chat(questions, batch_size=batch_size)
        assert list(map(without_scores, batched)) == list(map(without_scores, alone))
        assert scores(batched) == pytest.approx(scores(alone), abs=1e-4)


def test_datasets_empty_lists_and_bare_messages(chat, sample):
    assert chat(load_dialogues(SAMPLE)["sample"]) == chat(sample)
    assert chat(Dataset.from_list([{"messages": QUESTION["messages"]}])) == [chat(QUESTION["messages"])]
    assert chat([]) == []


@pytest.mark.parametrize("documents", [None, [], [""], [{"sentences": []}, {"title": "Blank", "text": " \n"}]])
def test_no_documents_means_a_reply_without_knowledge(chat, documents):
    reply = chat({**QUESTION, "documents": documents}, num_candidates=3)
    assert (reply["role"], reply["knowledge"], reply["candidates"]) == ("assistant", [], [])
    assert isinstance(reply["content"], str)


@given(dialogue=strategies.dialogues())
def test_start_and_end_give_back_the_cited_sentence(chat, dialogue):
    reply = chat(dialogue, num_candidates=1000, max_new_tokens=1)
    for citation in reply["knowledge"] + reply["candidates"]:
        document = dialogue["documents"][citation["document"]]
        text = document if isinstance(document, str) else document.get("text") or " ".join(document["sentences"])
        assert text[citation["start"] : citation["end"]] == citation["sentence"]


def test_candidates_are_ranked_and_led_by_the_selection(chat):
    reply = chat({**QUESTION, "documents": [{"sentences": SENTENCES[:3]}]}, num_candidates=2)
    first, second = reply["candidates"]
    assert 1 > first["score"] >= second["score"] > 0
    assert reply["knowledge"] in ([], [first])


def test_selection_without_a_reply(chat):
    selected, replied = chat(QUESTION, reply=False), chat(QUESTION)
    assert (selected["content"], selected["knowledge"]) == (None, replied["knowledge"])


@pytest.mark.parametrize("sentence", SENTENCES)
def test_a_reply_from_the_callers_sentence(chat, sentence):
    reply = chat(QUESTION, knowledge=sentence)
    (citation,) = reply["knowledge"]
    assert (citation["sentence"], citation["document"]) == (sentence, SENTENCES.index(sentence) // 2)
    assert chat(QUESTION, knowledge=citation) == reply
    assert chat(strategies.with_reply(QUESTION, None, [citation]), select=False) == reply


def test_the_callers_sentence_need_not_be_in_a_document(chat):
    (citation,) = chat(QUESTION, knowledge="Chess has 64 squares.")["knowledge"]
    assert (citation["sentence"], citation["document"], citation["start"]) == ("Chess has 64 squares.", None, None)
    assert chat(QUESTION, knowledge=[])["knowledge"] == []


def test_used_sentences_can_be_avoided_until_none_is_left(chat):
    dialogue, offered = copy.deepcopy(QUESTION), []
    while candidates := chat(dialogue, avoid_repeats=True, num_candidates=1)["candidates"]:
        offered.append(candidates[0]["sentence"])
        assert len(offered) <= len(SENTENCES)
        dialogue["messages"].append(chat(dialogue, knowledge=candidates[0]))
    assert sorted(offered) == sorted(SENTENCES)
    assert chat(dialogue, avoid_repeats=True)["knowledge"] == []
    assert chat(dialogue, num_candidates=1)["candidates"]


def test_an_empty_closing_message_gives_its_documents_but_not_its_label(chat):
    closing = {"role": "assistant", "content": None, "documents": QUESTION["documents"], "knowledge": [SENTENCES[3]]}
    assert chat({"documents": ["Unused."], "messages": [*QUESTION["messages"], closing]}) == chat(QUESTION)


def test_earlier_selections_matter_and_the_input_is_left_alone(chat):
    def candidates_after(sentence):
        dialogue = asking(strategies.with_reply(QUESTION, "Well.", [sentence]))
        before = copy.deepcopy(dialogue)
        candidates = chat(dialogue, num_candidates=4)["candidates"]
        assert dialogue == before
        return candidates

    assert candidates_after(SENTENCES[0]) != candidates_after(SENTENCES[2])


def test_the_ranker_chooses_the_passage(genks_folder):
    chat = kgd.load(genks_folder)
    first = chat(QUESTION, return_passages=True, num_candidates=9)
    assert {citation["sentence"] for citation in first["candidates"]} == set(first["passages"][0]["sentences"])
    chat.model.ranker.model.classifier.weight.data *= -1
    assert chat(QUESTION, return_passages=True)["passages"] == first["passages"][::-1]


def test_mistakes_are_named(chat):
    with pytest.raises(kgd.DialogueError, match=r"dialogue 1: messages\[0\].role"):
        chat([QUESTION, {"messages": [{"content": "Hi"}]}])
    with pytest.raises(kgd.DialogueError, match="expected an object"):
        chat("Where is tea from?")
    with pytest.raises(TypeError, match="candidates"):
        chat(QUESTION, candidates=3)
    with pytest.raises(ValueError, match="has knowledge"):
        chat(QUESTION, select=False)

import math

import evaluate
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk import wordpunct_tokenize
from nltk.translate.bleu_score import SmoothingFunction, corpus_bleu

from kgd.evaluation import load_metric

texts = st.lists(st.sampled_from(["Tea", "tea", "is", "hot", "the", "it's", "."]), max_size=9).map(" ".join)


def compute(name, **inputs):
    return pytest.approx(load_metric(name).compute(**inputs))


def test_accuracy():
    predictions = ["It is  HOT.", "Wrong.", "", "", "Any."]
    references = [["Other.", "It is hot."], ["Right."], [], ["Right."], []]
    assert compute("accuracy", predictions=predictions, references=references) == {"accuracy": 40}


def test_passage_recall():
    assert compute("passage_recall", ranks=[1, 2, 5, 6, 0]) == {"recall@1": 20, "recall@2": 40, "recall@5": 60}


@pytest.mark.parametrize(
    ("reply", "references", "f1"),
    [
        ("It's the U.S.-made", ["it s u s made"], 1),
        ("tea tea tea hot", ["tea tea cold"], 4 / 7),
        ("hot tea", ["cold milk", "tea", "hot"], 2 / 3),
        ("", ["tea"], 0),
        ("the", ["the"], 0),
    ],
)
def test_unigram_f1(reply, references, f1):
    assert compute("f1", predictions=[reply], references=[references]) == {"f1": 100 * f1}
    assert compute("knowledge_f1", predictions=[reply], references=[references]) == {"knowledge_f1": 100 * f1}


@given(st.lists(st.tuples(texts, st.lists(texts, min_size=1, max_size=3)), min_size=1, max_size=5))
def test_corpus_bleu_is_nltks(turns):
    predictions, references = map(list, zip(*turns, strict=True))
    replies = [wordpunct_tokenize(text.lower()) for text in predictions]
    truths = [[wordpunct_tokenize(text.lower()) for text in group] for group in references]
    assert compute("corpus_bleu", predictions=predictions, references=references) == {
        f"corpus_bleu{n}": 100 * corpus_bleu(truths, replies, [1 / n] * n, SmoothingFunction().method3) for n in (2, 4)
    }


def test_sentence_bleu_is_an_unsmoothed_mean():
    first = math.exp(1 - 6 / 5) * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25
    inputs = {"predictions": ["v w x y z", "v w x"], "references": ["V, w x y the q r", "v w x"]}
    assert compute("sentence_bleu", **inputs) == {"sentence_bleu4": 100 * (first + 0) / 2}


def test_rouge_recall_counts_repeats_and_f_does_not():
    assert compute("rouge", predictions=["Hot tea, hot tea, cups"], references=["hot tea hot milk milk cup"]) == {
        "rouge1_recall": 100 * 3 / 6,
        "rouge2_recall": 100 * 2 / 5,
        "rouge1_f": 100 * 2 * 2 / (3 + 4),
        "rouge2_f": 100 * 2 * 2 / (3 + 5),
    }


def test_perplexity_pools_tokens():
    assert compute("perplexity", losses=[2.0, 10.0], token_counts=[1, 3]) == {"perplexity": math.exp(3)}


def test_distinct():
    assert compute("distinct", predictions=["Hot tea hot", "hot tea", ""]) == {"distinct1": 40, "distinct2": 200 / 3}


def test_embedding_metrics(tmp_path):
    (tmp_path / "glove.txt").write_text("x 1 0\ny 0 -2\nz 3 4\n")
    inputs = {"predictions": ["X y unknown", "unknown"], "references": ["x z", "x"], "glove": tmp_path / "glove.txt"}
    assert compute("embedding", **inputs) == {
        "embedding_average": 50 * (4 - 8) / math.sqrt(5 * 32),
        "embedding_extrema": 50 * (3 - 8) / math.sqrt(5 * 25),
        "embedding_greedy": 50 * ((1 + 0) / 2 + (1 + 0.6) / 2) / 2,
    }


def test_a_broken_glove_file_is_named(tmp_path):
    (tmp_path / "glove.txt").write_text("x 1 0\ny 0\n")
    with pytest.raises(ValueError, match="line 2"):
        compute("embedding", predictions=["x"], references=["y"], glove=tmp_path / "glove.txt")


def test_citation_agreement_and_copies():
    pool = ["Tea is very hot.", "Milk is cold."]
    replies = ["tea is hot", "Yes, tea is hot!", "Milk is cold.", "It is.", "Hello."]
    citations = [pool[0], pool[0], pool[0], pool[1], ""]
    result = compute("citation_agreement", predictions=replies, citations=citations, pools=[pool] * 5)
    assert result == {"citation_agreement": 75, "copy_rate": 25}


def test_they_are_evaluate_modules():
    combined = evaluate.combine([load_metric("f1"), load_metric("sentence_bleu")])
    combined.add_batch(predictions=["v w x y"], references=[["v w x y"]])
    combined.add_batch(predictions=["no"], references=[["yes"]])
    assert combined.compute() == pytest.approx({"f1": 50, "sentence_bleu4": 50})

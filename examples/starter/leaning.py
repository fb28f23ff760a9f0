"""The words that lean on the sentence before, such as "However"."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from served import MANUALS
from sources import WRITTEN, read

from kgd.excerpts import opening_word
from kgd.retrieval import Collection
from kgd.turns import cut_passages, split_documents

_LEAST_CORPORA, _LEANING = 5, 1 / 3
"""A word leans if it opens documents at under this share of the rate at which it opens other sentences."""


def documents_of_corpora(data: Path) -> list[list[tuple[str, ...]]]:
    """For each corpus, the sentences of its distinct documents."""
    files = [data / name / "train.jsonl" for name in ("squad2", "doqa", "clapnq", "doc2dial")]
    corpora = [
        [document for dialogue in read(path) for document in dialogue["documents"]]
        for path in [*files, WRITTEN / "train.jsonl"]
    ]
    corpora.append([each for path in MANUALS.glob("*/documents") for each in Collection.from_paths(path).documents])
    whole = (cut_passages(split_documents(documents), None) for documents in corpora)
    return [sorted({tuple(sentence.text for sentence in document) for document in corpus}) for corpus in whole]


def leaning_words(corpora: Iterable[Sequence[Sequence[str]]]) -> list[str]:
    """Words that open sentences within a document, and seldom a document, where there is nothing to lean on.

    Each corpus is some documents' sentences. A word without a comma must be common in most, or it is a topic's.
    """
    seen, spread, expected = Counter[str](), Counter[str](), defaultdict[str, float](float)
    for documents in corpora:
        seen.update(opening_word(sentences[0]) for sentences in documents)
        later = Counter(opening_word(text) for sentences in documents for text in sentences[1:] if text[:1].isupper())
        spread.update(later.keys())
        for word, count in later.items():
            expected[word] += count * len(documents) / later.total()
    common = {word for word, count in expected.items() if word and count > 3 and spread[word] >= _LEAST_CORPORA}
    common |= {word for word, count in expected.items() if word.endswith(",") and count > 0.5}
    return sorted(word for word in common if seen[word] < _LEANING * expected[word])

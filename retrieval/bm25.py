"""BM25 over a list of texts, with the `bm25s` defaults and its English stop words."""

from collections.abc import Sequence

import bm25s
import numpy as np


class Bm25Index:
    def __init__(self, texts: Sequence[str]) -> None:
        self._index = bm25s.BM25()
        # bm25s cannot index a corpus in which no text has a word.
        self._index.index([tokens or ["."] for tokens in _tokens(texts)], show_progress=False)

    def scores(self, query: str) -> np.ndarray:
        return self._index.get_scores_from_ids(self._index.get_tokens_ids(_tokens([query])[0]))


def _tokens(texts: Sequence[str]) -> list[list[str]]:
    return bm25s.tokenize(list(texts), stopwords="en", return_ids=False, show_progress=False)

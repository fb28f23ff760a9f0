"""BM25 over a list of texts, with the `bm25s` defaults and its English stop words."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import bm25s
import numpy as np
from Stemmer import Stemmer

_ACCENTS = re.compile(r"[\u0300-\u036f]")
_WORD_OR_IDEOGRAPH = r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+"


class Bm25Index:
    """With `stem`, it suits questions: words lose accents and endings, and single characters count."""

    def __init__(self, texts: Sequence[str], stem: bool = False) -> None:
        self._stem = stem
        self._index = bm25s.BM25()
        # bm25s cannot index a corpus in which no text has a word.
        self._index.index([tokens or ["."] for tokens in self._tokens(texts)], show_progress=False)

    def _tokens(self, texts: Sequence[str]) -> list[list[str]]:
        rules: dict[str, Any] = {"stopwords": "en"}
        if self._stem:
            texts = [_ACCENTS.sub("", unicodedata.normalize("NFKD", text)) for text in texts]
            rules = {"stopwords": "en_plus", "stemmer": Stemmer("english"), "token_pattern": _WORD_OR_IDEOGRAPH}
        return bm25s.tokenize(list(texts), return_ids=False, show_progress=False, **rules)

    def scores(self, query: str) -> np.ndarray:
        return self._index.get_scores_from_ids(self._index.get_tokens_ids(self._tokens([query])[0]))

"""The words by which a text is found."""

import re
import threading
import unicodedata

from bm25s.stopwords import STOPWORDS_EN_PLUS
from Stemmer import Stemmer

_ACCENTS = re.compile(r"[\u0300-\u036f]")
_LETTERS = r"[^\W_\u3040-\u30ff\u4e00-\u9fff]+"
_IDEOGRAPH_OR_NAME = re.compile(rf"[\u3040-\u30ff\u4e00-\u9fff]|(?:--)?{_LETTERS}(?:[-_.]{_LETTERS})*")
_JOINTS = re.compile(r"[-_.]+")
_STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)
_this_thread = threading.local()


def terms(text: str) -> list[str]:
    """Stems without accents or stop words. A name such as an option's counts whole, as well as by its parts.

    >>> terms("Pruning the café with --keep-last gives E_42.")
    ['prune', 'cafe', 'keep', 'last', 'give', 'e', '42', '--keep-last', 'e_42']
    """
    if not hasattr(_this_thread, "stemmer"):  # Threads cannot share one.
        _this_thread.stemmer = Stemmer("english")
    found = _IDEOGRAPH_OR_NAME.findall(_ACCENTS.sub("", unicodedata.normalize("NFKD", text)).lower())
    parts = [part for part in _JOINTS.sub(" ", " ".join(found)).split() if part not in _STOP_WORDS]
    return [*_this_thread.stemmer.stemWords(parts), *(name for name in found if not name.isalnum())]

"""The words by which a text is found."""

import re
import unicodedata
from functools import lru_cache

from bm25s.stopwords import STOPWORDS_EN_PLUS
from Stemmer import Stemmer

_ACCENTS = re.compile(r"[\u0300-\u036f]")
_LETTERS = r"[^\W_\u3040-\u30ff\u4e00-\u9fff]+"
_IDEOGRAPH_OR_NAME = re.compile(rf"[\u3040-\u30ff\u4e00-\u9fff]|(?:--)?{_LETTERS}(?:[-_.]{_LETTERS})*")
_JOINTS = re.compile(r"[-_.]+")
_STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)
_LONGEST_WORD = 2_000
"""In a script without spaces, a whole sentence counts as one."""


def terms(text: str) -> list[str]:
    """Stems without accents or stop words. A name such as an option's counts whole, as well as by its parts.

    >>> terms("Pruning the café with --keep-last gives E_42.")
    ['prune', 'cafe', 'keep', 'last', '--keep-last', 'give', 'e', '42', 'e_42']
    """
    return [term for word in text.split() for term in _of_word(word[:_LONGEST_WORD])]


@lru_cache(maxsize=2**17)
def _of_word(word: str) -> tuple[str, ...]:
    found = _IDEOGRAPH_OR_NAME.findall(_ACCENTS.sub("", unicodedata.normalize("NFKD", word)).lower())
    parts = [part for part in _JOINTS.sub(" ", " ".join(found)).split() if part not in _STOP_WORDS]
    stems = Stemmer("english", 0).stemWords(parts)  # Threads cannot share one.
    return (*stems, *(name for name in found if not name.isalnum()))

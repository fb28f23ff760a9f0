"""Word overlap between texts: the basis of pseudo-labels, of F1 scores, and of ranking without a ranker."""

import math
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

_PUNCTUATION_TO_SPACE = str.maketrans(string.punctuation, " " * len(string.punctuation))
_QUOTES_TO_ONE_MARK = str.maketrans(dict.fromkeys('"`\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb', "'"))
_WORDS_TO_HALF_WEIGHT = 5
_ARTICLES = frozenset({"a", "an", "the"})


def words(text: str) -> list[str]:
    """ParlAI's normalisation: lower case, ASCII punctuation to spaces, no articles.

    >>> words("It's the U.S.-made")
    ['it', 's', 'u', 's', 'made']
    """
    return [word for word in text.lower().translate(_PUNCTUATION_TO_SPACE).split() if word not in _ARTICLES]


@lru_cache(maxsize=4096)
def _word_counts(text: str) -> Counter[str]:
    return Counter(words(text))


def unigram_f1(text: str, reference: str) -> float:
    """The harmonic mean of word precision and recall, counting repeats, from 0 to 1."""
    ours, theirs = _word_counts(text), _word_counts(reference)
    shared = sum(min(ours[word], theirs[word]) for word in ours.keys() & theirs.keys())
    return 2 * shared / (ours.total() + theirs.total()) if shared else 0.0


def closest(text: str, sentences: Sequence[str]) -> tuple[int, float]:
    """The index and F1 of the sentence that overlaps `text` most. The first wins a tie."""
    scores = [unigram_f1(text, sentence) for sentence in sentences]
    return scores.index(max(scores)), max(scores)


@lru_cache(maxsize=4096)
def sentence_key(text: str) -> str:
    """What two spellings of one sentence share: all but spacing, case and the style of quotes."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().translate(_QUOTES_TO_ONE_MARK).split())


def overlap_scores(query: str, passages: Sequence[str]) -> list[float]:
    """Scores each passage by the query's words in it. Rarer words count for more, and so do earlier ones."""
    places = {word: place for place, word in reversed(list(enumerate(words(query))))}
    shared = [places.keys() & _word_counts(passage).keys() for passage in passages]
    frequency = Counter(word for found in shared for word in found)
    weights = {
        word: math.log((len(passages) + 1) / count) * 0.5 ** (places[word] / _WORDS_TO_HALF_WEIGHT)
        for word, count in frequency.items()
    }
    return [math.fsum(weights[word] for word in found) for found in shared]

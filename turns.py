"""A dialogue as a model meets it: one assistant turn at a time, with a pool of sentences grouped in passages."""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from .dialogue import Citation, Dialogue, Document, Kind, Knowledge, Matches, Message, new_message

_PUNCTUATION_TO_SPACE = str.maketrans(string.punctuation, " " * len(string.punctuation))
_QUOTES_TO_ONE_MARK = str.maketrans(dict.fromkeys('"`\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb', "'"))
_WORDS_TO_HALF_WEIGHT = 5
_ARTICLES = frozenset({"a", "an", "the"})
COLONS = (":", "\uff1a")
CLEAR_OVERLAP = 0.35
"""The unigram F1 from which an earlier, unlabelled reply is taken to have used a sentence."""
_WINDOW = 20_000
"""The splitter is given this many characters at a time, since on some scripts it takes quadratic time."""
_PIECE = re.compile(r".{1,1000}\Z|.{500,999}\s|.{1000}", re.DOTALL)
"""Cuts a sentence of more than 1,000 characters, at spaces if it has any, so that all of it can be cited."""
_SHORT_WORD_AND_STOP = re.compile(r"(?<![\w-])([A-Za-z]{1,6})\. $")
_QUALIFIERS = {"approx", "appr", "avg", "ca", "esp", "est", "ex", "excl", "incl", "max", "min", "para", "ref", "tel"}
"""Abbreviations that stand before a figure or an acronym, and that the splitter does not know."""


class Sentence(NamedTuple):
    text: str
    title: str
    document: int | None = None
    start: int | None = None
    end: int | None = None
    kind: Kind = "prose"
    matches: Matches | None = None

    @property
    def place(self) -> tuple[float, int, int]:
        """Sorts sentences into reading order."""
        return self.matches.order if self.matches else 0, self.document or 0, self.start or 0

    def is_near(self, other: "Sentence") -> bool:
        """Whether it is in an earlier sentence's document, or in the passage of a search that goes on from that."""
        own, theirs = self.matches, other.matches
        return self.document == other.document or bool(own and theirs and own.joined and own.order == theirs.order + 1)

    def cite(self, score: float | None = None) -> Citation:
        citation = Citation(
            title=self.title, sentence=self.text, document=self.document, start=self.start, end=self.end
        )
        if score is not None:
            citation["score"] = score
        return citation


NO_KNOWLEDGE = Sentence("", "")
"""The candidate that stands for using no sentence."""

Passage = Sequence[Sentence]
"""Consecutive sentences of one document."""


@lru_cache(maxsize=256)
def _sentence_spans(text: str) -> list[tuple[int, int]]:
    try:
        from sentencex import get_sentence_boundaries
    except ImportError as error:
        raise ImportError("Splitting a document's text into sentences needs `pip install sentencex`.") from error
    # Only the starts are used, so that whatever the splitter passes over still belongs to a sentence.
    found, offset = {0}, 0
    while offset < len(text):
        window = [
            offset + part["start_index"] for part in get_sentence_boundaries("en", text[offset : offset + _WINDOW])
        ]
        found.update(start for start in window if start > offset)
        last = max(window, default=0)
        offset = last if offset + _WINDOW // 2 < last and offset + _WINDOW < len(text) else offset + _WINDOW
    starts = [0]
    for start in sorted(found)[1:]:
        if not _follows_abbreviation(text[starts[-1] : start], text[start : start + 3]):
            starts.append(start)
    spans = zip(starts, [*starts[1:], len(text)], strict=True)
    return [piece.span() for start, end in spans for piece in _PIECE.finditer(text, start, end)]


def _follows_abbreviation(sentence: str, following: str) -> bool:
    """In a text that has capitals, a short word's full stop ends no sentence if lower case comes next."""
    last = _SHORT_WORD_AND_STOP.search(sentence[-12:])
    if not last or len(sentence) > 500:
        return False
    if following[:1].islower():
        return last[1].lower() in _QUALIFIERS or not sentence.islower()
    return last[1].lower() in _QUALIFIERS and not following.istitle()


def split_documents(documents: Sequence[Document]) -> list[Sentence]:
    """Every sentence that is not blank, with its place in the caller's `text`, or `sentences` joined by a space."""
    pool = []
    for index, document in enumerate(documents):
        if "text" in document:
            pieces, gap = [document["text"][start:end] for start, end in _sentence_spans(document["text"])], 0
        else:
            pieces, gap = document["sentences"], 1
        offset, matches = 0, Matches(**document["matches"]) if document.get("matches") else None
        kinds: Sequence[Kind] = document.get("kinds") or ["prose"] * len(pieces)
        for piece, kind in zip(pieces, kinds, strict=True):
            if text := piece.strip():
                start = offset + len(piece) - len(piece.lstrip())
                pool.append(Sentence(text, document["title"], index, start, start + len(text), kind, matches))
            offset += len(piece) + gap
    return pool


def cut_passages(pool: Sequence[Sentence], max_sentences: int | None) -> list[Passage]:
    """Cuts each document into the fewest passages of at most `max_sentences`, of even size.

    One that a search handed on is a passage already.
    """
    passages: list[Passage] = []
    for _, group in groupby(pool, key=lambda sentence: sentence.document):
        sentences = list(group)
        size = len(sentences)
        parts = 1 if sentences[0].matches else math.ceil(size / (max_sentences or size))
        passages += [sentences[part * size // parts : (part + 1) * size // parts] for part in range(parts)]
    return passages


def as_document(passage: Passage, title: str) -> Document:
    document = Document(title=title, sentences=[sentence.text for sentence in passage])
    if any(sentence.kind != "prose" for sentence in passage):
        document["kinds"] = [sentence.kind for sentence in passage]
    return document


def passage_text(passage: Passage) -> str:
    text = " ".join(sentence.text for sentence in passage)
    return f"{passage[0].title}: {text}" if passage[0].title else text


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


def find_sentence(text: str, title: str, pool: Sequence[Sentence]) -> Sentence | None:
    """The pool's sentence with this text. The title only decides between repeats."""
    key = sentence_key(text)
    matches = [sentence for sentence in pool if sentence_key(sentence.text) == key]
    return min(matches, key=lambda sentence: sentence.title != title, default=None)


def pseudo_label(reply: str, pool: Sequence[Sentence]) -> tuple[Sentence, float]:
    """The sentence with the highest unigram F1 against the reply, and that F1. With no overlap, no knowledge."""
    candidates = [NO_KNOWLEDGE, *pool]
    index, f1 = closest(reply, [sentence.text for sentence in candidates])
    return candidates[index], f1


def _locate(knowledge: Sequence[Knowledge], reply: str | None, pool: Sequence[Sentence]) -> Sentence:
    """One sentence for a label: of its entries, those in the pool if any are, and of those the reply's closest."""
    if not knowledge:
        return NO_KNOWLEDGE
    found = [sentence for entry in knowledge if (sentence := find_sentence(entry["sentence"], entry["title"], pool))]
    sentences = found or [Sentence(entry["sentence"], entry["title"]) for entry in knowledge]
    return sentences[closest(reply or "", [sentence.text for sentence in sentences])[0]]


@dataclass(frozen=True)
class Turn:
    """An assistant `message`, the `history` before it and the `pool` that it chooses from.

    Only `label`, `knowledge`, `gold` and `given` read the message's label and reply: the rest is safe at inference.
    """

    topic: str
    history: Sequence[Message]
    message: Message
    pool: Sequence[Sentence]
    dialogue_pool: Sequence[Sentence]

    def label(self) -> Sentence | None:
        """The sentence to learn from: a pseudo-label if unlabelled, and `None` if it is outside the pool."""
        knowledge, reply = self.message["knowledge"], self.message["content"]
        if knowledge is None:
            return None if reply is None else pseudo_label(reply, self.pool)[0]
        sentence = _locate(knowledge, reply, self.pool)
        return sentence if sentence == NO_KNOWLEDGE or sentence in self.pool else None

    def knowledge(self) -> list[Knowledge]:
        """The message's label, or else its pseudo-label."""
        if self.message["knowledge"] is not None:
            return self.message["knowledge"]
        sentence = self.label() or NO_KNOWLEDGE
        return [] if sentence == NO_KNOWLEDGE else [{"title": sentence.title, "sentence": sentence.text}]

    def gold(self) -> set[str]:
        """The `sentence_key` of every sentence in `knowledge`."""
        return {sentence_key(entry["sentence"]) for entry in self.knowledge()}

    def given(self) -> tuple["Turn", Sentence]:
        """The sentence that the message's `knowledge` names, and this turn with a pool that holds it."""
        if self.message["knowledge"] is None:
            raise ValueError(
                "With select=False, a dialogue must close with an assistant message that has knowledge, and for "
                "the pipeline no content."
            )
        sentence = _locate(self.message["knowledge"], None, self.pool)
        return self if sentence == NO_KNOWLEDGE or sentence in self.pool else replace(self, pool=[sentence]), sentence

    def recent(self) -> Iterator[tuple[Message, Sentence | None]]:
        """The history from its newest end, each message with the sentence it used, if that is known or clear."""
        for message in reversed(self.history):
            yield message, self._used_by(message) if message["role"] == "assistant" else None

    def used(self) -> set[str]:
        """The `sentence_key` of every sentence that an earlier reply used."""
        labels = [label or [] for message in self.history for label in (message["knowledge"], message["citations"])]
        labelled = [entry["sentence"] for label in labels for entry in label]
        linked = [sentence.text for _, sentence in self.recent() if sentence and sentence != NO_KNOWLEDGE]
        return {sentence_key(text) for text in labelled + linked}

    def _used_by(self, message: Message) -> Sentence | None:
        if message["knowledge"] is not None:
            return _locate(message["knowledge"], message["content"], self.pool)
        own_pool = self.dialogue_pool if message["documents"] is None else split_documents(message["documents"])
        sentence, f1 = pseudo_label(message["content"] or "", own_pool or self.pool)
        return sentence if f1 >= CLEAR_OVERLAP else None


def _turn(dialogue: Dialogue, index: int, dialogue_pool: list[Sentence]) -> Turn:
    message = dialogue["messages"][index]
    history = [earlier for earlier in dialogue["messages"][:index] if earlier["role"] != "system"]
    pool = dialogue_pool if message["documents"] is None else split_documents(message["documents"])
    return Turn(dialogue["topic"], history, message, pool, dialogue_pool)


def all_turns(dialogue: Dialogue) -> Iterator[Turn]:
    dialogue_pool = split_documents(dialogue["documents"])
    for index, message in enumerate(dialogue["messages"]):
        if message["role"] == "assistant":
            yield _turn(dialogue, index, dialogue_pool)


def last_turn(dialogue: Dialogue) -> Turn:
    """The closing assistant message, or the one that is due if someone else spoke last."""
    messages = dialogue["messages"]
    if not messages or messages[-1]["role"] != "assistant":
        messages = [*messages, new_message("assistant")]
    return _turn({**dialogue, "messages": messages}, len(messages) - 1, split_documents(dialogue["documents"]))

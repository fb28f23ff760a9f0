"""The rows of a table of approved answers, and where their sentences stand in the documents."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ..dialogue import DialogueError, validate_dialogue
from ..excerpts import leads_in
from ..files.records import read_json_values
from ..files.tables import read_columns
from ..readers.notices import first_few
from ..replying import courtesy
from ..turns import CLEAR_OVERLAP, Sentence, closest, sentence_key, split_documents
from .passages import IndexedPassage
from .store import View
from .terms import terms

ANSWER_COLUMNS = {
    "question": ("question", "questions", "q", "query", "prompt", "input", "user"),
    "answer": (
        *(kind + name for kind in ("correct", "right", "expected", "") for name in ("answer", "answers", "response")),
        *("approvedanswer", "a", "reply", "output", "groundtruth", "assistant"),
    ),
}
_QUESTION_SHOWN = 60
_PASSAGES = 20
_QUERY_WORDS = 64
_BULLET = re.compile(r"^[ \t]*[-*•] ", re.MULTILINE)
_Opening = tuple[int, IndexedPassage, Sentence]
"""A sentence, after its number of words and its passage."""


class Part(NamedTuple):
    """Whole sentences, and as far as that is known, the `file`, `title` and `context` where they must stand."""

    text: str
    file: str | None = None
    title: str | None = None
    context: str | None = None

    def may_be_in(self, passage: IndexedPassage) -> bool:
        return (
            (not self.file or _end_alike(self.file, _file_of(passage), r"[/\\]"))
            and (self.title is None or sentence_key(self.title) in map(sentence_key, [passage.title, passage.heading]))
            and (self.context is None or _end_alike(self.context, passage.context, ", "))
        )


class Row(NamedTuple):
    """An approved answer.

    Attributes:
        place: Its file and line.
        parts: The answer. With none, the documents do not say. `None` if the row has no cell for it.
        earlier: The questions before it, if it was saved from the middle of a conversation.
    """

    place: str
    question: str
    parts: tuple[Part, ...] | None
    earlier: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return named(self.place, self.question)


def named(place: str, question: str) -> str:
    return f'{place}, "{" ".join(question.split())[:_QUESTION_SHOWN]}"'


def read_approved(path: Path) -> Iterator[Row]:
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        for line, (question, answer, file, title) in read_columns(path, ANSWER_COLUMNS, optional=["file", "title"]):
            parts = None if answer is None else (Part(answer, file or None, title or None),) if answer else ()
            yield Row(f"{path}, line {line}", question or "", parts)
    elif suffix in (".json", ".jsonl"):
        for line, record in read_json_values(path):
            yield from _saved_rows(f"{path}, line {line}", record)
    else:
        raise ValueError(f"{path}: approved answers are .csv, .tsv or saved .jsonl. Save a spreadsheet as CSV.")


def _saved_rows(place: str, record: Any) -> Iterator[Row]:
    """Each reply of a saved conversation that says what it cited. Validation leaves out a citation's file."""
    try:
        messages = validate_dialogue(record)["messages"]
    except DialogueError as error:
        raise DialogueError(f"{place}: {error}") from None
    saved: Any = record.get("messages") or messages
    asked: list[str] = []
    for message, as_saved in zip(messages, saved, strict=True):
        if message["role"] == "user":
            asked.append(message["content"] or "")
        elif message["role"] == "assistant" and not courtesy(question := asked[-1] if asked else ""):
            cited = message["citations"] or message["knowledge"]
            parts = None if cited is None else tuple(_saved_part(one, as_saved) for one in cited)
            yield Row(place, question, parts, without_courtesies(asked[:-1]))


def without_courtesies(said: Sequence[str]) -> tuple[str, ...]:
    return tuple(text for text in said if text.strip() and not courtesy(text))


def _saved_part(cited: Mapping[str, Any], reply: Mapping[str, Any]) -> Part:
    """A citation has only its own title. What stands above that is in the title of its passage, among `documents`."""
    sentence, title = cited["sentence"], cited.get("title") or None
    citations = (one for one in _records(reply, "citations") if (one.get("title") or None) == title)
    own: Mapping[str, Any] = next((one for one in citations if one.get("sentence") == sentence), {})
    passages = (one for one in _records(reply, "documents") if one.get("document", -1) == own.get("document"))
    heading = next((str(passage.get("title")) for passage in passages), "")
    context = title and re.fullmatch(rf"{re.escape(title)}(?: \((.*)\))?", heading)
    return Part(sentence, str(own["file"]) if own.get("file") else None, title, (context[1] or "") if context else None)


def _records(reply: Mapping[str, Any], name: str) -> list[Mapping[str, Any]]:
    return [one for one in reply[name] if isinstance(one, Mapping)] if isinstance(reply.get(name), list) else []


class Unplaced(LookupError):
    """Some of an approved answer is not in the documents, or could be any of several sentences, as the message says."""


def pinned(view: View, row: Row) -> tuple[Part, ...]:
    """Each of the row's sentences with the place where it now stands, so that no twin can later pass for it."""
    found = _located(view, row)
    return tuple(Part(sentence.text, _file_of(at) or None, at.title, at.context) for at, sentence in found)


def passages_of(view: View, row: Row) -> list[IndexedPassage]:
    """The row's sentences in its own order, each run from one document as a passage that has no others."""
    runs = [list(run) for _, run in groupby(_located(view, row), key=lambda pair: pair[0].document)]
    return [replace(run[0][0], sentences=[sentence for _, sentence in run]) for run in runs]


def _located(view: View, row: Row) -> list[tuple[IndexedPassage, Sentence]]:
    found: list[tuple[IndexedPassage, Sentence]] = []
    for part in row.parts or ():
        pieces = [piece.text for piece in split_documents([{"title": "", "text": _BULLET.sub("", part.text)}])]
        words = " ".join(pieces).split()
        start = len(found)
        while words:
            last = [passage for passage, _ in found[-1:]]
            is_led_into = len(found) > start and _is_label(*found[-1])
            if not (options := _openings(words, list(filter(part.may_be_in, last)))):
                placed = [part.title or "", part.context or "", _first_sentence(words)]
                queries = [terms(" ".join(own)) for own in ([row.question, *words[:_QUERY_WORDS]], placed)]
                near = [passage for own in queries for passage in view.by_words(own, _PASSAGES)]
                near = [
                    one for one in filter(part.may_be_in, near) if not is_led_into or one.document == last[0].document
                ]
                if not (options := _openings(words, near)):
                    raise _missing(_first_sentence(words), part, near)
            size, passage, sentence = _meant(options, words, row, last)
            found.append((passage, sentence))
            words = words[size:]
    return found


def _is_label(passage: IndexedPassage, sentence: Sentence) -> bool:
    """What follows such a sentence in an answer must stand in its section: the same value elsewhere is another fact."""
    return leads_in(sentence) and sentence != passage.sentences[-1]


def _missing(text: str, part: Part, near: Sequence[IndexedPassage]) -> Unplaced:
    sentences = ["", *(sentence.text for passage in near for sentence in passage.sentences)]
    place, overlap = closest(text, sentences)
    nearest = f'; the nearest is "{sentences[place]}"' if overlap >= CLEAR_OVERLAP else ""
    under = f' under "{part.title}"' if part.title else ""
    return Unplaced(f'"{text}" is not a whole sentence of {part.file or "the documents"}{under}{nearest}')


def _meant(options: Sequence[_Opening], words: Sequence[str], row: Row, last: Sequence[IndexedPassage]) -> _Opening:
    """Of twins, the one that the questions name, or else the one beside the answer's other sentences."""

    def merit(option: _Opening) -> tuple[int, ...]:
        size, passage, sentence = option
        place = set(terms(f"{_file_of(passage)} {passage.heading}"))
        named = (len(place.intersection(terms(question))) for question in [row.question, *reversed(row.earlier)])
        goes_on = any(passage.document == before.document for before in last)
        has_rest = bool(_openings(words[size:], [passage]))
        return size, goes_on, has_rest and leads_in(sentence), *named, has_rest

    merits = list(map(merit, options))
    highest = max(merits)
    best = [option for option, own in zip(options, merits, strict=True) if own == highest]
    if len(headings := {f'"{passage.heading}"' for _, passage, _ in best}) > 1:
        raise Unplaced(
            f'"{best[0][2].text}" is ambiguous: it stands under {first_few(sorted(headings))}; '
            "name one in the question, or in a column called title"
        )
    return best[0]


def _openings(words: Sequence[str], passages: Sequence[IndexedPassage]) -> list[_Opening]:
    """The sentences that the words begin with."""
    return [
        (len(own), passage, sentence)
        for passage in passages
        for sentence in passage.sentences
        if (own := _BULLET.sub("", sentence.text).split()) and _key(own) == _key(words[: len(own)])
    ]


def _key(words: Sequence[str]) -> str:
    """A last full stop may be left out, and a list's items may be parted by lines in place of semicolons."""
    return sentence_key(" ".join(word.removesuffix(";") for word in words)).removesuffix(".")


def _first_sentence(words: Sequence[str]) -> str:
    return split_documents([{"title": "", "text": " ".join(words[:_QUERY_WORDS])}])[0].text


def _file_of(passage: IndexedPassage) -> str:
    return str(passage.source["file"] or "")


def _end_alike(one: str, other: str, separator: str) -> bool:
    """Either may lack the folders above it."""
    return all(a == b for a, b in zip(*(re.split(separator, name)[::-1] for name in (one, other)), strict=False))

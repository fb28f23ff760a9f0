"""Dialogue files: reading them however they were saved, and writing them in one shape."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from datasets import Features, List, Value

from ..dialogue_kgd import Dialogue, DialogueError, Document
from ..limits_kgd import MAX_FILE_BYTES, MAX_NESTING, require_within
from ..turns_kgd import split_documents

_TEXT = Value("string")
_DOCUMENTS = List({"title": _TEXT, "sentences": List(_TEXT)})
_KNOWLEDGE = List({"title": _TEXT, "sentence": _TEXT})
_MESSAGE = {
    "role": _TEXT,
    "content": _TEXT,
    "knowledge": _KNOWLEDGE,
    "pseudo_label": Value("bool"),
    "documents": _DOCUMENTS,
    "references": List({"content": _TEXT, "knowledge": _KNOWLEDGE}),
}
FEATURES = Features({"id": _TEXT, "topic": _TEXT, "documents": _DOCUMENTS, "messages": List(_MESSAGE)})

_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder(strict=False)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error("kgd-windows-1252", _as_windows_1252)


def decoded(data: Any) -> IO[str]:
    """A buffered stream of bytes as text, in UTF-8, UTF-16 or Windows-1252."""
    encoding = json.detect_encoding(data.peek(4)[:4])
    return io.TextIOWrapper(data, encoding, "kgd-windows-1252" if encoding == "utf-8" else "strict")


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Streams a file's text, gzipped or not."""
    with path.open("rb") as file:
        data = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            with decoded(data) as text:
                yield text
        except (UnicodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DialogueError(f"{path}: not a whole text file ({error})") from None


def read_text(path: Path) -> str:
    with open_text(path) as file:
        text = _within_limit(file.read(MAX_FILE_BYTES + 1), str(path))
    if text.count("\0", 0, 1024) > 1:
        raise DialogueError(f"{path}: not a text file")
    return text


def _within_limit(text: str, where: str) -> str:
    require_within(len(text), MAX_FILE_BYTES, "characters to read at once", where=where, at_least=True)
    return text


def read_json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """The records of a file and their line numbers: one a line, or else indented objects or one JSON array."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_FILE_BYTES + 1), ""), 1):
            where = f"{path}, line {number}"
            try:
                try:
                    records = list(_values(_within_limit(line, where), number))
                except json.JSONDecodeError as error:
                    if error.pos < len(line.rstrip()):
                        raise
                    records = list(_values(_within_limit(line + file.read(MAX_FILE_BYTES), where), number))
            except json.JSONDecodeError as error:
                raise _not_json(path, number, error) from None
            except RecursionError:
                raise DialogueError(f"{where}: JSON nested too deeply; the limit is {MAX_NESTING} levels") from None
            for first_line, record in records:
                _require_shallow(record, f"{path}, line {first_line}")
                yield first_line, record


def _require_shallow(value: Any, where: str) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [held for held in level if isinstance(held, list | dict)]
        if not level:
            return
        level = [item for held in level for item in (held.values() if isinstance(held, dict) else held)]
    raise DialogueError(f"{where}: JSON nested too deeply; the limit is {MAX_NESTING} levels")


def _values(text: str, line: int) -> Iterator[tuple[int, Any]]:
    position = counted = 0
    while (position := _skip_space(text, position)) < len(text):
        value, end = _DECODER.raw_decode(text, position)
        for start, record in _items(text, position) if isinstance(value, list) else [(position, value)]:
            line, counted = line + text.count("\n", counted, start), start
            yield line, record
        position = end


def _items(text: str, position: int) -> Iterator[tuple[int, Any]]:
    """Each item of the valid JSON array that opens at `position`, and where it starts."""
    while text[position] != "]" and text[start := _skip_space(text, position + 1)] != "]":
        item, end = _DECODER.raw_decode(text, start)
        yield start, item
        position = _skip_space(text, end)


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _not_json(path: Path, first_line: int, error: json.JSONDecodeError) -> DialogueError:
    line = first_line + error.lineno - 1
    begun = f" in the record that begins on line {first_line}" if line != first_line else ""
    return DialogueError(f"{path}, line {line}, column {error.colno}: not valid JSON ({error.msg}){begun}")


def in_one_shape(dialogue: Dialogue) -> Dialogue:
    """The dialogue as `FEATURES` describes it, with every document split into sentences."""
    messages = [
        {**message, "documents": _split(message["documents"])} if message["documents"] else message
        for message in dialogue["messages"]
    ]
    return {**dialogue, "documents": _split(dialogue["documents"]), "messages": messages}  # type: ignore[typeddict-item]


def _split(documents: list[Document]) -> list[Document]:
    return [
        {"title": document["title"], "sentences": [sentence.text for sentence in split_documents([document])]}
        if "text" in document
        else document
        for document in documents
    ]

"""The records of a JSON or JSON Lines file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..limits_kgd import MAX_FILE_BYTES, MAX_NESTING, DialogueError
from .text import open_text, within_limit

_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder(strict=False)


def read_json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """The records of a file and their line numbers: one a line, or else indented objects or one JSON array."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_FILE_BYTES + 1), ""), 1):
            where = f"{path}, line {number}"
            try:
                try:
                    records = list(_values(within_limit(line, where), number))
                except json.JSONDecodeError as error:
                    if error.pos < len(line.rstrip()):
                        raise
                    records = list(_values(within_limit(line + file.read(MAX_FILE_BYTES), where), number))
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

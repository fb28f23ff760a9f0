"""Dialogues from a CSV or TSV file that has a message in each row."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..dialogue_kgd import DialogueError, new_message
from ..files.tables import read_rows

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_COLUMNS: dict[str, Sequence[str]] = {
    "conversation": [
        name + end for name in ("conversation", "dialogue", "dialog", "chat", "thread") for end in ("id", "")
    ],
    "role": ("role", "speaker", "from", "sender"),
    "content": ("content", "text", "message", "utterance", "value"),
}


def read_transcripts(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each dialogue and its first line. A row whose conversation is blank goes on with the one above."""
    rows = ((line, cells) for line, cells in read_rows(path) if any(cells))
    header, columns = next(((cells, found) for _, cells in rows if (found := _columns(cells))), ([], None))
    if not columns:
        raise DialogueError(f"{path}: no row names the columns conversation, role and content.")
    dialogues: dict[str, tuple[int, dict[str, Any]]] = {}
    name = ""
    for line, cells in rows:
        if cells == header:
            continue
        if any(cells[len(header) :]):
            raise DialogueError(f"{path}, line {line}: more cells than columns; put quotes around the content.")
        given, role, content = (cells[column] if column < len(cells) else "" for column in columns)
        try:
            message = new_message(role, content)
        except DialogueError as error:
            raise DialogueError(f"{path}, line {line}: {str(error).removeprefix('message.')}") from None
        name = given or name
        dialogues.setdefault(name, (line, {"id": name, "messages": []}))[1]["messages"].append(message)
    return iter(dialogues.values())


def _columns(header: Sequence[str]) -> list[int] | None:
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    found = [next((names.index(name) for name in options if name in names), -1) for options in _COLUMNS.values()]
    return None if -1 in found else found

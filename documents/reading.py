"""Files and folders to documents, one for each section."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from ..dialogue_kgd import DialogueError, validate_document
from ..files.records import read_json_values
from ..files.text import read_text
from ..limits_kgd import MAX_FILE_BYTES, MAX_FILES, require_within
from ..overlap_kgd import words
from ..turns_kgd import split_documents
from .blocks import Block, Section, sections
from .plain import text_blocks

_THROUGH_A_LIBRARY = {
    **dict.fromkeys([".md", ".markdown"], ("markup", "markdown_blocks")),
    **dict.fromkeys([".html", ".htm"], ("markup", "html_blocks")),
    ".docx": ("markup", "word_blocks"),
    ".pdf": ("pdf", "pdf_blocks"),
}
_TEXT = (".txt", ".text", ".rst", "")
_JSON = (".json", ".jsonl")
SUFFIXES = [suffix for suffix in (*_TEXT, *_THROUGH_A_LIBRARY, *_JSON) if suffix]


def find_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files named, and those in the folders named, once each. Hidden files and folders are passed over."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise FileNotFoundError(f"{path}: no such file or folder.")
        for file in _walk(path) if path.is_dir() else [path]:
            found.setdefault(Path(os.path.realpath(file)), file)
            require_within(len(found), MAX_FILES, "files", at_least=True)
    return list(found.values())


def _walk(folder: Path) -> Iterator[Path]:
    """Links to folders are followed, each folder once."""
    unreadable: list[OSError] = []
    visited = set()
    for parent, folders, files in os.walk(folder, onerror=unreadable.append, followlinks=True):
        visited.add(os.path.realpath(parent))
        new = (name for name in folders if os.path.realpath(Path(parent, name)) not in visited)
        folders[:] = sorted(name for name in new if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith((".", "~$")))
    yield from (Path(error.filename) for error in unreadable)


def read_documents(path: Path, name: str | None = None) -> list[dict[str, Any]]:
    """A file's sections, each with its `file` and `page`. Raises `ValueError` with the reason if there are none."""
    name = name or os.fsencode(path).decode(errors="replace")
    try:
        found = [section for section in _sections(path) if section.sentences]
    except ImportError as error:
        raise ValueError(f'reading it needs {error.name}, from the extra: pip install ".[documents]"') from None
    except DialogueError as error:
        raise ValueError(str(error).removeprefix(str(path)).lstrip(":, ")) from None
    except ValueError:
        raise
    except Exception as error:  # Each library has its own errors for a damaged or locked file.
        raise ValueError(f"it could not be read ({str(error) or repr(error)})") from None
    if not found:
        raise ValueError("it has no text")
    place = Path(name)
    stem = ((place.stem.lower() in ("index", "readme") and place.parent.name) or place.stem).replace("_", " ")
    return [
        {
            "title": headings[-1] if headings else stem,
            "sentences": sentences,
            "kinds": kinds,
            "context": ", ".join([*dict.fromkeys(headings[:-1]), *([stem] if _adds_to(headings, stem) else [])]),
            "file": name,
            "page": page,
        }
        for headings, sentences, kinds, page in found
    ]


def _adds_to(headings: Sequence[str], stem: str) -> bool:
    return bool(headings) and not set(words(stem)) <= set(words(" ".join(headings)))


def _sections(path: Path) -> Iterator[Section]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not path.is_file():
        raise ValueError("it is not a file that can be opened")
    if suffix and suffix not in SUFFIXES:
        raise ValueError(f"it is not one of {', '.join(SUFFIXES)}")
    require_within(size := path.stat().st_size, MAX_FILE_BYTES, "bytes")
    if not size:
        return
    if suffix in _JSON:
        yield from _json_sections(path)
    elif suffix in _TEXT:
        yield from sections(text_blocks(read_text(path)))
    else:
        module, reader = _THROUGH_A_LIBRARY[suffix]
        yield from sections(getattr(import_module(f".{module}", __package__), reader)(path))


def _json_sections(path: Path) -> Iterator[Section]:
    """Each record is a document, or holds some under `documents`, as a dialogue does."""
    for line, record in read_json_values(path):
        held = record.get("documents") if isinstance(record, Mapping) else None
        for value in held if isinstance(held, Sequence) and not isinstance(held, str) else [record]:
            if isinstance(value, Mapping) and "text" in value and value["text"] is None and not value.get("sentences"):
                continue
            document = validate_document(value, f"line {line}")
            title = (document["title"],) if document["title"] else ()
            if "sentences" in document:
                pool = split_documents([document])
                yield Section(title, [sentence.text for sentence in pool], [sentence.kind for sentence in pool], None)
            elif document["text"].strip():
                yield from sections([*(Block("heading", text) for text in title), *text_blocks(document["text"])])

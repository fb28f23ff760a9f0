"""Headings, pages, sheets and slides cut a file's blocks into sections."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

from .blocks import Block
from .headings import under_headings, without_footnotes
from .notices import first_few
from .passages import Blocks, passages
from .source import Note

_MOST_PASSAGES = 2_000
_INVISIBLE = re.compile(r"[\x00\u00ad\u200b\ufeff]|\x1b\[[\d;]*m")
"""The last is a terminal's colour code."""
_BOXES = {"\u2610": "[not ticked]", "\u2611": "[ticked]", "\u2612": "[ticked]"}
_BOX = re.compile(r"([\u2610-\u2612])([;,.]?)")
_RULE = re.compile(r"\s*(([-=_\u2012-\u2015\u2500-\u257f]\s*){4,7}|([-=_*~.#\u2012-\u2015\u2500-\u257f]\s*){8,})")
"""A line that was typed across the page."""
_KINDS = {"paragraph": "prose", "term": "prose"}


class Section(NamedTuple):
    """`headings` run from the outermost to the section's own. `fields` are the rest of its document."""

    headings: tuple[str, ...]
    fields: dict[str, Any]


def sections(blocks: Iterable[Block], note: Note) -> Iterator[Section]:
    cleaned = [*(block._replace(text=_clean(block)) for block in without_footnotes(blocks)), Block("paragraph", "")]
    if empty := [name for block in cleaned for name in block.empty_columns]:
        note(f"the names of columns with nothing under them were left out ({first_few(empty)})")
    kept = (block for block, after in pairwise(cleaned) if block.text or (block.kind, after.kind) == ("table", "row"))
    for _, part in groupby(kept, key=lambda block: (block.sheet, block.slide)):
        for headings, placed in groupby(under_headings(list(part)), key=lambda entry: entry[0]):
            for _, group in groupby(passages(block for _, block in placed), key=lambda passage: passage[0].page):
                on_page = list(group)
                for start in range(0, len(on_page), _MOST_PASSAGES):
                    yield Section(headings, _fields(on_page[start : start + _MOST_PASSAGES]))


def _clean(block: Block) -> str:
    text = _INVISIBLE.sub("", block.text)
    if block.kind == "code":
        return text.rstrip()
    if _RULE.fullmatch(text):
        return ""
    return " ".join(_BOX.sub(lambda box: f"{_BOXES[box[1]]}{box[2]} ", unicodedata.normalize("NFC", text)).split())


def _fields(found: Sequence[Blocks]) -> dict[str, Any]:
    lines = [line for passage in found for line in passage]
    return {
        "sentences": [line.text for line in lines],
        "kinds": [_KINDS.get(line.kind, line.kind) for line in lines],
        "passage_starts": list(accumulate(map(len, found[:-1]), initial=0)),
        "page": lines[0].page,
        **{name: value for name in ("page_label", "sheet", "slide") if (value := getattr(lines[0], name))},
    }

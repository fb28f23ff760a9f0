"""What every reader makes of a file: a run of blocks. Headings cut it into sections of sentences."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, repeat
from typing import Literal, NamedTuple

from ..dialogue_kgd import Kind
from ..turns_kgd import split_documents

_SHORT_ITEM_WORDS = 5
_LONGEST_JOINED = 300
_FIGURE = re.compile(r"(?!(19|20)\d\d$)\W*\d[\W\d]*\w{0,3}")
_LONGEST_SECTION = 6_000
_INVISIBLE = re.compile(r"[\x00\u00ad\u200b\ufeff]")


class Block(NamedTuple):
    """A `row` of a table is cited whole. `level` is a heading's, from 1."""

    kind: Literal["heading", "paragraph", "item", "row", "code"]
    text: str
    level: int = 0
    page: int | None = None


class Section(NamedTuple):
    """`headings` run from the outermost to the section's own."""

    headings: tuple[str, ...]
    sentences: list[str]
    kinds: list[Kind]
    page: int | None


def reads_like_header(row: Sequence[str]) -> bool:
    """A wrong guess would make false facts. So two columns never have one, nor has a row with a figure but a year."""
    return len(row) > 2 and not any(_FIGURE.fullmatch(cell.strip()) for cell in row)


def table_rows(rows: Sequence[Sequence[str]], has_header: bool | None = None) -> Iterator[str]:
    """Each row as `Column: cell; Column: cell`. Unless told, a first row is a header if it reads like one."""
    rows = [[" ".join(cell.split()) for cell in row] for row in rows]
    if len(rows) > 1 and any(rows[0]) and (reads_like_header(rows[0]) if has_header is None else has_header):
        for row in rows[1:]:
            named = zip(chain(rows[0], repeat("")), row, strict=False)
            yield "; ".join(f"{name}: {cell}" if name else cell for name, cell in named if cell)
    else:
        yield from ((": " if len(row) == 2 else "; ").join(filter(None, row)) for row in rows)


def sections(blocks: Iterable[Block]) -> Iterator[Section]:
    cleaned = (block._replace(text=_clean(block.text)) for block in blocks)
    kept = _with_short_lists_joined([block for block in cleaned if block.text])
    open_headings: list[Block] = []
    placed = []
    for block, following in zip(kept, [*kept[1:], None], strict=False):
        if block.kind == "heading":
            open_headings = [heading for heading in open_headings if heading.level < block.level]
            if following and (following.kind != "heading" or following.level > block.level):
                open_headings.append(block)
                continue  # Otherwise nothing stands under it, so it is text that was only set large.
        placed.append((tuple(heading.text for heading in open_headings), block))
    for (headings, page), group in groupby(placed, key=lambda entry: (entry[0], entry[1].page)):
        sentences = [(sentence, _kind(block)) for _, block in group for sentence in _sentences(block)]
        for start in range(0, len(sentences), _LONGEST_SECTION):
            part = sentences[start : start + _LONGEST_SECTION]
            yield Section(headings, [text for text, _ in part], [kind for _, kind in part], page)


def _kind(block: Block) -> Kind:
    return "prose" if block.kind == "heading" or block.kind == "paragraph" else block.kind


def _clean(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def _sentences(block: Block) -> list[str]:
    if block.kind == "row" and len(block.text) <= 2 * _LONGEST_JOINED:
        return [block.text]
    return [sentence.text for sentence in split_documents([{"title": "", "text": block.text}])]


def _with_short_lists_joined(blocks: Sequence[Block]) -> list[Block]:
    """`Bring:`, `a towel` and `a lock` answer nothing apart, so they become one sentence."""
    joined: list[Block] = []
    for is_list, group in groupby(blocks, key=lambda block: block.kind in ("item", "code")):
        items = list(group)
        text = "; ".join(item.text.rstrip(".,;") for item in items) if len(items) > 1 else items[0].text
        is_short = len(items) == 1 or len(text.split()) <= _SHORT_ITEM_WORDS * len(items)
        if not (is_list and is_short and len(text) <= _LONGEST_JOINED):
            joined += items
        elif joined and joined[-1].kind == "paragraph" and joined[-1].text.endswith(":"):
            joined[-1] = joined[-1]._replace(kind=items[0].kind, text=f"{joined[-1].text} {text}")
        elif any(item.text.endswith((".", "!", "?")) for item in items):
            joined += items
        else:
            joined.append(items[0]._replace(text=text))
    return joined

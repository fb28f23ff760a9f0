"""Which headings stand over each block, and which must be said again: a reply cannot cite a heading."""

from collections.abc import Iterable, Iterator, Sequence

from ..turns import COLONS
from .blocks import Block
from .footnotes import apart
from .passages import NUMBER, STATEMENT_END
from .sizing import size

_SHORTEST_STATEMENT = 8
_LONGEST_LABEL = 12
_LONGEST_VALUE = 5
_QUESTION_MARKS = ("?", "\uff1f")


def without_footnotes(blocks: Iterable[Block]) -> Iterator[Block]:
    """A heading's footnotes open its section."""
    for block in blocks:
        if block.kind == "heading":
            text, notes = apart(block.text)
            yield block._replace(text=text)
            yield from (block._replace(kind="paragraph", text=f"Note: {note}", level=0) for note in notes)
        else:
            yield block


def under_headings(given: Sequence[Block]) -> Iterator[tuple[tuple[str, ...], Block]]:
    """Each block that is no heading, with the headings above it."""
    blocks = list(_with_headings_said_again(given))
    above: list[Block] = []
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        if block.kind == "heading":
            above = [heading for heading in above if heading.level < block.level]
            if following and (following.kind != "heading" or following.level > block.level):
                above.append(block)
                continue
            block = _as_text(block, block.text)  # Nothing stands under it: it was only set large.
        yield tuple(heading.text for heading in above), block


def _as_text(heading: Block, text: str) -> Block:
    return heading._replace(kind="paragraph", text=text, level=0)


def _with_headings_said_again(blocks: Sequence[Block]) -> Iterator[Block]:
    """Those that are part of an answer open their sections. The first is the file's title, and never is."""
    places = [place for place, block in enumerate(blocks) if block.kind == "heading"]
    said: dict[int, str] = {}
    for row, place in enumerate(places[1:], 1):
        heading, end = blocks[place], places[row + 1] if row + 1 < len(places) else None
        if _is_lone_statement(heading.text, [blocks[near].text for near in places[row - 1 : row + 2]]):
            said[place] = heading.text
        elif len(section := blocks[place + 1 : end]) == 1 and _is_bare_value(heading, section[0]):
            said[place] = heading.text if heading.text.endswith(COLONS) else f"{heading.text}:"
    for place, block in enumerate(blocks):
        yield block
        if place in said:
            yield _as_text(block, said[place])


def _asks(text: str) -> bool:
    return any(mark in text for mark in _QUESTION_MARKS)


def _is_sentence(text: str) -> bool:
    return bool(STATEMENT_END.search(text)) or _asks(text)


def _is_lone_statement(text: str, with_neighbours: Iterable[str]) -> bool:
    """Among labels, it was set large for stress. Among other statements, as in a list of faults, it is no answer."""
    if size(text) < _SHORTEST_STATEMENT or NUMBER.match(text) or not STATEMENT_END.search(text):
        return False
    return not _asks(text) and sum(map(_is_sentence, with_neighbours)) == 1


def _is_bare_value(heading: Block, block: Block) -> bool:
    """As `MATH 132` is, alone under `Prerequisites`."""
    if block.kind != "paragraph" or block.page != heading.page or not any(map(str.isalnum, block.text)):
        return False
    if size(heading.text) > _LONGEST_LABEL or _is_sentence(heading.text) or ": " in block.text:
        return False
    return size(block.text) <= _LONGEST_VALUE and (heading.text.endswith(COLONS) or not _is_sentence(block.text))

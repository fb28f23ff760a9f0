"""Which headings stand over each block, and which were only set large: a reply cannot cite a heading."""

from collections.abc import Iterable, Iterator, Sequence

from .blocks import Block
from .footnotes import apart
from .passages import STATEMENT_END
from .sizing import size

_SHORTEST_STATEMENT = 8
_LONGEST_LABEL = 12
_LONGEST_VALUE = 5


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
    blocks = list(_with_lone_statements_as_text(given))
    above: list[Block] = []
    for before, block, following in zip([None, *blocks], blocks, [*blocks[1:], None], strict=False):
        if block.kind == "heading":
            above = [heading for heading in above if heading.level < block.level]
            if following and (following.kind != "heading" or following.level > block.level):
                above.append(block)
                continue
            block = _as_text(block)  # Nothing stands under it.
        elif before and _is_bare_value(before, block, following):
            block = block._replace(text=f"{before.text.rstrip(':')}: {block.text}")
        yield tuple(heading.text for heading in above), block


def _as_text(heading: Block) -> Block:
    return heading._replace(kind="paragraph", level=0)


def _with_lone_statements_as_text(blocks: Sequence[Block]) -> Iterator[Block]:
    """A statement among labels is a rule, set large for stress. Among others, as in a list of faults, it stays."""
    places = [place for place, block in enumerate(blocks) if block.kind == "heading"]
    are_sentences = [bool(STATEMENT_END.search(blocks[place].text)) or "?" in blocks[place].text for place in places]
    lone = {
        place
        for row, place in enumerate(places)
        if row and sum(are_sentences[row - 1 : row + 2]) == 1 and _is_statement(blocks[place].text)
    }
    return (_as_text(block) if place in lone else block for place, block in enumerate(blocks))


def _is_statement(text: str) -> bool:
    return size(text) >= _SHORTEST_STATEMENT and bool(STATEMENT_END.search(text)) and "?" not in text


def _is_bare_value(before: Block, block: Block, following: Block | None) -> bool:
    """As `MATH 132` is, alone under `Prerequisites`. It would answer nothing without that label."""
    is_alone = before.kind == "heading" and block.kind == "paragraph" and (not following or following.kind == "heading")
    if not is_alone or size(before.text) > _LONGEST_LABEL or before.text.endswith("?") or ":" in block.text:
        return False
    return size(block.text) <= _LONGEST_VALUE and (before.text.endswith(":") or not STATEMENT_END.search(block.text))

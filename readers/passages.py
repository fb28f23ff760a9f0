"""Cuts the blocks under one heading into passages: what a reader would quote as an answer."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import attrgetter

from ..turns import COLONS
from .blocks import Block
from .footnotes import in_place, noted_sentences
from .listings import listing_parts
from .sizing import AIM, MOST, grouped, size

Blocks = list[Block]
"""Those of one passage. Each is one sentence, row or stretch of code."""

_FRAGMENT = 12
"""Up to this many words, a line that ends like no statement is a label for what follows."""
_SHORT_ITEM = 5
_LONGEST_JOINED_LIST = 50
_SHORT_PARAGRAPH = 20
_LONGEST_JOINED_PARAGRAPHS = 70
_LONGEST_LABEL = 30
_LONGEST_ROW_LABEL = 15
_LEAST_ROOM = 70
_MOST_LEAD_INS = 3
NUMBER = re.compile(r"(\(?(\d+(\.\d+)*|[a-zA-Z]|[ivxlc]+|[IVXLC]+)[.)]|\d+(\.\d+)+)( |$)")
STATEMENT_END = re.compile(r"(?<!\.)[.!\u3002][\"'\u201d\u2019)\]]*$")
_LISTED = {"item": "list", "term": "definitions", "row": "table", "code": "code"}


@dataclass
class _Node:
    """A block and what it holds or introduces. A list without a lead-in has no block."""

    block: Block | None
    children: list["_Node"] = field(default_factory=list)
    lead_ins: int = 0

    @property
    def kind(self) -> str:
        return self.block.kind if self.block else ""


def passages(blocks: Iterable[Block]) -> list[Blocks]:
    """No passage crosses a page. One that continues another repeats its lead-in, term or parent item."""
    found: list[Blocks] = []
    was_whole = False
    for node in _with_lead_ins(_nested(blocks)):
        parts = _cut(node, MOST)
        if was_whole and len(parts) == 1 and _belong_together(found[-1], parts[0]):
            found[-1] += parts[0]
        else:
            found += parts
        was_whole = len(parts) == 1
    return [list(_with_terms_joined(passage)) for passage in found]


def _nested(blocks: Iterable[Block]) -> list[_Node]:
    top: list[_Node] = []
    parents: list[tuple[int, list[_Node]]] = [(-1, top)]
    for block in blocks:
        while parents[-1][0] >= block.level:
            parents.pop()
        parents[-1][1].append(node := _Node(block))
        if block.kind in ("item", "term"):
            parents.append((block.level, node.children))
    return top


def _with_lead_ins(siblings: Sequence[_Node]) -> list[_Node]:
    """Puts each list, table and stretch of code under the paragraph that introduces it."""
    runs: list[_Node] = []
    for node in siblings:
        if node.block and node.kind == "term" and not node.children:  # Its description is what follows.
            node.block = node.block._replace(kind="paragraph")
    for listed, group in groupby(siblings, key=lambda node: _LISTED.get(node.kind)):
        nodes = [node for node in group if node.kind != "table"]
        runs += [_Node(None, list(map(_arranged, nodes)))] if listed else nodes
    backwards: list[_Node] = []
    for node in reversed(runs):
        if backwards and node.block and _introduces(node.block.text, backwards[-1]):
            following = backwards.pop()
            node = _Node(node.block, [following] if following.block else following.children, following.lead_ins + 1)
            node = _with_short_items_joined(node)
        backwards.append(node)
    return [node if node.block else _with_short_items_joined(node) for node in reversed(backwards)]


def _arranged(node: _Node) -> _Node:
    if item := _short_definition(node):
        return _Node(item)
    joined = _with_short_items_joined(node)
    return _Node(node.block, _with_lead_ins(node.children)) if joined is node else joined


def _introduces(text: str, following: _Node) -> bool:
    if following.lead_ins >= _MOST_LEAD_INS:
        return False
    if text.endswith(COLONS):
        return True
    if following.block:
        return _is_label(text) and bool(following.children or not _is_label(following.block.text))
    return _is_label(text) or following.children[0].kind in ("item", "code")


def _is_label(text: str) -> bool:
    return size(text) <= _FRAGMENT and not STATEMENT_END.search(text) and (": " not in text or text.endswith("?"))


def _short_definition(node: _Node) -> Block | None:
    """One of a word or two, as in a key to some codes, is read with its neighbours like an item of a list."""
    held = node.children[0] if len(node.children) == 1 and node.kind == "term" else None
    if not (node.block and held and held.block and held.kind == "paragraph" and not held.children):
        return None
    text = _defined(node.block.text, held.block.text)
    return node.block._replace(kind="item", text=text) if size(text) <= _SHORT_ITEM else None


def _with_short_items_joined(node: _Node) -> _Node:
    """`Bring:`, `a towel` and `a lock` answer nothing apart, so they become one sentence. Steps stay apart."""
    items = [child.block for child in node.children if child.block and child.kind == "item" and not child.children]
    if not items or len(items) < len(node.children) or len({item.page for item in items}) > 1:
        return node
    if _size(items) > min(_SHORT_ITEM * len(items), _LONGEST_JOINED_LIST):
        return node
    if any(NUMBER.match(item.text) or ": " in item.text or STATEMENT_END.search(item.text) for item in items):
        return node
    text = "; ".join(item.text.rstrip(",;") for item in items)
    if (
        node.block
        and _length(node.block) <= _LONGEST_LABEL
        and node.block.page == items[0].page
        and not node.block.text.endswith((".", "!", "?"))
    ):
        return _Node(node.block._replace(kind="item", text=f"{node.block.text.rstrip(':')}: {text}"))
    return _Node(node.block, [_Node(items[0]._replace(text=text))])


def _cut(node: _Node, room: int) -> list[Blocks]:
    own = _sentences(node.block) if node.block else []
    if not node.children:
        return grouped(own, _length, room)
    whole = _packed([part for child in node.children for part in _cut(child, room)], room)
    if not own:
        return whole
    heads = grouped(own, _length, room)
    if len(whole) == 1 and _fit(heads[-1], whole[0], room):
        return [*heads[:-1], heads[-1] + whole[0]]
    label = _label(node, own, room)
    bodies = [part for body in whole for part in _within(body, room - _size(label))]
    labelled = [
        [line._replace(page=body[0].page, page_label=body[0].page_label) for line in label] + body for body in bodies
    ]
    if heads[-1] == label:
        return heads[:-1] + labelled
    if bodies[0][0].kind != "row" and _fit(heads[-1], bodies[0], room):
        return [*heads[:-1], heads[-1] + bodies[0], *labelled[1:]]
    return heads + labelled


def _label(node: _Node, own: Blocks, room: int) -> Blocks:
    """What each part repeats: the sentence that leads in, or the first of an item or term."""
    line = own[-1] if node.kind == "paragraph" or own[-1].text.endswith(":") else own[0]
    longest = _LONGEST_ROW_LABEL if node.children[0].kind == "row" else _LONGEST_LABEL
    return [line] if _length(line) <= min(longest, room - _LEAST_ROOM) else []


def _within(passage: Blocks, room: int) -> list[Blocks]:
    """Makes room for a label, where that leaves no scrap."""
    return [passage] if _size(passage) <= room + _FRAGMENT else grouped(passage, _length, room)


def _packed(parts: Sequence[Blocks], room: int) -> list[Blocks]:
    """Items and paragraphs fill passages evenly. A row or a definition is a passage by itself."""
    packed: list[Blocks] = []
    for (_, stands_alone), run in groupby(parts, key=lambda part: (part[0].page, _stands_alone(part))):
        packed += run if stands_alone else [list(chain(*group)) for group in grouped(list(run), _size, room)]
    return packed


def _stands_alone(passage: Blocks) -> bool:
    return any(line.kind in ("row", "term") for line in passage)


def _fit(one: Blocks, other: Blocks, room: int) -> bool:
    return one[0].page == other[0].page and _size(one) + _size(other) <= room


def _belong_together(one: Blocks, other: Blocks) -> bool:
    """A sentence that goes on after its command, or short paragraphs in a row."""
    if _stands_alone(one) or _stands_alone(other):
        return False
    if one[-1].kind == "code" and other[0].kind == "paragraph" and other[0].text[0].islower():
        return _fit(one, other, MOST)
    shorter = min(_size(one), _size(other))
    if len(other) > 1 and _is_label(other[0].text):
        return False
    if shorter <= _FRAGMENT and (_size(one) == shorter or other[0].kind == other[-1].kind == "paragraph"):
        return _fit(one, other, AIM)
    is_prose = all(line.kind == "paragraph" for line in other)
    return is_prose and shorter < _SHORT_PARAGRAPH and _fit(one, other, _LONGEST_JOINED_PARAGRAPHS)


def _sentences(block: Block) -> Blocks:
    if block.kind == "code":
        texts = listing_parts(in_place(block.text))
    elif block.kind in ("row", "term") and size(block.text) <= MOST:
        texts = [in_place(block.text)]
    else:
        number = found[0] if (found := NUMBER.match(block.text)) else ""
        first, *rest = list(noted_sentences(block.text[len(number) :])) or [""]
        texts = [number + first, *rest]
    return [block._replace(text=text) for text in texts]


def _with_terms_joined(passage: Blocks) -> Iterator[Block]:
    """A term opens the first sentence of its description, so that citing either cites both."""
    term = None
    for line in passage:
        if term and line.kind in ("paragraph", "item") and line.level > term.level:
            line = line._replace(text=_defined(term.text, line.text))
        elif term:
            yield term
        term = line if line.kind == "term" else None
        if not term:
            yield line
    if term:
        yield term


def _defined(term: str, description: str) -> str:
    return f"{term.rstrip(':')}{'' if term.endswith('?') else ':'} {description}"


def _length(line: Block) -> int:
    return size(line.text)


def _size(passage: Blocks) -> int:
    return sum(map(size, map(attrgetter("text"), passage)))

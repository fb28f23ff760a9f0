"""Plain text, where only the shape of the lines tells a wrapped paragraph from a list or a heading."""

import re
from collections.abc import Iterator, Sequence

from .blocks import Block, table_rows
from .front_matter import front_matter

_MARKER = re.compile(r"\s*(?:[-*+\u2013]\s+|[\u2022\u25cf\u25e6\u25aa\u00b7\uf0b7]\s*|\(?\d{1,2}[.)]\s+|\(?[a-z]\)\s+)")
_RULE = re.compile(r"[\s|:+]*[-=_*~]{3}[-=_*~\s|:+]*")
_LABEL = re.compile(r"\s*[\w-]+( [\w-]+){0,2}: ")
_CELL_GAP = re.compile(r"\t| {3,}|\|")
_CLOSING_FIGURE = re.compile(r"\W?\d[\d,.]{2,}[.,;)](\s|$)")
_COMMAND = re.compile(r"\s*(\$|>>>) \S")
_NARROWEST_WRAP = 40
_FULL_LINE = 0.7
_MINOR_WORDS = {"a", "an", "and", "at", "for", "in", "of", "on", "or", "the", "to", "with", "&", "-"}
_NO_SPACES = re.compile(r"[\u3000-\u30ff\u4e00-\u9fff\uff00-\uffef]")


def text_blocks(text: str) -> Iterator[Block]:
    title, text = front_matter(text)
    yield from title
    paragraph: list[str] = []
    level = 1
    for line in [*text.splitlines(), ""]:
        if marked := re.fullmatch(r"(#{1,6}) (.+)", line):
            yield from _paragraph(paragraph)
            yield Block("heading", marked[2], len(marked[1]))
        elif len(paragraph) == 1 and not _CELL_GAP.search(paragraph[0].strip()) and _is_underline(line):
            yield Block("heading", paragraph[0], 1 if "=" in line else 2)
        elif line.strip():
            paragraph += [] if _RULE.fullmatch(line) else [line]
            continue
        elif len(paragraph) == 1 and _looks_like_heading(paragraph[0]):
            yield Block("heading", paragraph[0], level)
        elif paragraph:
            yield from _paragraph(paragraph)
        else:
            continue
        paragraph, level = [], 2


def _is_underline(line: str) -> bool:
    return bool(re.fullmatch(r"={3,}|-{3,}|~{3,}", line.strip()))


def _looks_like_heading(line: str) -> bool:
    """One or two words, or a few in title case, with no figure. Anything that could be a fact stays citable."""
    words = re.sub(r"^\d[\d.]* ", "", line.strip())
    if not (0 < len(words) < 80 and words[0].isupper() and words[-1].isalpha()) or re.search(r"[\d:=]", words):
        return False
    return len(words.split()) <= 2 or all(word[0].isupper() or word in _MINOR_WORDS for word in words.split())


def _paragraph(lines: Sequence[str]) -> Iterator[Block]:
    rows = [_CELL_GAP.split(line.strip().strip("|")) for line in lines]
    rows = [[cell for cell in row if cell or "\t" in line] for row, line in zip(rows, lines, strict=True)]
    if lines and _COMMAND.match(lines[0]):
        yield Block("code", "\n".join(lines))
    elif len(rows) > 1 and len({len(row) for row in rows}) == 1 < len(rows[0]) and not _MARKER.match(lines[0]):
        yield from (Block("row", row) for row in table_rows(rows))
    else:
        yield from reflow(lines)


def reflow(lines: Sequence[str]) -> Iterator[Block]:
    """Joins a line to the one before, if that one was wrapped: it is nearly full, or this one starts in lower case."""
    width = max(map(len, lines), default=0)
    is_list_of_facts = len(lines) > 1 and all(line[0].isupper() and line.rstrip()[-1].isalnum() for line in lines)
    groups: list[tuple[int | None, list[str]]] = []  # An item's depth, or `None` for a paragraph, and the lines.
    indents: list[int] = []
    for before, line in zip(["", *lines], lines, strict=False):
        in_item = bool(groups) and groups[-1][0] is not None
        has_ended = before.rstrip().endswith((".", "!", "?", ":"))
        was_full = len(before) >= max(_NARROWEST_WRAP, _FULL_LINE * width) or bool(_NO_SPACES.match(before[-1:]))
        was_wrapped = was_full and not has_ended
        marker = _MARKER.match(line)
        number = marker[0].strip() if marker and marker[0].strip()[-1] in ".)" else ""
        if marker and (in_item or not (was_wrapped and number[:1].isdigit() and number[:-1] != "1")):
            indent = _indent(line)
            indents = [*(outer for outer in indents if outer < indent - 1), indent]
            groups.append((len(indents) - 1, [f"{number} {line[marker.end() :]}"]))
        elif in_item and line[0].isspace():
            groups[-1][1].append(line)
        elif (
            groups
            and not is_list_of_facts
            and (was_wrapped or (was_full and not in_item) or _goes_on(before, line.lstrip()))
        ):
            is_next_field = _LABEL.match(line) and (_LABEL.match(before) or not was_full)
            if is_next_field:
                groups.append((None, []))
            groups[-1][1].append(line)
        else:
            groups.append((None, [line]))
    for depth, parts in groups:
        yield Block("paragraph" if depth is None else "item", _unwrap(parts), depth or 0)


def _goes_on(before: str, line: str) -> bool:
    """However short the line before, it goes on in lower case, or in a figure that ends its sentence."""
    return line[:1].islower() or bool(_CLOSING_FIGURE.match(line) and before.rstrip()[-1:].isalpha())


def _indent(line: str) -> int:
    return len(line.expandtabs()) - len(line.expandtabs().lstrip())


def _unwrap(lines: Sequence[str]) -> str:
    """A hyphen at a line's end stays, since `e-mail` and `docu-ment` cannot be told apart, but gains no space."""
    stripped = [line.strip() for line in lines]
    tight = (_NO_SPACES.match(line[-1:]) or re.fullmatch(r"\w-", line[-2:]) for line in stripped)
    return "".join(line if closes_up else f"{line} " for line, closes_up in zip(stripped, tight, strict=True))

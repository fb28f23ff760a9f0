"""PDF files that hold text. Headings are told by their size, and paragraphs by the gaps between lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pdfplumber

from ..limits_kgd import MAX_PDF_PAGES, require_within
from .blocks import Block, Note, reads_like_header, table_rows
from .plain import reflow

_HEADING_SCALE = 1.15
_PARAGRAPH_GAP = 1.25
"""A new paragraph starts at a distance between lines of more than this many times the usual one."""
_WIDEST_SPACING = 2.5
_MARGIN = 0.1
_PAGE_NUMBER = re.compile(r"(?i)[ \u2013-]*(page )?\d{1,3}( ?(/|of) ?\d+)?[ \u2013-]*")


class _Line(NamedTuple):
    text: str
    page: int
    top: float
    size: float = 0
    in_margin: bool = False
    is_row: bool = False


def pdf_blocks(path: Path, note: Note) -> Iterator[Block]:
    with pdfplumber.open(path) as pdf:
        require_within(len(pdf.pages), MAX_PDF_PAGES, "pages")
        headers: dict[int, list[str]] = {}
        lines = _without_running_lines([line for page in pdf.pages for line in _lines(page, headers)])
    if not lines:
        raise ValueError("it has no text; a scan needs OCR first")
    sizes: Counter[float] = Counter()
    for line in lines:
        sizes[line.size] += len(line.text) * (not line.is_row)
    body = sizes.most_common(1)[0][0]
    levels = sorted((size for size in sizes if size > body * _HEADING_SCALE), reverse=True)
    for paragraph in _paragraphs(lines):
        first, texts = paragraph[0], [line.text for line in paragraph]
        if first.is_row:
            yield Block("row", first.text, page=first.page)
        elif first.size in levels and len(paragraph) <= 2 and not texts[-1].endswith("."):
            yield Block("heading", " ".join(texts), 1 + levels.index(first.size), first.page)
        else:
            yield from (block._replace(page=first.page) for block in reflow(texts))


def _lines(page: Any, headers: dict[int, list[str]]) -> list[_Line]:
    """In the order in which they were set, which follows columns. A ruled table's rows go where the table stood.

    `headers` keeps that of each page's last table, for a table that goes on at the top of the next page.
    """
    tables = [table for table in page.find_tables() if len(table.rows) > 1]
    prose = page
    for table in tables:
        prose = prose.outside_bbox(table.bbox, strict=False)
    lines = [
        _Line(
            re.sub(r"^\(cid:\d+\)", "\u2022", line["text"]),
            page.page_number,
            line["top"],
            Counter(round(character["size"]) for character in line["chars"]).most_common(1)[0][0],
            not _MARGIN < line["top"] / page.height < 1 - _MARGIN,
        )
        for line in prose.extract_text_lines(use_text_flow=True, x_tolerance_ratio=0.15)
    ]
    for table in tables:
        top, cells = table.bbox[1], [[cell or "" for cell in row] for row in table.extract()]
        header = headers.get(page.page_number - 1, [])
        goes_on = table is tables[0] and all(line.in_margin or line.top > top for line in lines)
        if goes_on and len(header) == len(cells[0]) and header != cells[0]:
            cells.insert(0, header)
        headers[page.page_number] = cells[0] if reads_like_header(cells[0]) else []
        place = next((place for place, line in enumerate(lines) if line.top > top), len(lines))
        lines[place:place] = [_Line(row, page.page_number, top, is_row=True) for row in table_rows(cells)]
    page.close()
    return lines


def _without_running_lines(lines: Sequence[_Line]) -> list[_Line]:
    """Drops page numbers, and what stands in the margin of most pages, but for a number that rises with the page."""

    def shapes(line: _Line) -> set[tuple[str, int, str]]:
        numbers = re.finditer(r"(?<!\d)\d{1,4}(?!\d)", line.text)
        counted = {(line.text[: n.start()], int(n[0]) - line.page, line.text[n.end() :]) for n in numbers}
        return {(line.text, 0, ""), *counted}

    repeats = Counter(shape for line in lines if line.in_margin for shape in shapes(line))
    most = max(2, len({line.page for line in lines}) / 2)

    def is_running(line: _Line) -> bool:
        return bool(_PAGE_NUMBER.fullmatch(line.text)) or any(repeats[shape] >= most for shape in shapes(line))

    return [line for line in lines if not (line.in_margin and is_running(line))]


def _usual_spacing(lines: Sequence[_Line]) -> float:
    """The commonest distance between lines within a sentence, in font sizes."""
    pairs = ((one, other) for one, other in pairwise(lines) if one.size and other.text[:1].islower())
    spacings = Counter(round((other.top - one.top) / one.size, 1) for one, other in pairs)
    return next((spacing for spacing, _ in spacings.most_common() if 0 < spacing <= _WIDEST_SPACING), 1.35)


def _paragraphs(lines: Sequence[_Line]) -> Iterator[list[_Line]]:
    """A sentence that runs over to the next column or page stays whole, and is cited by the page where it began."""
    paragraph, gap = [lines[0]], _PARAGRAPH_GAP * _usual_spacing(lines)
    for line in lines[1:]:
        before = paragraph[-1]
        is_next_line = line.page == before.page and 0 <= line.top - before.top <= gap * line.size
        ends_sentence = before.text.endswith((".", "!", "?", ":"))
        runs_over = not ends_sentence and line.text[:1].islower()
        stays = (is_next_line and not (ends_sentence and line.page != paragraph[0].page)) or runs_over
        if line.is_row or line.size != before.size or not stays:
            yield paragraph
            paragraph = []
        paragraph.append(line)
    yield paragraph

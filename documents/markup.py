"""HTML, and Markdown and Word files by way of it."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from html import escape
from itertools import takewhile, zip_longest
from pathlib import Path

import mammoth
from lxml import html
from lxml.html import HtmlElement
from markdown_it import MarkdownIt
from markdown_it.token import Token

from ..files.text import read_text
from ..limits_kgd import MAX_FILE_BYTES, MAX_NESTING, require_within
from .blocks import Block, table_rows
from .front_matter import front_matter

_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = set(
    "address article aside blockquote body br caption center dd details div dl dt fieldset figcaption figure footer "  # noqa: SIM905
    "form header hr li main ol p pre section summary table tbody td tfoot th thead tr ul".split()
).union(_HEADINGS)
_NOT_CONTENT = {
    "del",
    "head",
    "iframe",
    "nav",
    "noscript",
    "s",
    "script",
    "select",
    "style",
    "svg",
    "template",
}
_FURNITURE_ROLES = {"banner", "contentinfo", "navigation", "search"}
_FURNITURE_NAMES = {"breadcrumb", "breadcrumbs", "cookie-banner", "headerlink", "nav", "navbar", "navigation", "toc"}
_INLINE_TAG = re.compile(r"(?i)<!--|</?(a|b|br|code|del|details|em|i|img|kbd|span|strong|sub|summary|sup|u)[\s/>]")
_TEXT_OUTSIDE_LINKS = ".//text()[not(ancestor::a[not(starts-with(@href, 'mailto:') or starts-with(@href, 'tel:'))])]"
_WORD_STYLES = "p[style-name='Title'] => h1:fresh\np[style-name^='toc'] => !"
_WIDEST_SPAN = 50


def markdown_blocks(path: Path) -> Iterator[Block]:
    title, text = front_matter(read_text(path))
    parser = MarkdownIt("commonmark", {"maxNesting": 2 * MAX_NESTING}).enable(["table", "strikethrough"])
    parser.add_render_rule("html_inline", _inline_markup)
    yield from (*title, *_page_blocks(parser.render(text)))


def _inline_markup(_: object, tokens: Sequence[Token], index: int, *__: object) -> str:
    """In prose, `<url>` or `<script>` is something that the writer is talking about."""
    content = tokens[index].content
    return content if _INLINE_TAG.match(content) else escape(content)


def word_blocks(path: Path) -> Iterator[Block]:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(entry.file_size for entry in archive.infolist() if entry.filename.endswith(".xml"))
    require_within(unpacked, MAX_FILE_BYTES, "bytes when unpacked")
    with path.open("rb") as file:
        page = mammoth.convert_to_html(file, style_map=_WORD_STYLES, convert_image=lambda _: [])
    yield from _page_blocks(page.value)


def html_blocks(path: Path) -> Iterator[Block]:
    """Pages that declare ASCII, Latin-1 or UTF-8 often hold another of them, so those are read like any text."""
    data = path.read_bytes()
    declared = re.search(rb"(?i)<meta[^>]+charset=[\"']?(?!utf|iso-8859-1\b|windows-1252|us-)([\w-]+)", data[:2048])
    encoding = declared and declared[1].decode().lower().replace("shift_jis", "cp932")
    yield from _page_blocks(data.decode(encoding) if encoding else read_text(path))


def _page_blocks(text: str) -> Iterator[Block]:
    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    page = html.document_fromstring(text.encode() + b"<p>", parser)
    if page.xpath(f"boolean({'/*' * (MAX_NESTING + 1)})"):
        require_within(MAX_NESTING + 1, MAX_NESTING, "levels of nesting", at_least=True)
    if title := page.findtext("head/title"):
        yield Block("heading", title, 0)
    for element in [element for element in page.iterdescendants() if _is_furniture(element)]:
        element[:], element.text = element.findall(".//h1") if element.tag == "header" else [], None
    for root in page.xpath("(//main | //*[@role='main'])[not(ancestor::main or ancestor::*[@role='main'])]") or [page]:
        yield from _blocks(root)


def _is_furniture(element: HtmlElement) -> bool:
    names = {*element.get("class", "").lower().split(), element.get("id", "").lower()}
    if element.tag in _NOT_CONTENT or element.get("role") in _FURNITURE_ROLES:
        return True
    if element.get("hidden") is not None or re.search(r"display:\s*none", element.get("style", "")):
        return element.get("role") not in ("region", "tabpanel")  # A folded answer or tab is still content.
    if element.tag == "button":
        return element.get("aria-expanded") is None and element.getparent().tag not in (*_HEADINGS, "dt")
    if element.tag == "sup":
        return element.find("a") is not None  # A footnote's mark.
    if element.tag in ("header", "footer") or not names.isdisjoint({"footer", "sidebar"}):
        return element.tag != "body" and not element.xpath("ancestor::article|ancestor::main|ancestor::section|.//main")
    if element.tag in ("ul", "ol"):
        return len(element) > 1 and not "".join(element.xpath(_TEXT_OUTSIDE_LINKS)).strip()
    return element.tag not in ("body", "section", *_HEADINGS) and not names.isdisjoint(_FURNITURE_NAMES)


def _blocks(element: HtmlElement, in_list: bool = False) -> Iterator[Block]:
    if element.tag in _HEADINGS:
        yield Block("heading", _text(element), _HEADINGS[element.tag])
    elif element.tag == "pre":
        yield Block("code", element.text_content())
    elif element.tag == "table" and element.xpath("count(.//tr) > 1 and not(.//table | .//h1 | .//h2 | .//h3)"):
        yield from _table(element)
    elif element.tag == "dl" and element.xpath("(dt | div/dt) and (dd | div/dd)"):
        term = ""
        for child in element.xpath("dt | dd | div/dt | div/dd"):
            if child.tag == "dt":
                term = _text(child).strip().rstrip(":")
            else:
                yield Block("paragraph", f"{term}: {_text(child)}")
    else:
        in_list = in_list or element.tag == "li"
        run = [element.text or ""]
        for child in element:
            if child.tag == "br" and (child.tail or "").lstrip()[:1].islower():
                run.append(" ")
            elif child.tag in _BLOCKS or any(inner.tag in _BLOCKS - {"br"} for inner in child.iterdescendants()):
                yield Block("item" if in_list else "paragraph", "".join(run))
                yield from _blocks(child, in_list)
                run = []
            else:
                run.append(_text(child))
            run.append(child.tail or "")
        yield Block("item" if in_list else "paragraph", "".join(run))


def _text(element: HtmlElement) -> str:
    """Figures that only touch, as a power's or those of two spans, are kept from running into one number."""
    text = (element.text or "") + "".join(_text(child) + (child.tail or "") for child in element)
    before = element.getprevious()
    if element.tag == "sup" and text[:1].isdigit():
        return f"^{text}"
    if element.tag == "span" and text[:1].isdigit() and before is not None and before.tag == "span" and not before.tail:
        return f" {text}"
    return f" {text} " if element.tag in _BLOCKS else text


def _span(cell: HtmlElement, name: str) -> int:
    value = cell.get(name, "")
    return min(int(value), _WIDEST_SPAN) if re.fullmatch(r"[1-9]\d{0,5}", value) else 1


def _table(table: HtmlElement) -> Iterator[Block]:
    """A cell is repeated wherever it spans, so that every row stands alone. Several header rows become one."""
    yield from (Block("paragraph", _text(caption)) for caption in table.findall("caption"))
    lines = table.xpath(".//tr")
    grid: list[dict[int, str]] = [{} for _ in lines]
    for top, line in enumerate(lines):
        left = 0
        for cell in line.xpath("td | th"):
            while left in grid[top]:
                left += 1
            for row in grid[top : top + _span(cell, "rowspan")]:
                row |= dict.fromkeys(range(left, left + _span(cell, "colspan")), _text(cell).strip())
    rows = [[row.get(column, "") for column in range(1 + max(row, default=0))] for row in grid]
    heads = len(list(takewhile(lambda line: line.xpath("th and not(td[normalize-space()])"), lines[:-1])))
    if heads:
        rows[:heads] = [[" ".join(dict.fromkeys(column)) for column in zip_longest(*rows[:heads], fillvalue="")]]
    has_header = bool(heads) if table.xpath("boolean(.//th)") else None
    yield from (Block("row", row) for row in table_rows(rows, has_header))

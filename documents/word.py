"""Word files, by way of HTML."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import mammoth

from ..limits_kgd import MAX_FILE_BYTES, require_within
from .blocks import Block, Note
from .html import content_blocks

_STYLES = "p[style-name='Title'] => h1:fresh\np[style-name^='toc'] => !"


def word_blocks(path: Path, note: Note) -> Iterator[Block]:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(entry.file_size for entry in archive.infolist() if entry.filename.endswith(".xml"))
    require_within(unpacked, MAX_FILE_BYTES, "bytes when unpacked")
    with path.open("rb") as file:
        page = mammoth.convert_to_html(file, style_map=_STYLES, convert_image=lambda _: [])
    yield from content_blocks(page.value)

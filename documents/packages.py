"""Word, Excel, PowerPoint and EPUB files are zip archives of XML."""

import zipfile
from pathlib import Path

from lxml import etree

from ..limits_kgd import MAX_FILE_BYTES, require_within

_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_MEDIA = tuple(f".{suffix}" for suffix in "bmp emf gif jpeg jpg m4a mov mp3 mp4 png tif tiff wav wmf".split())  # noqa: SIM905
_MEDIA_ALLOWANCE = 5


def open_package(path: Path) -> zipfile.ZipFile:
    """Refuses one that is locked, damaged or too large, before any of it is unpacked."""
    with path.open("rb") as file:
        if file.read(len(_OLD_OFFICE)) == _OLD_OFFICE:
            raise ValueError("it needs a password, or is in an older Office format; save a copy without either")
    if not zipfile.is_zipfile(path):
        raise ValueError("it could not be read: it is damaged, or is not what its name says")
    with zipfile.ZipFile(path) as archive:
        sizes = [(entry.file_size, entry.filename.lower().endswith(_MEDIA)) for entry in archive.infolist()]
    require_within(sum(size for size, is_media in sizes if not is_media), MAX_FILE_BYTES, "bytes when unpacked")
    require_within(sum(size for size, _ in sizes), _MEDIA_ALLOWANCE * MAX_FILE_BYTES, "bytes when unpacked")
    return zipfile.ZipFile(path)


def parse_xml(data: bytes) -> etree._Element:
    return etree.fromstring(data, etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True))

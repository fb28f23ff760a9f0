"""The rows of a CSV or TSV file."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

from ..limits_kgd import DialogueError
from .text import read_text

_DELIMITERS = "\t;,|"
_SAMPLE = 50_000


def read_rows(path: Path, encoding: str | None = None) -> list[tuple[int, list[str]]]:
    """Each row's first line and its cells. They are parted by tabs, semicolons, commas or bars."""
    text = read_text(path, encoding)
    if named := re.match(r'"?sep=(.)"?\n', text):
        text, delimiter = text[named.end() - 1 :], named[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _even_rows(text[:_SAMPLE], delimiter))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for row in reader:
            rows.append((line, [cell.strip() for cell in row]))
            line = reader.line_num + 1
    except csv.Error:
        limit = f"{csv.field_size_limit():,} characters"
        raise DialogueError(f"{path}, line {line}: a cell is longer than {limit}; is a quote left open?") from None
    return rows


def _even_rows(sample: str, delimiter: str) -> tuple[int, int]:
    """How many rows it parts, and how many into the same number of cells. `csv.Sniffer` gives up on a title line."""
    rows = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return widths.total(), max(widths.values(), default=0)

"""Word vectors in GloVe's text format."""

from collections.abc import Container
from pathlib import Path

import numpy as np

from ..files.text import open_text


def read_glove(path: Path, wanted: Container[str]) -> tuple[dict[str, np.ndarray], int]:
    """The vectors of the `wanted` words, and their size. A word2vec header line is passed over.

    Only the first line and the wanted ones are parsed.
    """
    vectors, size = {}, 0
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if is_first := not size:
                fields = line.split()
                if len(fields) < 2 or (len(fields) == 2 and "".join(fields).isdigit()):
                    continue
                size = len(fields) - 1
            if not line.strip() or not (is_first or line.split(maxsplit=1)[0] in wanted):
                continue
            word, *values = line.strip().rsplit(maxsplit=size)  # A few of GloVe's words hold spaces.
            try:
                vector = np.array(values, dtype=np.float32)
            except ValueError:
                vector = np.empty(0, np.float32)
            if len(vector) != size or not np.isfinite(vector).all():
                raise ValueError(f"{path}, line {number}: expected a word and {size} numbers, as in GloVe's files.")
            if word in wanted:
                vectors[word] = vector
    if not size:
        raise ValueError(f"{path} holds no vectors: expected a word and its numbers on each line.")
    return vectors, size

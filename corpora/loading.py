"""DATA, in any of the forms that the commands take, as `datasets` splits."""

import os
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict, load_dataset
from datasets.exceptions import DatasetGenerationError

from ..dialogue_kgd import Dialogue, DialogueError, validate_dialogue
from .files import FEATURES, SUFFIXES, in_one_shape, read_dialogues, split_files, split_name
from .preparing import CORPORA, prepared_corpus
from .sources import file_digest

Data = str | os.PathLike[str] | Dataset | Mapping[str, Dataset]


class Splits(Mapping[str, Dataset]):
    """Split names to validated datasets, each read only when it is asked for."""

    def __init__(self, data: Data) -> None:
        self.name = os.fspath(data) if isinstance(data, str | os.PathLike) else "The dataset"
        self._sources = _sources(data)

    def __getitem__(self, split: str) -> Dataset:
        source = self._sources[split]
        if isinstance(source, Path):
            return _build(_file_rows, path=source, cache_key=(file_digest(source), version("kgd-transformers")))
        return _build(_dataset_rows, rows=source, name=f"{self.name}, {split}", cache_key=version("kgd-transformers"))

    def __contains__(self, split: object) -> bool:
        return split in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def resolve(self, split: str | None, default: str) -> str:
        """The split asked for; else `default`; else, where DATA is a single file or `Dataset`, its only one."""
        if split is None and self._is_single:
            return next(iter(self))
        if (split or default) not in self:
            raise ValueError(f"{self.name} has no {split or default} split. It has: {', '.join(self)}.")
        return split or default

    @property
    def _is_single(self) -> bool:
        return Path(self.name).is_file() or list(self) == ["all"]


def load_dialogues(data: Data) -> DatasetDict:
    """Every split of a corpus name, a file, a folder or a Hub dataset: validated, and with one set of features."""
    return DatasetDict(Splits(data))


def _sources(data: Data) -> Mapping[str, Path | Dataset]:
    if isinstance(data, Dataset):
        return {"all": data}
    if isinstance(data, Mapping):
        return data
    path = Path(data)
    if path.is_file():
        return {split_name(path): path}
    if path.is_dir():
        return split_files(path)
    if data in CORPORA:
        return split_files(prepared_corpus(str(data)))
    if os.fspath(data).count("/") != 1 or path.is_absolute() or path.parent.is_dir() or path.name.endswith(SUFFIXES):
        raise FileNotFoundError(f"{data}: no such file, folder or corpus.")
    try:
        return load_dataset(os.fspath(data))
    except OSError as error:
        raise FileNotFoundError(f"{data} is no file or folder, and did not load as a Hub dataset: {error}") from None


def _build(rows_of: Callable[..., Iterator[Dialogue]], **arguments: Any) -> Dataset:
    try:
        return Dataset.from_generator(rows_of, FEATURES, gen_kwargs=arguments)
    except DatasetGenerationError as error:
        raise (error.__cause__ or error) from None


def _file_rows(path: Path, cache_key: object) -> Iterator[Dialogue]:
    yield from map(in_one_shape, read_dialogues(path))


def _dataset_rows(rows: Dataset, name: str, cache_key: object) -> Iterator[Dialogue]:
    if not len(rows):
        raise DialogueError(f"{name}: holds no dialogues")
    for number, row in enumerate(rows, 1):
        try:
            dialogue = validate_dialogue(row)
        except DialogueError as error:
            raise DialogueError(f"{name}, row {number}: {error}") from None
        yield in_one_shape({**dialogue, "id": dialogue["id"] or str(number)})

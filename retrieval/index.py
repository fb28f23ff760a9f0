"""Passages kept by LanceDB, in a folder or on S3."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import lancedb
import torch

from .embedding import DEFAULT_EMBEDDER, Embedder, TransformerEmbedder
from .index_format import TABLE, naming_damage, new_schema, read_header, unusable
from .index_lock import LOCK_FILE, sole_writer
from .index_reading import IndexDocuments, IndexView, Version
from .index_writing import IndexWriter
from .store import FileRecord

_INDEX_CACHE_BYTES = 512 * 2**20
_METADATA_CACHE_BYTES = 128 * 2**20


class IndexStore:
    """A `Store`. Each call looks for the newest version, so it sees other processes' updates.

    Args:
        embedder: With `auto`, the one that the index records, or the default for a new index.
        rebuild: Whatever is at the location counts as no index, and the first update replaces it.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        embedder: Embedder | Literal["auto"] | None,
        device: str | torch.device = "cpu",
        rebuild: bool = False,
        storage_options: Mapping[str, str] | None = None,
    ) -> None:
        self.location = _checked(os.fspath(location))
        folder = Path(self.location).resolve()
        self.own_paths: tuple[str, ...] = (str(folder / LOCK_FILE), f"{folder / TABLE}.lance{os.sep}")
        self._given = embedder
        self._device = device
        self._rebuild = rebuild
        self._storage_options = dict(storage_options or {})
        self._recorded: Embedder | None = None
        self._database: Any = None
        self._version: Version | None = None
        self._writing = threading.Lock()
        if version := self._newest():
            self._embedder_for(version)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location, self._given, self._device, self._rebuild, self._storage_options)

    def _connected(self) -> Any:
        if self._database is None:
            session = lancedb.Session(_INDEX_CACHE_BYTES, _METADATA_CACHE_BYTES)
            with naming_damage(self.location):
                self._database = lancedb.connect(self.location, storage_options=self._storage_options, session=session)
        return self._database

    def _open_table(self) -> Any:
        if "://" not in self.location and not Path(self.location).exists():  # Connecting would make the folder.
            return None
        database = self._connected()
        with naming_damage(self.location):
            try:
                return database.open_table(TABLE)
            except ValueError as error:
                if f"Table '{TABLE}' was not found" in str(error):
                    return None
                raise

    def _newest(self) -> Version | None:
        if self._rebuild or (table := self._open_table()) is None:
            return None
        known, version = self._version, Version(table, read_header(table.schema, self.location), self.location)
        if known and known.header != version.header:
            # LanceDB's caches go by version numbers, which start again in an index that was deleted and made anew.
            self._database = self._version = None
            return self._newest()
        self._version = known if known and known.number == version.number else version
        return self._version

    def _current(self) -> Version:
        if (version := self._newest()) is None:
            command = f"kgd index PATH... --index {self.location}"
            raise FileNotFoundError(f"There is no index at {self.location}. To make one: {command}")
        return version

    def _embedder_for(self, version: Version, to_write: bool = False) -> Embedder | None:
        """Any index can be searched by words alone."""
        name = version.header.embedder
        if isinstance(self._given, str):
            return self._named(name) if name else None
        given = self._given.name if self._given else None
        if given != name and (given or to_write):
            was, asked = (f"the embedding model {one}" if one else "no embedding model" for one in (name, given))
            raise unusable(self.location, f"was built with {was}, and {asked} was asked for", given or "none")
        return self._given

    def _named(self, name: str) -> Embedder:
        if self._recorded is None or self._recorded.name != name:
            self._recorded = TransformerEmbedder(name, self._device)
        return self._recorded

    @property
    def documents(self) -> IndexDocuments:
        return IndexDocuments(self._current)

    def __len__(self) -> int:
        return version.size if (version := self._newest()) else 0

    def records(self) -> Mapping[str, FileRecord]:
        return version.records if (version := self._newest()) else {}

    def view(self, files: Sequence[FileRecord] | None = None) -> IndexView:
        version = self._current()
        return IndexView(version, self._embedder_for(version), files)

    @contextmanager
    def writing(self) -> Iterator[IndexWriter]:
        """This store's own threads take turns. Any other writer is refused."""
        with self._writing, sole_writer(self.location, self._connected()) as check_lock:
            version = self._newest() or self._create()
            writer = IndexWriter(self._open_table(), version, self._embedder_for(version, to_write=True), check_lock)
            yield writer
            writer.finish()

    def _create(self) -> Version:
        embedder = self._named(DEFAULT_EMBEDDER) if isinstance(self._given, str) else self._given
        dimensions = embedder.embed_queries(["."]).shape[1] if embedder else 0
        schema, database = new_schema(embedder.name if embedder else None, dimensions), self._connected()
        with naming_damage(self.location):
            if self._rebuild:
                database.drop_table(TABLE, ignore_missing=True)
            database.create_table(TABLE, schema=schema)
        self._rebuild, self._database = False, None
        return self._current()

    def wait(self, timeout: float | None = None) -> bool:
        return True


def _checked(location: str) -> str:
    if location.startswith("s3://"):
        return location.rstrip("/")
    if "://" in location or not location:
        raise ValueError(f"An index is a folder or s3://BUCKET/PREFIX, not {location!r}.")
    folder = Path(location).expanduser().absolute()
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"An index is a folder, and {location} is a file.")
    return str(folder)

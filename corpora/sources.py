"""A corpus's original files: from a folder, an archive or a download."""

import hashlib
import http.client
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson
from huggingface_hub import cached_assets_path, is_offline_mode
from tqdm.auto import tqdm

from ..dialogue_kgd import Dialogue, DialogueError
from ..files.text import open_text

Reader = Callable[[], Iterator[Dialogue]]
"""Streams one split, from its start each time it is called."""


@dataclass
class Conversion:
    """The splits found in a source, and what the user should know. Readers add `notes` as they go."""

    splits: dict[str, Reader] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str
    filename: str

    def fetch(self) -> Path:
        """The checked archive, from the cache if it is there."""
        path = cache_folder("downloads") / self.filename
        if path.is_file():
            self._check(path, f"{path} is not the archive expected, by its SHA-256. Delete it, or pass it as --source.")
            return path
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            partial = Path(scratch, self.filename)
            try:
                self._download(partial)
            except (OSError, http.client.HTTPException) as error:
                raise ConnectionError(
                    f"Could not download {self.url} ({error}). Fetch it another way, then save it as {path} or pass "
                    "it to `kgd prepare` as --source."
                ) from None
            self._check(partial, f"The download from {self.url} has the wrong SHA-256, and was discarded.")
            return partial.replace(path)

    def _download(self, path: Path) -> None:
        if is_offline_mode():
            raise ConnectionError("HF_HUB_OFFLINE is set")
        with (
            urllib.request.urlopen(self.url, timeout=30) as response,
            path.open("wb") as file,
            tqdm.wrapattr(file, "write", total=response.length, desc=self.filename) as progress,
        ):
            shutil.copyfileobj(response, progress)

    def _check(self, path: Path, complaint: str) -> None:
        if file_digest(path) != self.sha256:
            raise ValueError(complaint)


def cache_folder(name: str) -> Path:
    return cached_assets_path("kgd", "corpora", name)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def unpacked(source: Path) -> Iterator[Path]:
    """A folder as it is, or an archive in a scratch folder, outside which none of its members can be written."""
    if source.is_dir():
        yield source
        return
    if not source.exists():
        raise FileNotFoundError(f"{source}: no such folder or archive.")
    with tempfile.TemporaryDirectory(dir=cache_folder("unpacked")) as scratch:
        try:
            if zipfile.is_zipfile(source):
                with zipfile.ZipFile(source) as zip_archive:
                    zip_archive.extractall(scratch)
            else:
                _untar(source, Path(scratch).resolve())
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
            reason = str(error).splitlines()[0].rstrip(":")
            raise ValueError(f"{source} is not a folder, or a whole and safe tar or zip archive: {reason}.") from None
        yield Path(scratch)


def _untar(source: Path, folder: Path) -> None:
    """Writes regular files only. `tarfile`'s own safe filter is missing from Python before 3.11.4."""
    with tarfile.open(source) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            target = (folder / member.name).resolve()
            if not target.is_relative_to(folder):
                raise tarfile.TarError(f"{member.name!r} would be written outside its folder")
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(archive.extractfile(member), file)  # type: ignore[arg-type]


def find(folder: Path, pattern: str) -> list[Path]:
    """Matches at any depth, the shallowest first, without the shadow files that macOS adds to archives."""
    found = (path for path in folder.rglob(pattern) if not path.name.startswith(".") and "__MACOSX" not in path.parts)
    return sorted(found, key=lambda path: (len(path.parts), path))


def stream_array(path: Path) -> Iterator[Any]:
    """The items of a file that is one JSON array, without holding it all."""
    with open_text(path) as file:
        item = missing = object()
        try:
            for item in ijson.items(
                SimpleNamespace(read=lambda size: file.read(size).encode()), "item", use_float=True
            ):
                yield item
        except ijson.JSONError as error:
            raise DialogueError(f"{path}: not valid JSON ({str(error).splitlines()[0]})") from None
        if item is missing:
            raise DialogueError(f"{path}: expected a JSON array of dialogues")


@contextmanager
def reading(place: object) -> Iterator[None]:
    """Turns a record that is not in its corpus's layout into an error that says where it is."""
    try:
        yield
    except KeyError as error:
        raise DialogueError(f"{place}: has no {error}") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise DialogueError(f"{place}: not in the corpus's layout ({error})") from None

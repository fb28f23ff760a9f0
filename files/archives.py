"""Downloading an archive, and unpacking one."""

import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pooch
import requests
from huggingface_hub import is_offline_mode

if sys.version_info >= (3, 12):
    import tarfile
else:
    from backports import tarfile  # Early releases of Python 3.11 lack the filter that makes extraction safe.

_ATTEMPTS = 3


def download(url: str, sha256: str, path: Path) -> Path:
    """Writes `path` only once the whole file has arrived. Otherwise a `ConnectionError` says why it did not."""
    if is_offline_mode():
        raise ConnectionError(f"Could not download {url}: HF_HUB_OFFLINE is set.")
    files = pooch.Pooch(path.parent, "", {path.name: sha256}, {path.name: url}, retry_if_failed=_ATTEMPTS - 1)
    as_stored = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, headers={"Accept-Encoding": "identity"})
    try:
        return Path(files.fetch(path.name, downloader=as_stored))
    except requests.exceptions.ChunkedEncodingError:
        reason = "the connection was cut off part-way"
    except requests.RequestException as error:
        reason = str(error)
    except ValueError:
        reason = "what arrived has the wrong SHA-256, and was discarded"
    raise ConnectionError(f"Could not download {url} in {_ATTEMPTS} attempts: {reason}.")


@contextmanager
def unpacked(source: Path, within: Path) -> Iterator[Path]:
    """A folder as it is, or an archive's regular files in a scratch folder, outside which none can be written."""
    if source.is_dir():
        yield source
        return
    if not source.exists():
        raise FileNotFoundError(f"{source}: no such folder or archive.")
    with tempfile.TemporaryDirectory(dir=within) as scratch:
        try:
            if zipfile.is_zipfile(source):
                with zipfile.ZipFile(source) as zipped:
                    zipped.extractall(scratch)
            else:
                with tarfile.open(source) as tar:
                    tar.extractall(scratch, filter(tarfile.TarInfo.isfile, tar), filter="data")
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
            reason = str(error).splitlines()[0].rstrip(":")
            raise ValueError(f"{source} is not a folder, or a whole and safe tar or zip archive: {reason}.") from None
        yield Path(scratch)

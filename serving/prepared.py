"""Models that are ready for 8 bits, kept in the Hugging Face cache so that a command starts sooner, in less memory.

Weights are merged with any base already, so they are mapped from the file, and only those in use are ever read.
"""

import gc
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from huggingface_hub import constants
from transformers import AutoConfig
from transformers.utils import cached_file

from .. import KnowledgeGroundedDialoguePipeline, load, load_model, resolve
from ..checkpoint import ADAPTER_FILE, TASK
from ..modeling_genks import RANKER_FOLDER, SECOND_RANKER_FOLDER, load_helper, load_second_ranker
from ..rereading import SecondRanker
from ..retrieval import TransformerEmbedder

_MOST_KEPT = 2
_CHECKPOINT = "checkpoint"


class _Quoting(KnowledgeGroundedDialoguePipeline):
    """A checkpoint's two rankers, without its GenKS. A command's turns are searched, so that would only write."""

    def __init__(self, source: Path, config: Any, ranker: str | None, graphs: Path, **options: Any) -> None:
        first = (
            load_model(resolve(ranker, RANKER_FOLDER)) if ranker else _cached(load_model, _own_ranker(source, config))
        )
        first.model.name_or_path, first.model.second_ranker = os.fspath(source), _second_ranker(source, config, graphs)
        first.model.graphs = graphs if not ranker and config.ranker == RANKER_FOLDER else None
        self._load_checker = partial(load_helper, "checker", source, config)
        super().__init__(first, task=TASK, device="cpu", fast=True, **options)

    @cached_property
    def checker(self) -> Any:
        return self._load_checker()


def load_prepared(model: str, ranker: str | None = None, **options: Any) -> KnowledgeGroundedDialoguePipeline:
    """What `load` gives with `fast=True`. That serves if the cache fails, and names other faults."""
    if (source := Path(resolve(model))).is_dir() and not any(name.startswith("llm") for name in options):
        with suppress(OSError, ValueError), _kept("prepared", source) as folder:
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
            if getattr(config, "second_ranker", None) and options.get("quote", config.quotes):
                return _Quoting(source, config, ranker, folder, **options)
            loaded = load_model(_merged(source, config, folder), ranker)
            loaded.second_ranker = _second_ranker(source, config, folder)
            loaded.name_or_path = os.fspath(source)
            _keep_graphs(loaded, folder)
            return KnowledgeGroundedDialoguePipeline(loaded, task=TASK, device="cpu", fast=True, **options)
    return load(model, ranker=ranker, fast=True, **options)


def load_prepared_embedder(embedder: TransformerEmbedder) -> None:
    """Does what its `load` does, which likewise serves if the cache fails."""
    with suppress(OSError), _kept("embedders", _downloaded(embedder.name)) as folder:
        embedder.load(graphs=folder)
    embedder.load()


@contextmanager
def _kept(kind: str, source: Path) -> Iterator[Path]:
    """The folder for `source` as it now stands. One that proves damaged is removed."""
    folder = Path(constants.HF_ASSETS_CACHE, "kgd", kind, _fingerprint(source))
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        for stale in sorted(folder.parent.iterdir(), key=lambda kept: -kept.stat().st_mtime)[_MOST_KEPT - 1 :]:
            shutil.rmtree(stale, ignore_errors=True)
        folder.mkdir(exist_ok=True)
    os.utime(folder)
    try:
        yield folder
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _merged(source: Path, config: Any, folder: Path) -> Path:
    """Where the checkpoint's whole weights are. An adapter's are written once."""
    if not getattr(config, "adapter_base", None):
        return source
    if not (folder / _CHECKPOINT).exists():
        model = load_model(source)
        if getattr(getattr(model, "config", None), "checker", None) not in (None, "checker"):
            model.checker = None  # One that is only named needs no second copy.
        model.second_ranker = None  # It is kept apart, for turns that need no GenKS.
        _save_whole(model, folder / _CHECKPOINT)
        del model
        gc.collect()
    return folder / _CHECKPOINT


def _cached(load: Callable[..., Any], *arguments: Any) -> Any:
    """Asking the Hub whether a base model has changed takes seconds, so it is asked only for one that is not here."""
    try:
        return load(*arguments, local_files_only=True)
    except OSError:
        return load(*arguments)


def _own_ranker(source: Path, config: Any) -> Path | str:
    return source / RANKER_FOLDER if config.ranker == RANKER_FOLDER else config.ranker


def _second_ranker(source: Path, config: Any, folder: Path) -> SecondRanker | None:
    if not getattr(config, "second_ranker", None):
        return None
    if not (source / SECOND_RANKER_FOLDER / ADAPTER_FILE).exists():
        second = _cached(load_second_ranker, source, config)
    else:
        if not (merged := folder / SECOND_RANKER_FOLDER).exists():
            _save_whole(_cached(load_second_ranker, source, config), merged)
            gc.collect()
        second = SecondRanker.from_pretrained(merged)
    (graphs := folder / "second_graphs").mkdir(exist_ok=True)
    second.model.graphs = graphs
    return second


def _save_whole(model: Any, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        model.save_pretrained(made := Path(scratch, target.name))
        with suppress(OSError):  # Another start may have got there first. Any other fault shows as it is loaded.
            made.rename(target)


def _keep_graphs(model: Any, folder: Path) -> None:
    model.graphs = folder
    if getattr(model, "ranker", None) and model.config.ranker == "ranker":  # One that is only named can change unseen.
        model.ranker.model.graphs = folder


def _downloaded(name: str) -> Path:
    return Path(cached_file(name, "config.json", local_files_only=True)).parent.absolute()


def _fingerprint(source: Path) -> str:
    """Of the checkpoint's files, and of the modules that write the graphs."""
    files = [*source.glob("*"), *source.glob("*ranker/*"), *Path(__file__).parents[1].glob("backends/*.py")]
    marks = sorted((os.fspath(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]

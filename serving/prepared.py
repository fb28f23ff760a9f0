"""A model that is ready for 8 bits, kept in the Hugging Face cache so that a command starts sooner, in less memory.

Its weights are merged with any base already, so they are mapped from the file, and only those in use are ever read.
"""

import gc
import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import cached_assets_path
from transformers import AutoConfig

from .. import KnowledgeGroundedDialoguePipeline, load, resolve
from ..checkpoint_kgd import TASK

_MOST_KEPT = 2
_CHECKPOINT = "checkpoint"


def load_prepared(model: str, **options: Any) -> KnowledgeGroundedDialoguePipeline:
    """What `load(model, fast=True, **options)` gives, which is also the way out if the cache cannot be written."""
    source = Path(resolve(model))
    try:
        folder = _prepared(source) if source.is_dir() else None
    except OSError:
        folder = None
    if folder is None:
        return load(model, fast=True, **options)
    loaded = load(folder / _CHECKPOINT if (folder / _CHECKPOINT).exists() else source, device="cpu").model
    loaded.graphs, loaded.name_or_path = folder, os.fspath(source)
    return KnowledgeGroundedDialoguePipeline(loaded, task=TASK, **{**options, "device": "cpu", "fast": True})


def _prepared(source: Path) -> Path:
    cache = cached_assets_path("kgd", "prepared", "models")
    if not (folder := cache / _fingerprint(source)).exists():
        newest_first = sorted(cache.iterdir(), key=lambda kept: -kept.stat().st_mtime)
        for stale in newest_first[_MOST_KEPT - 1 :]:
            shutil.rmtree(stale, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            (made := Path(scratch, "made")).mkdir()
            _prepare(source, made)
            made.rename(folder)
        gc.collect()
    folder.touch()
    return folder


def _prepare(source: Path, folder: Path) -> None:
    model = load(source, device="cpu").model
    model.graphs = folder
    model.processor.scorer(model, True)
    if getattr(AutoConfig.from_pretrained(source, trust_remote_code=False), "adapter_base", None):
        if model.config.checker != "checker":  # One that is only named is in the cache already.
            model.checker = None
        model.save_pretrained(folder / _CHECKPOINT)


def _fingerprint(source: Path) -> str:
    """Of the checkpoint's files, and of the modules that write the graphs."""
    files = [*source.glob("*"), *source.glob("ranker/*"), *Path(__file__).parents[1].glob("*_kgd.py")]
    marks = sorted((os.fspath(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]

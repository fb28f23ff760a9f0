"""A model that is ready for 8 bits, kept in the Hugging Face cache so that a command starts sooner, in less memory.

Its weights are merged with any base already, so they are mapped from the file, and only those in use are ever read.
"""

import gc
import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants
from transformers import AutoConfig

from .. import KnowledgeGroundedDialoguePipeline, load, resolve
from ..checkpoint_kgd import TASK

_MOST_KEPT = 2
_CHECKPOINT = "checkpoint"


def load_prepared(model: str, **options: Any) -> KnowledgeGroundedDialoguePipeline:
    """What `load(model, fast=True, **options)` gives. That serves if the cache fails, and names other faults."""
    if (source := Path(resolve(model))).is_dir():
        with suppress(OSError, ValueError):
            return _load_kept(source, Path(constants.HF_ASSETS_CACHE, "kgd", "prepared", _fingerprint(source)), options)
    return load(model, fast=True, **options)


def _load_kept(source: Path, folder: Path, options: dict[str, Any]) -> KnowledgeGroundedDialoguePipeline:
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent.parent) as scratch:
            (made := Path(scratch, "made")).mkdir()
            _prepare(source, made)
            for stale in sorted(folder.parent.iterdir(), key=lambda kept: -kept.stat().st_mtime)[_MOST_KEPT - 1 :]:
                shutil.rmtree(stale, ignore_errors=True)
            made.rename(folder)
        gc.collect()
    os.utime(folder)
    try:
        model = load(folder / _CHECKPOINT if (folder / _CHECKPOINT).exists() else source, device="cpu").model
        model.graphs, model.name_or_path = folder, os.fspath(source)
        return KnowledgeGroundedDialoguePipeline(model, task=TASK, device="cpu", fast=True, **options)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        raise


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

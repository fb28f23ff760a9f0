"""Turns the runs' last checkpoints into one small adapter checkpoint, as the bundled starter is."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from kgd import Calibration
from kgd.checkpoint import ADAPTER_FILE
from kgd.modeling_genks import SECOND_RANKER_FOLDER
from kgd.rereading import MESSAGE_HEAD_FILE, SecondRanker

CHECKER = "cross-encoder/nli-deberta-v3-xsmall"
_GENKS_DATA = ("starter-manuals", "squad2", "doqa", "doc2dial", "wow-valid-seen", "sample")
_RANKER_DATA = (*_GENKS_DATA, "clapnq", "epqa")
_SECOND_DATA = ("starter-manuals", "doc2dial", "doqa")
"""What `mixing.py` and `kinds.py` mix, by the names that model cards know."""


def _read(path: Path) -> dict[str, Any]:
    """Without the pointers to code: the starter runs the package's own."""
    settings = json.loads(path.read_text(encoding="utf-8"))
    return {name: value for name, value in settings.items() if name not in ("auto_map", "custom_pipelines")}


def _write(path: Path, settings: dict[str, Any]) -> None:
    path.write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def _export_adapter(checkpoint: Path, output: Path, data: Sequence[str], **changes: Any) -> dict[str, Any]:
    """Half precision halves the size. Adapters are merged in full precision when they are loaded."""
    output.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.half() for name, tensor in load_file(checkpoint / ADAPTER_FILE).items()}
    save_file(tensors, output / ADAPTER_FILE, metadata={"format": "pt"})
    config = _read(checkpoint / "config.json")
    for run in config["training_history"]:
        run["data"] = data
    _write(output / "config.json", config | changes)
    return config


def export(genks: Path, ranker: Path, calibration: Calibration, top_passages: int, output: Path) -> None:
    _export_adapter(ranker, output / "ranker", _RANKER_DATA, calibration=asdict(calibration))
    config = _export_adapter(
        genks, output, _GENKS_DATA, ranker="ranker", checker=CHECKER, prefers_fast=True, quotes=True
    )
    tokenizer = {"backbone": config["adapter_base"], "num_identifiers": config["num_identifiers"]}
    settings = _read(genks / "processor_config.json") | tokenizer | {"top_passages": top_passages}
    _write(output / "processor_config.json", settings)
    shutil.copy(genks / "generation_config.json", output)


def export_second(checkpoint: Path, second: SecondRanker, starter: Path) -> None:
    fitted = {name: getattr(second.model.config, name) for name in ("calibration", "message_kinds")}
    _export_adapter(checkpoint, folder := starter / SECOND_RANKER_FOLDER, _SECOND_DATA, **fitted)
    save_file(second.message_head, folder / MESSAGE_HEAD_FILE, metadata={"format": "pt"})
    _write(starter / "config.json", _read(starter / "config.json") | {"second_ranker": SECOND_RANKER_FOLDER})

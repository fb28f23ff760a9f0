"""Turns the two runs' last checkpoints into the bundled starter: `python examples/starter/export.py GENKS RANKER`."""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from kgd import resolve
from kgd.adapter_kgd import ADAPTER_FILE

DATA = ["doc2dial", "wow-valid-seen", "sample"]
"""What `prepare.py` mixes, by the names that model cards know. Only the first run reads whole dialogues: doc2dial's."""


def read(path: Path) -> dict[str, Any]:
    """Without the pointers to code: the starter runs the package's own."""
    settings = json.loads(path.read_text(encoding="utf-8"))
    return {name: value for name, value in settings.items() if name not in ("auto_map", "custom_pipelines")}


def write(path: Path, settings: dict[str, Any]) -> None:
    path.write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def export_adapter(checkpoint: Path, output: Path, **changes: Any) -> dict[str, Any]:
    """Half precision halves the size. Adapters are merged in full precision when they are loaded."""
    output.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.half() for name, tensor in load_file(checkpoint / ADAPTER_FILE).items()}
    save_file(tensors, output / ADAPTER_FILE, metadata={"format": "pt"})
    config = read(checkpoint / "config.json")
    for run in config["training_history"]:
        run["data"] = DATA if run["settings"].get("last_turn_only") else DATA[:1]
        if run["start"] == "starter":  # Its own earlier stage, which the history already holds.
            run["start"] = None
    write(output / "config.json", config | changes)
    return config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("genks", type=Path)
    parser.add_argument("ranker", type=Path)
    parser.add_argument("--vote", type=float, nargs=4, help="from tune_vote.py")
    parser.add_argument("--output", type=Path, default=resolve("starter"))
    arguments = parser.parse_args()
    export_adapter(arguments.ranker, arguments.output / "ranker", vote=arguments.vote)
    declining = AutoTokenizer.from_pretrained(arguments.genks).encode("I I", add_special_tokens=False)  # Both forms.
    config = export_adapter(arguments.genks, arguments.output, ranker="ranker", declining_token_ids=declining)
    tokenizer = {"backbone": config["adapter_base"], "num_identifiers": config["num_identifiers"]}
    write(arguments.output / "processor_config.json", read(arguments.genks / "processor_config.json") | tokenizer)
    shutil.copy(arguments.genks / "generation_config.json", arguments.output)


if __name__ == "__main__":
    main()

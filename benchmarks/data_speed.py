"""Times the training data's path, at a file's size and at ten times it: `python benchmarks/data_speed.py TRAIN_FILE`.

Each copy of the file has its own word added to every text, so that no cache of tokens can help.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import datasets
from measuring import timed
from tabulate import tabulate
from torch.utils.data import DataLoader

import kgd
from kgd.training import diffks, genks
from kgd.training.arguments import RunArguments, parse
from kgd.training.batching import EpochSampler, collate_with_fillers, with_fillers
from kgd.training.encoding import encode_turns
from kgd.training.run import Run


def marked(value: Any, word: str, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: marked(item, word, name) for name, item in value.items()}
    if isinstance(value, list):
        return [marked(item, word, key) for item in value]
    return f"{word} {value}" if value and key in ("id", "content", "sentence", "sentences", "text") else value


def encoded(model: str, file: Path) -> tuple[Any, Any]:
    """What a run does before its first step."""
    flags = ["--dataset_name", str(file), "--output_dir", str(file.with_suffix("")), "--eval_strategy", "no"]
    run = Run("", *parse(RunArguments, flags, {}, {}))
    processor: Any
    if model == "GenKS":
        processor, features = kgd.GenKSProcessor.from_backbone("facebook/bart-base"), genks._FEATURES
    else:
        processor = kgd.DiffKSProcessor(diffks.build_tokenizer(run.train_dialogues, 20_000))
        features = diffks._features(processor)
    examples = encode_turns(run.train_dialogues, processor.training_examples, features, False, None, "training")
    return processor, with_fillers(examples, 1)


def one_epoch(processor: Any, examples: Any, batch_size: int) -> int:
    sampler = EpochSampler(examples, "group_by_length", batch_size, lambda: 0)
    loader = DataLoader(
        examples, batch_size, sampler=sampler, collate_fn=partial(collate_with_fillers, processor.collate)
    )
    return sum(len(batch["labels"]) for batch in loader)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    dialogues = list(map(json.loads, parser.parse_args().file.read_text(encoding="utf-8").splitlines()))
    rows = []
    for model, batch_size in [("GenKS", 16), ("DiffKS", 8)]:
        for copies in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                datasets.config.HF_DATASETS_CACHE = Path(folder, "cache")
                lines = (marked(dialogue, f"w{copies}x{copy}") for copy in range(copies) for dialogue in dialogues)
                (file := Path(folder, "train.jsonl")).write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")
                _, first = timed(encoded, model, file)
                (processor, examples), again = timed(encoded, model, file)
                turns, epoch = timed(one_epoch, processor, examples, batch_size)
                rows.append([model, turns, turns / first, again, turns / epoch])
    print(tabulate(rows, ["", "turns", "encoded a second", "cached start, s", "batched a second"], floatfmt=".1f"))


if __name__ == "__main__":
    main()

"""Times the starter's evaluation in batches and one by one: `python benchmarks/evaluation_speed.py DATA`."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from measuring import timed
from tabulate import tabulate
from transformers import LogitsProcessorList

import kgd
from kgd.evaluation import evaluate
from kgd.evaluation.records import read_predictions

PLAIN = {"logits_processor": LogitsProcessorList()}
"""Any option of `generate`'s sends the pipeline to it."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--split")
    parser.add_argument("--knowledge", choices=["predicted", "gold"], default="predicted")
    parser.add_argument("--limit", type=int, default=96)
    parser.add_argument("--batch-size", type=int, default=8)
    settings = {**vars(parser.parse_args()), "perplexity": False, "answerable": True}
    size = settings.pop("batch_size")
    runs = [("plain generate", PLAIN, 1), ("default", {}, 1), ("default", {}, size), ("fast", {"fast": True}, size)]
    rows: list[list[Any]] = []
    replies = []
    evaluate("first", **settings)  # Reads the data into the cache.
    for name, options, batch_size in runs:
        chat = kgd.load(device="cpu", **options)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "predictions.jsonl")
            report, seconds = timed(evaluate, chat, batch_size=batch_size, predictions=file, **settings)
            made = sorted(read_predictions(file)[1].items())
        scored = [turn for _, turn in made if "expected" in turn]
        replies.append([(turn["content"], [cited["sentence"] for cited in turn["knowledge"] or []]) for turn in scored])
        same = sum(ours == plain for ours, plain in zip(replies[-1], replies[0], strict=True))
        rows.append([name, batch_size, report["turns"] / seconds, same])
    headers = ["", "batch", "turns a second", f"same, of {len(replies[0])}", "times faster"]
    print(tabulate([[*row, row[2] / rows[0][2]] for row in rows], headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()

"""What 50 examples teach, and what is forgotten: `python benchmarks/teaching.py FOLDER --other DIALOGUES`.

FOLDER has `documents/` and `questions.jsonl`. Its first conversations give the rows of a CSV: each question that is no
follow-up, with its evidence as the answer. Those questions are then asked alone, and the other conversations whole.
"""

import argparse
import csv
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from marking import marks
from search_recall import read
from tabulate import tabulate

import kgd
from kgd.evaluation import evaluate
from kgd.release.teaching import format_teaching, teach
from kgd.retrieval import DEFAULT_EMBEDDER, Collection


def split(conversations: Sequence[Any], count: int) -> tuple[list[Any], Sequence[Any]]:
    """The turns to teach, and the conversations that gave none of them."""
    taught: list[Any] = []
    for used, turns in enumerate(conversations, 1):
        taught += [turn for turn in turns if turn["kind"] != "follow-up"]
        if len(taught) >= count:
            return taught[:count], conversations[used:]
    raise SystemExit(f"There are only {len(taught)} questions to teach.")


def write_table(turns: Sequence[Any], path: Path) -> None:
    answers = ["\n\n".join(turn["evidence"][: None if turn["kind"] == "multi" else 1]) for turn in turns]
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = zip((turn["question"] for turn in turns), answers, strict=True)
        csv.writer(file).writerows([("question", "answer"), *rows])


def measure(model: Any, collection: Collection, sets: dict[str, Any], other: Path | None, limit: int) -> dict[str, str]:
    chat, figures = kgd.load(model), {}
    for name, conversations in sets.items():
        marked = list(marks(chat, collection, conversations))
        for kind, answerable in (("answered", True), ("declined", False)):
            right = [mark.is_right for mark in marked if mark.has_answer == answerable]
            figures[f"{name}: {kind} right"] = f"{sum(right)} of {len(right)}"
    if other:
        report = evaluate(chat, other, limit=limit, reply=False)
        figures[f"{other}: right"] = f"{report['accuracy'] * report['turns'] / 100:.0f} of {report['turns']}"
    return figures


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--other", type=Path, help="labelled dialogues on other subjects, to measure forgetting")
    parser.add_argument("--limit", type=int, default=100, help="how many turns of those")
    parser.add_argument("--turns", type=int, default=50, help="how many to teach")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER, help="or none")
    parser.add_argument("--options", type=json.loads, default={}, help="""for teach, such as '{"strength": 1}'""")
    arguments = parser.parse_args(argv)

    embedder = None if arguments.embedder == "none" else arguments.embedder
    collection = Collection.from_paths(arguments.folder / "documents", embedder=embedder)
    taught, rest = split([row["turns"] for row in read(arguments.folder / "questions.jsonl")], arguments.turns)
    sets = {"taught": [[turn] for turn in taught], "other conversations": rest}
    with tempfile.TemporaryDirectory() as scratch:
        write_table(taught, table := Path(scratch, "answers.csv"))
        start, output = time.process_time(), Path(scratch, "taught")
        with redirect_stdout(sys.stderr):
            result = teach(collection, table, output, model=arguments.model, **arguments.options)
        print(format_teaching(result), f"That took {time.process_time() - start:.0f} s of CPU time.", flush=True)
        before, after = (
            measure(model, collection, sets, arguments.other, arguments.limit) for model in (arguments.model, output)
        )
    print(tabulate([[name, before[name], after[name]] for name in before], ["", "before", "after"]))


if __name__ == "__main__":
    main()

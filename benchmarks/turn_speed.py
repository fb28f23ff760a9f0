"""Times the starter's whole turn over a folder with `documents/` and `questions.jsonl`."""

import argparse
import json
import statistics
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from measuring import peak_gigabytes, timed

import kgd
from kgd.documents import Collection


def turns(chat: Any, collection: Collection, questions: Path) -> Iterator[float]:
    for line in questions.read_text(encoding="utf-8").splitlines():
        messages = []
        for turn in json.loads(line)["turns"]:
            messages.append({"role": "user", "content": turn["question"]})
            reply, seconds = timed(collection.answer, chat, messages)
            messages.append(reply)
            yield seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--embedder", help="by default, words alone")
    arguments = parser.parse_args()
    options = {"embedder": arguments.embedder} if arguments.embedder else {}
    collection = Collection.from_paths(arguments.folder / "documents", **options)
    taken = turns(kgd.load(device="cpu"), collection, arguments.folder / "questions.jsonl")
    seconds = list(islice(taken, 1, 1 + arguments.turns))  # The first is a warm-up.
    print(f"{statistics.mean(seconds):.2f} s a turn over {len(seconds)}; peak memory {peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    main()

"""A short run of one design, scored on real documents that it never saw.

    python examples/starter/trials.py DATA minilm-12 1200

Every design learns from the same turns, and a longer run from a shorter one's too. For each answerable question of
DATA's validation manuals and syllabi, it chooses among the passages with the answer and the search's two best others.
With 0 turns, DESIGN is a ranker's folder, which is only scored. Other flags go to the trainer.
"""

import argparse
import json
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from altering import selection_only, with_near_misses
from mixing import HELD_OUT
from recipe import trained
from served import MANUALS, serve_manuals, served_turns
from sources import last_turns, write

import kgd
from kgd.backends.int8 import rounded
from kgd.retrieval import Collection, TransformerEmbedder
from kgd.selecting import Choice, log_probs
from kgd.training import train_genks, train_ranker
from kgd.turns import Sentence, Turn, cut_passages, sentence_key

DESIGNS = {
    "minilm-6": ("ranker", "cross-encoder/ms-marco-MiniLM-L6-v2"),
    "minilm-12": ("ranker", "cross-encoder/ms-marco-MiniLM-L12-v2"),
    "t5-ranker": ("ranker-second", "google/flan-t5-base"),
    "t5-genks": ("genks", "google/flan-t5-base"),
}
"""Each one's recipe, and its base model."""
_SHORT_RUN = ("--warmup_steps=5", "--per_device_train_batch_size=1", "--gradient_accumulation_steps=6")
"""Six turns a step, none of which is padded to another's length."""


def narrowed(turn: Turn) -> Turn:
    return selection_only(with_near_misses(turn, 2 if turn.knowledge() else 3))


def training_turns(work: Path, count: int) -> Iterator[Turn]:
    turns = last_turns([path for path in serve_manuals(sorted(MANUALS.iterdir()), work) if path.stem not in HELD_OUT])
    random.Random(0).shuffle(turns)
    yield from map(narrowed, turns[:count])


def questions(data: Path, work: Path) -> list[Turn]:
    """Those whose answer the search hands on."""
    if not (path := work / "trials" / "questions.jsonl").exists():
        embedder, turns = TransformerEmbedder(fast=True), []
        for folder in [*sorted((data / "manuals/validation").iterdir()), *sorted((data / "syllabi").iterdir())]:
            collection = Collection.from_paths(folder / "documents", embedder=embedder)
            turns += served_turns(folder / "questions.jsonl", collection, with_requests_for_more=False)
        write(path, turns)
    return [narrowed(turn) for turn in last_turns([path]) if turn.knowledge() and turn.label()]


def first_of_search(turn: Turn) -> Sentence:
    return max(turn.pool, key=lambda sentence: sentence.matches.score if sentence.matches else 0)


def best_by_ranker(ranker: kgd.PassageRanker, turn: Turn) -> Sentence:
    readings = ranker.read(turn, passages := cut_passages(turn.pool, None))
    scores = [float(score) for reading in readings for score in reading[0] + log_probs(reading[1:])]
    return [sentence for passage in passages for sentence in passage][scores.index(max(scores))]


def best_by_genks(selector: kgd.Selector, turn: Turn) -> Sentence:
    scores = selector.select([turn], [Choice()])[0].scores
    return max(scores, key=scores.__getitem__)


def chooser(checkpoint: Path, is_genks: bool) -> Callable[[Turn], Sentence]:
    """A ranker runs in 8 bits, as it would be served. GenKS on a T5 cannot."""
    if is_genks:
        return partial(best_by_genks, kgd.load(checkpoint, device="cpu").stages()[0])
    ranker = kgd.PassageRanker.from_pretrained(checkpoint)
    return partial(best_by_ranker, kgd.PassageRanker(rounded(ranker.model), ranker.tokenizer))


def shares_right(turns: Sequence[Turn], choose: Callable[[Turn], Sentence]) -> dict[str, Any]:
    right = {"passage": 0, "sentence": 0}
    for turn in turns:
        best = choose(turn)
        passage = next(passage for passage in cut_passages(turn.pool, None) if best in passage)
        right["passage"] += any(sentence_key(sentence.text) in turn.gold() for sentence in passage)
        right["sentence"] += sentence_key(best.text) in turn.gold()
    return {"questions": len(turns)} | {name: round(100 * count / len(turns), 1) for name, count in right.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("design", help=f"one of {', '.join(DESIGNS)}")
    parser.add_argument("turns", type=int)
    parser.add_argument("--work", type=Path, default=Path("runs/starter-recipe"))
    arguments, flags = parser.parse_known_args()
    checkpoint, is_genks = Path(arguments.design), False
    if arguments.turns:
        if arguments.design not in DESIGNS:
            parser.error(f"There is no design {arguments.design}. There are {', '.join(DESIGNS)}.")
        recipe, base = DESIGNS[arguments.design]
        train, own = (
            (train_genks, "--top_passages=3") if (is_genks := recipe == "genks") else (train_ranker, "--negatives=2")
        )
        run = arguments.work / "trials" / "-".join([arguments.design, str(arguments.turns), *flags]) / recipe
        turns = training_turns(arguments.work, arguments.turns)
        checkpoint = trained(train, turns, run, ["--model_name_or_path", base, own, *_SHORT_RUN, *flags])
    asked = questions(arguments.data, arguments.work)
    with torch.no_grad():
        figures = shares_right(asked, chooser(checkpoint, is_genks))
    print(json.dumps({"design": "the search alone"} | shares_right(asked, first_of_search)))
    print(json.dumps({"design": arguments.design, "turns": arguments.turns} | figures))


if __name__ == "__main__":
    main()

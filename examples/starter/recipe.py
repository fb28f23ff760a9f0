"""Trains the starter from its public base models, and writes it in place of the bundled one.

    python examples/starter/recipe.py DATA

DATA holds the corpora that README.md names. Other flags, such as --bf16, go to the trainers. Run the same command
again to resume.
"""

import argparse
import json
import random
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from altering import with_near_misses
from export import export
from misses import misses
from mixing import for_calibration, for_genks, for_ranker, for_second_ranker
from second import add_second_ranker
from served import MANUALS, serve_manuals
from sources import as_dialogue, write

import kgd
from kgd.calibrating.stock import STOCK
from kgd.training import train_genks, train_ranker
from kgd.training.run import is_finished
from kgd.turns import Turn

UNFITTED = kgd.Calibration({"sentence": 1}, {"given": [0.75, 0.4], "searched": [0.75, 0.4]}, {"bias": 0}, {"bias": 0})
STOCK_RANKER, STOCK_TURNS = "cross-encoder/ms-marco-MiniLM-L6-v2", 600
FIRST_ROUND_TURNS = 1800
TOP_PASSAGES = 3
"""GenKS is served one more than it trains on, since each adds much to the cost of training and little to a turn's."""
TRIAL_MANUALS, TRIAL_TURNS = ("pellam-stores", "pip"), 48
"""One manual to train on and one that is held out, and the turns for each step."""


def trained(train: Callable[[Sequence[str]], Path], turns: Iterable[Turn], run: Path, flags: Sequence[str]) -> Path:
    """The run's last checkpoint, which holds the adapter alone."""
    if not (data := run.with_suffix(".jsonl")).exists():
        write(data, map(as_dialogue, turns))
    if not is_finished(run):
        train(["--recipe", f"{run.name}-starter", "--dataset_name", str(data), "--output_dir", str(run), *flags])
    return max(run.glob("checkpoint-*"), key=lambda path: int(path.name.partition("-")[2]))


def trained_twice(turns: Sequence[Turn], searched: int, first: Path, work: Path, flags: Sequence[str]) -> Path:
    """The second ranker learns from some turns, and then from what it misses among others."""
    count = min(FIRST_ROUND_TURNS, len(turns) // 2)
    once = trained(train_ranker, (with_near_misses(turn, 3) for turn in turns[:count]), work / "ranker-second", flags)
    run = work / f"{searched}-searched" / "ranker-misses"
    missed = misses(turns[count:][:searched], first, once, run.parent)
    return trained(train_ranker, missed, run, ["--model_name_or_path", str(once), *flags]) if missed else once


def fit(chat: Any, turns: Sequence[Turn], start: kgd.Calibration) -> kgd.Calibration:
    """In 8 bits, as the commands serve it."""
    chat.ranker.calibration = start
    selector, _ = chat.stages(fast=True)
    return kgd.fit_calibration(selector.ranker, turns, getattr(selector, "model", None))


def fit_stock(turns: Sequence[Turn], output: Path) -> None:
    """What any ranker without a calibration gets: that of a cross-encoder which kgd did not train."""
    chat = kgd.load(STOCK_RANKER, device="cpu")
    scale: Any = chat.ranker and chat.ranker.calibration
    sample = random.Random(0).sample(turns, min(STOCK_TURNS, len(turns)))
    fitted = fit(chat, sample, replace(UNFITTED, centre=scale.centre, spread=scale.spread))
    output.write_text(json.dumps(asdict(replace(fitted, centre=0, spread=1)), indent=2) + "\n", encoding="utf-8")


def few(turns: Iterable[Any]) -> Iterator[Any]:
    whole = list(turns)
    yield from random.Random(0).sample(whole, min(TRIAL_TURNS, len(whole)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/starter-recipe"))
    parser.add_argument("--output", type=Path, help="default: the bundled starter; in a trial, WORK/trial/starter")
    parser.add_argument("--searched-for-misses", type=int, default=4500, help="turns, of the 10,000 that are left")
    parser.add_argument("--trial", action="store_true", help="run every step on a few turns, to check the setup")
    arguments, flags = parser.parse_known_args()
    data, trial = arguments.data, arguments.trial
    work, chosen = (arguments.work / "trial", few) if trial else (arguments.work, iter)
    output = arguments.output or (work / "starter" if trial else kgd.resolve("starter"))
    served = serve_manuals([MANUALS / name for name in TRIAL_MANUALS] if trial else sorted(MANUALS.iterdir()), work)
    genks = trained(train_genks, chosen(for_genks(data, served)), work / "genks", flags)
    ranker = trained(train_ranker, chosen(for_ranker(data, served)), work / "ranker", flags)
    chat, held_out = kgd.load(genks, ranker=ranker, device="cpu"), list(chosen(for_calibration(data, served)))
    chat.processor.top_passages = TOP_PASSAGES
    calibration = fit(chat, held_out, replace(UNFITTED, word_cost=0.002, min_confidence=0.2))
    export(genks, ranker, calibration, TOP_PASSAGES, made := work / "made")
    for_second, first = list(chosen(for_second_ranker(served))), made / "ranker"
    second = trained_twice(for_second, arguments.searched_for_misses, first, work, flags)
    add_second_ranker(second, data, served, made, chosen)
    shutil.copytree(made, output, dirs_exist_ok=True)
    fit_stock(held_out, STOCK if output == kgd.resolve("starter") else work / STOCK.name)
    print(f"Wrote {output}.")


if __name__ == "__main__":
    main()

"""Calibration error on manuals: `python benchmarks/calibration.py FOLDER... --predictions FILE`.

A FOLDER has `documents/` and `questions.jsonl`. FILE is from `kgd evaluate --predictions`, with the same model. The
model runs in 8 bits. A manual's reply is right as in marking.py, and FILE's as for `kgd evaluate`.
"""

import argparse
from pathlib import Path

import numpy as np
from marking import marks
from search_recall import read

import kgd
from kgd.evaluation.metrics import CalibrationError
from kgd.evaluation.records import read_predictions
from kgd.evaluation.scoring import is_right_reply
from kgd.retrieval import Collection, TransformerEmbedder


def labelled_replies(predictions: Path) -> list[tuple[float, bool]]:
    turns = [turn for turn in read_predictions(predictions)[1].values() if turn.get("confidence") is not None]
    if not turns or any("expected" not in turn or turn["expected"]["pseudo_label"] for turn in turns):
        raise SystemExit(f"{predictions} must hold labelled turns with a confidence, from kgd evaluate.")
    return [(turn["confidence"] or 0, is_right_reply(turn)) for turn in turns]


def report(name: str, replies: list[tuple[float, bool]]) -> None:
    confidences, right = zip(*replies, strict=True)
    sums = np.sum(CalibrationError.statistics(confidences, right), axis=0)
    print(f"{name}: {CalibrationError.summarise(sums, len(replies))['calibration_error']:.3f} on {len(replies)} turns")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--predictions", type=Path, help="other turns, to score together with the manuals'")
    parser.add_argument("--model", default="starter")
    arguments = parser.parse_args()

    others = labelled_replies(arguments.predictions) if arguments.predictions else []
    chat, embedder = kgd.load(arguments.model, device="cpu", fast=True), TransformerEmbedder(fast=True)
    replies = []
    for folder in arguments.folders:
        collection = Collection.from_paths(folder / "documents", embedder=embedder)
        conversations = [row["turns"] for row in read(folder / "questions.jsonl")]
        replies += [(mark.confidence, mark.is_right) for mark in marks(chat, collection, conversations)]
    report("the manuals", replies)
    if arguments.predictions:
        report(f"with {arguments.predictions}", replies + others)


if __name__ == "__main__":
    main()

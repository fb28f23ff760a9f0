"""Makes a trained T5 ranker a starter's second: its message head, and then its calibration."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from export import export_second
from kinds import fit_message_head, labelled_messages
from leaning import documents_of_corpora, leaning_words
from mixing import HELD_OUT
from served import REQUESTS_FOR_MORE
from sources import last_turns

import kgd
from kgd.backends.int8 import rounded
from kgd.rereading import SecondRanker

START = kgd.Calibration(
    terms={"first_passage": 0.4, "first_sentence": 0.3, "passage": 0.6, "sentence": 0.7},
    trust={"given": [1, 1], "searched": [1, 1]},
    right={"cited": 1},
    unanswerable={"cited": 1, "none": 1},
    word_cost=0.002,
    min_confidence=0.35,
    most_read=4,
    sure=1.0,
)


def add_second_ranker(
    checkpoint: Path, data: Path, served: Sequence[Path], starter: Path, chosen: Callable[[Any], Iterable[Any]]
) -> None:
    """In 8 bits, as the commands serve it."""
    trained = kgd.PassageRanker.from_pretrained(checkpoint)
    second = SecondRanker(rounded(trained.model), trained.tokenizer)
    fit_message_head(second, list(chosen(labelled_messages(data))))
    second.calibration = replace(START, leaning_words=leaning_words(documents_of_corpora(data)))
    held_out = chosen(last_turns([path for path in served if path.stem in HELD_OUT]))
    questions = [turn for turn in held_out if turn.history[-1]["content"] not in REQUESTS_FOR_MORE]
    first: Any = kgd.load(starter / "ranker", fast=True).stages(fast=True)[0]
    second.calibration = kgd.fit_calibration(second, questions, after=first.ranker)
    export_second(checkpoint, second, starter)

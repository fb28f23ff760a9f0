"""The turns that a trained second ranker still gets wrong. To read a turn costs a third as much as to learn from it."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from altering import holds_answer, with_near_misses
from sources import as_dialogue, last_turns, write

import kgd
from kgd.backends.int8 import rounded
from kgd.ranking import PassageRanker, Ranker
from kgd.selecting import Choice, RankerSelector
from kgd.turns import Passage, Turn, cut_passages, sentence_key

_NEAR_MISSES, _RIVALS = 8, 2
_ALWAYS_KEPT = 0.6
"""A turn is kept if its answer is missed with this chance, and in proportion below it."""
_CLOSE_RIVAL = 0.1
_SAVED_EVERY = 250


def _likeliest(turn: Turn, first: RankerSelector) -> tuple[Sequence[Passage], Sequence[Passage]]:
    """A passage that holds the answer, if there is one, and the others that the first ranker would hand on."""
    ranked = first.ranking(with_near_misses(turn, _NEAR_MISSES), Choice()).passages
    answers = [passage for passage in [*ranked, *cut_passages(turn.pool, None)] if holds_answer(passage, turn)]
    return answers[:1], [passage for passage in ranked if passage not in answers][:_RIVALS]


def if_missed(turn: Turn, first: RankerSelector, second: Ranker) -> Turn | None:
    """The turn with its answer's passage and its closest rivals, or nothing if there is little to learn from it."""
    answers, rivals = _likeliest(turn, first)
    if not rivals or (turn.gold() and not answers):
        return None
    readings = second.read(turn, [*rivals, *answers])
    none, *shares = torch.tensor([0.0, *(reading[0] for reading in readings)]).softmax(0).tolist()
    right = none
    if answers:
        is_answer = torch.tensor([sentence_key(sentence.text) in turn.gold() for sentence in answers[0]])
        right = shares[-1] * float(readings[-1][1:].softmax(0)[is_answer].sum())
    if 1 - right < _ALWAYS_KEPT * random.Random(str(turn.history)).random():
        return None
    least = min(_CLOSE_RIVAL, max(shares[: len(rivals)]))
    close = [rival for rival, share in zip(rivals, shares, strict=False) if share >= least]
    return replace(turn, pool=[sentence for passage in [*answers, *close] for sentence in passage])


def misses(turns: Sequence[Turn], first: Path, second: Path, work: Path) -> list[Turn]:
    """Both rankers read in 8 bits. What they find is kept in `work` as they go, for a run that resumes."""
    selector: Any = kgd.load(first, fast=True).stages(fast=True)[0]
    exact = PassageRanker.from_pretrained(second)
    reader, paths = PassageRanker(rounded(exact.model), exact.tokenizer), []
    for start in range(0, len(turns), _SAVED_EVERY):
        paths.append(path := work / f"missed-{start}.jsonl")
        if not path.exists():
            found = (if_missed(turn, selector, reader) for turn in turns[start : start + _SAVED_EVERY])
            write(path, map(as_dialogue, filter(None, found)))
    return last_turns(paths)

"""What the ranker learns from, and the turns that are kept from it to fit the fusion on."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from prepare import WRITTEN, as_dialogue, generator, labelled_turns, read, with_mistaken_links, wow_turns

from kgd.dialogue_kgd import Dialogue
from kgd.overlap_kgd import sentence_key
from kgd.turns_kgd import last_turn

HELD_OUT = ("certbot", "django-policies", "fernlow-consulting", "pip", "quillstack")
_NEAR_MISSES = 8
"""Negatives are drawn from this many of the search's best."""
_WITH_ANSWER_REMOVED = 120
_TRAINING_TURNS = {"squad2": 1000, "doqa": 850, "clapnq": 300, "doc2dial": 380, "epqa": 60}
_FUSION_TURNS = {"squad2": 200, "doqa": 200, "doc2dial": 200}


def _holds_answer(passage: Any, dialogue: Dialogue) -> bool:
    gold = {sentence_key(entry["sentence"]) for entry in dialogue["messages"][-1]["knowledge"] or []}
    return not gold.isdisjoint(map(sentence_key, passage["sentences"]))


def _with_near_misses(dialogue: Dialogue, keeps_answer: bool = True) -> Any:
    *history, reply = dialogue["messages"]
    passages = reply["documents"] or []
    others = [passage for passage in passages if not _holds_answer(passage, dialogue)][:_NEAR_MISSES]
    if keeps_answer:
        answers = [passage for passage in passages if _holds_answer(passage, dialogue)]
        return {**dialogue, "messages": [*history, {**reply, "documents": answers + others}]}
    return {**dialogue, "messages": [*history, {**reply, "documents": others, "knowledge": [], "citations": None}]}


def _some(path: Path, count: int) -> Iterator[Any]:
    turns = labelled_turns(read(path))
    return (as_dialogue(with_mistaken_links(turn)) for turn in generator.sample(turns, min(count, len(turns))))


def for_ranker(data: Path, served: Sequence[Path]) -> Iterator[Any]:
    manuals = [dialogue for path in served if path.stem not in HELD_OUT for dialogue in read(path)]
    yield from map(_with_near_misses, manuals)
    answered = [dialogue for dialogue in manuals if dialogue["messages"][-1]["knowledge"]]
    yield from (_with_near_misses(dialogue, False) for dialogue in generator.sample(answered, _WITH_ANSWER_REMOVED))
    for name, count in _TRAINING_TURNS.items():
        yield from _some(data / name / "train.jsonl", count)
    wow = wow_turns(data / "wow-gold-only/train.jsonl")[0]
    yield from (as_dialogue(last_turn(dialogue)) for dialogue in generator.sample(wow, 70))
    yield from _some(WRITTEN / "chats.jsonl", 70)
    yield from _some(WRITTEN / "train.jsonl", 130)


def for_fusion(data: Path, served: Sequence[Path]) -> dict[str, list[Any]]:
    sets: dict[str, list[Any]] = {
        name: list(_some(data / name / "validation.jsonl", n)) for name, n in _FUSION_TURNS.items()
    }
    sets["written"] = [*_some(WRITTEN / "validation.jsonl", 70), *_some(WRITTEN / "chats-validation.jsonl", 30)]
    sets["wow"] = generator.sample(wow_turns(data / "wow-gold-only/train.jsonl")[1], 50)
    return sets | {path.stem: read(path) for path in served if path.stem in HELD_OUT}

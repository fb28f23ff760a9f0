"""What GenKS and the rankers learn from, and the turns that are kept from them to fit the calibrations on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from altering import (
    generator,
    over_other_documents,
    selection_only,
    sometimes_one_passage,
    sometimes_unlinked,
    with_faithful_reply,
    with_mistaken_links,
    with_near_misses,
    with_whole_reply,
    without_its_answer,
)
from sources import WRITTEN, labelled_turns, last_turns, wow_turns, wow_turns_over_their_sentence

from kgd.turns import Turn

_FOR_CALIBRATION = ("certbot", "django-policies", "fernlow-consulting", "pip", "quillstack")
HELD_OUT = (
    *_FOR_CALIBRATION,
    *("camp-parent-pack", "nextcloud-desktop"),
    *("syllabus-ceramics-studio", "syllabus-contract-law", "syllabus-fluid-mechanics"),
)
_FOR_GENKS = (
    *("beets", "debian-bugs", "debian-constitution", "debian-developers", "gnucash-business", "kernel-policies"),
    *("lantern-row-charity", "mpd", "ocrmypdf", "patroni", "sable-mesa-laboratory", "supervisor"),
)
_FOR_RANKER = (
    *_FOR_GENKS,
    *("alder-quay-tenants", "brackwater-freight", "debian-edu", "debian-faq", "debian-installation", "debian-policy"),
    *("llvm-policies", "nova-contributing", "ossery-library", "pellam-stores", "port-averil-public-works", "privoxy"),
    *("scrapy", "tarn-valley-graduate", "weechat", "wendmoor-hospitals"),
)


def _some(turns: Sequence[Turn], count: int) -> list[Turn]:
    return generator.sample(turns, min(count, len(turns)))


def _corpus(data: Path, name: str, count: int, split: str = "train") -> list[Turn]:
    return list(map(with_mistaken_links, _some(labelled_turns(data / name / f"{split}.jsonl"), count)))


def _written(*names: str) -> list[Turn]:
    return [turn for name in names for turn in labelled_turns(WRITTEN / f"{name}.jsonl")]


def _answered(turns: Sequence[Turn]) -> list[Turn]:
    return [turn for turn in turns if turn.knowledge()]


def for_genks(data: Path, served: Sequence[Path]) -> Iterator[Turn]:
    generator.seed("genks")
    doc2dial, wow = _corpus(data, "doc2dial", 1900), wow_turns(data)[0]
    questions, chats = _written("train", "whole-answers"), _written("chats")
    yield from (sometimes_one_passage(with_faithful_reply(turn, copies_kept=0.3), 0.55) for turn in doc2dial)
    yield from (sometimes_one_passage(with_faithful_reply(turn, copies_kept=0), 0.6) for turn in _some(wow, 300))
    reworded = (with_faithful_reply(turn, copies_kept=0) for turn in wow_turns_over_their_sentence(data))
    yield from (turn for turn in reworded if turn.message["content"])
    yield from (sometimes_one_passage(with_whole_reply(turn), 0.4) for turn in questions)
    yield from (sometimes_one_passage(sometimes_unlinked(turn), 0.3) for turn in _some(chats, 400))
    for turn in _corpus(data, "doqa", 350) + _corpus(data, "squad2", 350):
        yield selection_only(turn)
    for turn in _some(last_turns([path for path in served if path.stem in _FOR_GENKS]), 600):
        yield selection_only(with_near_misses(turn, 1))
    yield from (over_other_documents(turn, wow + questions) for turn in _some(doc2dial, 50) + _some(questions, 50))
    yield from (over_other_documents(turn, doc2dial) for turn in _some(wow, 50))
    yield from map(without_its_answer, _some(_answered(questions), 80))


def for_ranker(data: Path, served: Sequence[Path]) -> Iterator[Turn]:
    generator.seed("ranker")
    manuals = last_turns([path for path in served if path.stem in _FOR_RANKER])
    yield from (with_near_misses(turn, 6) for turn in manuals)
    single = [turn for turn in _answered(manuals) if len(turn.knowledge()) == 1]
    yield from (with_near_misses(without_its_answer(turn), 3) for turn in _some(single, 120))
    for name, count in {"squad2": 2500, "doqa": 1400, "clapnq": 470, "doc2dial": 800, "epqa": 80}.items():
        yield from _corpus(data, name, count)
    yield from _some(wow_turns(data)[0], 130) + _some(_written("chats"), 130) + _some(_written("train"), 250)


def for_second_ranker(served: Sequence[Path]) -> list[Turn]:
    """In the order in which its two rounds take them."""
    generator.seed("second ranker")
    manuals = last_turns([path for path in served if path.stem not in HELD_OUT])
    return _some(manuals, len(manuals))


def for_calibration(data: Path, served: Sequence[Path]) -> Iterator[Turn]:
    generator.seed("fusion")
    for name, count in {"squad2": 300, "doqa": 300, "doc2dial": 200}.items():
        yield from _corpus(data, name, count, "validation")
    yield from _some(_written("validation"), 70) + _some(_written("chats-validation"), 30)
    yield from _some(wow_turns(data)[1], 50)
    yield from last_turns([path for path in served if path.stem in _FOR_CALIBRATION])

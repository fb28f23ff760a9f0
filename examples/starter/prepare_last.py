"""Builds the data of the starter's last stage: `python examples/starter/prepare_last.py DATA OUTPUT`.

It teaches casual conversation over articles, and replies that give their whole sentence. OUTPUT gets `genks-last.jsonl`
and `ranker-last.jsonl`.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from prepare import (
    WOW_VALIDATION_DIALOGUES,
    WRITTEN,
    as_dialogue,
    generator,
    gold_passage,
    labelled_turns,
    read,
    sentences_apart,
    sometimes_one_passage,
    unanswerable,
    with_faithful_reply,
    with_mistaken_links,
    wow_turns,
    write,
)

from kgd.overlap_kgd import words
from kgd.turns_kgd import NO_KNOWLEDGE, Sentence, Turn, all_turns, last_turn

LEAST_COVERAGE = 0.55


@dataclass
class Sources:
    doc2dial: list[Turn]
    wow: list[Turn]
    wow_gold_only: list[Turn]
    questions: list[Turn]
    whole_answers: list[Turn]
    chats: list[Turn]

    def unanswerable(self, scale: float) -> Iterator[Turn]:
        answered = [turn for turn in self.questions + self.whole_answers if turn.message["knowledge"]]
        return unanswerable(self.doc2dial, self.wow + self.chats, answered, scale)


def without_short_reply(turn: Turn) -> Turn:
    """Replies that pick parts of a sentence taught the model to join the wrong ones."""
    source = Counter(words((turn.label() or NO_KNOWLEDGE).text))
    shared = source & Counter(words(turn.message["content"] or ""))
    if shared.total() >= LEAST_COVERAGE * source.total():
        return turn
    return replace(turn, message={**turn.message, "content": None})


def sometimes_unlinked(turn: Turn) -> Turn:
    """A history that another system wrote has no links."""
    unlinked = [{**message, "knowledge": None} for message in turn.history]
    return replace(turn, history=unlinked) if generator.random() < 0.5 else turn  # type: ignore[arg-type]


def gold_only_turns(path: Path) -> list[Turn]:
    turns = (turn for dialogue in read(path)[WOW_VALIDATION_DIALOGUES:] for turn in all_turns(dialogue))
    return [replace(turn, pool=[Sentence(used[0]["sentence"], "")]) for turn in turns if (used := turn.knowledge())]


def for_genks(sources: Sources) -> Iterator[Turn]:
    yield from map(sometimes_unlinked, sources.chats)
    yield from (
        sometimes_one_passage(turn, 0.4) if turn.message["knowledge"] else turn for turn in sources.whole_answers
    )
    replies = (without_short_reply(with_faithful_reply(turn, copies_kept=0)) for turn in sources.wow_gold_only)
    yield from (turn for turn in replies if turn.message["content"])
    for turn in generator.sample(sources.doc2dial, 560):
        yield sometimes_one_passage(without_short_reply(with_faithful_reply(with_mistaken_links(turn), 0.3)), 0.5)
    for turn in generator.sample(sources.wow, 160):
        yield without_short_reply(with_faithful_reply(turn, copies_kept=0))
    yield from map(without_short_reply, generator.sample(sources.questions, 120))
    yield from sources.unanswerable(scale=0.4)


def for_ranker(sources: Sources) -> Iterator[Turn]:
    answered = [turn for turn in sources.whole_answers if turn.message["knowledge"]]
    yield from sources.chats + generator.sample(sources.doc2dial, 300)
    for turn in [*answered, *generator.sample(sources.chats, 150), *generator.sample(sources.doc2dial, 80)]:
        yield sentences_apart(turn, gold_passage(turn))
    refused = [turn for turn in sources.whole_answers if not turn.message["knowledge"]]
    for turn in [*refused, *sources.unanswerable(scale=0.2)]:
        yield sentences_apart(turn, turn.pool) if generator.random() < 0.6 else turn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    wow = arguments.data / "wow-gold-only/train.jsonl"
    sources = Sources(
        labelled_turns(read(arguments.data / "doc2dial/train.jsonl")),
        list(map(last_turn, wow_turns(wow)[0])),
        gold_only_turns(wow),
        *(labelled_turns(read(WRITTEN / f"{name}.jsonl")) for name in ("train", "whole-answers", "chats")),
    )
    for name, mix in [("genks", for_genks), ("ranker", for_ranker)]:
        write(arguments.output / f"{name}-last.jsonl", list(map(as_dialogue, mix(sources))))


if __name__ == "__main__":
    main()

"""Builds the starter's training data, one turn a line: `python examples/starter/prepare.py DATA OUTPUT`.

DATA holds `doc2dial/{train,validation}.jsonl` and `wow-gold-only/train.jsonl`.
OUTPUT gets `genks.jsonl`, `ranker.jsonl` and `wow-validation.jsonl`.
"""

import argparse
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from articles import Articles
from replies import faithful_part, is_copy

from kgd import validate_dialogue
from kgd.dialogue_kgd import Dialogue, Message, new_message
from kgd.turns_kgd import NO_KNOWLEDGE, Passage, Sentence, Turn, all_turns, cut_passages, last_turn

WRITTEN = Path(__file__).with_name("dialogues")
DONT_KNOW = "I don't know: the documents don't say."
PASSAGE_SENTENCES = 6
WOW_VALIDATION_DIALOGUES = 80

generator = random.Random(0)


def read(path: Path) -> list[Dialogue]:
    return [validate_dialogue(json.loads(line)) for line in path.read_text(encoding="utf-8").splitlines()]


def write(path: Path, dialogues: Sequence[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(dialogue) + "\n" for dialogue in dialogues), encoding="utf-8")


def as_dialogue(turn: Turn) -> dict[str, Any]:
    passages = cut_passages(turn.pool, None)
    documents = [{"title": part[0].title, "sentences": [sentence.text for sentence in part]} for part in passages]
    return {"topic": turn.topic, "messages": [*turn.history, {**turn.message, "documents": documents}]}


def labelled_turns(dialogues: Sequence[Dialogue]) -> list[Turn]:
    turns = (turn for dialogue in dialogues for turn in all_turns(dialogue))
    return [turn for turn in turns if turn.message["knowledge"] is not None and turn.label() is not None]


def wow_turns(path: Path) -> tuple[list[Dialogue], list[Dialogue]]:
    """Training and validation turns, split by dialogue."""
    dialogues = read(path)
    articles = Articles(dialogues, random.Random(0))
    parts = dialogues[WOW_VALIDATION_DIALOGUES:], dialogues[:WOW_VALIDATION_DIALOGUES]
    train, validation = ([turn for dialogue in part for turn in articles.turns(dialogue)] for part in parts)
    return train, validation


def label_of(sentence: Sentence) -> list[Any]:
    return [] if sentence == NO_KNOWLEDGE else [{"title": sentence.title, "sentence": sentence.text}]


def gold_passage(turn: Turn) -> Passage:
    return next(passage for passage in cut_passages(turn.pool, PASSAGE_SENTENCES) if turn.label() in passage)


def sometimes_one_passage(turn: Turn, share: float) -> Turn:
    """One passage costs half as much to train on as two."""
    return replace(turn, pool=gold_passage(turn)) if generator.random() < share else turn


def sentences_apart(turn: Turn, passage: Passage) -> Turn:
    """Each sentence as a document of its own, for the ranker's vote on sentences."""
    return replace(turn, pool=[sentence._replace(document=number) for number, sentence in enumerate(passage)])


def with_faithful_reply(turn: Turn, copies_kept: float) -> Turn:
    """A turn whose reply is dropped still teaches selection."""
    sentence, question = turn.label() or NO_KNOWLEDGE, turn.history[-1]["content"] if turn.history else ""
    reply = faithful_part(turn.message["content"] or "", sentence, question or "")
    if reply and is_copy(reply, sentence) and generator.random() > copies_kept:
        reply = None
    return replace(turn, message=new_message("assistant", reply, knowledge=label_of(sentence)))


def with_mistaken_links(turn: Turn) -> Turn:
    """In use, earlier replies are linked to the model's own selections, and some of those are wrong."""

    def mistake(message: Message) -> Message:
        draw = generator.random()
        if not message["knowledge"] or draw > 0.3:
            return message
        cited = NO_KNOWLEDGE if draw < 0.06 else generator.choice(turn.pool)
        return {**message, "knowledge": label_of(cited), "citations": None}

    return replace(turn, history=list(map(mistake, turn.history)))


def unanswered(turn: Turn, **changes: Any) -> Turn:
    return replace(turn, message=new_message("assistant", DONT_KNOW, knowledge=[]), **changes)


def over_other_documents(turn: Turn, others: Sequence[Turn]) -> Turn:
    titles = {sentence.title for sentence in turn.pool}
    other = generator.choice([other for other in others if titles.isdisjoint({other.pool[0].title, other.topic})])
    history = turn.history
    if generator.random() < 0.6:
        history = [{**message, "knowledge": []} if message["knowledge"] else message for message in history]
    pool = generator.choice(cut_passages(other.pool, PASSAGE_SENTENCES)) if generator.random() < 0.6 else other.pool
    return unanswered(turn, history=history, pool=pool)


def with_stray_question(turn: Turn, openings: Sequence[Turn]) -> Turn:
    stray = generator.choice([other for other in openings if other.pool[0].title != turn.pool[0].title])
    return unanswered(turn, history=[*turn.history[:-1], stray.history[0]])


def without_its_answer(turn: Turn) -> Turn:
    return unanswered(turn, pool=[sentence for sentence in turn.pool if sentence != turn.label()])


def unanswerable(doc2dial: list[Turn], wow: list[Turn], written: list[Turn], scale: float) -> Iterator[Turn]:
    def some(turns: list[Turn], count: int) -> list[Turn]:
        return generator.sample(turns, round(count * scale))

    openings = [turn for turn in written if len(turn.history) == 1]
    yield from (over_other_documents(turn, wow + written) for turn in some(doc2dial, 110))
    yield from (over_other_documents(turn, doc2dial) for turn in some(doc2dial, 50))
    yield from (over_other_documents(turn, doc2dial + wow) for turn in some(wow, 130))
    yield from (over_other_documents(turn, wow + written) for turn in some(written, 90))
    yield from (with_stray_question(turn, openings) for turn in some(written, 90))
    yield from map(without_its_answer, some(written, 110))


def favouring_first_sentences(wow: list[Turn], count: int) -> list[Turn]:
    """Definitions are found by a pattern that misses some, so they come first in the sample."""
    return sorted(wow, key=lambda turn: generator.random() * (1 if (turn.label() or NO_KNOWLEDGE).start else 0.3))[
        :count
    ]


def for_genks(doc2dial: list[Turn], wow: list[Turn], written: list[Turn]) -> Iterator[Turn]:
    for turn in generator.sample(doc2dial, 2000):
        yield sometimes_one_passage(with_faithful_reply(with_mistaken_links(turn), copies_kept=0.5), 0.6)
    for turn in favouring_first_sentences(wow, 1550):
        yield sometimes_one_passage(with_faithful_reply(turn, copies_kept=0.2), 0.6)
    yield from written
    yield from unanswerable(doc2dial, wow, [turn for turn in written if turn.message["knowledge"]], scale=1)


def for_ranker(doc2dial: list[Turn], wow: list[Turn], written: list[Turn]) -> Iterator[Turn]:
    answered = [turn for turn in written if turn.message["knowledge"]]
    yield from doc2dial + favouring_first_sentences(wow, 600) + generator.sample(answered, 250)
    for turn in generator.sample(doc2dial, 500) + favouring_first_sentences(wow, 250) + generator.sample(answered, 700):
        yield sentences_apart(turn, gold_passage(turn))
    refused = [turn for turn in written if not turn.message["knowledge"]]
    for turn in [*refused, *unanswerable(doc2dial, wow, answered, scale=0.6)]:
        yield sentences_apart(turn, turn.pool) if generator.random() < 0.6 else turn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    wow, wow_validation = wow_turns(arguments.data / "wow-gold-only/train.jsonl")
    sources = (
        labelled_turns(read(arguments.data / "doc2dial/train.jsonl")),
        list(map(last_turn, wow)),
        labelled_turns(read(WRITTEN / "train.jsonl")),
    )
    for name, mix in [("genks", for_genks), ("ranker", for_ranker)]:
        write(arguments.output / f"{name}.jsonl", list(map(as_dialogue, mix(*sources))))
    write(arguments.output / "wow-validation.jsonl", wow_validation)


if __name__ == "__main__":
    main()

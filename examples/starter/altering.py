"""Changes to a labelled turn, which make it cheaper to learn from or more like what a live model meets."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from replies import faithful_part, is_copy, is_whole

from kgd.dialogue import Message, new_message
from kgd.turns import NO_KNOWLEDGE, Passage, Sentence, Turn, cut_passages, sentence_key

DONT_KNOW = "I don't know: the documents don't say."
_PASSAGE_SENTENCES = 6

generator = random.Random(0)


def _label_of(sentence: Sentence) -> list[Any]:
    return [] if sentence == NO_KNOWLEDGE else [{"title": sentence.title, "sentence": sentence.text}]


def holds_answer(passage: Passage, turn: Turn) -> bool:
    return not turn.gold().isdisjoint(sentence_key(sentence.text) for sentence in passage)


def sometimes_one_passage(turn: Turn, share: float) -> Turn:
    """One passage costs half as much to train on as two."""
    gold = [passage for passage in cut_passages(turn.pool, _PASSAGE_SENTENCES) if turn.label() in passage]
    return replace(turn, pool=gold[0]) if gold and generator.random() < share else turn


def with_near_misses(turn: Turn, count: int) -> Turn:
    """Of a search's passages, those that hold the answer and the best of the others."""
    passages = cut_passages(turn.pool, None)
    others = [passage for passage in passages if not holds_answer(passage, turn)][:count]
    kept = [passage for passage in passages if passage in others or holds_answer(passage, turn)]
    return replace(turn, pool=[sentence for passage in kept for sentence in passage])


def with_reply(turn: Turn, content: str | None) -> Turn:
    """A turn with no reply still teaches selection."""
    return replace(turn, message={**turn.message, "content": content})


def selection_only(turn: Turn) -> Turn:
    return with_reply(turn, None if turn.knowledge() else DONT_KNOW)


def with_whole_reply(turn: Turn) -> Turn:
    """Replies that pick parts of a sentence teach the model to join the wrong ones."""
    return turn if is_whole(turn.message["content"] or "", turn.label() or NO_KNOWLEDGE) else with_reply(turn, None)


def with_faithful_reply(turn: Turn, copies_kept: float) -> Turn:
    sentence, question = turn.label() or NO_KNOWLEDGE, turn.history[-1]["content"] if turn.history else ""
    reply = faithful_part(turn.message["content"] or "", sentence, question or "")
    if reply and is_copy(reply, sentence) and generator.random() > copies_kept:
        reply = None
    return with_whole_reply(replace(turn, message=new_message("assistant", reply, knowledge=_label_of(sentence))))


def with_mistaken_links(turn: Turn) -> Turn:
    """In use, earlier replies are linked to the model's own selections, and some of those are wrong."""

    def mistake(message: Message) -> Message:
        draw = generator.random()
        if not message["knowledge"] or draw > 0.3:
            return message
        cited = NO_KNOWLEDGE if draw < 0.06 else generator.choice(turn.pool)
        return {**message, "knowledge": _label_of(cited), "citations": None}

    return replace(turn, history=list(map(mistake, turn.history)))


def sometimes_unlinked(turn: Turn) -> Turn:
    """A history that another system wrote has no links."""
    unlinked: list[Message] = [{**message, "knowledge": None} for message in turn.history]
    return replace(turn, history=unlinked) if generator.random() < 0.5 else turn


def _unanswered(turn: Turn, **changes: Any) -> Turn:
    return replace(turn, message=new_message("assistant", DONT_KNOW, knowledge=[]), **changes)


def over_other_documents(turn: Turn, others: Sequence[Turn]) -> Turn:
    titles = {sentence.title for sentence in turn.pool}
    other = generator.choice([other for other in others if titles.isdisjoint({other.pool[0].title, other.topic})])
    history = turn.history
    if generator.random() < 0.6:
        history = [{**message, "knowledge": []} if message["knowledge"] else message for message in history]
    return _unanswered(turn, history=history, pool=generator.choice(cut_passages(other.pool, _PASSAGE_SENTENCES)))


def without_its_answer(turn: Turn) -> Turn:
    """The sentences around the answer stay, so the subject is still there."""
    gold = turn.gold()
    return _unanswered(turn, pool=[sentence for sentence in turn.pool if sentence_key(sentence.text) not in gold])

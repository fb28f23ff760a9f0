"""A second ranker: a larger one that reads the best few passages again, and tells remarks from questions."""

import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.modeling_utils import load_state_dict
from transformers.utils import cached_file

from .checkpoint import naming_damage
from .excerpts import going_on
from .ranking import PassageRanker, Ranker
from .selecting import (
    Choice,
    Prior,
    RankerSelector,
    Ranking,
    Selection,
    Selector,
    log_probs,
    scored_by_prior,
    select,
    weigh,
)
from .turns import NO_KNOWLEDGE, Sentence, Turn, find_sentence, words

MESSAGE_HEAD_FILE = "message_head.safetensors"
_MESSAGE_CHARACTERS = 400
_LETTER_BUCKETS = 4096
_WORTH_REREADING = 0.03
"""A passage is read again if the first ranker gives it this chance, so a sure turn costs least."""
_LEAST_FOR_QUESTION = 0.45
"""A message is a question unless that is less likely than this, since to ignore a question is the worse mistake."""
_SHARED_LANGUAGE = 0.6
"""A message is in the documents' language, whichever that is, if they hold this share of its words."""
_WORDS_OF_MORE = 30


def _letters(text: str) -> Tensor:
    """Hashed runs of one to four bytes, which see what T5's vocabulary cannot: other scripts, emoji and slips."""
    spelled = f" {' '.join(text.lower().split())} ".encode()
    runs = [zlib.crc32(spelled[at : at + size]) for size in (1, 2, 3, 4) for at in range(len(spelled) - size + 1)]
    counts = torch.tensor(runs).remainder(_LETTER_BUCKETS).bincount(minlength=_LETTER_BUCKETS)
    return counts.float().sqrt()


class SecondRanker(PassageRanker):
    """A prompted T5 ranker, and a linear `message_head` that tells apart its config's `message_kinds`."""

    message_head: dict[str, Tensor]

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], **hub_options: Any) -> Self:
        ranker = super().from_pretrained(name, **hub_options)
        with naming_damage(f"The ranker {name}"):
            ranker.message_head = load_state_dict(cached_file(os.fspath(name), MESSAGE_HEAD_FILE, **hub_options))
        return ranker

    def save_pretrained(self, directory: str | os.PathLike[str]) -> None:
        super().save_pretrained(directory)
        save_file(self.message_head, Path(directory, MESSAGE_HEAD_FILE), metadata={"format": "pt"})

    @torch.no_grad()
    def message_features(self, message: str) -> Tensor:
        said = message[:_MESSAGE_CHARACTERS]
        inputs = self.tokenizer([said], split_special_tokens=True, return_tensors="pt")
        read = self.model(**inputs.to(self.model.device))
        parts = read.encoder_last_hidden_state[0].mean(0), read.decoder_hidden_states[-1][0, 0], _letters(said)
        return torch.cat([nn.functional.normalize(part.float().cpu(), dim=0) for part in parts])

    def kinds_of(self, message: str) -> dict[str, float]:
        """The chance that a message is of each kind: a `question`, a request for `more`, or one for a stock line."""
        chances = nn.functional.linear(self.message_features(message), **self.message_head).softmax(0)
        return dict(zip(self.model.config.message_kinds, chances.tolist(), strict=True))


def _last_message(turn: Turn) -> str:
    return turn.history[-1]["content"] or "" if turn.history and turn.history[-1]["role"] == "user" else ""


def reread(turn: Turn, first: Ranking, second: Ranker) -> Ranking:
    """The first ranking, with a prior that also weighs what a `second` ranker makes of the best few passages."""
    (passages, prior), calibration = first, second.calibration
    if not (prior and calibration):
        return first
    shares = torch.stack([prior.total(passage) for passage in passages]).softmax(0)[: calibration.most_read]
    readings = second.read(turn, passages[: max(1, int((shares >= _WORTH_REREADING).sum()))])
    sentences = [sentence for passage in passages for sentence in passage]

    def by_passage(values: Iterable[Any]) -> Tensor:
        """A value for each passage that was read. The others have the least of them."""
        known = torch.tensor(list(map(float, values)))
        padded = nn.functional.pad(known, (0, len(passages) - len(known)), value=float(known.min()))
        return padded.repeat_interleave(torch.tensor(list(map(len, passages))))

    of_passage = by_passage(map(prior.total, passages))
    of_sentence = torch.tensor([prior.logits[sentence] for sentence in sentences]) - of_passage
    within = torch.cat([log_probs(reading[1:]) for reading in readings])
    terms = {
        "cites": torch.ones(len(sentences)),
        "searched": prior.terms["searched"].max().expand(len(sentences)),
        "unread": (torch.arange(len(sentences)) >= len(within)).float(),
        "first_passage": of_passage,
        "first_sentence": of_sentence,
        "passage": by_passage(reading[0] for reading in readings),
        "sentence": torch.cat([within, of_sentence[len(within) :]]),
    }
    blended = dict(zip(sentences, weigh(calibration.terms, terms).tolist(), strict=True))
    prior = Prior(calibration, blended, terms, (1.0, 1.0))
    return Ranking(sorted(passages, key=lambda passage: -float(prior.total(passage))), prior)


@dataclass
class RereadingSelector(Selector):
    """The starter's selection. A remark cites nothing, a request for more goes on, and a question is ranked twice.

    Args:
        first: The first ranker.
        second: It reads a search's best few passages.
        unsearched: Selects from documents that were given whole, for which the second ranker is not fitted.
    """

    first: RankerSelector
    second: SecondRanker
    unsearched: Selector

    def select(self, turns: Sequence[Turn], choices: Sequence[Choice]) -> list[Selection]:
        made = list(map(self._select, turns, choices))
        left = [(turn, choice) for turn, choice, own in zip(turns, choices, made, strict=True) if own is None]
        others = iter(self.unsearched.select(*zip(*left, strict=True)) if left else ())
        return [selection or next(others) for selection in made]

    def _select(self, turn: Turn, choice: Choice) -> Selection | None:
        kind, chance = self._kind(turn) if choice.courtesies and _last_message(turn) else ("question", 1.0)
        if kind == "more":
            return _more(turn, choice, chance)
        if kind != "question":
            return Selection(turn, confidence=chance, line=kind)
        if not any(sentence.matches for sentence in turn.pool):
            return None
        ranking = reread(turn, self.first.ranking(turn, choice), self.second)
        return select(*scored_by_prior(turn, ranking, choice), choice)

    def _kind(self, turn: Turn) -> tuple[str, float]:
        """The kind of the last message, and the chance that it is no question."""
        chances = self.second.kinds_of(message := _last_message(turn))
        kind = max(chances, key=chances.__getitem__)
        if chances["question"] >= _LEAST_FOR_QUESTION or (kind == "foreign" and _is_in_pool(message, turn)):
            kind = "question"
        return kind, 1 - chances["question"]


def _is_in_pool(message: str, turn: Turn) -> bool:
    held, said = {word for sentence in turn.pool for word in words(sentence.text)}, words(message)
    return sum(word in held for word in said) >= _SHARED_LANGUAGE * len(said)


def _more(turn: Turn, choice: Choice, confidence: float) -> Selection:
    """What follows the last sentence that was cited, if its document is still there."""
    message, used = next(((m, used) for m, used in turn.recent() if used not in (None, NO_KNOWLEDGE)), (None, None))
    if not (message and used):
        return Selection(turn, confidence=confidence, line="unclear")
    entries = reversed(message["citations"] or [])
    held = (find_sentence(entry["sentence"], entry["title"], turn.pool) for entry in entries)
    last: Sentence | None = next(filter(None, held), used if used in turn.pool else None)
    cited = going_on(turn.pool, last, turn.used(), _WORDS_OF_MORE)[: choice.max_sentences] if last else []
    return Selection(turn, cited, confidence, line="unknown" if cited else "no_more")

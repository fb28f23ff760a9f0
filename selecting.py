"""Selection: from a ranker's and a model's scores to the sentences that a reply will rest on."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from .configuration_kgd import Calibration
from .dialogue import Matches
from .excerpts import excerpt, leads_in, rivals, without_repeats
from .ranking import Ranker, TextRanker, ranker_query
from .turns import (
    NO_KNOWLEDGE,
    Passage,
    Sentence,
    Turn,
    cut_passages,
    overlap_scores,
    passage_text,
    sentence_key,
    words,
)

_MOST_RANKED = 48
_LEAST_LOG_PROB = -12.0
_EPSILON = 1e-4
_CLOSE_RUNNER_UP = 0.25
"""Without a fitted calibration, a further sentence needs this share of the best one's score."""

Terms = dict[str, Tensor]
"""Named features, each with a value for every sentence or turn."""


@dataclass(frozen=True)
class Choice:
    """What the caller asks of a turn's selection.

    Attributes:
        sentence: One that must be shown to the model. If it is `forced`, no other may be chosen.
        avoid: The keys of sentences that may not be chosen.
        max_sentences: As the pipeline's option, and so is `min_confidence`.
        courtesies: A selector that can tell a remark from a question may decline it, with a fitting line.
        writing: The selector will be the writer too, so it may cite more as it writes.
        generation: `generate`'s options, for a selector that generates.
    """

    sentence: Sentence | None = None
    forced: bool = False
    avoid: frozenset[str] = frozenset()
    max_sentences: int | None = None
    min_confidence: float | None = None
    courtesies: bool = False
    writing: bool = False
    generation: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def allows(self, sentence: Sentence) -> bool:
        return sentence == self.sentence if self.forced else sentence_key(sentence.text) not in self.avoid

    def mask(self, candidates: Sequence[Sentence]) -> dict[str, list[bool]]:
        """The `candidate_mask` feature, if one is needed."""
        return {"candidate_mask": list(map(self.allows, candidates))} if self.forced or self.avoid else {}


class Selection(NamedTuple):
    """What a selector chose for a `turn`.

    Attributes:
        cited: Sentences of the turn's `pool`, best first. With none, the turn is declined.
        confidence: The chance that this is right.
        scores: For each sentence that could have been chosen, its chance of being the right first choice.
        ranking: The passages, best first.
        state: Whatever a selector that also writes keeps for that.
        line: The kind of stock line that a declined turn gets.
        lines: Stock lines in the user's language, if that is not English.
        alternatives: The best sentences of rival places, which are offered apart from the reply.
    """

    turn: Turn
    cited: Sequence[Sentence] = ()
    confidence: float | None = None
    scores: Mapping[Sentence, float] = {}
    ranking: Sequence[Passage] = ()
    state: Any = None
    line: str = "unknown"
    lines: Mapping[str, str] = {}
    alternatives: Sequence[Sentence] = ()


@runtime_checkable
class Selector(Protocol):
    """Chooses the sentences that a reply will rest on."""

    def select(self, turns: Sequence[Turn], choices: Sequence[Choice]) -> list[Selection]:
        """A `Selection` for each turn, of sentences that its choice `allows`."""


class Scored(NamedTuple):
    """A batch that a model has read.

    Attributes:
        logits: `(turns, candidates)`. Column 0 is no knowledge, and what cannot be chosen is `-inf`.
        write: Takes `(n,)` turns, a candidate's number for each, and `generate`'s options. It gives their
            `(n, tokens)` sequences, from the encoder's states that it holds.
    """

    logits: Tensor
    write: Callable[..., Any]


def weigh(weights: Mapping[str, float], terms: Terms) -> Tensor:
    return torch.stack([weight * terms[name] for name, weight in weights.items()]).sum(0)


def sentence_terms(turn: Turn, passages: Sequence[Passage], readings: Sequence[Tensor]) -> Terms:
    """What is known of each sentence before a model reads any. `readings` are the ranker's scores for each passage.

    The search's figures count only against the turn's others, so that they hold for any embedder or collection.
    """
    sentences = [sentence for passage in passages for sentence in passage]
    question = turn.history[-1]["content"] or "" if turn.history else turn.topic
    found: Any = Matches(*torch.tensor([sentence.matches or Matches() for sentence in sentences], dtype=torch.float).T)
    opens = torch.tensor(
        [sentence is passage[0] and not sentence.start for passage in passages for sentence in passage]
    )
    searched = torch.tensor([sentence.matches is not None for sentence in sentences]).float()
    chosen = {sentence_key(sentence.text) for _, sentence in turn.recent() if sentence}
    repeats, follows = _said_and_next(turn, sentences, chosen)
    told, continues = _said_and_next(turn, sentences, turn.used())
    going_on = {
        "repeat": repeats,
        "follows": follows,
        "told": told * searched,
        "continues": continues * searched,
        "last_cited": found.last_cited,
        "after_cited": found.after_cited,
    }
    brevity = 1 / max(2, len(words(question)))
    return {
        "cites": torch.ones(len(sentences)),
        "searched": searched,
        "crowd": torch.full((len(sentences),), math.log(len(passages))),
        "passage": torch.cat([reading[:1].expand(len(reading) - 1) for reading in readings]),
        "sentence": torch.cat([log_probs(reading[1:]) for reading in readings]),
        "sentence_logit": torch.cat([reading[1:] for reading in readings]).nan_to_num(neginf=_LEAST_LOG_PROB),
        "overlap": _share_of_best(torch.tensor(overlap_scores(question, [sentence.text for sentence in sentences]))),
        "opens_document": opens * (1 - searched),
        "search": found.score - found.score.max(),
        "words": _share_of_best(found.words),
        "meaning": _behind_best(found.meaning),
        "meaning_in_context": _behind_best(found.meaning_in_context),
        "used": told,
        **going_on,
        **{f"{name}_if_brief": brevity * term for name, term in going_on.items()},
    }


def _said_and_next(turn: Turn, sentences: Sequence[Sentence], said: set[str]) -> tuple[Tensor, Tensor]:
    """Which sentences have been said, and which others come straight after one that has."""
    pairs = (pair for pair in pairwise(turn.pool) if pair[0].document == pair[1].document)
    following = {after for before, after in pairs if sentence_key(before.text) in said}
    was_said = torch.tensor([sentence_key(sentence.text) in said for sentence in sentences]).float()
    return was_said, torch.tensor([sentence in following for sentence in sentences]) * (1 - was_said)


def log_probs(logits: Tensor) -> Tensor:
    """Finite, even for a sentence that was not read."""
    return logits.log_softmax(0).nan_to_num(_LEAST_LOG_PROB).clamp(min=_LEAST_LOG_PROB)


def _share_of_best(values: Tensor) -> Tensor:
    return values / values.max().clamp(min=_EPSILON)


def _behind_best(values: Tensor) -> Tensor:
    return (values - values.max()) / (values.max() - values.min()).clamp(min=_EPSILON)


class Prior(NamedTuple):
    """What a calibrated ranker made of a turn, before any model has read it.

    Attributes:
        logits: Each sentence's that was read. No knowledge has 0.
        terms: What those were weighed from.
        trust: The weights of these logits, and of a model's own.
    """

    calibration: Calibration
    logits: Mapping[Sentence, float]
    terms: Terms
    trust: Sequence[float]

    def bias(self, candidates: Sequence[Sentence]) -> list[float]:
        """What a model's logits gain, so that they are the blend over the model's own weight."""
        return [self.logits.get(sentence, 0.0) * self.trust[0] / self.trust[1] for sentence in candidates]

    def total(self, sentences: Any) -> Tensor:
        return torch.tensor([self.logits[sentence] for sentence in sentences]).logsumexp(0)

    def answer_terms(self, shown: Sequence[Sentence], cited: float, none: float) -> Terms:
        """`cited` is the share of the `shown` sentences' scores that an answer has, and `none` no knowledge's score."""
        whole = self.total(self.logits)
        chances = {"cited": cited * (self.total(shown) - whole).exp(), "none": none, "prior_none": (-whole).sigmoid()}
        terms = {name: torch.as_tensor(chance).logit(_EPSILON) for name, chance in chances.items()}
        terms |= {"bias": torch.ones(()), "passage": self.terms["passage"].max()}
        return terms | {f"{name}_if_searched": self.terms["searched"].max() * term for name, term in terms.items()}


class Ranking(NamedTuple):
    """The `passages` that can be shown, best first, and a calibrated ranker's `prior`."""

    passages: Sequence[Passage]
    prior: Prior | None = None


@dataclass
class EncodedTurn:
    """A `turn`'s `features` for a model, and its `candidates`, of which the first is no knowledge."""

    turn: Turn
    features: dict[str, Any]
    candidates: Sequence[Sentence]
    ranking: Ranking = field(default_factory=lambda: Ranking([]))


def _plausible_scores(query: str, passages: Sequence[str]) -> list[float]:
    overlaps, generator = overlap_scores(query, passages), random.Random(query)
    ranks = [sum(other > overlap for other in overlaps) for overlap in overlaps]
    return [-rank * math.log(2) - math.log(generator.expovariate(1)) for rank in ranks]


PLAUSIBLE = TextRanker(_plausible_scores)
"""For training: a seeded draw, in which each passage by word overlap is half as likely to lead as the one before.

A gold passage is often not the best by overlap. If the others always were, a poor match would give the gold away.
"""


def shortlist(passages: Sequence[Passage], turn: Turn, choice: Choice) -> Sequence[Passage]:
    """Of very many passages, those that share most words with the history: a ranker would take minutes over all."""
    if len(passages) <= _MOST_RANKED:
        return passages
    overlaps = overlap_scores(ranker_query(turn), [passage_text(passage) for passage in passages])
    merits = [(choice.sentence in passage, any(map(choice.allows, passage))) for passage in passages]
    best = sorted(range(len(passages)), key=lambda row: (merits[row], overlaps[row]), reverse=True)[:_MOST_RANKED]
    return [passages[row] for row in sorted(best)]


def rank(turn: Turn, passages: Sequence[Passage], choice: Choice, ranker: Ranker | None, wanted: int) -> Ranking:
    """A passage that holds the choice's sentence leads. The ranker is spared if the `wanted` best are known already."""
    ranker = ranker or TextRanker()
    if choice.avoid:
        passages = [passage for passage in passages if any(map(choice.allows, passage))]
    if passages and choice.sentence is None and (calibration := ranker.calibration):
        return _rank_by_prior(turn, _worth_reading(passages, calibration.most_read), ranker, calibration)
    required = [passage for passage in passages if choice.sentence in passage]
    others = [] if required and wanted == 1 else [passage for passage in passages if choice.sentence not in passage]
    return Ranking(required + (_best_first(others, ranker.read(turn, others)) if len(others) > 1 else others))


def _best_first(passages: Sequence[Passage], readings: Sequence[Tensor]) -> list[Passage]:
    return [passages[row] for row in sorted(range(len(passages)), key=lambda row: -float(readings[row][0]))]


def _worth_reading(passages: Sequence[Passage], most: int | None) -> list[Passage]:
    """Of a search's passages, its `most` best and those that go on from the last citation. Of any others, all."""
    found = sorted((passage[0].matches.score for passage in passages if passage[0].matches), reverse=True)
    least = found[most - 1] if most and len(found) > most else -math.inf
    return [
        passage
        for passage in passages
        if not (own := passage[0].matches) or own.score >= least or own.last_cited or own.after_cited
    ]


def _rank_by_prior(turn: Turn, passages: Sequence[Passage], ranker: Ranker, calibration: Calibration) -> Ranking:
    readings = [(reading - calibration.centre) / calibration.spread for reading in ranker.read(turn, passages)]
    terms = sentence_terms(turn, passages, readings)
    sentences = [sentence for passage in passages for sentence in passage]
    logits = dict(zip(sentences, weigh(calibration.terms, terms).tolist(), strict=True))
    prior = Prior(calibration, logits, terms, calibration.trust["searched" if terms["searched"].any() else "given"])
    merits = [prior.total(passage)[None] for passage in passages] if calibration.is_fitted else readings
    return Ranking(_best_first(passages, merits), prior)


def select(encoded: EncodedTurn, logits: Tensor, choice: Choice) -> Selection:
    """From a model's `logits` for the candidates, which hold any prior's bias."""
    candidates, (ranking, prior) = encoded.candidates, encoded.ranking
    logits = logits[: len(candidates)].float().cpu()
    allowed = [number for number, is_allowed in enumerate(logits.isfinite().tolist()) if is_allowed and number]
    if allowed and prior and prior.calibration.is_fitted:
        logits = logits * prior.trust[1]
        cited, terms = answer_of(encoded, logits, choice)
        odds = [weigh(prior.calibration.right, terms), weigh(prior.calibration.unanswerable, terms), torch.zeros(())]
        right, unanswerable, _ = torch.stack(odds).softmax(0).tolist()
        least = max(prior.calibration.min_confidence, unanswerable)
    else:
        cited, right, unanswerable = _best_and_close(candidates, logits, choice.max_sentences or 1)
        least = 0.0
    if not cited or right < (least if choice.min_confidence is None else choice.min_confidence):
        cited, right = [], unanswerable
    chances = logits.softmax(-1).tolist()
    scores = {candidates[number]: chances[number] for number in allowed}
    others = rivals(encoded.turn.pool, cited, scores) if cited and prior and prior.calibration.is_fitted else []
    return Selection(encoded.turn, cited, right, scores, ranking, alternatives=others)


def _best_and_close(candidates: Sequence[Sentence], logits: Tensor, most: int) -> tuple[list[Sentence], float, float]:
    """The best sentence with its close runners-up from the same document, their chance, and no knowledge's."""
    scores = logits.softmax(-1).tolist()
    best, *others = sorted(range(len(scores)), key=lambda number: -scores[number])
    close = [n for n in others if n and candidates[n].document == candidates[best].document]
    cited = [best, *(n for n in close if scores[n] >= _CLOSE_RUNNER_UP * scores[best])][:most] if best else []
    return [candidates[number] for number in cited], min(1.0, sum(scores[number] for number in cited)), scores[0]


def answer_of(encoded: EncodedTurn, logits: Tensor, choice: Choice) -> tuple[list[Sentence], Terms]:
    """What the blended `logits` would cite, best first, and the terms that its confidence is weighed from."""
    shown, prior = encoded.candidates[1:], encoded.ranking.prior
    assert prior
    chances = dict(zip(shown, logits[1:].softmax(-1).tolist(), strict=True))
    best = max(shown, key=chances.__getitem__)
    whole = without_repeats(list(filter(choice.allows, excerpt(encoded.turn.pool, chances, prior.calibration))))
    by_text: dict[str, float] = defaultdict(float)  # Documents say some things twice, and then either place will do.
    for sentence, chance in chances.items():
        by_text[sentence.text] += chance
    cited = sorted(whole, key=lambda sentence: (sentence.text != best.text, -chances.get(sentence, 0)))
    if choice.max_sentences and len(cited) > choice.max_sentences:
        cited = sorted(cited, key=leads_in)[: choice.max_sentences]  # Alone, a lead-in says nothing.
    share = min(1.0, sum(by_text[text] for text in {sentence.text for sentence in cited}))
    return cited, prior.answer_terms(shown, share, float(logits.softmax(-1)[0]))


def scored_by_prior(turn: Turn, ranking: Ranking, choice: Choice) -> tuple[EncodedTurn, Tensor]:
    """Where no model reads the turn, the prior's logits are the candidates' own."""
    prior = ranking.prior and ranking.prior._replace(trust=(1.0, 1.0))
    candidates = [NO_KNOWLEDGE, *sorted(prior.logits if prior else (), key=lambda sentence: sentence.place)]
    logits = torch.tensor(prior.bias(candidates) if prior else [0.0])
    allowed = torch.tensor([True, *map(choice.allows, candidates[1:])])
    return EncodedTurn(turn, {}, candidates, ranking._replace(prior=prior)), logits.masked_fill(~allowed, -torch.inf)


@dataclass
class RankerSelector(Selector):
    """A ranker alone, as the selector.

    Args:
        ranker: It must have a calibration. `kgd.load` gives one to a ranker that has none.
        max_passage_sentences: Documents that were not searched are cut into passages of this many sentences at most.

    Example:
        >>> chat = kgd.load(selector=RankerSelector(PassageRanker.from_pretrained("runs/ranker")))
    """

    ranker: Ranker
    max_passage_sentences: int = 8

    def __post_init__(self) -> None:
        if not self.ranker.calibration:
            raise ValueError("A ranker selects alone only with a calibration. kgd.load gives it one.")

    def passages(self, turn: Turn, choice: Choice) -> Sequence[Passage]:
        return shortlist(cut_passages(turn.pool, self.max_passage_sentences), turn, choice)

    def ranking(self, turn: Turn, choice: Choice) -> Ranking:
        return rank(turn, self.passages(turn, choice), choice, self.ranker, 1)

    def score(self, turn: Turn, choice: Choice) -> tuple[EncodedTurn, Tensor]:
        return scored_by_prior(turn, self.ranking(turn, choice), choice)

    def select(self, turns: Sequence[Turn], choices: Sequence[Choice]) -> list[Selection]:
        return [select(*self.score(turn, choice), choice) for turn, choice in zip(turns, choices, strict=True)]

"""The fuse stage: from a turn's scores to the sentences that its reply will rest on."""

from torch import Tensor

from .dialogue_kgd import Citation
from .stages_kgd import EncodedTurn, Selection

_CLOSE_RUNNER_UP = 0.25
"""A further sentence needs this share of the best one's score."""


def select(
    turn: EncodedTurn, logits: Tensor, max_sentences: int | None = None, min_confidence: float = 0.0
) -> Selection:
    """The best sentence, and up to `max_sentences` with its close runners-up from the same document."""
    scores = logits[: len(turn.candidates)].softmax(-1).tolist()
    best, *others = sorted(range(len(scores)), key=lambda number: -scores[number])
    document = turn.candidates[best].document
    close = [n for n in others if n and turn.candidates[n].document == document]
    cited = [best, *(n for n in close if scores[n] >= _CLOSE_RUNNER_UP * scores[best])][: max_sentences or 1]
    confidence = min(1.0, sum(scores[number] for number in cited))
    if not best or confidence < min_confidence:
        return Selection([], 0, scores, scores[0])
    return Selection(sorted(cited), best, scores, confidence)


def best_sentences(turn: EncodedTurn, selection: Selection, logits: Tensor) -> list[Citation]:
    """The sentences that could have been chosen, best first."""
    scores = selection.scores or []
    allowed = [number for number in range(1, len(scores)) if logits[number].isfinite()]
    return [turn.candidates[n].cite(scores[n]) for n in sorted(allowed, key=lambda number: -scores[number])]

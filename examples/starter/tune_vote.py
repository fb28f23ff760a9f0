"""Chooses the ranker's vote on validation files: `python examples/starter/tune_vote.py MODEL FILE...`.

Each turn is run once, and the weights are then searched for the best mean of the files' accuracies, among those that
decline at most 8% of each file's answerable turns.
"""

import argparse
import itertools
import random
from pathlib import Path

import torch
from prepare import labelled_turns, read, with_mistaken_links
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

import kgd
from kgd.overlap_kgd import sentence_key
from kgd.stages_kgd import Choice
from kgd.turns_kgd import Turn

GRID: list[list[float]] = [[0, 0.25, 0.5, 1], [0, 0.25, 0.5, 1, 2], [0, -1, -2, -3], [-2, -1, 0, 1, 2, 3, 4]]


@torch.no_grad()
def measure(chat: kgd.KnowledgeGroundedDialoguePipeline, turn: Turn) -> Tensor:
    """A row for each candidate: whether it is right, GenKS's logit, and what each weight multiplies."""
    ranker = chat.model.ranker
    ranker.model.config.vote = None
    encoded = chat.processor.encode_turn(turn, Choice(), ranker)
    logits = chat.model(**chat.processor.collate([{**encoded.features, "labels": []}])).selection_logits[0]
    shown = [passage for passage in encoded.ranking if passage[0] in encoded.candidates]
    terms = ranker.vote_terms(turn, sorted(shown, key=lambda passage: encoded.candidates.index(passage[0])), {})
    right = [sentence_key(sentence.text) in (turn.gold() or {""}) for sentence in encoded.candidates]
    return torch.tensor(
        [[hit, logit, *term] for hit, logit, term in zip(right, logits, [[0] * 4, *terms], strict=False)]
    )


def outcome(rows: Tensor, vote: tuple[float, ...]) -> tuple[float, float]:
    """Accuracy, and how often an answerable turn cites nothing."""
    chosen = (rows[..., 1:] @ torch.tensor([1.0, *vote])).nan_to_num(-torch.inf).argmax(1)
    answerable = rows[:, 0, 0] == 0
    declined = ((chosen == 0) & answerable).sum() / answerable.sum().clamp(min=1)
    return 100 * float(rows[torch.arange(len(rows)), chosen, 0].mean()), 100 * float(declined)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--limit", type=int, default=150, help="turns of each file")
    parser.add_argument("--save", type=Path, help="keep the measurements in this file")
    arguments = parser.parse_args()
    chat, measured = kgd.load(arguments.model, device="cpu"), {}
    for file in arguments.files:
        turns = labelled_turns(read(file))
        sample = map(with_mistaken_links, random.Random(0).sample(turns, min(arguments.limit, len(turns))))
        rows = [measure(chat, turn) for turn in tqdm(list(sample), desc=str(file))]
        measured[str(file)] = pad_sequence(rows, batch_first=True, padding_value=torch.nan)
    if arguments.save:
        torch.save(measured, arguments.save)
    votes = [vote for vote in itertools.product(*GRID) if all(outcome(r, vote)[1] <= 8 for r in measured.values())]
    best = max(votes, key=lambda vote: sum(outcome(rows, vote)[0] for rows in measured.values()))
    for vote in [(0, 0, 0, 0), best]:
        print("--vote", *vote)
        for name, scores in measured.items():
            print("  {}: accuracy {:.1f}, declines {:.1f}".format(name, *outcome(scores, vote)))


if __name__ == "__main__":
    main()

"""The second ranker's head that tells a question from the other kinds of message."""

import json
import random
from collections.abc import Sequence
from pathlib import Path

import torch
from served import MANUALS
from sources import read
from torch import Tensor
from torch.nn import functional

from kgd.rereading import SecondRanker

MESSAGES = Path(__file__).with_name("messages")
_DECAY = 0.01
_QUESTIONS = {"manuals": 600, "doc2dial": 300, "doqa": 300}


def _questions(data: Path, name: str) -> list[str]:
    if name == "manuals":
        lines = [line for path in MANUALS.glob("*/questions.jsonl") for line in path.read_bytes().splitlines()]
        return [turn["question"] for line in lines for turn in json.loads(line)["turns"]]
    messages = (message for dialogue in read(data / name / "train.jsonl") for message in dialogue["messages"])
    return [message["content"] or "" for message in messages if message["role"] == "user"]


def labelled_messages(data: Path) -> list[tuple[str, str]]:
    """Those in `messages/`, whose files name their kinds, and questions from the manuals and the corpora."""
    files = sorted(MESSAGES.glob("*.txt"))
    written = [(line, path.stem) for path in files for line in path.read_text(encoding="utf-8").splitlines()]
    asked = ((sorted(set(_questions(data, name))), count) for name, count in _QUESTIONS.items())
    drawn = (random.Random(0).sample(texts, min(count, len(texts))) for texts, count in asked)
    return written + [(text, "question") for texts in drawn for text in texts]


def fit_message_head(second: SecondRanker, messages: Sequence[tuple[str, str]]) -> None:
    second.model.config.message_kinds = names = sorted({kind for _, kind in messages})
    features = torch.stack([second.message_features(text) for text, _ in messages])
    second.message_head = _linear_head(features, torch.tensor([names.index(kind) for _, kind in messages]))


def _linear_head(features: Tensor, kinds: Tensor) -> dict[str, Tensor]:
    """Each kind weighs nearer to the others than its number would have it."""
    centre, counts = features.mean(0), kinds.bincount().float()
    weight, bias = (torch.zeros(len(counts), *more, requires_grad=True) for more in (centre.shape, ()))
    rows, optimiser = features - centre, torch.optim.LBFGS([weight, bias], max_iter=100, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimiser.zero_grad()
        logits = functional.linear(rows, weight, bias)
        total = functional.cross_entropy(logits, kinds, (counts / counts.mean()).rsqrt(), reduction="sum")
        (loss := total + _DECAY * weight.square().sum() / 2).backward()
        return loss

    optimiser.step(step)
    return {"weight": weight.detach(), "bias": (bias - weight @ centre).detach()}

"""Trains the systems that the DiffKS paper compares with. They take its flags, but for those of its selectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..comparisons.memnet import MemNetModel
from ..comparisons.postks import PostKSModel
from ..comparisons.slks import SLKSModel
from .arguments import option
from .diffks import RecurrentArguments, train_recurrent


@dataclass
class MemNetArguments(RecurrentArguments):
    supervised: bool = option(False, "Add the selection loss on the attention: the paper's MemNet+.")


@dataclass
class PostKSArguments(RecurrentArguments):
    supervised: bool = option(False, "Use the selection loss in place of the bag-of-words loss: PostKS+.")
    copy: bool = option(False, "With --supervised, also copy words from the sentence: PostKS++.")


@dataclass
class SLKSArguments(RecurrentArguments):
    history_turns: int = option(16, "The most earlier exchanges, and earlier selections, that its two GRUs read.")


def train_memnet(argv: Sequence[str] | None = None) -> Path:
    return train_recurrent("memnet", MemNetModel, MemNetArguments, argv)


def train_postks(argv: Sequence[str] | None = None) -> Path:
    return train_recurrent("postks", PostKSModel, PostKSArguments, argv)


def train_slks(argv: Sequence[str] | None = None) -> Path:
    return train_recurrent("slks", SLKSModel, SLKSArguments, argv)

"""A `Trainer` for each model, and the scripts over them. A `train_*` takes flags and returns the output folder."""

from .diffks import DiffKSTrainer, build_tokenizer, train_diffks
from .genks import GenKSTrainer, train_genks
from .ranker import RankerTrainer, train_ranker

__all__ = [
    "DiffKSTrainer",
    "GenKSTrainer",
    "RankerTrainer",
    "build_tokenizer",
    "train_diffks",
    "train_genks",
    "train_ranker",
]

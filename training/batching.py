"""Batches that depend only on the seed, the epoch and the global batch size: not on processes or interruptions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from datasets import Dataset, concatenate_datasets
from torch import Tensor
from torch.utils.data import Sampler
from transformers.trainer_pt_utils import get_length_grouped_indices

Collator = Callable[[Sequence[Mapping[str, Any]]], dict[str, Tensor]]
STRATEGIES = ("random", "group_by_length", "sequential")


def with_fillers(examples: Dataset, multiple: int) -> Dataset:
    """Accelerate would even out the processes' last batches by repeating examples. Fillers count for nothing."""
    spare = -len(examples) % multiple
    whole = concatenate_datasets([examples, *[examples.select(range(1))] * spare])
    return whole.add_column("real", [True] * len(examples) + [False] * spare)


def collate_with_fillers(collate: Collator, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
    """Adds `real`, which is false for a filler's turns."""
    real = [example["real"] for example in examples for _ in range(example.get("turns", 1))]
    return {**collate(examples), "real": torch.tensor(real)}


class EpochSampler(Sampler[int]):
    """The real examples in one of the `STRATEGIES`' orders, and then the fillers."""

    def __init__(self, examples: Dataset, strategy: str, global_batch: int, seed: Callable[[], int]) -> None:
        columns = examples.with_format("numpy").select_columns(["length", "real"])[:]
        self._lengths, self._size = columns["length"][columns["real"]].tolist(), len(examples)
        self._strategy, self._global_batch, self._seed = strategy, global_batch, seed

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[int]:
        generator, real = torch.Generator().manual_seed(self._seed()), len(self._lengths)
        if self._strategy == "group_by_length":
            yield from get_length_grouped_indices(self._lengths, self._global_batch, generator=generator)
        else:
            yield from torch.randperm(real, generator=generator).tolist() if self._strategy == "random" else range(real)
        yield from range(real, self._size)

"""How DiffKS reads sequences of unequal length: their layout in a batch, and the BiGRU that runs over them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from .checkpoint import backend
from .configuration_kgd import RecurrentConfig

ABSENT = -1
"""Pads `candidates` and `previous`."""
_PACKED_PARTS = ("data", "sorted_indices", "unsorted_indices")


class PlainKernels:
    """The four operations that DiffKS spends its time in."""

    linear = staticmethod(functional.linear)
    dropout = staticmethod(functional.dropout)

    @staticmethod
    def gru_step(from_input: Tensor, from_state: Tensor, state: Tensor) -> Tensor:
        """A GRU's next state, from the input's and the state's projections onto its reset, update and new gates."""
        split = 2 * state.shape[1]
        reset, update = (from_input[:, :split] + from_state[:, :split]).sigmoid().chunk(2, dim=1)
        return torch.lerp((from_input[:, split:] + reset * from_state[:, split:]).tanh(), state, update)

    @staticmethod
    def pick_and_total(logits: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        return logits.gather(1, columns), logits.logsumexp(1)


def kernels() -> Any:
    return backend("kernels") or PlainKernels


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return kernels().linear(inputs, self.weight, self.bias)


def _pack(indices: Tensor, padding: int) -> PackedSequence:
    return pack_padded_sequence(indices, (indices != padding).sum(1).cpu(), batch_first=True, enforce_sorted=False)


def pack_words(ids: Tensor, padding: int) -> tuple[Tensor, PackedSequence]:
    """The distinct words, and the sequences as rows of those."""
    packed = _pack(ids, padding)
    words, rows = packed.data.unique(return_inverse=True)
    return words, packed._replace(data=rows)


@dataclass
class Layout:
    """The indices of what in a batch is not padding. They lie end to end, so that they move to a device in one copy.

    Their sizes depend on the batch's values, so the host would wait for a GPU that found them. A collator need not.
    """

    indices: Tensor
    places: dict[str, slice]
    batch_sizes: dict[str, list[int]]

    @classmethod
    def of(cls, inputs: Mapping[str, Any], config: RecurrentConfig) -> "Layout":
        candidates = inputs["candidates"]
        turn, position = (candidates != ABSENT).nonzero(as_tuple=True)
        found, packed = {"turn": turn, "position": position}, {}
        if not config.sentence_encoder_size:
            for side in ("context", "knowledge"):
                found[f"{side}_words"], packed[side] = pack_words(inputs[f"{side}_ids"], config.pad_token_id)
        if getattr(config, "differential_selector", False):
            pools, pool_of_turn = candidates.unique(dim=0, return_inverse=True)
            found["pool"], packed["pools"] = pool_of_turn[turn], _pack(pools, ABSENT)
        if (labels := inputs.get("labels")) is not None:
            found["reply_turn"], found["reply_step"] = (labels[:, 1:] != -100).nonzero(as_tuple=True)
        found |= {f"{name}.{part}": getattr(rows, part) for name, rows in packed.items() for part in _PACKED_PARTS}
        ends = accumulate(map(len, found.values()))
        places = {name: slice(end - len(found[name]), end) for name, end in zip(found, ends, strict=True)}
        sizes = {name: rows.batch_sizes.tolist() for name, rows in packed.items()}
        return cls(torch.cat(list(found.values())), places, sizes)

    def __getitem__(self, name: str) -> Tensor:
        return self.indices[self.places[name]]

    def packed(self, name: str) -> PackedSequence:
        data, *orders = (self[f"{name}.{part}"] for part in _PACKED_PARTS)
        return PackedSequence(data, torch.tensor(self.batch_sizes[name], device="cpu"), *orders)

    def pin_memory(self) -> "Layout":
        return replace(self, indices=self.indices.pin_memory())

    def to(self, *args: Any, **kwargs: Any) -> "Layout":
        return replace(self, indices=self.indices.to(*args, **kwargs))


@dataclass
class Encoding:
    """A BiGRU's reading of some `rows`: each one's `summary`, and all states, either `joined` or in `directions`.

    The first are in the rows' packed order. The second hold a tensor for each step, and are not copied until needed.
    """

    rows: PackedSequence
    summary: Tensor
    joined: Tensor | None = None
    directions: Sequence[Sequence[Tensor]] = ()

    def states(self, sequences: Tensor) -> Tensor:
        """`(sequences, steps, size)`. What lies past a sequence's end is arbitrary."""
        if self.joined is not None:
            return self.at(sequences[:, None], torch.arange(len(self.rows.batch_sizes), device=sequences.device))
        rows = self._sorted(sequences)
        gathered = [
            torch.stack([step.index_select(0, rows.clamp(max=len(step) - 1)) for step in steps], dim=1)
            for steps in self.directions
        ]
        return torch.cat(gathered, dim=-1)

    def at(self, sequences: Tensor, steps: Tensor) -> Tensor:
        """One state for each pair. It joins them all first, so it suits asking for most of them."""
        sizes, states = self.rows.batch_sizes, self.joined
        starts = (sizes.cumsum(0) - sizes).to(steps.device, non_blocking=steps.is_cuda)
        if states is None:
            states = torch.cat([torch.cat(tuple(direction)) for direction in self.directions], dim=-1)
        return functional.embedding((starts[steps] + self._sorted(sequences)).clamp(max=len(states) - 1), states)

    def _sorted(self, sequences: Tensor) -> Tensor:
        assert self.rows.unsorted_indices is not None
        return self.rows.unsorted_indices[sequences]


def full_precision() -> torch.autocast:
    """For cuDNN's GRUs, which autocast runs in fp16 even when asked for bf16, and so with no gradient scaling."""
    return torch.autocast("cuda", enabled=False)


class BiGRU(nn.GRU):
    """Equations 1-3. The summary joins the forward direction's last state and the backward direction's first.

    On CUDA this is cuDNN's packed GRU. `nn.GRU`'s CPU kernel slices the packed input at each step, and each slice's
    gradient is as large as the whole, so there the same recurrence runs over `split` pieces instead.
    """

    packs_on: tuple[str, ...] = ("cuda",)

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size, bidirectional=True)

    def forward(self, table: Tensor, rows: PackedSequence, rate: float = 0.0) -> Encoding:  # type: ignore[override]
        """Reads sequences of `rows` of `table`, with dropout at this `rate` on each occurrence."""
        if table.device.type in self.packs_on:
            inputs = kernels().dropout(functional.embedding(rows.data, table), rate).to(self.weight_ih_l0.dtype)
            with full_precision():
                packed, last = super().forward(rows._replace(data=inputs))
            return Encoding(rows, torch.cat(tuple(last), dim=-1), packed.data)
        sizes = rows.batch_sizes.tolist()
        if rate or torch.is_grad_enabled():
            steps = kernels().dropout(functional.embedding(rows.data, table), rate).split(sizes)
            project = [partial(kernels().linear, weight=w, bias=b) for w, _, b, _ in self.all_weights]
        else:  # At inference, a row is projected once however often it occurs.
            steps = rows.data.split(sizes)
            projected = [kernels().linear(table, w, b) for w, _, b, _ in self.all_weights]
            project = [partial(functional.embedding, weight=gates) for gates in projected]
        ahead, last_ahead = self._run(0, map(project[0], steps))
        behind, last_behind = self._run(1, map(project[1], reversed(steps)))
        summary = torch.cat([last_ahead, last_behind], dim=-1)[rows.unsorted_indices]
        return Encoding(rows, summary, directions=[ahead, behind[::-1]])

    def _run(self, direction: int, steps: Iterable[Tensor]) -> tuple[list[Tensor], Tensor]:
        """One direction's states by step, and its last ones. Sequences are sorted, so the active ones are a prefix."""
        _, weight, _, bias = self.all_weights[direction]
        states: list[Tensor] = []
        finished = []
        for step in steps:
            state = states[-1] if states else step.new_zeros(len(step), self.hidden_size)
            if len(step) < len(state):
                state, ended = state.split([len(step), len(state) - len(step)])
                finished.append(ended)
            elif len(step) > len(state):
                state = functional.pad(state, (0, 0, 0, len(step) - len(state)))
            states.append(kernels().gru_step(step, kernels().linear(state, weight, bias), state))
        return states, torch.cat([states[-1], *reversed(finished)])

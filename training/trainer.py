"""A `Trainer` whose losses and metrics are the same however a batch is split among processes and accumulation steps."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch import Tensor, nn
from transformers import TrainingArguments
from transformers.trainer_utils import EvalLoopOutput

from .batching import STRATEGIES, Collator, EpochSampler, collate_with_fillers, with_fillers
from .saving import SavingTrainer

Batch = dict[str, Tensor]


class Measured(NamedTuple):
    """A batch's `losses`, `(turns, parts)`; and for each validation metric, which turns were `right`."""

    losses: Tensor
    right: dict[str, Tensor]


class TurnTrainer(SavingTrainer):
    """The loss is a sum of parts, each divided by how many things it counts in the whole global batch."""

    loss_parts: tuple[str, ...] = ("loss",)

    def __init__(
        self,
        model: nn.Module,
        args: TrainingArguments,
        collate: Collator,
        train: Dataset,
        validation: Dataset | None,
        **kwargs: Any,
    ) -> None:
        if args.train_sampling_strategy not in STRATEGIES:
            args.train_sampling_strategy = "group_by_length"

        def filled(examples: Dataset, batch_size: int) -> Dataset:
            return with_fillers(examples, batch_size * args.world_size if args.world_size > 1 else 1)

        super().__init__(
            model,
            args,
            data_collator=partial(collate_with_fillers, collate),
            train_dataset=filled(train, args.train_batch_size),
            eval_dataset=validation and filled(validation, args.eval_batch_size),
            **kwargs,
        )
        self.model_accepts_loss_kwargs = False

    def measure(self, model: nn.Module, inputs: Batch) -> Measured:
        raise NotImplementedError

    def count(self, labels: Tensor) -> Tensor:
        """`(turns, parts)`: what each turn adds to each part's divisor."""
        return labels.new_ones(len(labels), 1)

    def more_metrics(self) -> dict[str, float]:
        return {}

    @property
    def epoch_seed(self) -> int:
        return (self.args.seed if self.args.data_seed is None else self.args.data_seed) + int(self.state.epoch or 0)

    def _get_train_sampler(self, train_dataset: Dataset | None = None) -> EpochSampler:
        size = self._train_batch_size * self.args.gradient_accumulation_steps * self.args.world_size
        return EpochSampler(self.train_dataset, self.args.train_sampling_strategy, size, lambda: self.epoch_seed)

    def _get_eval_sampler(self, eval_dataset: Dataset) -> EpochSampler:
        return EpochSampler(eval_dataset, "group_by_length", self.args.eval_batch_size, lambda: 0)

    def get_batch_samples(self, batches: Iterator[Batch], count: int, device: torch.device) -> tuple[list[Batch], None]:
        """One step's batches, each with `divisors`. They allow for `Trainer` averaging the batches' gradients."""
        if self.state.global_step >= self.state.max_steps:  # Resumed after the last step, when Trainer takes another.
            self.control.should_training_stop = True
            return [], None
        taken, _ = super().get_batch_samples(batches, count, device)
        local = sum(self.count(batch["labels"])[batch["real"]].sum(0) for batch in taken)
        divisors = self.accelerator.reduce(local, "sum").clamp(min=1) / (len(taken) * self.args.world_size)
        return [{**batch, "divisors": divisors} for batch in taken], None

    def compute_loss(self, model: nn.Module, inputs: Batch, **_: Any) -> Tensor:
        inputs = dict(inputs)
        real, divisors = inputs.pop("real"), inputs.pop("divisors")
        parts = (self.measure(model, inputs).losses * real[:, None]).sum(0) / divisors
        finite = self.accelerator.reduce(parts.detach(), "sum").isfinite().tolist()
        if not all(finite):
            part = self.loss_parts[finite.index(False)]
            self._stop(f"The {part} is not a number at step {self.state.global_step + 1}")
        return parts.sum()

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        self.require_finite_weights()
        super()._save_checkpoint(*args, **kwargs)

    def require_finite_weights(self) -> None:
        if self._broken_weight():
            self._stop(f"Step {self.state.global_step} diverged")

    def _broken_weight(self) -> str | None:
        return next((name for name, weight in self.model.named_parameters() if not weight.isfinite().all()), None)

    def _stop(self, event: str) -> None:
        if (weight := self._broken_weight()) and not self.state.global_step:
            cause = f"the starting model's {weight} is not finite"
        elif self.args.fp16 and not weight:
            cause = "the weights are finite, so fp16 overflowed. Use --bf16, or neither"
        else:
            fault = f"{weight} is no longer finite" if weight else "the weights have grown until they overflow"
            cause = f"{fault}. Lower --learning_rate ({self.args.learning_rate}) or --max_grad_norm"
        raise FloatingPointError(f"{event}: {cause}. No checkpoint was saved from it.")

    @torch.no_grad()
    def evaluation_loop(self, batches: Iterable[Batch], metric_key_prefix: str = "eval", **_: Any) -> EvalLoopOutput:
        model = self.model.eval()
        self.callback_handler.eval_dataloader = batches  # For the progress bar.
        sums = []
        for inputs in batches:
            real = inputs.pop("real")
            losses, right = self.measure(model, inputs)
            values = {"turns": real, "losses": losses.double(), "counts": self.count(inputs["labels"]), **right}
            sums.append({name: value[real].sum(0).cpu() for name, value in values.items()})
            self.callback_handler.on_prediction_step(self.args, self.state, self.control)
        sums = gather_object(sums)
        total = {name: torch.stack([batch[name] for batch in sums]).sum(0) for name in sums[0]}
        turns, loss = int(total.pop("turns")), (total.pop("losses") / total.pop("counts").clamp(min=1)).sum()
        metrics = {"loss": float(loss), "turns": turns, **{name: 100 * int(n) / turns for name, n in total.items()}}
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in (metrics | self.more_metrics()).items()}
        return EvalLoopOutput(None, None, metrics, turns)

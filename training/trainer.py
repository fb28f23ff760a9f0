"""A `Trainer` whose losses and metrics are the same however a batch is split among processes and accumulation steps."""

import copy
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from accelerate.utils import gather_object
from datasets import Dataset, Features
from torch import Tensor, nn
from transformers import TrainingArguments
from transformers.trainer_utils import EvalLoopOutput, TrainOutput

from .batching import STRATEGIES, Collator, EpochSampler, collate_with_fillers, with_fillers
from .encoding import Encoder, count_replies, data_digest, encode_turns, validated
from .requirements import require_suited_model
from .saving import SavingTrainer

Batch = dict[str, Tensor]


class Measured(NamedTuple):
    """A batch's `losses`, `(turns, parts)`; and for each validation metric, which turns were `right`."""

    losses: Tensor
    right: dict[str, Tensor]


def say(args: TrainingArguments, text: str) -> None:
    if args.should_log:
        print(text, file=sys.stderr)


def processor_of(model: Any, given: Any) -> Any:
    """It becomes the model's own, so that the model is saved with the processor that it was trained with."""
    model.processor = given or getattr(model, "processor", None)
    if model.processor is None:
        raise ValueError("This model was not loaded from a checkpoint, so pass its processor as processing_class.")
    return model.processor


def _suited(given: TrainingArguments | None) -> TrainingArguments:
    args = copy.copy(given or TrainingArguments())
    if args.label_smoothing_factor:
        raise ValueError("label_smoothing_factor is not supported: these models compute their own losses.")
    args.remove_unused_columns, args.label_names = False, ["labels"]
    args.logging_nan_inf_filter = False  # It waits for the device twice a step, for a loss that stops the run anyway.
    args.dataloader_pin_memory &= args.device.type == "cuda"
    if args.dataloader_pin_memory:  # Or copying a batch would wait for the step before it.
        args.accelerator_config = replace(args.accelerator_config, non_blocking=True)
    args._n_gpu = min(args.n_gpu, 1)  # DataParallel would cut across our batches. Use `accelerate launch`.
    if args.train_sampling_strategy not in STRATEGIES:
        args.train_sampling_strategy = "group_by_length"
    return args


@contextmanager
def _quickest_attention(model: Any, args: TrainingArguments) -> Iterator[None]:
    """In bf16 on a CPU, the fused kernel's backward pass takes a quarter of a step, and plain products far less.

    cuDNN's attention, which torch may prefer on a recent GPU, makes a plan for each shape, and our batches' all differ.
    """
    with ExitStack() as stack:
        if args.device.type == "cuda":
            stack.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
            torch.backends.cuda.enable_cudnn_sdp(False)
        if args.bf16 and args.device.type == "cpu" and model.config._attn_implementation == "sdpa":
            model.set_attn_implementation("eager")
            stack.callback(model.set_attn_implementation, "sdpa")
        yield


class TurnTrainer(SavingTrainer):
    """The loss is a sum of parts, each divided by how many things it counts in the whole global batch.

    `encode` makes examples with the class's `features` from one dialogue's turns, and `collate` makes a batch of them.
    """

    features: Features
    loss_parts: tuple[str, ...] = ("loss",)
    why_skipped = "they have no target, or a gold sentence outside their pool (`kgd prepare --mine-pools` builds pools)"

    def __init__(
        self,
        model: nn.Module,
        args: TrainingArguments | None,
        train_dataset: Dataset | None,
        eval_dataset: Dataset | None,
        encode: Encoder,
        collate: Collator,
        last_turn_only: bool = False,
        preprocessing_num_workers: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.args = args = _suited(args)
        require_suited_model(model, kwargs.get("processing_class"), args, kwargs.get("lora_rank", 0))
        self._encode, self._last_turn_only, self._workers = encode, last_turn_only, preprocessing_num_workers
        self._eval_dialogues = eval_dataset
        super().__init__(
            model,
            args,
            data_collator=partial(collate_with_fillers, collate),
            train_dataset=self._examples(train_dataset, "training", args.train_batch_size),
            eval_dataset=self._examples(eval_dataset, "validation", args.eval_batch_size),
            **kwargs,
        )
        self.model_accepts_loss_kwargs = False
        with args.main_process_first():
            self.data = {"dialogues": len(train_dataset or ()), "data_digest": data_digest(train_dataset, eval_dataset)}

    def _examples(self, dialogues: Dataset | None, name: str, batch_size: int) -> Dataset | None:
        if dialogues is None:
            return None
        with self.args.main_process_first():
            dialogues = validated(dialogues)
            examples = encode_turns(dialogues, self._encode, self.features, self._last_turn_only, self._workers, name)
        used = sum(examples["turns"]) if "turns" in examples.column_names else len(examples)
        total = count_replies(dialogues, self._last_turn_only)
        if not used:
            raise ValueError(f"None of the {total} {name} turns can be used: {self.why_skipped}.")
        skipped = f"; {total - used} skipped: {self.why_skipped}" if used < total else ""
        say(self.args, f"{used} {name} turns{skipped}.")
        return with_fillers(examples, batch_size * self.args.world_size if self.args.world_size > 1 else 1)

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        with _quickest_attention(self.model, self.args):
            output = super().train(*args, **kwargs)
        self.require_finite_weights()
        return output

    def evaluate(self, eval_dataset: Dataset | None = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        """The loss and the model's own metrics on some dialogues: by default, the trainer's `eval_dataset`."""
        self._evaluated = self._eval_dialogues if eval_dataset is None else eval_dataset
        return super().evaluate(self._examples(eval_dataset, "validation", self.args.eval_batch_size), *args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("For predictions, use the pipeline or kgd.evaluation.evaluate.")

    def measure(self, model: nn.Module, inputs: Batch) -> Measured:
        raise NotImplementedError

    def count(self, labels: Tensor) -> Tensor:
        """`(turns, parts)`: what each turn adds to each part's divisor."""
        return labels.new_ones(len(labels), 1)

    def more_metrics(self, dialogues: Dataset) -> dict[str, float]:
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
        local = sum((self.count(batch["labels"]) * batch["real"][:, None]).sum(0) for batch in taken)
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
        sums: list[dict[str, Any]] = []
        for inputs in batches:
            real = inputs.pop("real")
            losses, right = self.measure(model, inputs)
            values = {"turns": real, "losses": losses, "counts": self.count(inputs["labels"]), **right}
            # Summed by NumPy, since Apple's GPUs have no float64.
            sums.append({name: value[real].cpu().numpy().sum(0, dtype=float) for name, value in values.items()})
            self.callback_handler.on_prediction_step(self.args, self.state, self.control)
        sums = gather_object(sums)
        total: dict[str, Any] = {name: sum(batch[name] for batch in sums) for name in sums[0]}
        turns, loss = int(total.pop("turns")), (total.pop("losses") / total.pop("counts").clip(min=1)).sum()
        metrics = {"loss": float(loss), "turns": turns, **{name: 100 * int(n) / turns for name, n in total.items()}}
        metrics |= self.more_metrics(self._evaluated)
        return EvalLoopOutput(None, None, {f"{metric_key_prefix}_{name}": n for name, n in metrics.items()}, turns)

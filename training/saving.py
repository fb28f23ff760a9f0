"""What training writes: checkpoints that load by themselves, and a record of the run for the model card."""

import os
import platform
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel, Trainer, TrainingArguments

from ..adapter_kgd import ADAPTER_FILE
from ..checkpoint_kgd import CompleteCheckpointMixin, own_class
from ..modeling_genks import GenKSModel

_LIBRARIES = ("kgd-transformers", "transformers", "torch", "accelerate", "peft", "datasets")
_CHOICES = ("task", "selection")
_TRAINER_SETTINGS = (
    "bf16",
    "fp16",
    "learning_rate",
    "lr_scheduler_type",
    "warmup_steps",
    "weight_decay",
    "max_grad_norm",
    "seed",
)


class SavingTrainer(Trainer):
    """Its checkpoints are complete, and hold no pickle of the arguments, which could hold a token.

    Args:
        adapter_base: With LoRA, the model that the adapter changes.
    """

    def __init__(self, *args: Any, adapter_base: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.adapter_base = adapter_base
        self.before_saving: Callable[[], None] = lambda: None

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        if not self.args.should_save:
            return
        folder = Path(output_dir or self.args.output_dir)
        self.before_saving()
        self.processing_class.save_pretrained(folder)
        if isinstance(self.model, PeftModel):
            _save_adapter(self.model, str(self.adapter_base), folder, state_dict)
        else:
            self.model.save_pretrained(folder, state_dict=state_dict)

    def _save_rng_state(self, output_dir: str) -> None:
        """The file that marks a checkpoint as whole comes next, so every process must have written its part."""
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()


def _save_adapter(adapted: PeftModel, base: str, folder: Path, state_dict: dict[str, Tensor] | None) -> None:
    """peft's own `adapter_config.json` would make the Auto classes load the bare base in place of this config."""
    model: PreTrainedModel = adapted.get_base_model()
    tensors = get_peft_model_state_dict(adapted, state_dict, save_embedding_layers=False)
    save_file(tensors, folder / ADAPTER_FILE, metadata={"format": "pt"})
    if isinstance(model, GenKSModel):
        model.save_ranker(folder)
        model.generation_config.save_pretrained(folder)
    if isinstance(model, CompleteCheckpointMixin):
        model.save_code(folder)
    where = os.fspath(Path(base).resolve()) if Path(base).exists() else base
    config = {**model.config.to_diff_dict(), "adapter_base": where, "architectures": [own_class(model).__name__]}
    type(model.config).from_dict(config).save_pretrained(folder)


def public_name(name: str | None) -> str | None:
    """A Hub id, or `starter`. A path on the trainer's machine is no one else's business."""
    return name if name and (name == "starter" or not Path(name).exists()) else None


def describe_run(arguments: Mapping[str, Any], training: TrainingArguments, data: str | None) -> dict[str, Any]:
    """An entry of a config's `training_history`. Of the script's own flags, those that can name a file are left out."""
    own = {
        name: value for name, value in arguments.items() if isinstance(value, int | float | list) or name in _CHOICES
    }
    own = {name: own[name] for name in own if name not in ("overwrite_output_dir", "preprocessing_num_workers")}
    batch = training.per_device_train_batch_size * training.gradient_accumulation_steps * training.world_size
    shared = {name: value for name, value in training.to_dict().items() if name in _TRAINER_SETTINGS}
    return {
        "start": public_name(arguments.get("model_name_or_path")),
        "data": [data or "own"],
        "settings": {**shared, "batch_size": batch, **own},
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
    }

"""Adapter checkpoints: LoRA's small matrices, and a config whose `adapter_base` names the model that they change."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_utils import load_state_dict
from transformers.utils import cached_file

ADAPTER_FILE = "adapter_model.safetensors"
LORA_SCALE = 2
"""LoRA's alpha over its rank, where a config has no `adapter_scale`."""
PEFT_PREFIX = "base_model.model."


def read_adapter(checkpoint: str | os.PathLike[str], **hub_options: Any) -> dict[str, Tensor]:
    tensors = load_state_dict(cached_file(os.fspath(checkpoint), ADAPTER_FILE, **hub_options))
    return {name.removeprefix(PEFT_PREFIX): tensor.float() for name, tensor in tensors.items()}


def take(adapter: dict[str, Tensor], name: str) -> Tensor:
    if name not in adapter:
        raise OSError(f"The checkpoint's {ADAPTER_FILE} lacks the tensor {name}.")
    return adapter.pop(name)


@torch.no_grad()
def merge_adapter(model: nn.Module, adapter: Mapping[str, Tensor], scale: float = LORA_SCALE) -> None:
    """Each linear layer, but for one over the vocabulary, is replaced by the adapter's, or else gains its LoRA."""
    tensors = dict(adapter)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear) and f"{name}.weight" in tensors:
            layer.load_state_dict({part: take(tensors, f"{name}.{part}") for part in layer.state_dict()})
        elif isinstance(layer, nn.Linear) and name != "lm_head":
            up, down = take(tensors, f"{name}.lora_B.weight"), take(tensors, f"{name}.lora_A.weight")
            layer.weight.addmm_(up, down, alpha=scale)


def _is_unreachable(error: BaseException | None) -> bool:
    """transformers wraps the Hub client's error for a file that is not cached and cannot be asked for."""
    return error is not None and (type(error).__name__ == "LocalEntryNotFoundError" or _is_unreachable(error.__cause__))


@contextmanager
def fetching_base(base: str, need: str = "is an adapter for") -> Iterator[None]:
    """Says why a model that the user never named is needed, when it cannot be had."""
    try:
        yield
    except OSError as error:
        if not _is_unreachable(error):
            raise OSError(f"This checkpoint {need} {base}, which did not load: {error}") from None
        raise OSError(
            f"This model {need} {base}, which is not in the cache and could not be downloaded from the Hub. "
            "Connect once, or copy in a Hugging Face cache (HF_HOME) that has it."
        ) from error

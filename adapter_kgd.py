"""Adapter checkpoints: LoRA's small matrices, and a config whose `adapter_base` names the model that they change."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from safetensors.torch import load_file
from torch import Tensor
from transformers.utils import cached_file

ADAPTER_FILE = "adapter_model.safetensors"
LORA_SCALE = 2
"""LoRA's alpha over its rank."""
PEFT_PREFIX = "base_model.model."


def read_adapter(checkpoint: str | os.PathLike[str], **hub_options: Any) -> dict[str, Tensor]:
    tensors = load_file(cached_file(os.fspath(checkpoint), ADAPTER_FILE, **hub_options))
    return {name.removeprefix(PEFT_PREFIX): tensor.float() for name, tensor in tensors.items()}


def merge_adapter(base: Mapping[str, Tensor], adapter: Mapping[str, Tensor], layers: Iterable[str]) -> dict[str, Tensor]:
    """`base` with LoRA added to each of the `layers`. The adapter's other tensors replace the base's.

    A layer whose matrices are absent is left out, so that it is reported as missing instead of loading untrained.
    """
    merged, rest = dict(base), dict(adapter)
    for layer in layers:
        weight = merged.pop(f"{layer}.weight")
        down, up = rest.pop(f"{layer}.lora_A.weight", None), rest.pop(f"{layer}.lora_B.weight", None)
        if down is not None and up is not None:
            merged[f"{layer}.weight"] = weight.addmm(up, down, alpha=LORA_SCALE)
    return merged | rest

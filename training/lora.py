"""LoRA through peft, with GenKS's identifier embeddings trained beside it."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from ..adapter_kgd import LORA_SCALE, PEFT_PREFIX, read_adapter
from ..modeling_genks import GenKSModel


class Adapter(NamedTuple):
    base: str
    tensors: Mapping[str, Tensor]


def adapter_to_continue(checkpoint: str | os.PathLike[str], config: PreTrainedConfig, rank: int) -> Adapter | None:
    """LoRA on an adapter checkpoint trains that adapter further, so that the result has the same base."""
    base = getattr(config, "adapter_base", None)
    if not (base and rank):
        return None
    tensors = read_adapter(checkpoint)
    if rank < (trained := max(len(tensor) for name, tensor in tensors.items() if "lora_A" in name)):
        raise ValueError(f"This model is an adapter of rank {trained}, so --lora_rank must be {trained} or more, or 0.")
    return Adapter(base, tensors)


def with_lora(model: PreTrainedModel, rank: int, start: Adapter | None, **options: Any) -> PreTrainedModel | PeftModel:
    """Any ranks beyond those of `start` begin as new ones do, with no effect."""
    if not rank:
        return model
    config = LoraConfig(r=rank, lora_alpha=LORA_SCALE * rank, target_modules="all-linear", **options)
    adapted = get_peft_model(model, config)
    if start:
        tensors = get_peft_model_state_dict(adapted, save_embedding_layers=False)
        for name, trained in start.tensors.items():
            if PEFT_PREFIX + name in tensors:
                tensors[PEFT_PREFIX + name][tuple(map(slice, trained.shape))] = trained
        set_peft_model_state_dict(adapted, tensors)
    return adapted


class TrainableIdentifiers:
    """Lays `model.identifier_embeddings` over the identifiers' rows of the frozen vocabulary matrix.

    peft's trainable tokens would copy that whole matrix, and its gradient, five times a step.
    """

    def __init__(self, model: GenKSModel) -> None:
        self._model = model
        self._rows = model.identifier_rows
        vocabulary = model.get_input_embeddings().weight
        model.identifier_embeddings = nn.Embedding.from_pretrained(vocabulary[self._rows].clone(), freeze=False)
        self._hooks = [
            module.register_forward_hook(self._embed if isinstance(module, nn.Embedding) else self._score)
            for module in model.modules()
            if getattr(module, "weight", None) is vocabulary
        ]

    def _embed(self, module: nn.Embedding, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        numbers = inputs[0] - self._rows.start
        trained = self._model.identifier_embeddings(numbers.clamp(min=0)) * module.embed_scale
        return torch.where(numbers[..., None] >= 0, trained, output)

    def _score(self, _: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        numbers = torch.arange(self._rows.stop - self._rows.start, device=output.device)
        trained = inputs[0] @ self._model.identifier_embeddings(numbers).T
        return torch.cat([output[..., : self._rows.start], trained.to(output.dtype)], dim=-1)

    @torch.no_grad()
    def merge(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._model.get_input_embeddings().weight[self._rows] = self._model.identifier_embeddings.weight
        del self._model.identifier_embeddings

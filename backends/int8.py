"""`fast=True`: a twin of a model, whose encoder runs in 8 bits. It shares every other weight with the model."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput, BaseModelOutputWithPooling

from .graphs import Attention, FeedForward, Graph, Int8Encoder, Written, session_for
from .t5 import Int8T5


class Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear, name: str, graphs: Path | None) -> None:
        super().__init__()

        def write() -> Written:
            graph = Graph(1, "relu")
            return graph.written(*graph.linear(graph.input(), layer))

        self._run = session_for(name, write, graphs)

    def forward(self, states: Tensor) -> Tensor:
        return self._run(states)[0].to(states.dtype)


class Int8BartEncoder(nn.Module):
    def __init__(self, encoder: Any, graphs: Path | None) -> None:
        super().__init__()
        self.exact, self._run = encoder, session_for("encoder", lambda: _bart_graph(encoder), graphs)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> BaseModelOutput:
        """Each turn is read alone, so padding costs nothing."""
        exact = self.exact
        embedded = exact.layernorm_embedding(exact.embed_tokens(input_ids) + exact.embed_positions(input_ids))
        rows = [self._run(embedded[None, row, :length])[0][0] for row, length in enumerate(attention_mask.sum(1))]
        return BaseModelOutput(nn.utils.rnn.pad_sequence(rows, batch_first=True).to(embedded.dtype))


def _bart_graph(encoder: Any) -> Written:
    graph = Graph(encoder.config.encoder_attention_heads, encoder.config.activation_function)
    states = graph.input()
    for layer in encoder.layers:
        own = layer.self_attn
        attention = Attention(own.q_proj, own.k_proj, own.v_proj, own.out_proj, layer.self_attn_layer_norm)
        states = graph.encoder_layer(states, attention, FeedForward(layer.fc1, layer.fc2, layer.final_layer_norm))
    return graph.written(states)


class Int8Bert(nn.Module):
    """Stands for the BERT or DistilBERT inside a classifier."""

    def __init__(self, classifier: Any, graphs: Path | None) -> None:
        super().__init__()
        self.exact = classifier.base_model
        self._encode = Int8Encoder(classifier, first_only=not hasattr(classifier, "sentence_head"), graphs=graphs)

    def forward(self, input_ids: Tensor, **inputs: Any) -> BaseModelOutputWithPooling:
        states = self._encode({"input_ids": input_ids} | {name: x for name, x in inputs.items() if x is not None})
        pooler = getattr(self.exact, "pooler", None)
        return BaseModelOutputWithPooling(states, pooler(states) if pooler else None, hidden_states=(states,))


def rounded(model: Any) -> nn.Module:
    """A ranker of a kind that has no graph is given back as it is. A model's `graphs` is a folder that keeps them."""
    if model.device.type != "cpu":
        raise ValueError(f"The fast option runs on a CPU, and the device is {model.device}.")
    graphs = getattr(model, "graphs", None)
    if Int8Encoder.runs(model):
        return _with_modules(model, {model.base_model_prefix: Int8Bert(model, graphs)})
    if Int8T5.runs(model):
        return _with_modules(model, {model.base_model_prefix: Int8T5(model.base_model, graphs)})
    if not hasattr(model, "processor"):
        return model
    if not hasattr(model, "identifier_rows"):
        raise ValueError(f"The fast option is for GenKS on a BART, and this is a {type(model).__name__}.")
    # The decoder stays exact, since its first step decides the citation. Only its view of the encoder's states is not.
    crossings = {
        name: Int8Linear(layer, name, graphs)
        for name, layer in model.named_modules()
        if name.endswith(("encoder_attn.k_proj", "encoder_attn.v_proj"))
    }
    return _with_modules(model, {"model.encoder": Int8BartEncoder(model.model.encoder, graphs), **crossings})


def _with_modules(model: nn.Module, replacements: Mapping[str, nn.Module]) -> nn.Module:
    for path, replacement in replacements.items():
        name, _, rest = path.partition(".")
        child = _with_modules(model.get_submodule(name), {rest: replacement}) if rest else replacement
        model = copy.copy(model)
        model._modules = {**model._modules, name: child}
    return model

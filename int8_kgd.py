"""`fast=True`: GenKS's layers and its ranker's, with 8-bit matrix products, on ONNX Runtime.

The graphs are written straight from the loaded weights. That takes seconds, so nothing is exported or stored.
"""

import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .decoding_kgd import Drafter, Layers, beyond_greedy
from .modeling_genks import GenKSModel
from .ranking_kgd import PassageRanker
from .stages_kgd import Scored

_ACTIVATIONS = {"gelu": "Gelu", "relu": "Relu"}
_RUNTIME = "com.microsoft"

Session = Callable[..., list[Tensor]]


class _Attention(NamedTuple):
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    output: nn.Linear
    norm: nn.LayerNorm


class _FeedForward(NamedTuple):
    inner: nn.Linear
    output: nn.Linear
    norm: nn.LayerNorm


def _import_runtime() -> tuple[Any, Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise ImportError("The fast option needs ONNX Runtime: pip install onnx onnxruntime") from None
    onnxruntime.disable_telemetry_events()  # In case the program had imported it already.
    return onnx, onnxruntime


class _Graph:
    """An ONNX graph of post-norm transformer layers. A value is its name, and states are `(1, tokens, size)`."""

    def __init__(self, heads: int, activation: str, levels: int | None = None) -> None:
        if activation not in _ACTIVATIONS:
            raise ValueError(f"The fast option runs {' and '.join(_ACTIVATIONS)} activations, not {activation}.")
        self.onnx, self.runtime = _import_runtime()
        self.heads, self.activation = heads, _ACTIVATIONS[activation]
        self.levels = levels or _weight_levels()
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.inputs: list[Any] = []

    def input(self, boolean: bool = False) -> str:
        kind = self.onnx.TensorProto.BOOL if boolean else self.onnx.TensorProto.FLOAT
        self.inputs.append(self.onnx.helper.make_tensor_value_info(f"input{len(self.inputs)}", kind, None))
        return self.inputs[-1].name

    def op(self, kind: str, *inputs: str | Tensor, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._weight(value) for value in inputs]
        self.nodes.append(self.onnx.helper.make_node(kind, names, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _weight(self, tensor: Tensor) -> str:
        array = (tensor.detach().float() if tensor.is_floating_point() else tensor).contiguous().numpy()
        self.weights.append(self.onnx.numpy_helper.from_array(array, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def linear(self, states: str, *layers: nn.Linear) -> list[str]:
        """Each token has its own scale, so one with an outlier blunts no other, and a batch changes no answer."""
        peak = self.op("ReduceMax", self.op("Abs", states), torch.tensor([-1]))
        peak = self.op("Add", peak, torch.tensor(1e-9))
        step, zero = torch.tensor(1 / 127), torch.tensor(128, dtype=torch.uint8)
        rounded = self.op("QuantizeLinear", self.op("Div", states, peak), step, zero)
        outputs = []
        for layer in layers:
            if type(layer) is not nn.Linear:
                raise ValueError("The fast option needs plain layers: merge any adapter, and do not quantise first.")
            weight = layer.weight.detach().float()
            scale = weight.abs().amax(1).clamp(min=1e-9) / self.levels
            levels = (weight / scale[:, None]).round_().to(torch.int8).T
            product = self.op("MatMulIntegerToFloat", rounded, levels, step, scale, zero, domain=_RUNTIME)
            product = self.op("Mul", product, peak)
            outputs.append(product if layer.bias is None else self.op("Add", product, layer.bias))
        return outputs

    def add_and_norm(self, states: str, inner: str, part: _Attention | _FeedForward) -> str:
        inputs = (self.linear(inner, part.output)[0], states, part.norm.weight, part.norm.bias)
        return self.op("SkipLayerNormalization", *inputs, epsilon=part.norm.eps, domain=_RUNTIME)

    def attend(self, states: str, part: _Attention, *query_keys_values_mask: str) -> str:
        mixed = self.op("Attention", *query_keys_values_mask, q_num_heads=self.heads, kv_num_heads=self.heads)
        return self.add_and_norm(states, mixed, part)

    def feed_forward(self, states: str, part: _FeedForward) -> str:
        return self.add_and_norm(states, self.op(self.activation, *self.linear(states, part.inner)), part)

    def encoder_layer(self, states: str, attention: _Attention, rest: _FeedForward, first_only: bool = False) -> str:
        if first_only:
            keys_and_values = self.linear(states, attention.key, attention.value)
            states = self.op("Gather", states, torch.tensor([0]), axis=1)
            projected = self.linear(states, attention.query) + keys_and_values
        else:
            projected = self.linear(states, attention.query, attention.key, attention.value)
        return self.feed_forward(self.attend(states, attention, *projected), rest)

    def compile(self, *outputs: str) -> Session:
        helper = self.onnx.helper
        results = [helper.make_tensor_value_info(name, self.onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "kgd", self.inputs, results, self.weights)
        versions = [helper.make_opsetid("", 23), helper.make_opsetid(_RUNTIME, 1)]
        model = helper.make_model(graph, ir_version=11, opset_imports=versions)
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Or it would take torch's cores.
        session = self.runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        names = [value.name for value in self.inputs]

        def run(*tensors: Tensor) -> list[Tensor]:
            arrays = [(tensor.float() if tensor.is_floating_point() else tensor).numpy() for tensor in tensors]
            return list(map(torch.from_numpy, session.run(None, dict(zip(names, arrays, strict=True)))))

        return run


@cache
def _weight_levels() -> int:
    """x86 CPUs without VNNI add pairs of products in 16 bits, which full 8-bit weights overflow. They get 7 bits."""
    size = 64
    layer = nn.Linear(size, size, bias=False, device="meta")
    layer.weight = nn.Parameter(torch.ones(size, size))
    graph = _Graph(1, "relu", levels=127)
    [sums] = graph.compile(*graph.linear(graph.input(), layer))(torch.ones(size, size))
    return 127 if sums.round().eq(size).all() else 63


def _bart_attention(attention: Any, norm: nn.LayerNorm) -> _Attention:
    return _Attention(attention.q_proj, attention.k_proj, attention.v_proj, attention.out_proj, norm)


def _bart_parts(layer: Any) -> tuple[_Attention, _FeedForward]:
    own = _bart_attention(layer.self_attn, layer.self_attn_layer_norm)
    return own, _FeedForward(layer.fc1, layer.fc2, layer.final_layer_norm)


class Int8Layers(Layers):
    def __init__(self, model: GenKSModel) -> None:
        super().__init__(model)
        self._encoder, self._decoder = self._compile_encoder(), self._compile_decoder()
        graph = _Graph(1, model.config.activation_function)
        self._words = graph.compile(*graph.linear(graph.input(), model.lm_head))

    def _compile_encoder(self) -> Session:
        bart, config = self.model.model, self.model.config
        graph = _Graph(config.encoder_attention_heads, config.activation_function)
        states = graph.input()
        for layer in bart.encoder.layers:
            states = graph.encoder_layer(states, *_bart_parts(layer))
        crossings = [layer.encoder_attn for layer in bart.decoder.layers]
        memory = graph.linear(states, *(part for cross in crossings for part in (cross.k_proj, cross.v_proj)))
        return graph.compile(states, graph.op("Concat", *memory, axis=0))

    def _compile_decoder(self) -> Session:
        """It takes the states, the two masks, and then the rows of `past` and of `memory` in pairs."""
        graph = _Graph(self.model.config.decoder_attention_heads, self.model.config.activation_function)
        states, sees_past, sees_memory = graph.input(), graph.input(boolean=True), graph.input(boolean=True)
        present = []
        for layer in self.model.model.decoder.layers:
            own, rest = _bart_parts(layer)
            cross = _bart_attention(layer.encoder_attn, layer.encoder_attn_layer_norm)
            query, *new = graph.linear(states, own.query, own.key, own.value)
            present += [graph.op("Concat", graph.input(), part, axis=1) for part in new]
            states = graph.attend(states, own, query, *present[-2:], sees_past)
            [query] = graph.linear(states, cross.query)
            states = graph.attend(states, cross, query, graph.input(), graph.input(), sees_memory)
            states = graph.feed_forward(states, rest)
        return graph.compile(states, graph.op("Concat", *present, axis=0))

    def encode(self, input_ids: Tensor) -> tuple[Tensor, Tensor]:
        encoder = self.model.model.encoder
        embedded = encoder.embed_tokens(input_ids[None]) + encoder.embed_positions(input_ids[None])
        encoded, memory = self._encoder(encoder.layernorm_embedding(embedded))
        return encoded[0].to(self.model.dtype), memory.to(self.model.dtype)

    def decode(
        self, states: Tensor, past: Tensor, memory: Tensor, sees_past: Tensor, sees_memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        pairs = zip(past.split(2), memory.split(2), strict=True)
        rows = [row[None] for own, cross in pairs for row in (*own, *cross)]
        states, present = self._decoder(states[None], sees_past, sees_memory, *rows)
        return states[0].to(self.model.dtype), present

    def word_logits(self, states: Tensor) -> Tensor:
        return self._words(states)[0] + self.model.final_logits_bias


def _bert_parts(layer: Any) -> tuple[_Attention, _FeedForward]:
    own, mixed = layer.attention.self, layer.attention.output
    attention = _Attention(own.query, own.key, own.value, mixed.dense, mixed.LayerNorm)
    return attention, _FeedForward(layer.intermediate.dense, layer.output.dense, layer.output.LayerNorm)


def _distilbert_parts(layer: Any) -> tuple[_Attention, _FeedForward]:
    own = layer.attention
    attention = _Attention(own.q_lin, own.k_lin, own.v_lin, own.out_lin, layer.sa_layer_norm)
    return attention, _FeedForward(layer.ffn.lin1, layer.ffn.lin2, layer.output_layer_norm)


class Int8Ranker(PassageRanker):
    """A BERT or DistilBERT ranker. Unless it scores sentences, its last layer is computed for the first token alone."""

    def __init__(self, ranker: PassageRanker) -> None:
        super().__init__(ranker.model, ranker.tokenizer)
        base, config = self.model.base_model, self.model.config
        if config.model_type == "bert":
            layers, activation = list(map(_bert_parts, base.encoder.layer)), config.hidden_act
        else:
            layers, activation = list(map(_distilbert_parts, base.transformer.layer)), config.activation
        graph = _Graph(config.num_attention_heads, activation)
        states, reads_sentences = graph.input(), self.scores_sentences or self.fusion
        for layer in layers:
            states = graph.encoder_layer(states, *layer, first_only=layer is layers[-1] and not reads_sentences)
        self._encoder = graph.compile(states)

    @staticmethod
    def runs(model: PreTrainedModel) -> bool:
        setting = {"bert": "hidden_act", "distilbert": "activation"}.get(model.config.model_type)
        return setting is not None and getattr(model.config, setting) in _ACTIVATIONS

    def logits_by_length(self, inputs: Mapping[str, Tensor], model: nn.Module | None = None) -> Tensor:
        read = ("input_ids", "token_type_ids") if self.model.config.model_type == "bert" else ("input_ids",)
        embedded = self.model.base_model.embeddings(**{name: inputs[name] for name in read if name in inputs})
        lengths = inputs["attention_mask"].sum(1).tolist()
        rows = [self._encoder(row[None, :length])[0][0] for row, length in zip(embedded, lengths, strict=True)]
        states = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.model.dtype)
        sentences = [self.sentence_logits(states, inputs["sentence_ids"])] if "sentence_ids" in inputs else []
        return torch.cat([self.head(states[:, 0]).float()[:, None], *sentences], dim=1)


class Int8Drafter(Drafter):
    """It reads the model's weights once, and a ranker's when it first meets that ranker."""

    def __init__(self, model: GenKSModel) -> None:
        if model.device.type != "cpu":
            raise ValueError(f"The fast option runs on a CPU, and the device is {model.device}.")
        self.model, self.layers = model, Int8Layers(model)
        self._exact: PassageRanker | None = None
        self._rounded: PassageRanker | None = None

    @property
    def ranker(self) -> PassageRanker | None:
        if (ranker := self.model.ranker) is not self._exact:
            self._exact = ranker
            self._rounded = Int8Ranker(ranker) if ranker and Int8Ranker.runs(ranker.model) else ranker
        return self._rounded

    def drafts(self, options: Mapping[str, Any]) -> bool:
        return True

    def score(self, inputs: Mapping[str, Tensor], **options: Any) -> Scored:
        """Settings that it cannot follow are an error only once there is something to write."""
        logits, write = super().score(inputs, **options)

        def write_greedily(rows: Tensor, chosen: Tensor) -> Tensor:
            if unusual := beyond_greedy(self.model, options):
                raise ValueError(f"The fast option decodes greedily, and cannot follow {', '.join(unusual)}.")
            return write(rows, chosen)

        return Scored(logits, write_greedily)

"""Transformer layers with 8-bit matrix products, as ONNX Runtime graphs that are written straight from the weights."""

import importlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

if TYPE_CHECKING:
    from onnx import ModelProto

_ACTIVATIONS = {"gelu": "Gelu", "relu": "Relu"}
_RUNTIME = "com.microsoft"

Session = Callable[..., list[Tensor]]
Written: TypeAlias = "ModelProto"


class Attention(NamedTuple):
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    output: nn.Linear
    norm: nn.LayerNorm


class FeedForward(NamedTuple):
    inner: nn.Linear
    output: nn.Linear
    norm: nn.LayerNorm


def _imported(name: str) -> Any:
    """`onnx` is slow to import, and only writing a graph needs it."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The runtime reads it on import.
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ImportError("The fast option needs ONNX Runtime: pip install onnx onnxruntime") from None


class Graph:
    """An ONNX graph of post-norm transformer layers. A value is its name, and states are `(1, tokens, size)`."""

    def __init__(self, heads: int, activation: str, levels: int | None = None) -> None:
        if activation not in _ACTIVATIONS:
            raise ValueError(f"The fast option runs {' and '.join(_ACTIVATIONS)} activations, not {activation}.")
        self.onnx = _imported("onnx")
        self.heads, self.activation = heads, _ACTIVATIONS[activation]
        self.levels = levels or weight_levels()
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

    def add_and_norm(self, states: str, inner: str, part: Attention | FeedForward) -> str:
        """The runtime's fused SkipLayerNormalization takes seven times as long as these two."""
        summed = self.op("Add", self.linear(inner, part.output)[0], states)
        return self.op("LayerNormalization", summed, part.norm.weight, part.norm.bias, epsilon=part.norm.eps)

    def attend(self, states: str, part: Attention, *query_keys_values_mask: str) -> str:
        mixed = self.op("Attention", *query_keys_values_mask, q_num_heads=self.heads, kv_num_heads=self.heads)
        return self.add_and_norm(states, mixed, part)

    def feed_forward(self, states: str, part: FeedForward) -> str:
        return self.add_and_norm(states, self.op(self.activation, *self.linear(states, part.inner)), part)

    def encoder_layer(self, states: str, attention: Attention, rest: FeedForward, first_only: bool = False) -> str:
        if first_only:
            keys_and_values = self.linear(states, attention.key, attention.value)
            states = self.op("Gather", states, torch.tensor([0]), axis=1)
            projected = self.linear(states, attention.query) + keys_and_values
        else:
            projected = self.linear(states, attention.query, attention.key, attention.value)
        return self.feed_forward(self.attend(states, attention, *projected), rest)

    def written(self, *outputs: str) -> Written:
        helper = self.onnx.helper
        results = [helper.make_tensor_value_info(name, self.onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "kgd", self.inputs, results, self.weights)
        versions = [helper.make_opsetid("", 23), helper.make_opsetid(_RUNTIME, 1)]
        return helper.make_model(graph, ir_version=11, opset_imports=versions)


def open_session(graph: bytes | Path, threads: int | None = None) -> Session:
    """By default it runs on as many threads as torch does."""
    runtime = _imported("onnxruntime")
    runtime.disable_telemetry_events()  # In case the program had imported it already.
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads or torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or it would take torch's cores.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL  # It has nothing to gain.
    session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]

    def run(*tensors: Tensor) -> list[Tensor]:
        arrays = [(tensor.float() if tensor.is_floating_point() else tensor).numpy() for tensor in tensors]
        return list(map(torch.from_numpy, session.run(None, dict(zip(names, arrays, strict=True)))))

    return run


def each_alone(session: Session, inputs: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
    """Each text is read alone, on one thread: padding then costs nothing, and such small products divide badly."""
    longest_first = sorted(range(len(inputs)), key=lambda row: -inputs[row][0].numel())
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        jobs = {row: pool.submit(session, *(tensor.detach() for tensor in inputs[row])) for row in longest_first}
    return [jobs[row].result() for row in range(len(inputs))]


def _keep(graph: Written, file: Path) -> None:
    """The runtime maps weights that are in a file of their own, where it would otherwise hold two copies."""
    onnx, weights = _imported("onnx"), file.with_suffix(".weights").name
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        try:
            onnx.save(graph, Path(scratch, file.name), save_as_external_data=True, location=weights)
        except onnx.checker.ValidationError as error:  # Its word for a file that it cannot open.
            raise OSError(f"{file} could not be written: {error}") from None
        Path(scratch, weights).touch()  # A tiny graph has none apart.
        for name in (weights, file.name):
            Path(scratch, name).replace(file.with_name(name))


def _open_kept(write: Callable[[], Written], file: Path | None, threads: int | None = None) -> Session:
    if file is None:
        return open_session(write().SerializeToString(), threads)
    if not file.exists():
        _keep(write(), file)
    try:
        return open_session(file, threads)
    except Exception as error:  # The runtime's own errors have no other base.
        raise OSError(f"{file} is damaged: {error}") from None


def session_for(name: str, write: Callable[[], Written], folder: Path | None, threads: int | None = None) -> Session:
    """With a `folder`, the graph is written only once, and kept there under its `name`."""
    return _open_kept(write, folder and folder / f"{name}-{weight_levels(folder)}.onnx", threads)


@cache
def weight_levels(folder: Path | None = None) -> int:
    """x86 CPUs without VNNI add pairs of products in 16 bits, which full 8-bit weights overflow. They get 7 bits."""
    ones = torch.ones(64, 64)

    def write() -> Written:
        graph, layer = Graph(1, "relu", levels=127), nn.Linear(64, 64, bias=False, device="meta")
        layer.weight = nn.Parameter(ones)
        return graph.written(*graph.linear(graph.input(), layer))

    [sums] = _open_kept(write, folder and folder / "probe.onnx")(ones)
    return 127 if sums.round().eq(len(ones)).all() else 63


def _bert_parts(layer: Any) -> tuple[Attention, FeedForward]:
    own, mixed = layer.attention.self, layer.attention.output
    attention = Attention(own.query, own.key, own.value, mixed.dense, mixed.LayerNorm)
    return attention, FeedForward(layer.intermediate.dense, layer.output.dense, layer.output.LayerNorm)


def _distilbert_parts(layer: Any) -> tuple[Attention, FeedForward]:
    own = layer.attention
    attention = Attention(own.q_lin, own.k_lin, own.v_lin, own.out_lin, layer.sa_layer_norm)
    return attention, FeedForward(layer.ffn.lin1, layer.ffn.lin2, layer.output_layer_norm)


class Int8Encoder:
    """A BERT or a DistilBERT. With `first_only`, its last layer is computed for the first token alone."""

    def __init__(self, model: PreTrainedModel, first_only: bool = False, graphs: Path | None = None) -> None:
        self.base = model.base_model
        self._run = session_for(model.config.model_type, lambda: self._graph(first_only), graphs, threads=1)

    def _graph(self, first_only: bool) -> Written:
        if (config := self.base.config).model_type == "bert":
            layers, activation = list(map(_bert_parts, self.base.encoder.layer)), config.hidden_act
        else:
            layers, activation = list(map(_distilbert_parts, self.base.transformer.layer)), config.activation
        graph = Graph(config.num_attention_heads, activation)
        states = graph.input()
        for layer in layers:
            states = graph.encoder_layer(states, *layer, first_only=first_only and layer is layers[-1])
        return graph.written(states)

    @staticmethod
    def runs(model: PreTrainedModel) -> bool:
        setting = {"bert": "hidden_act", "distilbert": "activation"}.get(model.config.model_type)
        return setting is not None and getattr(model.config, setting) in _ACTIVATIONS

    def __call__(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """The last states of texts that are padded on the right."""
        read = ("input_ids", "token_type_ids") if self.base.config.model_type == "bert" else ("input_ids",)
        embedded = self.base.embeddings(**{name: inputs[name] for name in read if name in inputs})
        texts = [[embedded[None, row, :length]] for row, length in enumerate(inputs["attention_mask"].sum(1))]
        rows = [states[0] for [states] in each_alone(self._run, texts)]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True).to(embedded.dtype)

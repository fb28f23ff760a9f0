"""A T5's encoder and its decoder's first step, as one graph with 8-bit matrix products."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import Seq2SeqModelOutput

from ..modeling_ranker import T5ForRanking
from .graphs import Graph, Written, each_alone, session_for


class _T5Graph(Graph):
    """T5 normalises before each part, scales no attention, and gates its feed-forward layers."""

    def normed(self, states: str, norm: Any) -> str:
        return self.op("RMSNormalization", states, norm.weight, epsilon=norm.variance_epsilon)

    def added(self, states: str, inner: str, output: nn.Linear) -> str:
        return self.op("Add", states, *self.linear(inner, output))

    def gated(self, states: str, part: Any) -> str:
        dense = part.DenseReluDense
        gate, values = self.linear(self.normed(states, part.layer_norm), dense.wi_0, dense.wi_1)
        return self.added(states, self.op("Mul", self.op("FastGelu", gate, domain="com.microsoft"), values), dense.wo)

    def encoder_block(self, states: str, block: Any, position_bias: str) -> str:
        part, own = block.layer[0], block.layer[0].SelfAttention
        projected = self.linear(self.normed(states, part.layer_norm), own.q, own.k, own.v)
        heads = {"q_num_heads": self.heads, "kv_num_heads": self.heads}
        mixed = self.op("Attention", *projected, position_bias, scale=1.0, **heads)
        return self.gated(self.added(states, mixed, own.o), block.layer[1])

    def decoder_block(self, state: str, block: Any, encoded: str) -> str:
        """One query is cheaper to carry to the tokens than all their keys are to make."""
        own, cross = block.layer[0].SelfAttention, block.layer[1].EncDecAttention
        [values] = self.linear(self.normed(state, block.layer[0].layer_norm), own.v)
        state = self.added(state, values, own.o)
        [query] = self.linear(self.normed(state, block.layer[1].layer_norm), cross.q)
        keys, values = (layer.weight.unflatten(0, (self.heads, -1)) for layer in (cross.k, cross.v))
        by_head, as_rows = torch.tensor([self.heads, 1, -1]), torch.tensor([1, self.heads, -1])
        sought = self.op("Reshape", self.op("MatMul", self.op("Reshape", query, by_head), keys), as_rows)
        attention = self.op("Softmax", self.op("FusedMatMul", sought, encoded, transB=1, domain="com.microsoft"))
        seen = self.op("Reshape", self.op("MatMul", attention, encoded), by_head)
        mixed = self.op("Reshape", self.op("MatMul", seen, values.mT), torch.tensor([1, 1, -1]))
        return self.gated(self.added(state, mixed, cross.o), block.layer[2])


class Int8T5(nn.Module):
    """Stands for the T5 inside a `T5ForRanking`."""

    def __init__(self, exact: Any, graphs: Path | None) -> None:
        super().__init__()
        self.exact, self._run = exact, session_for("t5", lambda: _t5_graph(exact), graphs, threads=1)

    @staticmethod
    def runs(model: Any) -> bool:
        return isinstance(model, T5ForRanking) and model.config.feed_forward_proj == "gated-gelu"

    def forward(self, input_ids: Tensor, attention_mask: Tensor, **_: Any) -> Seq2SeqModelOutput:
        encoder = self.exact.encoder
        bias = encoder.block[0].layer[0].SelfAttention.compute_bias
        texts = (ids[:length] for ids, length in zip(input_ids, attention_mask.sum(1), strict=True))
        inputs = [(encoder.embed_tokens(ids[None]), bias(len(ids), len(ids)).contiguous()) for ids in texts]
        encoded, decoded = zip(*each_alone(self._run, inputs), strict=True)
        padded = nn.utils.rnn.pad_sequence([states[0] for states in encoded], batch_first=True)
        return Seq2SeqModelOutput(torch.cat(decoded), encoder_last_hidden_state=padded)


def _t5_graph(t5: Any) -> Written:
    graph = _T5Graph(t5.config.num_heads, "gelu")
    states, position_bias = graph.input(), graph.input()
    for block in t5.encoder.block:
        states = graph.encoder_block(states, block, position_bias)
    encoded = graph.normed(states, t5.encoder.final_layer_norm)
    state = graph.op("Identity", t5.decoder.embed_tokens.weight[None, None, t5.config.decoder_start_token_id])
    for block in t5.decoder.block:
        state = graph.decoder_block(state, block, encoded)
    return graph.written(encoded, graph.normed(state, t5.decoder.final_layer_norm))

"""Where a turn's time goes, as `kgd chat` runs it, and how much arithmetic it holds."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from measuring import median_seconds
from torch import nn

from kgd import PassageRanker, pipeline
from kgd.backends.graphs import Graph, Int8Encoder, open_session
from kgd.backends.t5 import Int8T5
from kgd.rereading import SecondRanker
from kgd.retrieval import TransformerEmbedder, collection


def _operations(module: nn.Module, tokens: Any) -> int:
    return 2 * int(tokens) * sum(layer.weight.numel() for layer in module.modules() if isinstance(layer, nn.Linear))


def _rereading(own: Int8T5, _: torch.Tensor, mask: torch.Tensor, **options: Any) -> int:
    return _operations(own.exact.encoder, mask.sum()) + _operations(own.exact.decoder, len(mask))


class Stages:
    """Once made, it counts for the whole process. A stage's `seconds` leave out the stages within it."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.seconds: dict[str, float] = Counter()  # type: ignore[assignment]
        self.operations, self.is_on, self._clock = 0, False, clock
        self._watch(TransformerEmbedder, "embed_queries", "embedding the question")
        self._watch(collection, "read_history", "search")
        self._watch(collection, "search", "search")
        self._watch(SecondRanker, "kinds_of", "the kind of message")
        self._watch(SecondRanker, "read", "the second ranker")
        self._watch(PassageRanker, "read", "the first ranker")
        self._watch(Int8T5, "forward", None, _rereading)
        self._watch(pipeline.KnowledgeGroundedDialoguePipeline, "__call__", "the rest")
        self._watch(Int8Encoder, "__call__", None, lambda own, x: _operations(own.base, x["attention_mask"].sum()))

    def _watch(self, owner: Any, name: str, stage: str | None, count: Callable[..., int] | None = None) -> None:
        work = getattr(owner, name)

        def watched(*arguments: Any, **options: Any) -> Any:
            start, inner = self._clock(), sum(self.seconds.values())
            result = work(*arguments, **options)
            if self.is_on and stage:
                taken = self._clock() - start - (sum(self.seconds.values()) - inner)
                self.seconds[stage] += taken
            if self.is_on and count:
                self.operations += count(*arguments, **options)
            return result

        setattr(owner, name, watched)


def best_rate() -> float:
    """8-bit operations a second, in one large product."""
    graph, layer, states = Graph(1, "relu"), nn.Linear(3072, 3072, bias=False), torch.randn(1024, 3072)
    run = open_session(graph.written(*graph.linear(graph.input(), layer)).SerializeToString())
    return _operations(layer, len(states)) / median_seconds(lambda: run(states), 9)

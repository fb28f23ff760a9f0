"""MemNet (Ghazvininejad et al., 2018): the reply is written from an attentive reading of all the sentences."""

from torch import Tensor

from ..modeling_diffks import Reading, Source
from ..processing_diffks import DiffKSProcessor
from ..recurrence import Linear
from .recurrent import ComparedModel, VariantConfig, mix


class MemNetConfig(VariantConfig):
    model_type = "memnet"


class MemNetModel(ComparedModel):
    """A sentence's summary is its key, and a linear map of that its value. It cites the one that it attends to most."""

    config_class = MemNetConfig

    def __init__(self, config: MemNetConfig) -> None:
        size = 2 * config.encoder_size
        super().__init__(config, None if config.selection_only else Linear(size, size, bias=False), copies=False)

    def select(self, reading: Reading) -> Tensor:
        return self.match(reading.contexts, reading)

    def source(self, reading: Reading, logits: Tensor, turns: Tensor, chosen: Tensor) -> Source:
        return self.without_words(self.selector(mix(logits[turns].softmax(-1), reading, turns)))

    def learn(self, reading: Reading, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        selection_loss, log_probs = super().learn(reading, logits, labels)
        return selection_loss * self.config.supervised, log_probs


class MemNetProcessor(DiffKSProcessor, model=MemNetModel):
    """DiffKS's inputs."""

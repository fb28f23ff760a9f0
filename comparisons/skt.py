"""SKT (Kim, Ahn and Kim, 2020): SLKS over a pretrained BERT, which is trained with it. The decoder is DiffKS's."""

from array import array
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from torch import Tensor
from transformers import BertConfig, BertModel

from ..modeling_diffks import CONTEXT_MESSAGES, Reading
from ..processing_kgd import pad
from ..ranking import Ranker
from ..recurrence import Linear
from ..selecting import Choice, EncodedTurn
from ..turns import Turn
from .berts import BertTokenizerMixin
from .slks import SLKSConfig, SLKSModel, SLKSProcessor

PIECES_A_WORD = 2
"""The processor's limits are in words. BERT reads this many of its tokens for each."""


class SKTConfig(SLKSConfig):
    """
    Args:
        bert: The encoder's `BertConfig`.
    """

    model_type = "skt"

    bert: dict[str, Any] | None = None


class SKTModel(SLKSModel):
    """A text's summary is a projection of the mean of BERT's states. A GRU reads only the words that can be copied."""

    config_class: Any = SKTConfig

    def __init__(self, config: SKTConfig) -> None:
        super().__init__(config)
        del self.context_encoder
        if config.selection_only:
            del self.embeddings, self.knowledge_encoder
        self.bert = BertModel(BertConfig(**config.bert or {}), add_pooling_layer=False)
        self.projection = Linear(self.bert.config.hidden_size, 2 * config.encoder_size)
        self.post_init()

    def _summaries(self, pieces: Tensor) -> Tensor:
        mask = pieces >= 0
        states = self.bert(input_ids=pieces.clamp(min=0), attention_mask=mask).last_hidden_state
        return self.projection((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    def read(self, inputs: Mapping[str, Any]) -> Reading:
        contexts, sentences = (self._summaries(inputs[f"{side}_pieces"]) for side in ("context", "knowledge"))
        return Reading(self.laid_out(inputs), contexts, sentences)


class SKTProcessor(BertTokenizerMixin, SLKSProcessor, model=SKTModel):
    """Adds BERT's ids for each context and each row of the table, padded with -1.

    Until they are collated they travel as bytes, in the place of a sentence encoder's vectors.
    """

    def _pieces(self, texts: Sequence[str], words: int) -> list[bytes]:
        return [array("i", ids).tobytes() for ids in self.bert_ids(texts, PIECES_A_WORD * words)]

    def encode_turn(self, turn: Turn, choice: Choice, ranker: Ranker | None = None) -> EncodedTurn:
        encoded = super().encode_turn(turn, choice, ranker)
        table = [*(sentence.text for sentence in encoded.candidates), *chain(*self.referred(turn).values())]
        said = [*filter(None, [turn.topic]), *(message["content"] or "" for message in turn.history)]
        context = " ".join(" ".join(said[-CONTEXT_MESSAGES:]).split()[-self.max_context_tokens :])
        encoded.features["knowledge_vectors"] = self._pieces(table, self.max_sentence_tokens)
        encoded.features["context_vectors"] = self._pieces([context], self.max_context_tokens)
        return encoded

    def collate(self, features: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        group = self._merge(features)
        return super().collate(features) | {
            f"{side}_pieces": pad([array("i", ids) for ids in group[f"{side}_vectors"]], -1)
            for side in ("context", "knowledge")
        }

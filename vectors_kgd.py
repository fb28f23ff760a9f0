"""How DiffKS reads a frozen sentence encoder's vectors, in place of equations 1 and 2. None of it is in the paper."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import initialization

from .configuration_kgd import RecurrentConfig
from .kernels_kgd import Linear, dropout

CONTEXT_MESSAGES = 3
COSINE_SCALE = 12.0
"""Turns cosines into logits."""
_MESSAGE_WEIGHTS = (0.3, 0.3, 1.0)
# Adam moves every weight at about one rate, so these set how fast each part learns beside the selectors.
_SUMMARY_GAIN, _CORRECTION_GAIN, _NEIGHBOUR_GAIN = 16.0, 0.1, 20.0


class VectorReader(nn.Module):
    """Projects unit vectors into summaries, and scores each candidate's similarity to the context at their full size.

    Similarity starts as a weighted sum of cosines with the last three messages, and learns a correction. With
    `neighbours`, it also learns from the cosines of the sentences around a candidate: the one that comes after what the
    last reply said is a likely choice.
    """

    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        given, size = config.sentence_encoder_size, 2 * config.encoder_size
        assert given
        self.rate = config.dropout
        self.context = Linear(CONTEXT_MESSAGES * given, size, bias=False)
        self.knowledge = Linear(given, size, bias=False)
        self.empty = nn.Parameter(torch.empty(size))
        self.correction = nn.Parameter(torch.empty(given, CONTEXT_MESSAGES * given))
        self.window = nn.Parameter(torch.empty(1, CONTEXT_MESSAGES, 2 * config.neighbours + 1))

    def start_from_cosines(self) -> None:
        for parameter in (self.empty, self.correction, self.window):
            initialization.zeros_(parameter)

    def forward(self, messages: Tensor, sentences: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The contexts' and the sentences' summaries, and the similarities, `(turns, candidates)`.

        `messages` are `(turns, 3, size)` and `sentences` are `(sentences, size)`. An empty text's vector is zero.
        """
        messages, sentences = messages.to(self.empty.dtype), sentences.to(self.empty.dtype)
        rows, is_sentence = candidates.clamp(min=0), sentences.any(1)
        cosines = (messages @ sentences.T).gather(2, rows[:, None].expand(-1, CONTEXT_MESSAGES, -1))
        exists = (candidates >= 0) & is_sentence[rows]
        around = functional.conv1d(cosines * exists[:, None], self.window, padding="same")[:, 0] * exists

        messages, sentences = (dropout(each, self.rate if self.training else 0.0) for each in (messages, sentences))
        query = (messages * messages.new_tensor(_MESSAGE_WEIGHTS)[:, None]).sum(1)
        query = query + _CORRECTION_GAIN * functional.linear(messages.flatten(1), self.correction)
        similarity = COSINE_SCALE * (query @ sentences.T).gather(1, rows) + _NEIGHBOUR_GAIN * around

        knowledge = self.knowledge(sentences)
        knowledge = knowledge.where(is_sentence[:, None], self.empty.to(knowledge.dtype))
        return _SUMMARY_GAIN * self.context(messages.flatten(1)), _SUMMARY_GAIN * knowledge, similarity.float()

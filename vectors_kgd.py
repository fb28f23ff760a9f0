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
_SHARPNESS = 20.0
_PATTERNS = 16
# Adam moves every weight at about one rate, so gains set how fast each part learns beside the selectors.
_SUMMARY_GAIN, _CORRECTION_GAIN, _WEIGHT_GAIN, _PATTERN_GAINS = 16.0, 0.1, 20.0, (4.0, 5.0)


class Surroundings(nn.Module):
    """Scores a candidate by where each message points among its neighbours, and not by what any of them says.

    So what it learns, such as to go on from the sentence that the last reply used, holds in other documents too.
    """

    def __init__(self, neighbours: int) -> None:
        super().__init__()
        self.patterns = Linear(2 * CONTEXT_MESSAGES * (2 * neighbours + 1), _PATTERNS)
        self.weights = nn.Parameter(torch.empty(_PATTERNS))
        self.neighbours = neighbours

    def forward(self, cosines: Tensor, exists: Tensor) -> Tensor:
        """Both are `(turns, messages, candidates)`. What does not exist has a cosine of 0."""
        shares = (_SHARPNESS * cosines).masked_fill(~exists, torch.finfo(cosines.dtype).min).softmax(-1) * exists
        padded = functional.pad(torch.cat([cosines, shares], dim=1), (self.neighbours, self.neighbours))
        windows = padded.unfold(2, 2 * self.neighbours + 1, 1).transpose(1, 2).flatten(2)
        before, after = _PATTERN_GAINS
        return after * (self.patterns(before * windows).relu() @ self.weights) * exists.any(1)


class VectorReader(nn.Module):
    """Projects unit vectors into summaries, and scores each candidate's similarity to the context at their full size.

    Similarity starts as a weighted sum of cosines with the last three messages, and learns a correction.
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
        self.message_weights = nn.Parameter(torch.empty(CONTEXT_MESSAGES, 1))
        self.surroundings = Surroundings(config.neighbours) if config.neighbours else None

    def start_from_cosines(self) -> None:
        for parameter in (self.empty, self.correction, self.message_weights):
            initialization.zeros_(parameter)
        if self.surroundings is not None:
            initialization.zeros_(self.surroundings.weights)

    def forward(self, messages: Tensor, sentences: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The contexts' and the sentences' summaries, and the similarities, `(turns, candidates)`.

        `messages` are `(turns, 3, size)` and `sentences` are `(sentences, size)`. An empty text's vector is zero.
        """
        messages, sentences = messages.to(self.empty.dtype), sentences.to(self.empty.dtype)
        rows, is_sentence = candidates.clamp(min=0), sentences.any(1)
        exists = messages.any(2, keepdim=True) & ((candidates >= 0) & is_sentence[rows])[:, None]
        cosines = (messages @ sentences.T).gather(2, rows[:, None].expand_as(exists)) * exists
        by_cosines = _WEIGHT_GAIN * (self.message_weights * cosines).sum(1)
        if self.surroundings is not None:
            by_cosines = by_cosines + self.surroundings(cosines, exists)

        messages, sentences = (dropout(each, self.rate if self.training else 0.0) for each in (messages, sentences))
        query = (messages * messages.new_tensor(_MESSAGE_WEIGHTS)[:, None]).sum(1)
        query = query + _CORRECTION_GAIN * functional.linear(messages.flatten(1), self.correction)
        similarity = COSINE_SCALE * (query @ sentences.T).gather(1, rows) + by_cosines

        knowledge = self.knowledge(sentences)
        knowledge = knowledge.where(is_sentence[:, None], self.empty.to(knowledge.dtype))
        return _SUMMARY_GAIN * self.context(messages.flatten(1)), _SUMMARY_GAIN * knowledge, similarity.float()

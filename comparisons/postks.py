"""PostKS (Lian et al., 2019): a posterior that has seen the reply teaches a prior that has not."""

import torch
from torch import Tensor
from torch.nn import functional

from ..modeling_diffks import Reading
from ..processing_diffks import DiffKSProcessor
from ..recurrence import Linear
from ..turns import Turn
from .recurrent import ComparedModel, VariantConfig, divergence, mix


class PostKSConfig(VariantConfig):
    """
    Args:
        supervised: Teach the posterior by DiffKS's equation 19, in place of the bag-of-words loss.
        copy: Also give the decoder DiffKS's copy mechanism: with `supervised`, that paper's PostKS++.
    """

    model_type = "postks"

    copy: bool = False

    def __post_init__(self, **kwargs: object) -> None:
        if self.copy and not self.supervised:
            raise ValueError("Copying is learned from the labelled sentence: copy needs supervised.")
        super().__post_init__(**kwargs)


class PostKSModel(ComparedModel):
    """Only `learn` reads the input `reply`: `select`, and so all of inference, is the prior."""

    config_class = PostKSConfig

    def __init__(self, config: PostKSConfig) -> None:
        super().__init__(config, Linear(4 * config.encoder_size, 2 * config.encoder_size), copies=config.copy)
        if not config.supervised:
            self.bag_of_words = Linear(2 * config.encoder_size, config.vocab_size)

    def select(self, reading: Reading) -> Tensor:
        return self.match(reading.contexts, reading)

    def learn(self, reading: Reading, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        reply = reading.summaries(reading.inputs["reply"][:, 0])
        posterior = self.posterior(self.selector(torch.cat([reading.contexts, reply], dim=-1)), reading)
        learn = super().learn if self.config.supervised else self._learn_from_replies
        loss, log_probs = learn(reading, posterior, labels)
        return divergence(posterior, logits) + loss, log_probs

    def _learn_from_replies(self, reading: Reading, posterior: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """One sentence is drawn from the posterior, and must predict the reply's words both in order and as a bag."""
        if self.training:
            drawn = functional.gumbel_softmax(posterior, hard=True)
        else:
            drawn = functional.one_hot(posterior.argmax(-1), posterior.shape[1])
        knowledge, words = mix(drawn, reading), self.known(labels[:, 1:])
        bag = self.bag_of_words(knowledge).float().log_softmax(-1).gather(1, words.clamp(min=0))
        return -(bag * (words != -100)).sum(1), self.reply_log_probs(reading, self.without_words(knowledge), labels)


class PostKSProcessor(DiffKSProcessor, model=PostKSModel):
    """DiffKS's inputs, and the turn's own `reply` as a row of the table. At inference it is the empty sentence."""

    references: tuple[str, ...] = ("previous", "reply")

    def referred(self, turn: Turn) -> dict[str, list[str]]:
        return {**super().referred(turn), "reply": [turn.message["content"] or ""]}

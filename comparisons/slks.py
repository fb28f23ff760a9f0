"""SLKS (Kim, Ahn and Kim, 2020): PostKS, with one GRU that follows the dialogue and another its selections."""

from typing import Any

import torch
from torch import Tensor, nn

from ..configuration_kgd import RecurrentConfig
from ..modeling_diffks import Reading
from ..recurrence import ABSENT, Linear
from ..turns import Turn
from .postks import PostKSProcessor
from .recurrent import ComparedModel, divergence


class SLKSConfig(RecurrentConfig):
    model_type = "slks"


def _follow(cell: nn.GRUCell, steps: Tensor, exists: Tensor) -> Tensor:
    """The state after reading `(turns, steps, size)`, which lie newest first, from their old end."""
    state = steps.new_zeros(len(steps), cell.hidden_size)
    for step in reversed(range(max(1, int(exists.sum(1).amax())))):
        state = cell(steps[:, step], state).where(exists[:, step, None], state)
    return state


class SequentialSelector(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.dialogue = nn.GRUCell(2 * size, size)
        self.selections = nn.GRUCell(size, size)
        self.prior = Linear(3 * size, size, bias=False)
        self.posterior = Linear(2 * size, size, bias=False)

    def states(self, reading: Reading) -> tuple[Tensor, Tensor]:
        """Those of the dialogue and of the selections, as the turn before left them."""
        posts, replies, previous = (reading.inputs[name] for name in ("earlier_posts", "earlier_replies", "previous"))
        exchanges = torch.cat([reading.summaries(posts), reading.summaries(replies)], dim=-1)
        dialogue = _follow(self.dialogue, exchanges, replies != ABSENT)
        return dialogue, _follow(self.selections, reading.summaries(previous), previous != ABSENT)

    def before_reply(self, reading: Reading) -> Tensor:
        dialogue, selections = self.states(reading)
        return self.prior(torch.cat([dialogue, reading.contexts, selections], dim=-1))

    def after_reply(self, reading: Reading) -> Tensor:
        dialogue, selections = self.states(reading)
        post, reply = (reading.summaries(reading.inputs[name][:, 0]) for name in ("post", "reply"))
        dialogue = self.dialogue(torch.cat([post, reply], dim=-1), dialogue)
        return self.posterior(torch.cat([dialogue, selections], dim=-1))


class SLKSModel(ComparedModel):
    """Only `learn` reads the input `reply`: `select`, and so all of inference, is the prior."""

    config_class: Any = SLKSConfig

    def __init__(self, config: SLKSConfig) -> None:
        super().__init__(config, SequentialSelector(2 * config.encoder_size))

    def select(self, reading: Reading) -> Tensor:
        return self.match(self.selector.before_reply(reading), reading)

    def learn(self, reading: Reading, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        posterior = self.posterior(self.selector.after_reply(reading), reading)
        selection_loss, log_probs = super().learn(reading, posterior, labels)
        return divergence(posterior, logits) + selection_loss, log_probs


class SLKSProcessor(PostKSProcessor, model=SLKSModel):
    """PostKS's inputs, and the last `history_turns` exchanges. A post is all that was said since the reply before."""

    references = (*PostKSProcessor.references, "post", "earlier_posts", "earlier_replies")

    def referred(self, turn: Turn) -> dict[str, list[str]]:
        posts, replies = [[turn.topic]], []
        for message in turn.history:
            if message["role"] == "assistant":
                replies.append(message["content"] or "")
                posts.append([])
            else:
                posts[-1].append(message["content"] or "")
        post, *earlier = (" ".join(filter(None, said)) for said in reversed(posts))
        return {
            **super().referred(turn),
            "post": [post],
            "earlier_posts": earlier[: self.history_turns],
            "earlier_replies": replies[::-1][: self.history_turns],
        }

"""A ranker's model: any sequence classifier or a prompted T5, with a head that scores each sentence."""

import os
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING, PreTrainedConfig, T5Model, T5PreTrainedModel
from transformers.activations import ACT2FN
from transformers.modeling_outputs import Seq2SeqSequenceClassifierOutput

T5_PROMPT = "Passage: $B Question: $A Does the passage answer the question?"
"""A config's `prompt`, in which `$A` stands for the query and `$B` for the passage."""


class T5ForRanking(T5PreTrainedModel):
    """Scores a `prompt` from the state in which the decoder would write its first token: "yes" or "no".

    transformers' own classifier decodes the whole text again, for twice the cost, and has no use for a prompt.
    """

    _keys_to_ignore_on_load_unexpected: ClassVar[list[str]] = [r"lm_head\.", r"relative_attention_bias"]

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.transformer, self.classifier = T5Model(config), nn.Linear(config.d_model, 1)
        self.post_init()

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any) -> Any:
        start = torch.full_like(input_ids[:, :1], self.config.decoder_start_token_id)
        read = self.transformer(input_ids, attention_mask, decoder_input_ids=start, use_cache=False)
        return Seq2SeqSequenceClassifierOutput(
            logits=self.classifier(read.last_hidden_state[:, 0]),
            decoder_hidden_states=(read.last_hidden_state,),
            encoder_last_hidden_state=read.encoder_last_hidden_state,
        )


class SentenceHead(nn.Module):
    """Scores each sentence from the mean of its tokens' states, or `-inf` if none of it was read."""

    def __init__(self, size: int, activation: str) -> None:
        super().__init__()
        self.dense, self.activation, self.output = nn.Linear(size, size), ACT2FN[activation], nn.Linear(size, 1)

    def forward(self, states: Tensor, sentence_ids: Tensor) -> Tensor:
        members = sentence_ids[:, None] == torch.arange(1 + int(sentence_ids.max()), device=states.device)[:, None]
        means = (members / members.sum(-1, keepdim=True).clamp(min=1)).to(states.dtype) @ states
        logits = self.output(self.activation(self.dense(means)))[..., 0]
        return logits.float().masked_fill(~members.any(-1), -torch.inf)


def _pass_on_last_states(_: nn.Module, inputs: Any, output: Any) -> None:
    """A classifier returns only its encoder's `hidden_states`. Asking for those leaves hooks that cannot be pickled."""
    if output.get("hidden_states") is None and output.get("encoder_last_hidden_state") is None:
        output["hidden_states"] = (output.last_hidden_state,)


class SentenceHeadMixin:
    """Goes before any sequence classifier. Given `sentence_ids`, its logit is followed by each sentence's."""

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)  # type: ignore[call-arg]
        self.add_sentence_head()

    def add_sentence_head(self: Any) -> None:
        self.sentence_head = SentenceHead(self.config.hidden_size, self.config.sentence_head)
        self.base_model.register_forward_hook(_pass_on_last_states)

    def forward(self, input_ids: Tensor, sentence_ids: Tensor | None = None, **inputs: Any) -> Any:
        output = super().forward(input_ids, **inputs)  # type: ignore[misc]
        if sentence_ids is not None:
            states = output.hidden_states[-1] if "hidden_states" in output else output.encoder_last_hidden_state
            output.logits = torch.cat([output.logits.float(), self.sentence_head(states, sentence_ids)], dim=1)
        return output

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank_classifier, (vars(self)["config"],), vars(self)


@cache
def _with_sentence_head(classifier: type) -> type:
    """It keeps the classifier's name, so a checkpoint also loads as an ordinary cross-encoder."""
    return type(classifier.__name__, (SentenceHeadMixin, classifier), {"__module__": classifier.__module__})


def _plain_type(config: PreTrainedConfig) -> Any:
    if getattr(config, "prompt", None):
        return T5ForRanking
    if type(config) not in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise ValueError(f"A ranker is a sequence classifier, and a {config.model_type} model cannot be one.")
    return MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)]


def _classifier_type(config: PreTrainedConfig) -> Any:
    """The class of a ranker's model. A config's `sentence_head` names that head's activation, if it has one."""
    return _with_sentence_head(_plain_type(config)) if getattr(config, "sentence_head", None) else _plain_type(config)


def _blank_classifier(config: PreTrainedConfig) -> Any:
    return object.__new__(_classifier_type(config))


def load_classifier(
    name: str | os.PathLike[str], config: PreTrainedConfig, holds_head: Any, **options: Any
) -> tuple[Any, set[str]]:
    """A ranker's model in float32, and the names of the tensors that were not there to load."""
    whole = _classifier_type(config)
    stored = whole if holds_head else _plain_type(config)
    model, info = stored.from_pretrained(name, config=config, dtype=torch.float32, output_loading_info=True, **options)
    loaded = model.state_dict().keys() - info["missing_keys"]
    if stored is not whole:
        model.__class__ = whole
        model.add_sentence_head()
    return model, model.state_dict().keys() - loaded

"""GenKS (Sun, Ren and Ren, 2023): BART writes the identifier of a sentence, then a reply from that sentence."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import (
    BartForConditionalGeneration,
    GenerationConfig,
    PreTrainedConfig,
    initialization,
)
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput
from transformers.utils import can_return_tuple

from .checkpoint import (
    LORA_SCALE,
    CompleteCheckpointMixin,
    fetching_base,
    hub_access,
    hub_location,
    merge_adapter,
    naming_damage,
    read_adapter,
    require_all_weights,
    take,
)
from .configuration_kgd import WORD_OVERLAP, GenKSConfig
from .ranking import PassageRanker
from .replying import SupportChecker, overlap_support
from .rereading import SecondRanker
from .selecting import Scored

HISTORY = -1
"""In `sentence_ids`, a token of the prompt or the history. A candidate's tokens hold its number, from 0."""
NEITHER = -2
"""In `sentence_ids`, a passage's title or padding."""
RANKER_FOLDER, SECOND_RANKER_FOLDER = "ranker", "second_ranker"
HELPERS: dict[str, Any] = {RANKER_FOLDER: PassageRanker, "checker": SupportChecker}


class Pointer(nn.Linear):
    """Matches a projection of the decoder's state with each sentence's mean encoding. It starts at zero."""

    def __init__(self, size: int) -> None:
        super().__init__(size, size, bias=False)

    def reset_parameters(self) -> None:
        initialization.zeros_(self.weight)

    def forward(self, state: Tensor, encoded: Tensor, membership: Tensor) -> Tensor:  # type: ignore[override]
        """`(batch, size)`, `(batch, tokens, size)` and `(batch, candidates, tokens)` give `(batch, candidates)`."""
        weights = membership / membership.sum(-1, keepdim=True).clamp(min=1)
        means = weights.to(encoded.dtype) @ encoded
        return torch.einsum("bd,bcd->bc", super().forward(state), means) * self.in_features**-0.5


@dataclass
class GenKSOutput(Seq2SeqLMOutput):
    """BART's output, where position 0 of `logits` is the identifier, and:

    Args:
        selection_logits: `(batch, 1 + num_identifiers)`. Column 0 is no knowledge. Those not shown are `-inf`.
        reply_log_probs: `(batch, reply tokens)`, with `labels`: each token's log probability, 0 where there is none.
        turn_losses: `(batch, 2)`, with `labels`: the identifier's cross-entropy, and the sum of the reply's.
    """

    selection_logits: Tensor | None = None
    reply_log_probs: Tensor | None = None
    turn_losses: Tensor | None = None


def load_helper(role: str, checkpoint: str | os.PathLike[str], config: Any, **location: Any) -> Any:
    """The ranker or the checker: a checkpoint holds it in the subfolder of that name, or else its config names it."""
    if (name := getattr(config, role)) in (None, WORD_OVERLAP):
        return name and overlap_support
    if name != role:
        return HELPERS[role].from_pretrained(name, **hub_access(location))
    return HELPERS[role].from_pretrained(checkpoint, **_within(role, location))


def load_second_ranker(checkpoint: str | os.PathLike[str], config: Any, **location: Any) -> SecondRanker | None:
    if not getattr(config, "second_ranker", None):
        return None
    return SecondRanker.from_pretrained(checkpoint, **_within(SECOND_RANKER_FOLDER, location))


def _within(folder: str, location: Mapping[str, Any]) -> dict[str, Any]:
    return {**location, "subfolder": Path(location.get("subfolder") or "", folder).as_posix()}


class HelpedMixin(CompleteCheckpointMixin):
    """A model whose `ranker` and `checker` load, move and save with it. They are no submodules, so they never train."""

    device: torch.device
    _checker_access: Mapping[str, Any] = {}
    _location: Mapping[str, Any] = {}

    @cached_property
    def second_ranker(self) -> SecondRanker | None:
        """It is loaded when first needed, and stays in float32: T5's states overflow half precision."""
        return load_second_ranker(self.config.name_or_path, self.config, **self._location)

    @cached_property
    def checker(self) -> Any:
        """A model that quotes loads a checker that it only names when that is first needed."""
        checker = load_helper("checker", self.config.name_or_path, self.config, **self._checker_access)
        if isinstance(checker, SupportChecker):
            checker.model.to(self.device)
        return checker

    def _helper_models(self) -> dict[str, nn.Module]:
        return {role: vars(self)[role].model for role in HELPERS if hasattr(vars(self).get(role), "model")}

    def load_parts(self, checkpoint: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
        super().load_parts(checkpoint, options)
        self.ranker = load_helper(RANKER_FOLDER, checkpoint, self.config, **hub_location(options))
        self._location = hub_location(options)
        if self.config.quotes and self.config.checker != "checker":
            self._checker_access = hub_access(options)
        else:
            self.checker = load_helper("checker", checkpoint, self.config, **hub_location(options))
        is_cast = options.get("dtype", options.get("torch_dtype")) not in (None, "auto")
        for helper in self._helper_models().values():
            helper.to(self.device, self.dtype if is_cast else None)  # type: ignore[attr-defined]

    def save_parts(self, save_directory: str | os.PathLike[str], is_main_process: bool = True) -> None:
        if self.ranker and not hasattr(self.ranker, "save_pretrained"):
            raise ValueError(f"A checkpoint cannot hold a ranker of the class {type(self.ranker).__name__}.")
        super().save_parts(save_directory, is_main_process)
        if getattr(self.config, "second_ranker", None) and self.second_ranker and is_main_process:
            self.second_ranker.save_pretrained(Path(save_directory, SECOND_RANKER_FOLDER))
        for role in HELPERS:
            if role in self._helper_models():
                setattr(self.config, role, role)
                if is_main_process:
                    getattr(self, role).save_pretrained(Path(save_directory, role))
            elif getattr(self.config, role) == role:
                setattr(self.config, role, None)

    def _apply(self, change: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        for helper in self._helper_models().values():
            helper._apply(change, *args, **kwargs)
        return super()._apply(change, *args, **kwargs)  # type: ignore[misc]


def focused(sentence_ids: Tensor, chosen: Tensor) -> Tensor:
    """Which tokens are the history's, or those of each turn's `chosen` candidate."""
    return (sentence_ids == HISTORY) | ((sentence_ids == chosen[:, None]) & (chosen[:, None] >= 0))


def sequence_losses(logits: Tensor, labels: Tensor, balance_losses: bool) -> dict[str, Tensor]:
    """Cross-entropy over the one target sequence."""
    losses = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
    counted = labels != -100
    parts = (slice(0, 1), slice(1, None)) if balance_losses else (slice(None),)
    means = [losses[:, part].sum() / counted[:, part].sum().clamp(min=1) for part in parts]
    return {
        "loss": torch.stack(means).sum(),
        "reply_log_probs": -losses[:, 1:].detach(),
        "turn_losses": torch.stack([losses[:, 0], losses[:, 1:].sum(1)], dim=1),
    }


class SelectingMixin:
    """For a model that writes an identifier that was shown, and then a reply."""

    pointer: Pointer | None
    score: Callable[[Mapping[str, Any]], Scored]

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, Pointer):
            module.reset_parameters()
        else:
            super()._init_weights(module)  # type: ignore[misc]

    def _among_shown(self, logits: Tensor, state: Tensor | None, encoded: Tensor, inputs: Mapping[str, Any]) -> Tensor:
        """The identifiers' `logits`, with the pointer's and any bias, and `-inf` for what cannot be chosen."""
        membership = inputs["sentence_ids"][:, None, :] == torch.arange(logits.shape[1], device=logits.device)[:, None]
        if self.pointer is not None:
            logits = logits + self.pointer(state, encoded, membership)
        if (bias := inputs.get("candidate_bias")) is not None:
            logits = logits + bias
        shown, allowed = membership.any(-1), inputs.get("candidate_mask")
        return logits.masked_fill(~(shown if allowed is None else shown & allowed), -torch.inf)

    @torch.no_grad()
    def generate(
        self,
        input_ids: Tensor,
        *,
        sentence_ids: Tensor,
        attention_mask: Tensor | None = None,
        candidate_mask: Tensor | None = None,
        candidate_bias: Tensor | None = None,
        labels: Tensor | None = None,
        **options: Any,
    ) -> Any:
        """Writes the most likely identifier, then a reply under `GenerationMixin.generate`'s usual `options`.

        Returns `(batch, 2 + reply tokens)`: the start token, the identifier and the reply. With
        `return_dict_in_generate`, the output also holds `selection_logits`. `labels` are ignored.
        """
        if "decoder_input_ids" in options:
            raise ValueError("GenKS starts its own output. To choose the sentence, pass a candidate_mask.")
        inputs = {"input_ids": input_ids, "sentence_ids": sentence_ids, "attention_mask": attention_mask}
        inputs |= {"candidate_mask": candidate_mask, "candidate_bias": candidate_bias}
        logits, write = self.score(inputs)
        output = write(torch.arange(len(logits), device=logits.device), logits.argmax(-1), **options)
        if not isinstance(output, Tensor):
            output["selection_logits"] = logits
        return output


class GenKSModel(HelpedMixin, SelectingMixin, BartForConditionalGeneration):
    """Takes the inputs that `GenKSProcessor` makes. Its `processor`, `ranker` and `checker` load and save with it.

    Example:
        >>> model = GenKSModel.from_pretrained("runs/genks")
        >>> loss = model(**model.processor(dialogue, training=True)).loss
    """

    config: GenKSConfig
    config_class = GenKSConfig
    auto_classes: ClassVar[tuple[str, ...]] = ("AutoModel", "AutoModelForSeq2SeqLM")
    accepts_loss_kwargs = False
    can_stream = True

    def __init__(self, config: GenKSConfig) -> None:
        super().__init__(config)
        self.pointer = Pointer(config.d_model) if config.pointer else None
        self.generation_config = GenerationConfig(
            max_new_tokens=64,
            bos_token_id=config.bos_token_id,
            eos_token_id=config.eos_token_id,
            pad_token_id=config.pad_token_id,
            decoder_start_token_id=config.decoder_start_token_id,
        )
        self.post_init()

    @classmethod
    def from_backbone(cls, name: str | os.PathLike[str], identifier_ids: range, **settings: Any) -> "GenKSModel":
        """An untrained GenKS on a pretrained BART.

        Args:
            name: The BART's folder or Hub id.
            identifier_ids: Those of the processor that it will be trained with.
            **settings: For `GenKSConfig`, such as `pointer=False`.

        Example:
            >>> processor = GenKSProcessor.from_backbone("facebook/bart-base")
            >>> model = GenKSModel.from_backbone("facebook/bart-base", processor.identifier_ids)
        """
        bart = BartForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
        bart.resize_token_embeddings(identifier_ids.stop, mean_resizing=False)
        with torch.no_grad():
            embeddings = bart.get_input_embeddings().weight
            known = embeddings[: identifier_ids.start]
            noise = torch.randn(len(identifier_ids), known.shape[1])
            embeddings[identifier_ids.start :] = known.mean(0) + known.std(0) * noise
        inherited = {name: getattr(bart.config, name) for name in type(bart.config).__annotations__}
        layout = {"first_identifier_id": identifier_ids.start, "num_identifiers": len(identifier_ids) - 1}
        model = cls(GenKSConfig(**{**inherited, **layout, "forced_eos_token_id": None, **settings}))
        model.load_state_dict({**model.state_dict(), **bart.state_dict()})
        return model.eval()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        """An adapter checkpoint is merged with its base, so it loads, and is saved again, as an ordinary model."""
        name, location = pretrained_model_name_or_path, hub_location(kwargs)
        config = kwargs.get("config")
        if not isinstance(config, PreTrainedConfig):
            config = GenKSConfig.from_pretrained(config or name, **location)
        if not config.adapter_base:
            return super().from_pretrained(name, *args, **kwargs)
        config = copy.deepcopy(config)
        scale = vars(config).pop("adapter_scale", LORA_SCALE)
        with naming_damage(name):
            weights = cls._merged_weights(config, read_adapter(name, **location), scale, hub_access(kwargs))
        config.update({key: kwargs.pop(key) for key in kwargs.keys() & config.to_dict().keys() - {"dtype"}})
        config.adapter_base = None
        kwargs.setdefault("generation_config", GenerationConfig.from_pretrained(name, **location))
        loaded = super().from_pretrained(None, *args, **{**kwargs, "config": config, "state_dict": weights})
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.name_or_path = model.config.name_or_path = os.fspath(name)
        model.load_parts(name, kwargs)
        return loaded

    @classmethod
    @torch.no_grad()
    def _merged_weights(
        cls, config: GenKSConfig, adapter: dict[str, Tensor], scale: float, access: Any
    ) -> dict[str, Tensor]:
        with fetching_base(name := str(config.adapter_base)):
            is_genks = GenKSConfig.get_config_dict(name, **access)[0].get("model_type") == config.model_type
            base, info = (cls if is_genks else BartForConditionalGeneration).from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, **access
            )
        require_all_weights(name, info)
        base.pointer = None
        base.resize_token_embeddings(config.vocab_size, mean_resizing=False)
        base.get_input_embeddings().weight[config.first_identifier_id :] = take(adapter, "identifier_embeddings.weight")
        merge_adapter(base, adapter, scale)
        return base.state_dict() | ({"pointer.weight": take(adapter, "pointer.weight")} if config.pointer else {})

    @property
    def identifier_rows(self) -> slice:
        """The identifiers' place in the vocabulary."""
        first = self.config.first_identifier_id
        return slice(first, first + 1 + self.config.num_identifiers)

    def _select(self, encoded: Tensor, attention_mask: Tensor, inputs: Mapping[str, Any]) -> Tensor:
        """The decoder's first step, which sees the whole input and can write only an identifier that was shown."""
        start = torch.full_like(inputs["sentence_ids"][:, :1], self.config.decoder_start_token_id)
        state = self.model.decoder(
            input_ids=start, encoder_hidden_states=encoded, encoder_attention_mask=attention_mask, use_cache=False
        ).last_hidden_state[:, 0]
        rows, head = self.identifier_rows, self.lm_head
        is_plain = type(head) is nn.Linear and not head._forward_hooks  # Then the words' rows need not be read.
        logits = functional.linear(state, head.weight[rows]) if is_plain else head(state)[:, rows]
        return self._among_shown((logits + self.final_logits_bias[:, rows]).float(), state, encoded, inputs)

    def _reply_context(
        self, encoded: Tensor, attention_mask: Tensor, sentence_ids: Tensor, identifiers: Tensor
    ) -> dict[str, Any]:
        """What the reply attends to. With `focus`, only the history's and the chosen sentence's states are kept."""
        if self.config.focus:
            kept = focused(sentence_ids, identifiers - self.config.first_identifier_id)
            order = kept.long().argsort(dim=1, descending=True, stable=True)[:, : int(kept.sum(1).max())]
            encoded, attention_mask = encoded.take_along_dim(order[..., None], dim=1), kept.gather(1, order).long()
        return {"encoder_outputs": BaseModelOutput(last_hidden_state=encoded), "attention_mask": attention_mask}

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        sentence_ids: Tensor | None = None,
        candidate_mask: Tensor | None = None,
        labels: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: BaseModelOutput | None = None,
        candidate_bias: Tensor | None = None,
        **kwargs: Any,
    ) -> GenKSOutput | Seq2SeqLMOutput:
        """Scores the candidates and, given `labels` or `decoder_input_ids`, the reply.

        Args:
            input_ids: `(batch, tokens)`, the dialogue and then the passages.
            sentence_ids: `(batch, tokens)`, the candidate that each token belongs to, or `HISTORY` or `NEITHER`.
                Without it the call is one of `generate`'s reply steps.
            candidate_mask: `(batch, 1 + num_identifiers)`, the candidates that may be chosen. All shown by default.
            labels: `(batch, 1 + reply tokens)`, the identifier and then the reply, padded with -100.
            candidate_bias: `(batch, 1 + num_identifiers)`, added to the candidates' logits: the ranker's prior.
        """
        if sentence_ids is None:
            if encoder_outputs is None or labels is not None:
                raise ValueError("GenKS needs `sentence_ids`: make its inputs with GenKSProcessor.")
            step = super().forward(
                attention_mask=attention_mask,
                decoder_input_ids=decoder_input_ids,
                decoder_attention_mask=decoder_attention_mask,
                encoder_outputs=encoder_outputs,
                **kwargs,
            )
            step.logits[..., self.identifier_rows] = -torch.inf
            return step

        attention_mask = torch.ones_like(sentence_ids) if attention_mask is None else attention_mask
        kwargs |= {"use_cache": False, "return_dict": True}
        if encoder_outputs is None:
            encoder_outputs = self.model.encoder(input_ids=input_ids, attention_mask=attention_mask, **kwargs)
        encoded = encoder_outputs[0]
        shown = {"sentence_ids": sentence_ids, "candidate_mask": candidate_mask, "candidate_bias": candidate_bias}
        # The paper's model selects and writes from the same states, so one pass of its decoder serves for both.
        is_one_pass = not (self.config.focus or self.pointer) and decoder_input_ids is decoder_attention_mask is None

        if decoder_input_ids is None and labels is not None:
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        fields: dict[str, Any] = {}
        if decoder_input_ids is not None and decoder_input_ids.shape[1] > 1:
            context = self._reply_context(encoded, attention_mask, sentence_ids, decoder_input_ids[:, 1])
            fields |= super().forward(
                decoder_input_ids=decoder_input_ids, decoder_attention_mask=decoder_attention_mask, **context, **kwargs
            )
        if fields and is_one_pass:
            first = fields["logits"][:, 0, self.identifier_rows].float()
            selection_logits = self._among_shown(first, None, encoded, shown)
        else:
            selection_logits = self._select(encoded, attention_mask, shown)
        padding = (self.identifier_rows.start, self.config.vocab_size - self.identifier_rows.stop)
        logits = functional.pad(selection_logits, padding, value=-torch.inf)[:, None]
        if fields:
            logits = torch.cat([logits, fields["logits"][:, 1:].float()], dim=1)
            logits[:, 1:, self.identifier_rows] = -torch.inf
        if labels is not None:
            fields |= sequence_losses(logits, labels, self.config.balance_losses)
        fields |= {f"encoder_{name}": value for name, value in encoder_outputs.items()}
        return GenKSOutput(**{**fields, "logits": logits, "selection_logits": selection_logits})

    def score(self, inputs: Mapping[str, Any]) -> Scored:
        """Scores the candidates, and keeps the encoder's states for writing."""
        input_ids, sentence_ids, mask = inputs["input_ids"], inputs["sentence_ids"], inputs.get("attention_mask")
        mask = torch.ones_like(sentence_ids) if mask is None else mask
        encoded = self.model.encoder(input_ids=input_ids, attention_mask=mask).last_hidden_state

        def write(turns: Tensor, chosen: Tensor, **options: Any) -> Any:
            identifiers = chosen + self.config.first_identifier_id
            context = self._reply_context(encoded[turns], mask[turns], sentence_ids[turns], identifiers)
            return self._write(input_ids[turns], identifiers, **context, **options)

        return Scored(self._select(encoded, mask, inputs), write)

    def _write(self, input_ids: Tensor, identifiers: Tensor, **options: Any) -> Any:
        prefix = torch.stack([torch.full_like(identifiers, self.config.decoder_start_token_id), identifiers], dim=1)
        settings = options.get("generation_config")
        if "max_length" in options or (settings and settings.max_length and not settings.max_new_tokens):
            options.setdefault("max_new_tokens", None)
        return BartForConditionalGeneration.generate(self, input_ids, decoder_input_ids=prefix, **options)

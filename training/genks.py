"""Trains GenKS."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, Features, List, Value
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedConfig

from .. import resolve
from ..configuration_kgd import GenKSConfig
from ..modeling_genks import RANKER_FOLDER, GenKSModel, Pointer, load_ranker
from ..processing_kgd import GenKSProcessor
from ..ranking_kgd import PassageRanker
from .arguments import BackboneArguments, option, parse
from .lora import Adapter, TrainableIdentifiers, adapter_to_continue, with_lora
from .run import Run, dropout_settings
from .trainer import Batch, Measured, TurnTrainer

_DEFAULTS = {"learning_rate": None, "train_sampling_strategy": "group_by_length", "metric_for_best_model": "loss"}
_DEMONSTRATION = {
    "output_dir": "runs/demo-genks",
    "lora_rank": 16,
    "dropout": 0.0,
    "learning_rate": 1e-3,
    "per_device_train_batch_size": 4,
    "num_train_epochs": 6,
    "top_passages": 2,
    "eval_strategy": "no",
    "save_strategy": "no",
}
_FEATURES = Features(
    {**dict.fromkeys(["input_ids", "sentence_ids", "labels"], List(Value("int32"))), "length": Value("int32")}
)
_RARE = 0.02
_MODEL_SETTINGS = ("pointer", "focus", "balance_losses")
_PROCESSOR_SETTINGS = (
    "task",
    "hyperlinks",
    "top_passages",
    "max_passage_sentences",
    "max_length",
    "max_history_tokens",
    "max_sentence_tokens",
    "max_reply_tokens",
    "max_title_tokens",
)


@dataclass
class GenKSArguments(BackboneArguments):
    model_name_or_path: str = option(
        "facebook/bart-base",
        "A BART; or `starter` or a GenKS checkpoint, which keeps its settings unless flags change them.",
    )
    ranker: str | None = option(None, "A passage ranker to save with the model, such as run_ranker.py's output.")
    task: str = field(
        default="joint",
        metadata={"choices": ["joint", "selection", "reply"], "help": "Both, selection only, or no knowledge."},
    )
    hyperlinks: bool = option(True, "Link earlier replies to the sentences they used.")
    top_passages: int = option(1, "How many passages the model is shown.")
    pointer: bool = option(True, "Score identifiers by their sentences' encodings too. Not in the paper.")
    focus: bool = option(True, "Let the reply attend only to the history and its sentence. Not in the paper.")
    balance_losses: bool = option(True, "Weigh the identifier like the whole reply. Not in the paper.")
    max_length: int = option(1024, "The most tokens in an input.")
    max_history_tokens: int = option(256, "The history is cut to this many tokens, from its old end.")
    max_sentence_tokens: int = option(64, "The model sees this many tokens of a sentence.")
    max_reply_tokens: int = option(64, "Replies are cut to this many tokens.")
    max_title_tokens: int = option(24, "Titles and the topic are cut to this many tokens.")


def train_genks(argv: Sequence[str] | None = None) -> Path:
    arguments, training, settings = parse(GenKSArguments, argv, _DEFAULTS, _DEMONSTRATION)
    run = Run("run_genks.py", arguments, training, settings)
    model, processor, adapter = _load(arguments, settings)
    train, validation = run.examples(processor.training_examples, _FEATURES, Run.NO_TARGET)
    if _opens_like_declining(train, model.config):
        model.config.declining_token_ids = None

    def save(trained: GenKSModel, output: Path) -> None:
        if identifiers:
            identifiers.merge()
        processor.save_pretrained(output)
        trained.save_pretrained(output)

    identifiers = TrainableIdentifiers(model) if arguments.lora_rank else None
    trainable = with_lora(model, arguments.lora_rank, adapter, modules_to_save=["identifier_embeddings", "pointer"])
    trainer = _GenKSTrainer(
        trainable,
        training,
        processor.collate,
        train,
        validation,
        processing_class=processor,
        adapter_base=adapter.base if adapter else arguments.model_name_or_path,
    )
    return run.train(trainer, save)


def _opens_like_declining(examples: Dataset, config: GenKSConfig) -> bool:
    """Where replies that cite say "I think", a reply that opens with "I" must no longer be replaced by a quote."""
    if not config.declining_token_ids:
        return False
    openings = [labels[1] for labels in examples["labels"] if labels[0] > config.first_identifier_id and labels[1:]]
    return sum(token in config.declining_token_ids for token in openings) > _RARE * len(openings)


class _GenKSTrainer(TurnTrainer):
    @property
    def loss_parts(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("selection loss", "reply loss") if self.model.config.balance_losses else ("loss",)

    def _in_parts(self, selection_and_reply: Tensor) -> Tensor:
        return selection_and_reply if self.model.config.balance_losses else selection_and_reply.sum(1, keepdim=True)

    def count(self, labels: Tensor) -> Tensor:
        counted = labels != -100
        return self._in_parts(torch.stack([counted[:, 0], counted[:, 1:].sum(1)], dim=1))

    def measure(self, model: nn.Module, inputs: Batch) -> Measured:
        labels = inputs["labels"]
        if self.is_fsdp_enabled and labels.shape[1] == 1:  # Every process must gather the decoder's weights as often.
            labels = nn.functional.pad(labels, (0, 1), value=-100)
        output = model(**{**inputs, "labels": labels})
        right = output.selection_logits.argmax(-1) + self.model.config.first_identifier_id == labels[:, 0]
        return Measured(self._in_parts(output.turn_losses), {"accuracy_in_gold_passage": right})


def _load(arguments: GenKSArguments, given: dict[str, Any]) -> tuple[GenKSModel, GenKSProcessor, Adapter | None]:
    """The model and its processor. To go on training an adapter with LoRA, the model is that adapter's base."""
    name = resolve(arguments.model_name_or_path)
    config = _config(name)
    is_genks = isinstance(config, GenKSConfig)
    values = {**vars(arguments), "max_passage_sentences": arguments.max_passage_sentences or None}
    values = {key: value for key, value in values.items() if key in given or not is_genks}
    for_processor = {key: values[key] for key in _PROCESSOR_SETTINGS if key in values}
    choices = {key: values[key] if key in values else getattr(config, key) for key in _MODEL_SETTINGS}
    processor = (GenKSProcessor.from_pretrained if is_genks else GenKSProcessor.from_backbone)(name, **for_processor)
    if processor.max_length > config.max_position_embeddings:
        raise ValueError(f"--max_length is {processor.max_length}, and {name} reads {config.max_position_embeddings}.")

    adapter = adapter_to_continue(name, config, arguments.lora_rank)
    model = _model(adapter.base if adapter else name, processor, choices | dropout_settings(config, arguments.dropout))
    vars(arguments).update({key: getattr(processor, key) for key in _PROCESSOR_SETTINGS} | choices)  # For the card.
    model.config.training_history = getattr(config, "training_history", None)
    model.config.declining_token_ids = getattr(config, "declining_token_ids", None)
    model.generation_config.max_new_tokens = processor.max_reply_tokens
    if arguments.ranker:
        model.ranker = PassageRanker.from_pretrained(resolve(arguments.ranker, RANKER_FOLDER))
    elif adapter:
        model.ranker = load_ranker(name, config)
    return model, processor, adapter


def _config(name: str | os.PathLike[str]) -> PreTrainedConfig:
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type not in ("bart", "genks"):
        raise ValueError(f"GenKS is trained from a BART or a GenKS checkpoint, and {name} is a {config.model_type}.")
    return config


def _model(name: str | os.PathLike[str], processor: GenKSProcessor, settings: dict[str, Any]) -> GenKSModel:
    if not isinstance(config := _config(name), GenKSConfig):
        return GenKSModel.from_backbone(name, processor.identifier_ids, **settings)
    config.update({**settings, "pointer": config.pointer})
    model = GenKSModel.from_pretrained(name, config=config)
    if settings["pointer"] != config.pointer:
        model.config.pointer, model.pointer = (
            settings["pointer"],
            Pointer(config.d_model) if settings["pointer"] else None,
        )
    return model

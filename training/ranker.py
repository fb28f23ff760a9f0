"""Trains GenKS's passage ranker, by contrasting each turn's gold passage with its other passages."""

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, Features, List, Value
from peft import PeftModel
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoTokenizer,
    PreTrainedModel,
    T5ForConditionalGeneration,
    TrainingArguments,
)
from transformers.trainer_utils import TrainOutput

from .. import resolve
from ..calibrating import LEAST_TURNS, fit_calibration, stock_calibration
from ..configuration_kgd import DialogueConfigMixin, migrate_ranker
from ..dialogue import validate_dialogue
from ..modeling_genks import RANKER_FOLDER
from ..modeling_ranker import T5_PROMPT, load_classifier
from ..processing_genks import GenKSProcessor
from ..processing_kgd import pad, require_positive
from ..ranking import PassageRanker, sentence_starts
from ..turns import Passage, Turn, all_turns, cut_passages, passage_text, sentence_key
from .arguments import BackboneArguments, option, parse
from .lora import Adapter, starting_adapter, with_lora
from .run import Run, dropout_settings
from .trainer import Batch, Measured, TurnTrainer, say

_DEFAULTS = {
    "learning_rate": None,
    "per_device_train_batch_size": 4,
    "per_device_eval_batch_size": 1,
    "train_sampling_strategy": "group_by_length",
    "metric_for_best_model": "recall@1",
}
_FEATURES = Features(
    {
        "query": Value("string"),
        "passages": List(Value("string")),
        "labels": List(Value("int8")),
        "starts": List(List(Value("int32"))),
        "needed": List(List(Value("int8"))),
        "length": Value("int32"),
    }
)
_DEMONSTRATION = {"output_dir": "runs/demo-ranker", "lora_rank": 16, "dropout": 0.0, "num_train_epochs": 1}
_MOST_FITTED_TURNS = 2_000
_ALWAYS_FIT = 10
"""Within GenKS's default limits, a passage of up to this many sentences is never cut further."""

Passages = Callable[[Turn], Sequence[Passage]]


@dataclass
class RankerArguments(BackboneArguments):
    model_name_or_path: str = option(
        "distilbert/distilbert-base-uncased", "Any encoder or T5, a reranker or `starter`."
    )
    genks: str | None = option(None, "The GenKS checkpoint, or its BART, whose passages the ranker will be served.")
    negatives: int = option(7, "How many of a turn's other passages are drawn in each epoch. Validation uses all.")
    max_history_tokens: int = option(128, "The ranker reads this many tokens of the topic and the newest messages.")
    max_reply_words: int = option(64, "Of those, an earlier reply gives only this many words, from its end.")
    scores_sentences: bool = option(True, "Learn a head that scores each sentence too. Not in the paper.")
    calibrate: bool = option(True, "Learn when no passage answers, and then fit a calibration. Not in the paper.")


def train_ranker(argv: Sequence[str] | None = None) -> Path:
    """Runs `kgd train ranker`.

    Args:
        argv: Its flags. By default, the program's own.

    Returns:
        The output folder.

    Example:
        >>> train_ranker(["--dataset_name", "data/mine", "--output_dir", "runs/ranker"])
    """
    arguments, training, settings = parse(RankerArguments, argv, _DEFAULTS, _DEMONSTRATION)
    require_positive(negatives=arguments.negatives, max_history_tokens=arguments.max_history_tokens)
    run = Run("run_ranker.py", arguments, training, settings)
    passages = _served_passages(arguments, settings)
    ranker, adapter = _load(arguments, settings)
    if settings.get("max_history_tokens", 0) > (most := ranker.max_length // 2):
        raise ValueError(
            f"--max_history_tokens is {arguments.max_history_tokens}, and this ranker has room for {most}."
        )
    options = {name: getattr(arguments, name) for name in ("negatives", "calibrate", "lora_rank")}
    return run.train(RankerTrainer(ranker, passages=passages, adapter=adapter, **options, **run.trainer_arguments))


def _short_passages(turn: Turn, max_sentences: int = 8) -> list[Passage]:
    return cut_passages(turn.pool, max_sentences)


def _served_passages(arguments: RankerArguments, given: Mapping[str, Any]) -> Passages:
    """GenKS halves a passage until it fits, by its own tokenizer and limits."""
    if not arguments.genks and 0 < arguments.max_passage_sentences <= _ALWAYS_FIT:
        return partial(_short_passages, max_sentences=arguments.max_passage_sentences)
    name = resolve(arguments.genks or "facebook/bart-base")
    size: dict[str, Any] = {"max_passage_sentences": arguments.max_passage_sentences or None}
    if not isinstance(AutoConfig.from_pretrained(name, trust_remote_code=False), DialogueConfigMixin):
        return GenKSProcessor.from_backbone(name, **size).passages
    processor = GenKSProcessor.from_pretrained(name, **(size if "max_passage_sentences" in given else {}))
    arguments.max_passage_sentences = processor.max_passage_sentences or 0  # For the card.
    return processor.passages


def _load(arguments: RankerArguments, given: Mapping[str, Any]) -> tuple[PassageRanker, Adapter]:
    """To go on training an adapter with LoRA, the ranker is that adapter's base."""
    name = resolve(arguments.model_name_or_path, RANKER_FOLDER)
    config = AutoConfig.from_pretrained(name, num_labels=1, trust_remote_code=False)
    config.update({"max_history_tokens": arguments.max_history_tokens, **dropout_settings(config, arguments.dropout)})
    config.update({"max_reply_words": arguments.max_reply_words} if "max_reply_words" in given else {})
    migrated = migrate_ranker(config)
    if starts_prompted := config.architectures == [T5ForConditionalGeneration.__name__]:
        config.prompt = T5_PROMPT
    head = getattr(config, "sentence_head", None)
    config.sentence_head = head or "tanh" if arguments.scores_sentences else None
    config.calibration = getattr(config, "calibration", None) if arguments.calibrate else None
    adapter = starting_adapter(name, config, arguments.lora_rank)
    base, _ = (vars(config).pop(key, None) for key in ("adapter_base", "adapter_scale"))
    model, missing = load_classifier(
        base or name, config, head and not (base or migrated), ignore_mismatched_sizes=True
    )
    if base or migrated:  # All that LoRA does not train further is as the ranker has it.
        weights = PassageRanker.from_pretrained(name).model.state_dict()
        model.load_state_dict({key: weights[key] for key in weights if key in missing or not adapter.tensors}, False)
    inner = f"{model.base_model_prefix}."
    new_layers = {key.rpartition(".")[0] if key.startswith(inner) else key.partition(".")[0] for key in missing}
    ranker = PassageRanker(model, AutoTokenizer.from_pretrained(base or name, trust_remote_code=False))
    if starts_prompted:
        _answer_yes_or_no(ranker, str(name))
    return ranker, adapter._replace(new_layers=sorted(new_layers))


def _answer_yes_or_no(ranker: PassageRanker, backbone: str) -> None:
    """The score starts as the T5's own logit for "yes", less that for "no"."""
    t5 = T5ForConditionalGeneration.from_pretrained(backbone)
    yes, no = (t5.lm_head.weight[ranker.tokenizer.encode(word)[0]] for word in ("yes", "no"))
    scale = t5.config.d_model**-0.5 if t5.config.scale_decoder_outputs else 1
    ranker.model.classifier.load_state_dict({"weight": scale * (yes - no)[None], "bias": torch.zeros(1)})


def _examples(
    turns: Sequence[Turn], served: Passages, calibrate: bool, query_of: Callable[[Turn], str]
) -> list[dict[str, Any]]:
    examples = []
    for turn in turns:
        gold, passages = turn.gold(), served(turn)
        gold |= {sentence_key(entry["sentence"]) for entry in turn.message["citations"] or []}
        needed = [[int(sentence_key(sentence.text) in gold) for sentence in passage] for passage in passages]
        labels = list(map(max, needed))
        if (labels and (any(labels) or not gold)) if calibrate else (any(labels) and not all(labels)):
            query, texts = query_of(turn), [passage_text(passage) for passage in passages]
            length = len(query) // 4 + sum(map(len, texts)) // len(texts)
            columns = {"passages": texts, "labels": labels, "starts": list(map(sentence_starts, passages))}
            examples.append({"query": query, **columns, "needed": needed, "length": length})
    return examples


def _draw_passages(batch: Mapping[str, list[Any]], negatives: int, seed: object) -> dict[str, list[Any]]:
    """Keeps one gold passage and some others, by the `seed` and the turn alone, so a resumed run draws the same."""
    if "passages" not in batch:
        return dict(batch)
    drawn = []
    for query, labels in zip(batch["query"], batch["labels"], strict=True):
        order = random.Random(f"{seed} {query}").sample(range(len(labels)), len(labels))
        gold, others = [index for index in order if labels[index]], [index for index in order if not labels[index]]
        drawn.append(gold[:1] + others[:negatives])
    return dict(batch) | {
        name: [[row[index] for index in kept] for row, kept in zip(batch[name], drawn, strict=True)]
        for name in ("passages", "labels", "starts", "needed")
    }


def _collate(ranker: PassageRanker, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
    """One row of `labels` a turn, and one row of the other tensors a passage."""
    queries = [example["query"] for example in examples for _ in example["passages"]]
    passages = [passage for example in examples for passage in example["passages"]]
    labels = {"labels": pad([example["labels"] for example in examples], -100)}
    if not ranker.scores_sentences:
        return {**labels, **ranker.encode(queries, passages)}
    starts, needed = ([row for example in examples for row in example[name]] for name in ("starts", "needed"))
    return {**labels, "needed": pad(needed, 0), **ranker.encode(queries, passages, starts)}


class RankerTrainer(TurnTrainer):
    """Trains a passage ranker on dialogues: each turn's gold passage competes with others of its pool.

    Args:
        model: It is trained in place, and saved with its tokenizer.
        args: `transformers.TrainingArguments`. A batch is a number of turns.
        train_dataset: Dialogues, one a row.
        eval_dataset: Dialogues, for `loss`, `recall@1`, `recall@2` and `recall@5` over all of a turn's passages.
        passages: The `passages` of the `GenKSProcessor` that the ranker will serve. By default, a default one's.
        negatives: How many other passages are drawn for a turn in each epoch.
        calibrate: Also learn from turns that use no knowledge, so that a score below 0 means no; and after
            training, fit the ranker's calibration on `eval_dataset`.
        **kwargs: As for `GenKSTrainer`, with `lora_rank`.

    Example:
        >>> chat = kgd.load()
        >>> args = TrainingArguments("runs/ranker")
        >>> RankerTrainer(chat.model.ranker, args, dialogues, passages=chat.processor.passages).train()
    """

    features = _FEATURES
    why_skipped = "they have no gold sentence in their pool, or no other passage to contrast it with"

    def __init__(
        self,
        model: PassageRanker,
        args: TrainingArguments | None = None,
        train_dataset: Dataset | None = None,
        eval_dataset: Dataset | None = None,
        passages: Passages = _short_passages,
        negatives: int = 7,
        calibrate: bool = True,
        **kwargs: Any,
    ) -> None:
        require_positive(negatives=negatives)
        self.ranker, self.calibrate = model, calibrate
        encode = partial(_examples, served=passages, calibrate=self.calibrate, query_of=model.query)
        collate = partial(_collate, model)
        super().__init__(
            model.model, args, train_dataset, eval_dataset, encode, collate, processing_class=model.tokenizer, **kwargs
        )
        if self.train_dataset:
            self.train_dataset.set_transform(
                lambda batch: _draw_passages(batch, negatives, (self.args.seed, int(self.state.epoch or 0)))
            )

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        output = super().train(*args, **kwargs)
        ranker = copy.copy(self.ranker)
        ranker.model = self.model  # Under FSDP, only the wrapper can be called.
        if not self.calibrate:
            self.ranker.calibration = None
            return output
        if not (ranker.calibration and ranker.calibration.is_fitted):
            ranker.calibration = stock_calibration(ranker)
        if len(turns := self._held_out_turns()) >= LEAST_TURNS:
            say(self.args, f"Fitting the calibration on {len(turns)} validation turns.")
            ranker.calibration = fit_calibration(ranker, turns)
        self.ranker.calibration = ranker.calibration
        return output

    def _held_out_turns(self) -> list[Turn]:
        dialogues = self._eval_dialogues.shuffle(self.args.seed) if self._eval_dialogues else ()
        first = -1 if self._last_turn_only else 0
        turns = (turn for dialogue in dialogues for turn in list(all_turns(validate_dialogue(dialogue)))[first:])
        return list(islice((turn for turn in turns if turn.pool and turn.label()), _MOST_FITTED_TURNS))

    def add_lora(self, model: PreTrainedModel) -> PeftModel:
        new_layers = {*self.adapter.new_layers, *["sentence_head"] * self.ranker.scores_sentences}
        return with_lora(model, self.lora_rank, self.adapter, task_type="SEQ_CLS", modules_to_save=sorted(new_layers))

    def measure(self, model: nn.Module, inputs: Batch) -> Measured:
        labels = inputs["labels"]
        tokens = {name: value for name, value in inputs.items() if name not in ("labels", "needed")}
        # Several processes must each make the same number of passes.
        logits = self.ranker.logits(tokens, model) if self.args.world_size == 1 else model(**tokens).logits.float()
        scores = logits.new_full(labels.shape, -torch.inf).masked_scatter(labels != -100, logits[:, 0])
        sentence_losses = _sentence_losses(logits[:, 1:], inputs["needed"], labels) if "needed" in inputs else 0
        if self.calibrate:
            # One more passage, which always scores 0 and is the gold when no other is.
            scores = nn.functional.pad(scores, (0, 1))
            labels = torch.cat([labels, (labels != 1).all(-1, keepdim=True).long()], dim=-1)
        losses = scores.logsumexp(-1) - scores.masked_fill(labels != 1, -torch.inf).logsumexp(-1)
        losses = losses + sentence_losses
        return Measured(losses[:, None], {f"recall@{k}": _gold_rank(scores, labels) < k for k in (1, 2, 5)})


def _sentence_losses(logits: Tensor, needed: Tensor, labels: Tensor) -> Tensor:
    """For each turn, the cross-entropy within its gold passages against an even spread over the sentences needed."""
    targets = needed[:, : logits.shape[1]] * logits.isfinite()
    log_probs = logits.clamp(min=torch.finfo(logits.dtype).min / 2).log_softmax(-1)
    losses = -(log_probs * targets).sum(-1) / targets.sum(-1).clamp(min=1)
    by_turn = losses.new_zeros(labels.shape).masked_scatter(labels != -100, losses)
    return by_turn.sum(-1) / (labels == 1).sum(-1).clamp(min=1)


def _gold_rank(scores: Tensor, labels: Tensor) -> Tensor:
    """How many other passages score at least as high as the best gold one."""
    best = scores.masked_fill(labels != 1, -torch.inf).amax(-1, keepdim=True)
    return ((scores >= best) & (labels == 0)).sum(-1)

"""Trains GenKS's passage ranker, by contrasting each turn's gold passage with its other passages."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Features, List, Value
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from .. import resolve
from ..adapter_kgd import merge_adapter, read_adapter
from ..inputs_kgd import pad, require_positive
from ..modeling_genks import RANKER_FOLDER
from ..overlap_kgd import sentence_key
from ..ranking_kgd import PassageRanker, Vote, ranker_query
from ..turns_kgd import Turn, cut_passages, passage_text
from .arguments import BackboneArguments, option, parse
from .lora import Adapter, adapter_to_continue, with_lora
from .run import Run, dropout_settings
from .trainer import Batch, Measured, TurnTrainer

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
        "length": Value("int32"),
    }
)
_DEMONSTRATION = {"output_dir": "runs/demo-ranker", "lora_rank": 16, "dropout": 0.0, "num_train_epochs": 1}


@dataclass
class RankerArguments(BackboneArguments):
    model_name_or_path: str = option("distilbert/distilbert-base-uncased", "An encoder, a cross-encoder or `starter`.")
    negatives: int = option(7, "How many of a turn's other passages are drawn in each epoch. Validation uses all.")
    max_history_tokens: int = option(128, "The ranker reads this many tokens of the topic and the newest messages.")
    calibrate: bool = option(False, "Also learn from turns that use no knowledge, so that a score below 0 means no.")
    vote: list[float] | None = option(
        None, "Give the ranker a say in GenKS's selection: PASSAGE SENTENCE REPEAT BIAS. It implies --calibrate."
    )


def train_ranker(argv: Sequence[str] | None = None) -> Path:
    arguments, training, settings = parse(RankerArguments, argv, _DEFAULTS, _DEMONSTRATION)
    require_positive(negatives=arguments.negatives, max_history_tokens=arguments.max_history_tokens)
    run = Run("run_ranker.py", arguments, training, settings)
    ranker, adapter, new_layers = _load(arguments)
    calibrate = arguments.calibrate or ranker.vote is not None
    train, validation = run.examples(
        partial(_examples, max_sentences=arguments.max_passage_sentences or None, calibrate=calibrate),
        _FEATURES,
        "they have no gold sentence in their pool, or no other passage to contrast it with",
    )
    trainer = _RankerTrainer(
        with_lora(ranker.model, arguments.lora_rank, adapter, task_type="SEQ_CLS", modules_to_save=new_layers),
        training,
        partial(_collate, ranker),
        train,
        validation,
        processing_class=ranker.tokenizer,
        adapter_base=adapter.base if adapter else arguments.model_name_or_path,
    )
    trainer.calibrate = calibrate
    trainer.train_dataset = trainer.train_dataset.with_transform(
        lambda batch: _draw_passages(batch, arguments.negatives, (training.seed, int(trainer.state.epoch or 0)))
    )
    return run.train(trainer, lambda trained, output: PassageRanker(trained, ranker.tokenizer).save_pretrained(output))


def _load(arguments: RankerArguments) -> tuple[PassageRanker, Adapter | None, list[str]]:
    """The ranker, or the base of an adapter to go on training; that adapter; and the layers that start at random."""
    name = resolve(arguments.model_name_or_path, RANKER_FOLDER)
    config = AutoConfig.from_pretrained(name, num_labels=1, trust_remote_code=False)
    config.update({"max_history_tokens": arguments.max_history_tokens, **dropout_settings(config, arguments.dropout)})
    if arguments.vote:
        if len(arguments.vote) != len(Vote._fields):
            raise ValueError(f"--vote takes {len(Vote._fields)} numbers: {', '.join(Vote._fields)}.")
        config.vote = arguments.vote
    adapter = adapter_to_continue(name, config, arguments.lora_rank)
    base = vars(config).pop("adapter_base", None)
    model, info = AutoModelForSequenceClassification.from_pretrained(
        base or name, config=config, ignore_mismatched_sizes=True, output_loading_info=True
    )
    new_layers = sorted({key.rpartition(".")[0] for key in info["missing_keys"]})
    if base and not adapter:
        merge_adapter(model, read_adapter(name))
    return PassageRanker(model, AutoTokenizer.from_pretrained(base or name)), adapter, new_layers


def _examples(turns: Sequence[Turn], max_sentences: int | None, calibrate: bool) -> list[dict[str, Any]]:
    examples = []
    for turn in turns:
        gold, passages = turn.gold(), cut_passages(turn.pool, max_sentences)
        labels = [int(any(sentence_key(sentence.text) in gold for sentence in passage)) for passage in passages]
        if (labels and (any(labels) or not gold)) if calibrate else (any(labels) and not all(labels)):
            query, texts = ranker_query(turn), [passage_text(passage) for passage in passages]
            length = len(query) // 4 + sum(map(len, texts)) // len(texts)
            examples.append({"query": query, "passages": texts, "labels": labels, "length": length})
    return examples


def _draw_passages(batch: Mapping[str, list[Any]], negatives: int, seed: object) -> dict[str, list[Any]]:
    """Keeps one gold passage and some others, by the `seed` and the turn alone, so a resumed run draws the same."""
    if "passages" not in batch:
        return dict(batch)
    drawn, drawn_labels = [], []
    for query, passages, labels in zip(batch["query"], batch["passages"], batch["labels"], strict=True):
        order = random.Random(f"{seed} {query}").sample(range(len(passages)), len(passages))
        gold, others = [index for index in order if labels[index]], [index for index in order if not labels[index]]
        kept = gold[:1] + others[:negatives]
        drawn.append([passages[index] for index in kept])
        drawn_labels.append([labels[index] for index in kept])
    return {**batch, "passages": drawn, "labels": drawn_labels}


def _collate(ranker: PassageRanker, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
    """One row of `labels` a turn, and one row of the other tensors a passage."""
    queries = [example["query"] for example in examples for _ in example["passages"]]
    passages = [passage for example in examples for passage in example["passages"]]
    return {"labels": pad([example["labels"] for example in examples], -100), **ranker.encode(queries, passages)}


class _RankerTrainer(TurnTrainer):
    calibrate: bool

    def measure(self, model: nn.Module, inputs: Batch) -> Measured:
        labels = inputs["labels"]
        logits = model(**{name: value for name, value in inputs.items() if name != "labels"}).logits.float()
        scores = logits.new_full(labels.shape, -torch.inf).masked_scatter(labels != -100, logits)
        if self.calibrate:
            # One more passage, which always scores 0 and is the gold when no other is.
            scores = nn.functional.pad(scores, (0, 1))
            labels = torch.cat([labels, (labels != 1).all(-1, keepdim=True).long()], dim=-1)
        losses = scores.logsumexp(-1) - scores.masked_fill(labels != 1, -torch.inf).logsumexp(-1)
        return Measured(losses[:, None], {f"recall@{k}": _gold_rank(scores, labels) < k for k in (1, 2, 5)})


def _gold_rank(scores: Tensor, labels: Tensor) -> Tensor:
    """How many other passages score at least as high as the best gold one."""
    best = scores.masked_fill(labels != 1, -torch.inf).amax(-1, keepdim=True)
    return ((scores >= best) & (labels == 0)).sum(-1)

"""Trains DiffKS."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset, Features, List, Value
from torch import nn
from transformers import PreTrainedTokenizerBase, TrainingArguments

from ..corpora.glove import read_glove
from ..evaluation.predictions import Mode, episodes, predict
from ..evaluation.scoring import ACCURACY, CORPUS_BLEU, F1, PSEUDO_LABEL_ACCURACY, score
from ..modeling_diffks import DiffKSModel, RecurrentModel
from ..pipeline import KnowledgeGroundedDialoguePipeline
from ..processing_diffks import SPECIAL_TOKENS, DiffKSProcessor, sentence_encoder, split_words, word_tokenizer
from ..recurrence import Layout
from ..turns import all_turns
from .arguments import RunArguments, option, parse
from .encoding import cache_key, dialogues_in, validated
from .run import Run
from .trainer import Batch, Measured, TurnTrainer, processor_of

_DEFAULTS = {
    "learning_rate": 5e-4,
    "lr_scheduler_type": "constant",
    "max_grad_norm": 5.0,
    "num_train_epochs": 20,
    "per_device_train_batch_size": 8,
    "metric_for_best_model": "corpus_bleu4",
}
_DEMONSTRATION = {"per_device_train_batch_size": 2, "save_total_limit": 1}
_COUNTS = Features({"words": List(Value("string")), "counts": List(Value("int32")), "sentences": List(Value("string"))})
_DIALOGUE_WORD_WEIGHT = 10
_AVERAGING_BIAS = 3.5
_PROCESSOR_SETTINGS = {*inspect.signature(DiffKSProcessor).parameters}


@dataclass
class RecurrentArguments(RunArguments):
    sentence_encoder: str | None = option(None, "A frozen, pretrained one, in place of the GRUs. Not in the paper.")
    neighbours: int = option(0, "With it, how many sentences on each side of a candidate bear on its score.")
    selection_only: bool = option(False, "Train no decoder, which is far faster. The model then quotes its sentence.")
    selection_loss_weight: float = option(1.0, "Lambda: the weight of the selection loss.")
    vocab_size: int = option(20_000, "The most words in the vocabulary, which is built from the training split.")
    glove: str | None = option(None, "A GloVe text file to initialise the embeddings from.")
    embedding_size: int | None = option(None, "The size of --glove's vectors, or else 300.")
    encoder_size: int = option(200, "The hidden size of each direction of the encoders.")
    decoder_size: int = option(400, "The hidden size of the decoder.")
    dropout: float = option(0.5, "Dropout on word embeddings, and on a sentence encoder's vectors.")
    max_context_tokens: int = option(100, "The context is cut to this many words, from its old end.")
    max_sentence_tokens: int = option(40, "The model sees this many words of a sentence.")
    max_reply_tokens: int = option(50, "Replies are cut to this many words.")

    def __post_init__(self) -> None:
        if self.glove and self.sentence_encoder and self.selection_only:
            raise ValueError("With --sentence_encoder and --selection_only, there are no word embeddings for --glove.")

    def settings(self) -> dict[str, Any]:
        """For the config and the processor, by name."""
        return {flag: value for flag, value in vars(self).items() if value is not None}

    def start(self, model: RecurrentModel) -> None:
        """Changes a new model, or its processor, as these flags ask."""


@dataclass
class DiffKSArguments(RecurrentArguments):
    selection: str = field(default="fused", metadata={"choices": ["fused", "disentangled"], "help": "The variant."})
    contextual_selector: bool = option(True, "Turn off for the disentangled model's ablation 'w/o CtxSel'.")
    differential_selector: bool = option(True, "Turn off for the disentangled model's ablation 'w/o DiffSel'.")
    history_turns: int = option(1, "M: how many earlier selections a candidate is compared with.")
    history_weights: list[float] | None = option(None, "Their weights, newest first. Equal by default.")
    matched_encoders: bool = option(False, "Start both GRU encoders alike. Not in the paper, and of no known benefit.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.matched_encoders and self.sentence_encoder:
            raise ValueError("--matched_encoders is for the GRUs, which --sentence_encoder replaces.")

    def start(self, model: RecurrentModel) -> None:
        if self.matched_encoders:
            _match_encoders(model)


def train_diffks(argv: Sequence[str] | None = None) -> Path:
    """Runs `kgd train diffks`.

    Args:
        argv: Its flags. By default, the program's own.

    Returns:
        The output folder.

    Example:
        >>> train_diffks(["--dataset_name", "data/mine", "--output_dir", "runs/diffks"])
    """
    return train_recurrent("run_diffks.py", DiffKSModel, DiffKSArguments, argv)


def train_recurrent(
    script: str, model_type: Any, flags: type[RecurrentArguments], argv: Sequence[str] | None, **defaults: Any
) -> Path:
    """Trains DiffKS, or a system with its encoders and decoder. A flag sets the config's or processor's namesake."""
    demonstration = {**_DEMONSTRATION, "output_dir": f"runs/demo-{model_type.config_class.model_type}"}
    arguments, training, settings = parse(flags, argv, _DEFAULTS | defaults, demonstration)
    if arguments.selection_only and training.metric_for_best_model == "corpus_bleu4":
        training.metric_for_best_model, training.greater_is_better = "loss", False
    given = arguments.settings()
    if encoder := arguments.sentence_encoder:
        given["sentence_encoder"] = str(Path(encoder).resolve()) if Path(encoder).exists() else encoder
        given["sentence_encoder_size"] = sentence_encoder(given["sentence_encoder"]).size
    config_type = model_type.config_class
    config = config_type(**{each.name: given[each.name] for each in fields(config_type) if each.name in given})
    run = Run(script, arguments, training, settings)
    tokenizer = build_tokenizer(run.train_dialogues, arguments.vocab_size)
    processor = model_type.processor_type(tokenizer, **{flag: given[flag] for flag in _PROCESSOR_SETTINGS & {*given}})
    model = _new_model(model_type, config, processor, arguments, run.say)
    return run.train(DiffKSTrainer(model, processing_class=processor, **run.trainer_arguments))


def build_tokenizer(dialogues: Dataset, vocab_size: int) -> PreTrainedTokenizerBase:
    """DiffKS's tokenizer, of the `vocab_size` commonest words in `dialogues`. `DiffKSTrainer` has an example.

    The messages' words count tenfold, and each distinct sentence of the pools counts once.
    """
    dialogues = validated(dialogues)
    if vocab_size <= len(SPECIAL_TOKENS):
        raise ValueError(f"vocab_size must be above {len(SPECIAL_TOKENS)}, not {vocab_size}.")
    counted = dialogues.map(
        _count_words,
        batched=True,
        batch_size=256,
        remove_columns=dialogues.column_names,
        features=_COUNTS,
        new_fingerprint=cache_key(dialogues, _count_words),
        desc="Counting words",
    )
    splitter = word_tokenizer([])
    counts: Counter[str] = Counter()
    sentences: set[str] = set()
    for part in counted:
        counts.update({word: _DIALOGUE_WORD_WEIGHT * n for word, n in zip(part["words"], part["counts"], strict=True)})
        sentences.update(part["sentences"])
    counts.update(word.key for sentence in sentences for word in split_words(splitter, sentence))
    return word_tokenizer(sorted(counts, key=lambda word: (-counts[word], word))[: vocab_size - len(SPECIAL_TOKENS)])


def _count_words(batch: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """One row for the batch: its messages' words, and its pools' distinct sentences."""
    dialogues, splitter = dialogues_in(batch), word_tokenizer([])
    texts = (message["content"] or "" for dialogue in dialogues for message in dialogue["messages"])
    counts = Counter(word.key for text in texts for word in split_words(splitter, text))
    sentences = {sentence.text for dialogue in dialogues for turn in all_turns(dialogue) for sentence in turn.pool}
    return {"words": [list(counts)], "counts": [list(counts.values())], "sentences": [sorted(sentences)]}


def _new_model(
    model_type: Any,
    config: Any,
    processor: DiffKSProcessor,
    arguments: RecurrentArguments,
    say: Callable[[str], None],
) -> RecurrentModel:
    ids = processor.tokenizer.get_vocab()
    vectors, size = read_glove(Path(arguments.glove), ids) if arguments.glove else ({}, config.embedding_size)
    if arguments.glove and arguments.embedding_size not in (None, size):
        raise ValueError(f"--embedding_size is {arguments.embedding_size}, and {arguments.glove} has {size}.")
    config.update({"vocab_size": len(ids), "embedding_size": arguments.embedding_size or size})
    model = model_type(config)
    model.processor = processor
    arguments.start(model)
    if arguments.glove:
        with torch.no_grad():
            for word, vector in vectors.items():
                model.embeddings.weight[ids[word]] = torch.from_numpy(vector)
        words = len(ids) - len(SPECIAL_TOKENS)
        say(f"GloVe covers {len(vectors)} of {words} words ({len(vectors) / words:.1%}); the rest start at random.")
    return model


@torch.no_grad()
def _match_encoders(model: RecurrentModel) -> None:
    """With update gates that keep the old state, a GRU averages its words; and two equal ones then measure overlap."""
    for *_, hidden_bias in model.knowledge_encoder.all_weights:
        _, update_gate, _ = hidden_bias.chunk(3)
        update_gate += _AVERAGING_BIAS
    model.context_encoder.load_state_dict(model.knowledge_encoder.state_dict())


def _features(processor: DiffKSProcessor) -> Features:
    tables = ["sentences", "contexts", "candidates", *processor.references, "labels"]
    return Features(
        dict.fromkeys(tables, List(List(Value("int32"))))
        | dict.fromkeys(["context_vectors", "knowledge_vectors"], List(Value("binary")))
        | dict.fromkeys(["turns", "length"], Value("int32"))
    )


def _collate(processor: DiffKSProcessor, config: Any, examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    batch = processor.collate(examples)
    return {**batch, "layout": Layout.of(batch, config)}


class DiffKSTrainer(TurnTrainer):
    """Trains DiffKS on dialogues.

    Args:
        model: It is trained in place, and saved with its processor.
        args: `transformers.TrainingArguments`. A batch is a number of dialogues.
        train_dataset: Dialogues, one a row.
        eval_dataset: Dialogues, for `loss`, and for `accuracy`, `f1` and `corpus_bleu4` as `kgd evaluate` gives them.
        processing_class: By default, the processor that the model was loaded with.
        **kwargs: As for `GenKSTrainer`.

    Example:
        >>> processor = DiffKSProcessor(build_tokenizer(dialogues, vocab_size=20_000))
        >>> model = DiffKSModel(DiffKSConfig(vocab_size=len(processor.tokenizer)))
        >>> args = TrainingArguments("runs/diffks", learning_rate=5e-4)
        >>> DiffKSTrainer(model, args, dialogues, processing_class=processor).train()
    """

    def __init__(
        self,
        model: RecurrentModel,
        args: TrainingArguments | None = None,
        train_dataset: Dataset | None = None,
        eval_dataset: Dataset | None = None,
        processing_class: DiffKSProcessor | None = None,
        **kwargs: Any,
    ) -> None:
        processor = kwargs["processing_class"] = processor_of(model, processing_class)
        self.features = _features(processor)
        collate = partial(_collate, processor, model.config)
        super().__init__(model, args, train_dataset, eval_dataset, processor.training_examples, collate, **kwargs)
        if self.is_fsdp_enabled:
            raise ValueError("DiffKS is too small to shard: launch it without FSDP.")

    def measure(self, model: nn.Module, inputs: Batch) -> Measured:
        return Measured(model(**inputs).turn_losses[:, None], {})

    def more_metrics(self, dialogues: Dataset) -> dict[str, float]:
        """Answers the dialogues as `kgd evaluate` does, with the model's own earlier selections."""
        chat = KnowledgeGroundedDialoguePipeline(self.model, processor=self.processing_class, device=self.args.device)
        share = islice(episodes(validated(dialogues), Mode()), self.args.process_index, None, self.args.world_size)
        turns = gather_object(list(predict(chat, share, Mode(), batch_size=32, perplexity=False)))
        scores = score(turns, [ACCURACY, PSEUDO_LABEL_ACCURACY, F1, CORPUS_BLEU], intervals=False)
        if self.args.metric_for_best_model == "corpus_bleu4" and "corpus_bleu4" not in scores:
            raise ValueError("No validation turn has a pool and a reply for BLEU: pass --metric_for_best_model loss.")
        if self.args.metric_for_best_model == "accuracy" and "accuracy" not in scores:
            raise ValueError("No validation turn has a label: pass --metric_for_best_model pseudo_label_accuracy.")
        return scores

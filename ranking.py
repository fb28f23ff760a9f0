"""Rankers: a score for each of a turn's passages, and for each of their sentences."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Protocol, Self, runtime_checkable

import torch
from tokenizers.processors import TemplateProcessing
from torch import Tensor, nn
from transformers import AutoConfig, AutoTokenizer, BatchEncoding, PreTrainedModel, PreTrainedTokenizerBase

from .checkpoint import (
    LORA_SCALE,
    fetching_base,
    hub_access,
    merge_adapter,
    naming_damage,
    read_adapter,
    require_all_weights,
    without_load_report,
)
from .configuration_kgd import Calibration, migrate_ranker
from .modeling_ranker import load_classifier
from .turns import Passage, Turn, overlap_scores, passage_text

_QUERY_MESSAGES = 8
_MESSAGE_WORDS = 64
_MAX_TOKENS = 512
_MAX_CHARACTERS_PER_TOKEN = 16
_TOKENS_OF_JOIN = 2
"""Words that were cut can take more tokens than they had."""
_ACCELERATOR_BATCH_TOKENS = 16_384
_READ_BY_SENTENCE = 4
"""Without a sentence head, each sentence takes a pass of its own. Only those of this many best passages get one."""
_FORMAT_1_HEADS = {"bert": "bert.pooler.dense", "distilbert": "pre_classifier"}


@runtime_checkable
class Ranker(Protocol):
    """Scores passages, and their sentences, for a conversation.

    Attributes:
        calibration: What the scores are worth. Without one, they only choose the passages that a model is shown.
    """

    calibration: Calibration | None = None

    def read(self, turn: Turn, passages: Sequence[Passage]) -> list[Tensor]:
        """For each passage, its score and then each of its sentences'. Higher is better, on any scale."""


def ranker_query(turn: Turn, reply_words: int = _MESSAGE_WORDS) -> str:
    """The topic, then the end of each message, newest first, so that cutting the query loses the oldest.

    With no `reply_words` it has only the last two questions, which is all that a stock reranker can follow.
    """
    questions = [message for message in turn.history if message["role"] == "user"]
    recent = [
        (message["content"] or "").split()[-(reply_words if message["role"] == "assistant" else _MESSAGE_WORDS) :]
        for message in reversed(turn.history[-_QUERY_MESSAGES:] if reply_words else questions[-2:])
    ]
    return " | ".join(filter(None, [turn.topic, *map(" ".join, recent)]))


def fitting_query(turn: Turn, tokenizer: PreTrainedTokenizerBase, most_tokens: int, reply_words: int) -> str:
    """`ranker_query`, in which a message too long for `most_tokens` loses its middle: its question is at one end."""
    tokenize = partial(tokenizer, add_special_tokens=False, split_special_tokens=True, verbose=False)
    reach = most_tokens * _MAX_CHARACTERS_PER_TOKEN

    def shortened(text: str, longest: int, size: int) -> str:
        text = text if len(text) <= 2 * reach else f"{text[:reach]} {text[-reach:]}"
        if len(offsets := tokenize(text, return_offsets_mapping=True)["offset_mapping"]) <= longest:
            return text
        tail = max(1, size - size // 3 - _TOKENS_OF_JOIN)
        return f"{text[: offsets[size // 3][0]]} {text[offsets[-tail][0] :]}"

    topic = shortened(turn.topic, most_tokens // 2, most_tokens // 2)
    room = most_tokens - len(tokenize(f"{topic} |" if topic else "")["input_ids"])
    history = list(turn.history[-_QUERY_MESSAGES:])
    for place, message in enumerate(history):
        if message["role"] == "user":
            said = (message["content"] or "").split()
            del said[_MESSAGE_WORDS // 3 : _MESSAGE_WORDS // 3 - _MESSAGE_WORDS]
            size = room if place == len(history) - 1 else room // 2
            history[place] = {**message, "content": shortened(" ".join(said), max(1, room), max(1, size))}
    return ranker_query(replace(turn, topic=topic, history=history), reply_words)


@dataclass
class TextRanker(Ranker):
    """Ranks by a function of the query and the passages' texts. Each sentence has its passage's score."""

    scores: Callable[[str, Sequence[str]], Sequence[float]] = overlap_scores

    def read(self, turn: Turn, passages: Sequence[Passage]) -> list[Tensor]:
        return _spread(self.scores(ranker_query(turn), list(map(passage_text, passages))), passages)


def _spread(scores: Sequence[float], passages: Sequence[Passage]) -> list[Tensor]:
    return [torch.full((1 + len(passage),), float(score)) for score, passage in zip(scores, passages, strict=True)]


def sentence_starts(passage: Passage) -> list[int]:
    """Where each sentence starts in `passage_text`."""
    lengths = [len(sentence.text) + 1 for sentence in passage]
    return list(accumulate(lengths[:-1], initial=len(passage_text(passage)) + 1 - sum(lengths)))


def _sentence_ids(encoding: Any, starts: Sequence[int]) -> list[int]:
    """By each token's last character, since its first can be the space before it."""
    tokens = zip(encoding.sequence_ids, encoding.offsets, strict=True)
    return [bisect_right(starts, end - 1) - 1 if part == 1 else -1 for part, (_, end) in tokens]


def _prompting(prompt: str, tokenizer: PreTrainedTokenizerBase) -> TemplateProcessing:
    """Lays a pair of texts out as the prompt does, whose own words then count as special tokens."""
    parts = re.split(r"\s*(\$[AB])\s*", prompt)
    fixed = {f"words{place}": tokenizer.encode(parts[place], add_special_tokens=False) for place in (0, 2, 4)}
    fixed["end"] = [tokenizer.eos_token_id]
    special = [{"id": name, "ids": ids, "tokens": tokenizer.convert_ids_to_tokens(ids)} for name, ids in fixed.items()]
    return TemplateProcessing("$A end", f"words0 {parts[1]} words2 {parts[3]} words4 end", special)


class PassageRanker:
    """Scores (history, passage) pairs with any one-logit sequence classifier, such as DistilBERT.

    One that kgd trained has a sentence head too, which scores each sentence in the same pass.

    Args:
        model: The classifier.
        tokenizer: Its tokenizer.

    Example:
        >>> ranker = PassageRanker.from_pretrained("cross-encoder/ms-marco-MiniLM-L6-v2")
        >>> scores = ranker("Where is tea from?", ["Tea is from China.", "Bees make honey."])
    """

    cpu_batch_tokens = 512
    """Small, since on a CPU padding costs in full."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        if model.config.num_labels != 1:
            raise ValueError(f"A ranker gives one logit, and {model.name_or_path} gives {model.config.num_labels}.")
        self.model = model
        self.tokenizer = tokenizer
        if prompt := getattr(model.config, "prompt", None):
            tokenizer.backend_tokenizer.post_processor = _prompting(prompt, tokenizer)
        positions = getattr(model.config, "max_position_embeddings", _MAX_TOKENS)
        self.max_length = min(_MAX_TOKENS, tokenizer.model_max_length, positions)
        self.migrated: dict[str, Any] = {}
        """The settings of format 1 that its calibration and its sentence head were made from."""

    @property
    def calibration(self) -> Calibration | None:
        """It is kept in the ranker's config, since its weights suit that ranker's scores alone."""
        settings = getattr(self.model.config, "calibration", None)
        return Calibration(**settings) if settings else None

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        self.model.config.calibration, self.migrated = calibration and asdict(calibration), {}

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], **hub_options: Any) -> Self:
        """It is loaded in float32, however it was saved: half precision crawls on a CPU, and trains badly."""
        try:
            config = AutoConfig.from_pretrained(name, **hub_options, trust_remote_code=False)
        except OSError as error:
            raise OSError(f"The ranker {name} did not load: {error}") from None
        migrated, base = migrate_ranker(config), vars(config).pop("adapter_base", None)
        source, options = (base, hub_access(hub_options)) if base else (name, hub_options)
        with naming_damage(f"The ranker {name}"):
            with fetching_base(base), without_load_report() if base else nullcontext():
                tokenizer = AutoTokenizer.from_pretrained(source, **options, trust_remote_code=False)
                model, missing = load_classifier(
                    source, config, not (base or migrated), ignore_mismatched_sizes=bool(base), **options
                )
            if base:
                merge_adapter(
                    model,
                    adapter := read_adapter(name, **hub_options),
                    vars(model.config).pop("adapter_scale", LORA_SCALE),
                    without="sentence_head" if migrated else None,
                )
                missing -= adapter.keys()
        if migrated and hasattr(model, "sentence_head"):
            model.sentence_head.dense.load_state_dict(
                model.get_submodule(_FORMAT_1_HEADS[config.model_type]).state_dict()
            )
            model.sentence_head.output.load_state_dict(model.classifier.state_dict())
            missing = {key for key in missing if not key.startswith("sentence_head.")}
        require_all_weights(f"The ranker {name}", {"missing_keys": missing})
        ranker = cls(model, tokenizer)
        ranker.migrated = migrated
        return ranker

    def save_pretrained(self, directory: str | os.PathLike[str]) -> None:
        self.model.save_pretrained(directory)
        self.tokenizer.save_pretrained(directory)

    def to(self, *args: Any, **kwargs: Any) -> "PassageRanker":
        """Moves or casts the ranker, as `nn.Module.to` does."""
        self.model.to(*args, **kwargs)
        return self

    @property
    def scores_sentences(self) -> bool:
        """Whether it has a sentence head."""
        return bool(getattr(self.model.config, "sentence_head", None))

    @property
    def query_tokens(self) -> int:
        return min(getattr(self.model.config, "max_history_tokens", 128), self.max_length // 2)

    @property
    def query(self) -> Callable[[Turn], str]:
        """Makes a turn's query, for training and serving alike. It holds no weights, so it is cheap to hash."""
        reply_words = getattr(self.model.config, "max_reply_words", _MESSAGE_WORDS)
        return partial(fitting_query, tokenizer=self.tokenizer, most_tokens=self.query_tokens, reply_words=reply_words)

    def encode(
        self, queries: Sequence[str], passages: Sequence[str], starts: Sequence[Sequence[int]] | None = None
    ) -> BatchEncoding:
        """Pairs each passage with its query, cut to the `max_history_tokens` that the ranker was trained with.

        Given each passage's `sentence_starts`, `sentence_ids` numbers each token's sentence, and is -1 outside any.
        """
        heads = self.tokenizer(
            [query[: self.max_length * _MAX_CHARACTERS_PER_TOKEN] for query in queries],
            add_special_tokens=False,
            split_special_tokens=True,
            truncation=True,
            max_length=self.query_tokens,
            return_offsets_mapping=True,
        )
        ends = [offsets[-1][1] if offsets else 0 for offsets in heads["offset_mapping"]]
        inputs = self.tokenizer(
            [query[:end] for query, end in zip(queries, ends, strict=True)],
            [passage[: self.max_length * _MAX_CHARACTERS_PER_TOKEN] for passage in passages],
            split_special_tokens=True,
            truncation="only_second",
            max_length=self.max_length,
            padding=True,
            padding_side="right",
            return_tensors="pt",
        )
        if (end := self.tokenizer.eos_token_id) is not None:  # SentencePiece can spell "</s>" as that very token.
            in_text = torch.tensor([encoding.special_tokens_mask for encoding in inputs.encodings]) == 0
            inputs["input_ids"][in_text & (inputs["input_ids"] == end)] = self.tokenizer.unk_token_id or 0
        if starts is not None:
            inputs["sentence_ids"] = torch.tensor(list(map(_sentence_ids, inputs.encodings, starts)))
        return inputs

    def logits(self, inputs: Mapping[str, Tensor], model: nn.Module | None = None) -> Tensor:
        """`(passages, 1 + sentences)`, in batches of similar length. `model` is a trainer's wrapper of its own."""
        sizes, order = inputs["attention_mask"].sum(1).sort(descending=True, stable=True)
        on_cpu = self.cpu_batch_tokens * (2 if torch.is_grad_enabled() else 1)
        budget = on_cpu if self.model.device.type == "cpu" else _ACCELERATOR_BATCH_TOKENS
        lengths = sizes.tolist()
        found: list[Tensor] = []
        while (done := sum(map(len, found))) < len(lengths):
            rows = order[done : done + budget // lengths[done]]
            batch = {name: values[rows, : lengths[done]] for name, values in inputs.items()}
            found.append((model or self.model)(**batch).logits.float())
        width = max(logits.shape[1] for logits in found)
        padded = [nn.functional.pad(logits, (0, width - logits.shape[1]), value=-torch.inf) for logits in found]
        return torch.cat(padded)[order.argsort()]

    @torch.no_grad()
    def __call__(self, query: str, passages: Sequence[str]) -> list[float]:
        return self.logits(self.encode([query] * len(passages), passages).to(self.model.device))[:, 0].tolist()

    @torch.no_grad()
    def read(self, turn: Turn, passages: Sequence[Passage]) -> list[Tensor]:
        query, texts = self.query(turn), list(map(passage_text, passages))
        if self.scores_sentences:
            inputs = self.encode([query] * len(passages), texts, list(map(sentence_starts, passages)))
            logits = self.logits(inputs.to(self.model.device)).cpu()
            logits = nn.functional.pad(logits, (0, max(map(len, passages))), value=-torch.inf)
            return [row[: 1 + len(passage)] for row, passage in zip(logits, passages, strict=True)]
        readings = _spread(scores := self(query, texts), passages)
        if self.calibration and self.calibration.weighs_sentences:
            best = sorted(range(len(passages)), key=lambda row: -scores[row])[:_READ_BY_SENTENCE]
            alone = torch.tensor(self(query, [passage_text([sentence]) for row in best for sentence in passages[row]]))
            for row, own in zip(best, alone.split([len(passages[row]) for row in best]), strict=True):
                readings[row][1:] = own
        return readings

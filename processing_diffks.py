"""Dialogues to DiffKS's tensors: its lower-cased words, the way back to text, and any sentence encoder's vectors."""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import islice, pairwise, zip_longest
from typing import Any, NamedTuple

import torch
from tokenizers import Encoding, Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from .modeling_diffks import CONTEXT_MESSAGES, DiffKSModel
from .processing_kgd import DialogueProcessor, pad, require_positive
from .ranking import Ranker
from .recurrence import ABSENT, kernels
from .selecting import Choice, EncodedTurn
from .turns import NO_KNOWLEDGE, Sentence, Turn

_MAX_CHARACTERS_PER_TOKEN = 32
_ENCODER_TOKENS = 128
_ENCODER_BATCH = 32
_REMEMBERED = 65_536
SPECIAL_TOKENS = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}

# Clitics stand apart, as in GloVe's vocabulary.
_CLITICS = ("n't", "'s", "'re", "'ve", "'ll", "'d", "'m")
_WORD = rf"\w+(?=n't\b)|(?:{'|'.join(_CLITICS)})\b|\d+(?:[.,:]\d+)+|\w+|\S"
_NO_SPACE_BEFORE = {*".,;:!?%)]}-/'\u201d", *_CLITICS}
_NO_SPACE_AFTER = set("([{$#-/\u201c\u00a3\u20ac")
_UNKNOWN_ID = list(SPECIAL_TOKENS).index("unk_token")
_SENTENCE_ENDS = set(".!?")
_COMMON_WORD_IDS = range(len(SPECIAL_TOKENS), 1000)


class Word(NamedTuple):
    """A token: its `id`, its normalised `key`, its `spelling` in the text, and whether a space went before it."""

    id: int
    key: str
    spelling: str
    spaced: bool


def word_tokenizer(vocabulary: Sequence[str]) -> PreTrainedTokenizerBase:
    """`vocabulary` lists lower-cased words, the commonest first."""
    ids = {word: index for index, word in enumerate([*SPECIAL_TOKENS.values(), *vocabulary])}
    backend = Tokenizer(models.WordLevel(ids, unk_token=SPECIAL_TOKENS["unk_token"]))
    backend.normalizer = normalizers.Sequence([normalizers.Replace("\u2019", "'"), normalizers.Lowercase()])
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD), behavior="removed", invert=True)
    return PreTrainedTokenizerFast(tokenizer_object=backend, split_special_tokens=True, **SPECIAL_TOKENS)


def encode_words(tokenizer: PreTrainedTokenizerBase, text: str) -> Encoding:
    backend = tokenizer.backend_tokenizer
    backend.encode_special_tokens = True  # So "</s>" in a text is spelled out.
    return backend.encode(text, add_special_tokens=False)


def word_key(spelling: str) -> str:
    return spelling.lower().replace("\u2019", "'")


def split_words(tokenizer: PreTrainedTokenizerBase, text: str) -> tuple[Word, ...]:
    encoding = encode_words(tokenizer, text)
    return tuple(
        Word(id, word_key(text[start:end]), text[start:end], text[start - 1 : start].isspace())
        for id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
    )


def copyable_ids(tokenizer: PreTrainedTokenizerBase, text: str, limit: int) -> tuple[list[int], dict[str, int]]:
    """The ids of a sentence's first words, with unknown ones numbered on from the vocabulary; and those, by key."""
    encoding = encode_words(tokenizer, text)
    ids = encoding.ids[:limit]
    unknown: dict[str, int] = {}
    for place in [place for place, id in enumerate(ids) if id == _UNKNOWN_ID]:
        start, end = encoding.token_to_chars(place) or (0, 0)
        key = word_key(text[start:end])
        ids[place] = unknown.setdefault(key, tokenizer.vocab_size + len(unknown))
    return ids, unknown


def join_words(keys: Sequence[str], source: Sequence[Word]) -> str:
    """Writes words as text, with the capitals and spacing of the `source` sentence where they come from it.

    >>> join_words(["yes", ",", "i", "do", "n't", "pay", "$", "5", "(", "yet", ")", ".", "ok", "?"], [])
    "Yes, I don't pay $5 (yet). Ok?"
    """
    in_sequence = {(before.key, word.key): word for before, word in pairwise(source)}
    # A common word's capital at the start of the source is not its own.
    opens_plainly = bool(source) and source[0].id in _COMMON_WORD_IDS
    spellings = {word.key: word.spelling for word in reversed(source[opens_plainly:])}
    text, before, in_quotes = "", ".", False
    for key in keys:
        if copied := in_sequence.get((before, key)):
            spelling, spaced = copied.spelling, copied.spaced
        else:
            spelling = "I" if key == "i" else spellings.get(key, key)
            at_quote = in_quotes and '"' in (before, key)
            spaced = not (key in _NO_SPACE_BEFORE or before in _NO_SPACE_AFTER or at_quote)
        if spelling.islower() and (not text or (before in _SENTENCE_ENDS and not copied)):
            spelling = spelling.capitalize()
        text += f" {spelling}" if spaced and text else spelling
        before, in_quotes = key, in_quotes != (key == '"')
    return text


class SentenceEncoder:
    """Mean-pools a frozen model's last layer into unit vectors on the CPU, and remembers those that it made last."""

    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self.model = AutoModel.from_pretrained(name, trust_remote_code=False, dtype=torch.float32).eval()
        for layer in self.model.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.forward = partial(kernels().linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]
        self.size: int = self.model.config.hidden_size
        self._known: OrderedDict[str, bytes] = OrderedDict()

    def __call__(self, texts: Sequence[str]) -> list[bytes]:
        """Each text's float32 vector as bytes, which are cheap to hash and to store. An empty text's is zero."""
        new = sorted({text for text in texts if text not in self._known}, key=lambda text: (len(text), text))
        for start in range(0, len(new), _ENCODER_BATCH):
            batch = new[start : start + _ENCODER_BATCH]
            self._known.update(zip(batch, self._encode(batch), strict=True))
        for text in texts:
            self._known.move_to_end(text)
        vectors = [self._known[text] for text in texts]
        while len(self._known) > _REMEMBERED:
            self._known.popitem(last=False)
        return vectors

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def _encode(self, texts: Sequence[str]) -> list[bytes]:
        cut = [text[: _ENCODER_TOKENS * _MAX_CHARACTERS_PER_TOKEN] for text in texts]
        inputs = self.tokenizer(cut, padding=True, truncation=True, max_length=_ENCODER_TOKENS, return_tensors="pt")
        sums = (self.model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        vectors = functional.normalize(sums) * torch.tensor([bool(text) for text in texts])[:, None]
        return [vector.tobytes() for vector in vectors.numpy()]


@lru_cache(maxsize=2)
def sentence_encoder(name: str) -> SentenceEncoder:
    """Models that name the same encoder share it, and the vectors that it has made."""
    return SentenceEncoder(name)


def stack_vectors(vectors: Sequence[bytes]) -> torch.Tensor:
    return torch.frombuffer(bytearray().join(vectors), dtype=torch.float32).view(len(vectors), -1)


@lru_cache(maxsize=16_384)
def _sentence_ids(tokenizer: PreTrainedTokenizerBase, text: str, limit: int) -> tuple[tuple[int, ...], dict[str, int]]:
    """A sentence's ids, and those of its unknown words. The empty sentence is `</s>` alone, which no text can be."""
    ids, unknown = copyable_ids(tokenizer, text[: limit * _MAX_CHARACTERS_PER_TOKEN], limit)
    return tuple(ids) or (tokenizer.eos_token_id,), unknown


def _first_words(tokenizer: PreTrainedTokenizerBase, text: str, limit: int) -> Sequence[Word]:
    return split_words(tokenizer, text[: limit * _MAX_CHARACTERS_PER_TOKEN])[:limit]


def _said(turn: Turn) -> list[str]:
    """The messages before a turn. The topic counts as the first."""
    return [turn.topic] * bool(turn.topic) + [message["content"] or "" for message in turn.history]


class DiffKSProcessor(DialogueProcessor, model=DiffKSModel):
    """Encodes turns as word ids that index one table of distinct sentences. Every sentence of a pool is a candidate.

    Args:
        tokenizer: A word-level tokenizer, built from the training split.
        history_turns: M, as in the model's config.
        sentence_encoder: A folder or a Hub id, such as `sentence-transformers/all-MiniLM-L6-v2`, whose mean-pooled
            vectors are added to the inputs. It is frozen, runs on the CPU, and is named but not held by a checkpoint.
        selection_only: As in the model's config.
    """

    references: tuple[str, ...] = ("previous",)
    """The features that, like `candidates`, hold rows of the table. `referred` gives their texts."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        history_turns: int = 1,
        max_context_tokens: int = 100,
        max_sentence_tokens: int = 40,
        max_reply_tokens: int = 50,
        sentence_encoder: str | None = None,
        selection_only: bool = False,
    ) -> None:
        super().__init__(tokenizer)
        require_positive(
            history_turns=history_turns,
            max_context_tokens=max_context_tokens,
            max_sentence_tokens=max_sentence_tokens,
            max_reply_tokens=max_reply_tokens,
        )
        self.history_turns = history_turns
        self.max_context_tokens = max_context_tokens
        self.max_sentence_tokens = max_sentence_tokens
        self.max_reply_tokens = max_reply_tokens
        self.sentence_encoder = sentence_encoder
        self.selection_only = selection_only

    def _context(self, texts: Sequence[str]) -> list[int]:
        """Each message is closed by `</s>`."""
        ids = []
        for text in texts or [""]:
            words = encode_words(self.tokenizer, text[-self.max_context_tokens * _MAX_CHARACTERS_PER_TOKEN :])
            ids += [*words.ids, self.tokenizer.eos_token_id]
        return ids[-self.max_context_tokens :]

    def _targets(self, turn: Turn, choice: Choice, candidates: Sequence[Sentence]) -> list[int]:
        label, reply = choice.sentence or turn.label(), turn.message["content"]
        if label is None or not choice.allows(label):
            return []
        if reply is None or self.selection_only:
            return [candidates.index(label)]
        _, copyable = _sentence_ids(self.tokenizer, label.text, self.max_sentence_tokens)
        ids = [copyable.get(word.key, word.id) for word in _first_words(self.tokenizer, reply, self.max_reply_tokens)]
        return [candidates.index(label), *[*ids, self.tokenizer.eos_token_id][: self.max_reply_tokens]]

    def referred(self, turn: Turn) -> dict[str, list[str]]:
        return {"previous": list(islice((used.text for _, used in turn.recent() if used), self.history_turns))}

    def encode_turn(self, turn: Turn, choice: Choice, ranker: Ranker | None = None) -> EncodedTurn:
        """Its features describe a group of turns, here of one, so that a dialogue's turns can share a table."""
        candidates, context = [NO_KNOWLEDGE, *turn.pool], _said(turn)[-CONTEXT_MESSAGES:]
        features: dict[str, Any] = {
            "contexts": [self._context(context)],
            "labels": [self._targets(turn, choice, candidates)],
        }
        table: list[str] = []
        for name, texts in {"candidates": [sentence.text for sentence in candidates], **self.referred(turn)}.items():
            features[name] = [range(len(table), len(table) + len(texts))]
            table += texts
        features["sentences"] = [_sentence_ids(self.tokenizer, text, self.max_sentence_tokens)[0] for text in table]
        if self.sentence_encoder:
            vectors = sentence_encoder(self.sentence_encoder)([*table, *[""] * CONTEXT_MESSAGES, *context])
            features |= {"knowledge_vectors": vectors[: len(table)], "context_vectors": vectors[-CONTEXT_MESSAGES:]}
        return EncodedTurn(turn, features | choice.mask(candidates), candidates)

    def training_examples(self, turns: Sequence[Turn]) -> list[dict[str, Any]]:
        """One example for the whole dialogue, if any of its turns has a target."""
        if self.sentence_encoder and turns:  # Messages are encoded faster together than as each turn adds one.
            sentence_encoder(self.sentence_encoder)(_said(turns[-1]))
        encoded = [self.encode_for_training(turn).features for turn in turns]
        labelled = [features for features in encoded if features["labels"][0]]
        group = self._merge(labelled)
        return [{**group, "turns": len(labelled), "length": len(group["sentences"])}] if labelled else []

    def _merge(self, groups: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
        """Joins groups of turns into one, whose table holds each sentence once."""
        table: dict[tuple[tuple[int, ...], bytes | None], int] = {}
        merged: dict[str, list[Any]] = defaultdict(list)
        for group in groups:
            entries = zip_longest(map(tuple, group["sentences"]), group.get("knowledge_vectors", ()))
            rows = [table.setdefault(entry, len(table)) for entry in entries]
            for name in ("candidates", *self.references):
                merged[name] += [[rows[index] for index in indices] for indices in group[name]]
            for name in ("contexts", "context_vectors", "labels"):
                merged[name] += group.get(name, ())
        vectors = [vector for _, vector in table if vector]
        return {**merged, "sentences": [list(ids) for ids, _ in table], "knowledge_vectors": vectors}

    def collate(self, features: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        group = self._merge(features)
        batch = {
            "context_ids": pad(group["contexts"], self.tokenizer.pad_token_id),
            "knowledge_ids": pad(group["sentences"], self.tokenizer.pad_token_id),
            **{name: pad(group[name], ABSENT) for name in ("candidates", *self.references)},
            "previous": pad(group["previous"], ABSENT, self.history_turns),
        }
        if self.sentence_encoder:
            batch["context_vectors"] = stack_vectors(group["context_vectors"]).unflatten(0, (-1, CONTEXT_MESSAGES))
            batch["knowledge_vectors"] = stack_vectors(group["knowledge_vectors"])
        if any("candidate_mask" in turn for turn in features):
            masks = [turn.get("candidate_mask", []) for turn in features]
            batch["candidate_mask"] = pad(masks, 1, batch["candidates"].shape[1]).bool()
        if any(group["labels"]):
            batch["labels"] = pad(group["labels"], -100)
        return batch

    def read(self, sequence: list[int], turn: EncodedTurn) -> tuple[int, str]:
        chosen, *ids = sequence
        source = _first_words(self.tokenizer, turn.candidates[chosen].text, self.max_sentence_tokens)
        _, copyable = _sentence_ids(self.tokenizer, turn.candidates[chosen].text, self.max_sentence_tokens)
        copied = {id: key for key, id in copyable.items()}
        special = set(self.tokenizer.all_special_ids)
        keys = [copied.get(id) or self.tokenizer.convert_ids_to_tokens(id) for id in ids if id not in special]
        return chosen, join_words(keys, source)

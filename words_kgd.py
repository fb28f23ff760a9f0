"""DiffKS's words: a lower-cased, word-level tokenizer, and the way back from its words to readable text."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tokenizers import Encoding, Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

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

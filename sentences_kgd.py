"""A frozen, pretrained sentence encoder. It only prepares inputs, so it belongs to a processor and runs on the CPU."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from .kernels_kgd import linear

_MAX_TOKENS = 128
_MAX_CHARACTERS = 32 * _MAX_TOKENS
_BATCH = 32
_REMEMBERED = 65_536


class SentenceEncoder:
    """Mean-pools a model's last layer into unit vectors, and remembers those of the texts that it met last."""

    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self.model = AutoModel.from_pretrained(name, trust_remote_code=False, dtype=torch.float32).eval()
        for layer in self.model.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.forward = partial(linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]
        self.size: int = self.model.config.hidden_size
        self._known: OrderedDict[str, bytes] = OrderedDict()

    def __call__(self, texts: Sequence[str]) -> list[bytes]:
        """Each text's float32 vector as bytes, which are cheap to hash and to store. An empty text's is zero."""
        new = sorted({text for text in texts if text not in self._known}, key=lambda text: (len(text), text))
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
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
        cut = [text[:_MAX_CHARACTERS] for text in texts]
        inputs = self.tokenizer(cut, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
        sums = (self.model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        vectors = functional.normalize(sums) * torch.tensor([bool(text) for text in texts])[:, None]
        return [vector.tobytes() for vector in vectors.numpy()]


@lru_cache(maxsize=2)
def sentence_encoder(name: str) -> SentenceEncoder:
    """Models that name the same encoder share it, and the vectors that it has made."""
    return SentenceEncoder(name)


def stack_vectors(vectors: Sequence[bytes]) -> torch.Tensor:
    return torch.frombuffer(bytearray().join(vectors), dtype=torch.float32).view(len(vectors), -1)

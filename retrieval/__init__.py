"""Finds the passages that a turn chooses from."""

from .collection import Collection
from .embedding import DEFAULT_EMBEDDER, Embedder, TransformerEmbedder

__all__ = ["DEFAULT_EMBEDDER", "Collection", "Embedder", "TransformerEmbedder"]

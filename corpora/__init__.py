"""Corpora and users' files, in the dialogue format."""

from .loading import load_dialogues
from .preparing import prepare

__all__ = ["load_dialogues", "prepare"]

"""From a checkpoint to a Hub repository."""

from .upload import publish

__all__ = ["publish"]

"""Finds the passages that a turn chooses from."""

from .collection import Collection

__all__ = ["Collection"]

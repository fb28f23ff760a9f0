"""Users' own documents: read from files, and split and indexed once."""

from .collection import Collection

__all__ = ["Collection"]

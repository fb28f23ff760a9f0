"""Users' own documents, from files to sentences."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..retrieval import Collection

__all__ = ["Collection"]


def __getattr__(name: str) -> Any:
    """`Collection` is public under this package's name, and is built on it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ..retrieval import Collection

    return Collection

"""Each visitor's documents. The browser keeps the files and says which it wants, so all that is here can be rebuilt."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from ..retrieval import Collection

_MAX_VISITS = 100
_IDLE_SECONDS = 3_600
_SECONDS_TO_EMBED = 30
"""A question waits this long for new passages to be embedded. After that it is answered by words alone."""


class Missing(Exception):
    """The browser must send these files, by their ids, for the first time or again."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = list(ids)


@lru_cache(maxsize=1)
def short_names(files: tuple[str, ...]) -> dict[str, str]:
    """Each file's name, with only as many folders as tell it from the others: visitors need not see the server's.

    >>> short_names(("/srv/hr/faq.md", "/srv/it/faq.md", "/srv/it/vpn.md"))
    {'/srv/hr/faq.md': 'hr/faq.md', '/srv/it/faq.md': 'it/faq.md', '/srv/it/vpn.md': 'vpn.md'}
    """
    endings = {file: _endings(PurePath(file).parts) for file in files}
    counts = Counter(ending for own in endings.values() for ending in own)
    return {file: next((ending for ending in own if counts[ending] == 1), file) for file, own in endings.items()}


def _endings(parts: Sequence[str]) -> list[str]:
    return [PurePath(*parts[start:]).as_posix() for start in reversed(range(len(parts)))]


class Visit:
    """One browser's uploads, by their ids, and the collection that it last asked for."""

    def __init__(self, shared: Collection) -> None:
        self.uploads: dict[str, Sequence[dict[str, Any]]] = {}
        self.seen = time.monotonic()
        self._shared = self._collection = shared
        self._changes: dict[str, str | None] = {}
        self._lock = threading.Lock()

    def collection(self, files: Mapping[str, str], hidden: Sequence[str]) -> Collection:
        """The shared collection without its `hidden` files, and with `files`, which gives an upload's id by name.

        A collection is never changed once it has been given out, so a question in hand keeps the one that it had.
        """
        wanted: dict[str, str | None] = {**dict.fromkeys(hidden), **files}
        with self._lock:
            uploads = dict(self.uploads)
            if missing := [id for id in files.values() if id not in uploads]:
                raise Missing(missing)
            if wanted != self._changes:
                restored = self._changes.keys() - wanted.keys()
                changes = {name: uploads[id] if id else [] for name, id in wanted.items() - self._changes.items()}
                changes |= {name: self._shared_documents(name) for name in restored}
                collection = self._collection.with_documents([])
                collection.replace(dict(sorted(changes.items())))
                self._collection, self._changes = collection if wanted else self._shared, wanted
                collection.wait(_SECONDS_TO_EMBED)
            return self._collection

    def _shared_documents(self, name: str) -> list[dict[str, Any]]:
        return [document for document in self._shared.documents if document.get("file") == name]


class Visits:
    """By the secret that each browser made up for itself. For use on the event loop."""

    def __init__(self, shared: Collection) -> None:
        self._shared = shared
        self._visits: OrderedDict[str, Visit] = OrderedDict()

    def __getitem__(self, secret: str) -> Visit:
        visit = self._visits[secret] = self._visits.pop(secret) if secret in self._visits else Visit(self._shared)
        visit.seen = time.monotonic()
        if len(self._visits) > _MAX_VISITS:
            self._visits.popitem(last=False)
        return visit

    def forget_idle(self) -> None:
        while self._visits and time.monotonic() - next(iter(self._visits.values())).seen > _IDLE_SECONDS:
            self._visits.popitem(last=False)

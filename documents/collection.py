"""Documents that are split and indexed once, so that a turn costs the same however many there are."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..corpora.bm25 import Bm25Index
from ..dialogue_kgd import Document, Message, validate_dialogue, validate_document
from ..limits_kgd import MAX_PASSAGES, require_within
from ..turns_kgd import Passage, cut_passages, split_documents
from .reading import find_files, read_documents

_PASSAGE_SENTENCES = 6
_FOR_THE_QUESTION = 6
"""How many passages the last message retrieves by itself."""
_RETRIEVED = 10
_RECENT_MESSAGES = 40
_FADING = 0.5
"""Each of the three messages before the last counts this much less than the next, as does a sentence it cited."""


class Collection:
    """Documents to chat with. BM25 narrows them to ten passages for each turn, and the model chooses among those.

    Args:
        documents: In the dialogue format. One may also have a `file` and a `page`, which its citations repeat, and a
            `context`, such as the headings above its own, which helps to find it.

    Attributes:
        documents: The documents, which a citation's `document` indexes.
        skipped: After `from_paths`, each file that was left out, with the reason.
    """

    def __init__(self, documents: Iterable[Any]) -> None:
        if isinstance(documents, str | Mapping):
            raise TypeError("Collection takes a list of documents. For files, use Collection.from_paths.")
        self.documents: list[dict[str, Any]] = []
        self.skipped: dict[str, str] = {}
        self._passages: list[Passage] = []
        seen = set()
        for number, given in enumerate(documents):
            document = validate_document(given, f"documents[{number}]")
            extras = (
                {name: given.get(name) for name in ("file", "page", "context")} if isinstance(given, Mapping) else {}
            )
            self.documents.append({**document, **extras})
            pool = [sentence._replace(document=number) for sentence in split_documents([document])]
            for passage in cut_passages(pool, _PASSAGE_SENTENCES):
                if (key := (self._title(passage), *(sentence.text for sentence in passage))) not in seen:
                    seen.add(key)
                    self._passages.append(passage)
            require_within(len(self._passages), MAX_PASSAGES, "passages", at_least=True)
        if not self._passages:
            raise ValueError("The documents hold no text.")
        texts = [
            " ".join([self._title(passage), *(sentence.text for sentence in passage)]) for passage in self._passages
        ]
        self._index = Bm25Index(texts, stem=True)

    @classmethod
    def from_paths(cls, paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> "Collection":
        """Reads files and folders of text, Markdown, HTML, PDF, DOCX, JSON and JSON Lines."""
        documents, skipped = [], {}
        files = find_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        for file in tqdm(files, desc="Reading", unit=" files", delay=2, disable=None, leave=False):
            try:
                documents += read_documents(file)
            except ValueError as error:
                skipped[str(file)] = str(error)
        if not documents:
            reasons = "".join(f" {file}: {reason.rstrip('.')}." for file, reason in list(skipped.items())[:3])
            raise ValueError(f"There is no document to read.{reasons}")
        collection = cls(documents)
        collection.skipped = skipped
        return collection

    def __len__(self) -> int:
        """The number of passages."""
        return len(self._passages)

    def answer(self, chat: Any, messages: Sequence[Any], **options: Any) -> dict[str, Any]:
        """The next message from the pipeline `chat`, under its `options`. Citations also have `file` and `page`."""
        recent = validate_dialogue({"messages": list(messages)[-_RECENT_MESSAGES:]})["messages"]
        passages = self._search(recent)
        reply = chat({"messages": recent, "documents": list(map(self._as_document, passages))}, **options)
        for name in reply.keys() & {"knowledge", "candidates"}:
            reply[name] = [self._placed(citation, passages) for citation in reply[name]]
        return reply

    def search(self, messages: Sequence[Any]) -> list[Document]:
        """The passages that the next message would choose from."""
        recent = validate_dialogue({"messages": list(messages)[-_RECENT_MESSAGES:]})["messages"]
        return list(map(self._as_document, self._search(recent)))

    def _title(self, passage: Passage) -> str:
        """Many files have a `Warranty` section, so the model is also told whose this is."""
        context = self.documents[passage[0].document or 0].get("context")
        return f"{passage[0].title} ({context})" if context else passage[0].title

    def _as_document(self, passage: Passage) -> Document:
        return {"title": self._title(passage), "sentences": [sentence.text for sentence in passage]}

    def _search(self, messages: Sequence[Message]) -> list[Passage]:
        """A new subject is found by the last message alone, and a follow-up by what came before it too."""
        spoken = [message for message in messages if message["role"] != "system"][:-5:-1]
        scores = [self._index.scores(_searchable(message)) for message in spoken] or [np.zeros(len(self))]
        # Scaled alike, so that a long earlier reply does not drown a short question, nor the reverse.
        together = sum(_FADING**age * row / (row.max() or 1) for age, row in enumerate(scores))
        rows = [row for row in _best(scores[0], _FOR_THE_QUESTION) if scores[0][row] > 0]
        rows += [row for earlier in scores[1:2] for row in _best(earlier, 1) if earlier[row] > 0]
        rows = list(dict.fromkeys(rows + _best(np.asarray(together), _RETRIEVED)))[:_RETRIEVED]
        return [self._passages[row] for row in sorted(rows)]

    def _placed(self, citation: Mapping[str, Any], passages: Sequence[Passage]) -> dict[str, Any]:
        """A citation of one of the passages, as a citation of the collection."""
        if citation["document"] is None:
            return {**citation, "file": None, "page": None}
        passage = passages[citation["document"]]
        starts = list(accumulate((len(sentence.text) + 1 for sentence in passage), initial=0))
        sentence = passage[starts.index(citation["start"])]
        document = self.documents[sentence.document or 0]
        return {**citation, **sentence.cite(), "file": document.get("file"), "page": document.get("page")}


def _searchable(message: Message) -> str:
    cited = [f"{entry['title']} {entry['sentence']}" for entry in message["knowledge"] or []]
    return " ".join(cited) if message["knowledge"] is not None else message["content"] or ""


def _best(scores: np.ndarray, count: int) -> list[int]:
    """The rows of the highest scores, best first, without sorting them all. The earlier row wins a tie."""
    threshold = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    rows = np.concatenate([np.flatnonzero(scores > threshold), np.flatnonzero(scores == threshold)[:count]])
    return rows[np.argsort(-scores[rows], kind="stable")][:count].tolist()

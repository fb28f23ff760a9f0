"""Documents that are split and indexed once, so that a turn costs the same however many there are."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..dialogue_kgd import Document, Message, validate_dialogue, validate_document
from ..documents.reading import find_files, read_documents
from ..limits_kgd import MAX_PASSAGES, require_within
from ..turns_kgd import Passage, as_document, cut_passages, split_documents
from .bm25 import Bm25Index

_PASSAGE_SENTENCES = 6
_FOR_THE_QUESTION = 6
"""How many passages the last message retrieves by itself."""
_RETRIEVED = 10
_RECENT_MESSAGES = 40
_FADING = 0.5
"""After the question come the last citation and two earlier questions, each counting this much less."""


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
                if (key := self._indexed_text(passage)) not in seen:
                    seen.add(key)
                    self._passages.append(passage)
            require_within(len(self._passages), MAX_PASSAGES, "passages", at_least=True)
        if not self._passages:
            raise ValueError("The documents hold no text.")
        self._index = Bm25Index(list(map(self._indexed_text, self._passages)), stem=True)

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
        recent = self._recent(messages)
        passages = self._search(recent)
        dialogue = {"messages": recent, "documents": list(map(self._as_document, passages))}
        reply = chat(dialogue, **options)
        for name in reply.keys() & {"knowledge", "citations", "candidates"}:
            reply[name] = [self._placed(citation, passages) for citation in reply[name]]
        return reply

    def search(self, messages: Sequence[Any]) -> list[Document]:
        """The passages that the next message would choose from."""
        return list(map(self._as_document, self._search(self._recent(messages))))

    def _recent(self, messages: Sequence[Any]) -> list[Message]:
        """The newest messages, in which a citation of this collection has the title that the model saw."""
        given = list(messages)[-_RECENT_MESSAGES:]
        recent = validate_dialogue({"messages": given})["messages"]
        for message, original in zip(recent, given, strict=True):
            for entry, citation in zip(message["knowledge"] or [], original.get("knowledge") or [], strict=True):
                number = citation.get("document") if isinstance(citation, Mapping) else None
                known = self.documents[number : number + 1] if isinstance(number, int) else []
                if known and known[0]["title"] == entry["title"]:
                    entry["title"] = self._title(number)
        return recent

    def _title(self, number: int | None) -> str:
        """Many files have a `Warranty` section, so the model is also told whose this is."""
        document = self.documents[number or 0]
        return f"{document['title']} ({document['context']})" if document.get("context") else document["title"]

    def _as_document(self, passage: Passage) -> Document:
        return as_document(passage, self._title(passage[0].document))

    def _indexed_text(self, passage: Passage) -> str:
        folder = Path(self.documents[passage[0].document or 0].get("file") or "").parent.name
        return " ".join([folder, self._title(passage[0].document), *(sentence.text for sentence in passage)])

    def _search(self, messages: Sequence[Message]) -> list[Passage]:
        """A new subject is found by the last message alone, and a follow-up by what came before it too."""
        asked = [message["content"] or "" for message in reversed(messages) if message["role"] == "user"]
        said = (text for message in reversed(messages) if message["role"] == "assistant" and (text := _said(message)))
        question, *earlier = (self._index.scores(text) for text in ["".join(asked[:1]), next(said, ""), *asked[1:3]])
        # Scaled alike, so that a long earlier reply does not drown a short question, nor the reverse.
        together = sum(_FADING**age * row / (row.max() or 1) for age, row in enumerate([question, *earlier]))
        rows = [row for row in _best(question, _FOR_THE_QUESTION) if question[row] > 0]
        rows += [row for row in _best(earlier[0], 1) if earlier[0][row] > 0]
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


def _said(reply: Message) -> str:
    """What a reply cited. If that is not known, its own words."""
    cited = [f"{entry['title']} {entry['sentence']}" for entry in reply["knowledge"] or []]
    return " ".join(cited) if reply["knowledge"] is not None else reply["content"] or ""


def _best(scores: np.ndarray, count: int) -> list[int]:
    """The rows of the highest scores, best first, without sorting them all. The earlier row wins a tie."""
    threshold = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    rows = np.concatenate([np.flatnonzero(scores > threshold), np.flatnonzero(scores == threshold)[:count]])
    return rows[np.argsort(-scores[rows], kind="stable")][:count].tolist()

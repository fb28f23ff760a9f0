"""A reply as OpenAI's chat completion, whole or as a stream."""

import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json

from .conversation import source_of

MODEL = "kgd"


def as_json(value: Any) -> bytes:
    return to_json(value, inf_nan_mode="null", ensure_ascii=True)


def completion(messages: Sequence[Mapping[str, Any]], reply: Mapping[str, Any]) -> dict[str, Any]:
    """Its message is the reply itself, with `annotations`. Its `usage` counts words."""
    read, written = (sum(len(message["content"].split()) for message in part) for part in (messages, [reply]))
    message = {**reply, "annotations": list(map(_annotation, reply["citations"]))}
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": MODEL,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def events(whole: Mapping[str, Any], include_usage: bool) -> Iterator[bytes]:
    """A completion's content, cut where each citation's part ends, and then all the rest in one chunk."""
    head = {name: whole[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}

    def chunk(delta: Mapping[str, Any], finish_reason: str | None = None, **fields: Any) -> bytes:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return b"data: %b\n\n" % as_json({**head, "choices": choices, **fields})

    rest = dict(whole["choices"][0]["message"])
    yield chunk({"role": rest.pop("role"), "content": ""})
    content = rest.pop("content")
    cuts = sorted({0, len(content), *(citation["reply_end"] for citation in rest["citations"])})
    yield from (chunk({"content": content[start:end]}) for start, end in pairwise(cuts))
    yield from (chunk({}, event=_open_webui_source(citation)) for citation in rest["citations"])
    yield chunk(rest)
    yield chunk({}, "stop")
    if include_usage:
        yield chunk({}, choices=[], usage=whole["usage"])
    yield b"data: [DONE]\n\n"


def _annotation(citation: Mapping[str, Any]) -> dict[str, Any]:
    span = {"start_index": citation["reply_start"], "end_index": citation["reply_end"]}
    return {"type": "url_citation", "url_citation": {**span, "title": _name(citation), "url": _url(citation)}}


def _name(citation: Mapping[str, Any]) -> str:
    return source_of(citation) or f"document {citation['document']}"


def _url(citation: Mapping[str, Any]) -> str:
    """The document's own, or else a relative one from its file's name."""
    if citation.get("url"):
        return str(citation["url"])
    if not citation["file"]:
        return f"#document-{citation['document']}"
    return quote(citation["file"]) + (f"#page={citation['page']}" if citation["page"] else "")


def _open_webui_source(citation: Mapping[str, Any]) -> dict[str, Any]:
    name = _name(citation)
    source = {"source": {"name": name}, "document": [citation["sentence"]], "metadata": [{"source": name}]}
    return {"type": "source", "data": source}

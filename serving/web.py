"""`kgd chat --web`: a Gradio page. Each visitor has their own documents and conversation, held in memory."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from transformers import TextIteratorStreamer

from ..documents.reading import read_documents
from ..limits_kgd import MAX_FILE_BYTES
from ..retrieval import Collection
from ..turns_kgd import split_documents
from .conversation import Conversation, runners_up, source_of

try:
    import gradio
except ImportError:
    raise ImportError('--web needs Gradio, from the extra: pip install ".[web]"') from None

_CONTEXT_SENTENCES = 3
_NAMES_SHOWN = 12
_HOUR = 3600
_CSS = """
.kgd-log { height: 52vh; overflow-y: auto; display: flex; flex-direction: column-reverse; }
.kgd-log > div { display: flex; flex-direction: column; gap: 8px; margin-bottom: auto; }
.kgd-user, .kgd-assistant { padding: 8px 12px; border-radius: 12px; max-width: 85%; white-space: pre-wrap; }
.kgd-user { align-self: flex-end; background: var(--color-accent-soft); }
.kgd-assistant { align-self: flex-start; background: var(--background-fill-secondary); }
.kgd-log, .kgd-evidence { overflow-wrap: anywhere; }
.kgd-source { display: block; font-size: 0.85em; opacity: 0.7; }
.kgd-evidence mark { background: #fde68a; color: #111; padding: 2px 0; }
"""


def _text(text: str) -> str:
    """Also escapes what Gradio's templates would read."""
    return re.sub(r"[${}`]", lambda match: f"&#{ord(match[0])};", html.escape(text))


def _source(citation: Mapping[str, Any]) -> str:
    """Visitors see a file's name, and not where the server keeps it."""
    named = {**citation, "file": Path(citation["file"]).name}
    return f'<span class="kgd-source">{_text(source_of(named))} (score {citation["score"]:.2f})</span>'


def _log(messages: Sequence[Mapping[str, Any]]) -> str:
    bubbles = [
        f'<div class="kgd-{message["role"]}">{_text(message["content"])}'
        f"{''.join(map(_source, message.get('knowledge', [])))}</div>"
        for message in messages
    ]
    return f'<div class="kgd-log" role="log"><div>{"".join(bubbles)}</div></div>'


def _evidence(reply: Mapping[str, Any], collection: Collection) -> str:
    parts = ["<h3>Cited sentence</h3>"]
    for cited in reply["knowledge"]:
        sentences = split_documents([collection.documents[cited["document"]]])
        place = [sentence.start for sentence in sentences].index(cited["start"])
        texts = [_text(sentence.text) for sentence in sentences[: place + 1 + _CONTEXT_SENTENCES]]
        texts[place] = f"<mark>{texts[place]}</mark>"
        parts.append(f"<p>{' '.join(texts[max(0, place - _CONTEXT_SENTENCES) :])}{_source(cited)}</p>")
    if not reply["knowledge"]:
        parts.append("<p>This reply cites nothing.</p>")
    if others := [f"<li>{_text(other['sentence'])}{_source(other)}</li>" for other in runners_up(reply)]:
        parts.append(f"<h3>Runners-up</h3><ol>{''.join(others)}</ol>")
    return f'<div class="kgd-evidence">{"".join(parts)}</div>'


def _shelf(collection: Collection | None, notes: Sequence[str] = ()) -> str:
    names = list(dict.fromkeys(Path(file).name for file in collection.files)) if collection else []
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    summary = f"Documents: {', '.join(names[:_NAMES_SHOWN])}{more}" if names else "Add a document to begin."
    return "".join(f"<p>{_text(line)}</p>" for line in [summary, *notes])


class _Page:
    """The page's actions. Each changes the `visit` in place, so that actions which overlap do not undo each other.

    A visit is empty until there are documents, and then holds the visitor's one conversation.
    """

    def __init__(self, chat: Any, shared: Collection | None) -> None:
        self._chat = chat
        self._shared = shared

    def _conversation(self, visit: list[Conversation]) -> Conversation | None:
        if self._shared and not visit:
            visit.append(Conversation(self._chat, self._shared))
        return visit[0] if visit else None

    def add(self, uploads: list[str], visit: list[Conversation]) -> tuple[str, None]:
        """An upload is deleted once read, so that no address serves it. It replaces an earlier one of its name."""
        added, notes = [], []
        for upload in map(Path, dict.fromkeys(uploads or [])):
            try:
                added += [{**document, "file": upload.name} for document in read_documents(upload, upload.name)]
            except ValueError as error:
                notes.append(f"Skipped {upload.name}: {str(error).replace(str(upload), upload.name)}")
            finally:
                upload.unlink(missing_ok=True)
        conversation = self._conversation(visit)
        earlier = conversation.collection if conversation else self._shared
        try:
            if added:
                collection = Collection(added) if earlier is None else earlier.with_documents(added)
                visit[:] = [conversation := conversation or Conversation(self._chat, collection)]
                conversation.collection = collection
        except ValueError as error:
            notes.append(str(error))
        return _shelf(conversation.collection if conversation else None, notes), None

    def ask(self, question: str, visit: list[Conversation]) -> Iterator[tuple[Any, ...]]:
        """Yields the question box, the log and the evidence, as the reply is written."""
        if not (conversation := self._conversation(visit)):
            raise gradio.Error("Add a document first.", print_exception=False)
        if not question.strip():
            yield (gradio.skip(),) * 3
            return
        shown = [*conversation.messages, {"role": "user", "content": question}, {"role": "assistant", "content": ""}]
        collection = conversation.collection
        pieces = TextIteratorStreamer(None)
        with ThreadPoolExecutor(1) as worker:
            answer = worker.submit(conversation.ask, question, pieces.on_finalized_text)
            answer.add_done_callback(lambda _: pieces.on_finalized_text("", stream_end=True))
            yield "", _log(shown[:-1]), ""
            for piece in pieces:
                shown[-1]["content"] += piece
                yield gradio.skip(), _log(shown), ""
        if isinstance(error := answer.exception(), ValueError):
            yield question, _log(conversation.messages), ""
            raise gradio.Error(_text(str(error)), print_exception=False)
        was_reset = visit[0] is not conversation
        yield gradio.skip(), _log(visit[0].messages), "" if was_reset else _evidence(answer.result(), collection)

    def reset(self, visit: list[Conversation]) -> tuple[str, str]:
        visit[:] = [Conversation(self._chat, conversation.collection) for conversation in visit]
        return _log([]), ""


def serve(chat: Any, shared: Collection | None, host: str, port: int | None, wait: bool = True) -> gradio.Blocks:
    """`shared` holds the documents that every visitor starts with."""
    page = _Page(chat, shared)
    with gradio.Blocks(title="kgd", analytics_enabled=False, delete_cache=(_HOUR, _HOUR)) as blocks:
        visit = gradio.State([])
        gradio.HTML("<h1>Ask your documents</h1>")
        with gradio.Row():
            with gradio.Column(scale=3):
                log = gradio.HTML(_log([]), container=True, elem_id="log")
                question = gradio.Textbox(
                    label="Question", show_label=False, placeholder="Ask a question", submit_btn=True
                )
                with gradio.Row():
                    upload = gradio.UploadButton("Add documents", file_count="multiple")
                    reset = gradio.Button("New conversation")
                shelf = gradio.HTML(_shelf(shared), elem_id="documents")
            with gradio.Column(scale=2):
                evidence = gradio.HTML(elem_id="evidence")
        quiet = {"api_visibility": "private", "show_progress": "hidden"}
        upload.upload(page.add, [upload, visit], [shelf, upload], api_visibility="private")
        question.submit(page.ask, [question, visit], [question, log, evidence], **quiet)
        reset.click(page.reset, visit, [log, evidence], **quiet)
    blocks.launch(
        server_name=host,
        server_port=port,
        share=False,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
        run_history=False,
        footer_links=[],
        allowed_paths=[],
        max_file_size=MAX_FILE_BYTES,
        theme=gradio.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=_CSS,
        prevent_thread_lock=not wait,
    )
    return blocks

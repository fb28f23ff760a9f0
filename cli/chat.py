"""`kgd chat` in a terminal."""

import contextlib
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from transformers.utils import logging

import kgd
from kgd.devices_kgd import choose_device
from kgd.files import SAMPLE
from kgd.files.text import decoded
from kgd.limits_kgd import MAX_MESSAGE_CHARACTERS
from kgd.retrieval import Collection
from kgd.serving.conversation import Conversation, runners_up, source_of

from .terminal import printable

_HELP = """\
/candidates   the other sentences that the last reply could have used
/reset        start a new conversation
/save FILE    add this conversation to a file, in the dialogue format
/quit         or Ctrl-D"""


def chat(
    paths: Sequence[Path],
    model: str,
    web: bool,
    host: str,
    port: int | None,
    device: str | None,
    as_json: bool,
    fast: bool = False,
) -> None:
    if web and as_json:
        raise ValueError("--json is for the terminal, and does not go with --web.")
    if port is not None and not 0 < port < 2**16:
        raise ValueError(f"--port must be from 1 to 65535, not {port}.")
    if web:
        from kgd.serving.web import serve

        collection = _read(paths) if paths else None
        serve(_load(model, device, fast), collection, host, port)
        return
    collection = _read(paths) if paths else _sample()
    conversation = Conversation(_load(model, device, fast), collection)
    interactive = sys.stdin.isatty()
    if interactive:
        _note("Ask a question, or type /help.")
    failures = 0
    for line in _typed() if interactive else _piped():
        if line in ("/quit", "/exit"):
            break
        try:
            _respond(conversation, line, as_json, echo=not interactive)
        except (ValueError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            failures += 1
            _note(str(error))
            if as_json:
                print(json.dumps({"error": str(error)}), flush=True)
    if failures and not interactive:
        raise ValueError(f"{failures} of the input's lines failed.")


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _read(paths: Sequence[Path]) -> Collection:
    collection = Collection.from_paths(paths)
    for file, reason in collection.skipped.items():
        _note(f"Skipped {file}: {reason}")
    files = len({document["file"] for document in collection.documents})
    _note(f"Read {files:,} file{'s' * (files != 1)}: {len(collection):,} passage{'s' * (len(collection) != 1)}.")
    return collection


def _sample() -> Collection:
    dialogues = map(json.loads, SAMPLE.read_text(encoding="utf-8").splitlines())
    collection = Collection(document for dialogue in dialogues for document in dialogue.get("documents", []))
    titles = ", ".join(dict.fromkeys(document["title"] for document in collection.documents))
    _note(f"No PATH was given, so these sample documents stand in: {titles}.")
    return collection


def _load(model: str, device: str | None, fast: bool) -> Any:
    """Downloads keep their progress bars, and reading the weights loses its own."""
    shows_downloads = not are_progress_bars_disabled()
    logging.disable_progress_bar()
    if shows_downloads:
        enable_progress_bars()
    return kgd.load(model, device=choose_device(device, fast), fast=fast)


def _typed() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  # Importing it gives `input` line editing and a history.
    with contextlib.suppress(EOFError):
        while True:
            if line := input("you: " if sys.stdout.isatty() else "").strip():
                yield line


def _piped() -> Iterator[str]:
    """A line past the limit is cut just past it, to be refused without being held whole."""
    stream = decoded(sys.stdin.buffer)
    while line := stream.readline(MAX_MESSAGE_CHARACTERS + 2):
        rest = line
        while len(rest) > MAX_MESSAGE_CHARACTERS + 1 and not rest.endswith("\n"):
            rest = stream.readline(MAX_MESSAGE_CHARACTERS + 2)
        if line.strip():
            yield line.strip()


def _respond(conversation: Conversation, line: str, as_json: bool, echo: bool) -> None:
    if line.startswith("/") and (name := line.split()[0][1:]).isalpha():
        _obey(conversation, name, line.removeprefix(f"/{name}").strip(), as_json)
    elif len(line) > MAX_MESSAGE_CHARACTERS:
        raise ValueError(f"A message can have {MAX_MESSAGE_CHARACTERS:,} characters at most.")
    elif as_json:
        print(json.dumps(conversation.ask(line)), flush=True)
    else:
        print(f"you: {printable(line)}\nkgd: " if echo else "kgd: ", end="", flush=True)
        reply = conversation.ask(line, lambda text: print(printable(text), end="", flush=True))
        print("", *map(_cited, reply["citations"]), "", sep="\n", flush=True)


def _obey(conversation: Conversation, command: str, argument: str, as_json: bool) -> None:
    if command == "candidates":
        others = runners_up(conversation.messages[-1]) if conversation.messages else []
        print(json.dumps({"candidates": others}) if as_json else "\n".join([*map(_cited, others), ""]) or "None yet.")
    elif command == "reset":
        conversation.messages.clear()
        _note("This is a new conversation.")
    elif command == "save":
        path = Path(argument.strip("\"'") or "conversations.jsonl")
        conversation.save(path.expanduser() if path.parts[:1] == ("~",) else path)
        _note(f"Saved to {path}.")
    elif command == "help":
        _note(_HELP)
    else:
        raise ValueError(f"There is no command /{command}. /help lists them.")


def _cited(citation: Mapping[str, Any]) -> str:
    sentence, source = (" ".join(text.split()) for text in (citation["sentence"], source_of(citation)))
    return printable(f'     "{sentence}"\n     {source} (score {citation["score"]:.2f})')

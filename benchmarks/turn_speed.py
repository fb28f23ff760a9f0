"""Times what a user waits for: `kgd chat`, beside an earlier checkout's and a stack assembled from libraries.

    pip install ctranslate2
    git worktree add ../earlier aa0d18d
    python benchmarks/turn_speed.py ../earlier FOLDER...

Each FOLDER has `documents/` and `questions.jsonl`. The systems take each question in rotation, so that a machine
that drifts treats them alike. The commands run in a terminal, as a person's do, so it needs Linux.
"""

import argparse
import json
import os
import pty
import re
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from genks_speed import PAUSE, convert
from measuring import command_environment, importable, kgd_command, timed
from tabulate import tabulate
from turn_stages import Stages, best_rate

import kgd
from kgd.retrieval import DEFAULT_EMBEDDER, Collection
from kgd.serving.conversation import Conversation
from kgd_cli.sources import load_chat, open_collection

OURS, EARLIER, ASSEMBLED = "kgd chat", "the earlier kgd chat", "the assembled stack"
_PARAGRAPHS = 20


class Command:
    """A `kgd chat` in a process of its own."""

    def __init__(self, documents: Path, packages: Path | None) -> None:
        self._keys, terminal = pty.openpty()
        self._process = subprocess.Popen(
            kgd_command("chat", documents, "--json"),
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=command_environment(packages),
        )
        os.close(terminal)

    def type(self, line: str) -> None:
        os.write(self._keys, f"{line}\n".encode())

    def ask(self, question: str) -> dict[str, Any]:
        self.type(question)
        assert self._process.stdout
        return json.loads(self._process.stdout.readline())

    def close(self) -> float:
        """Its peak memory, in GB."""
        [peak] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())
        self._process.kill()
        self._process.wait()
        os.close(self._keys)
        return int(peak) * 1024 / 1e9


class Assembled:
    """The same search, the MiniLM cross-encoder over 20 paragraphs, and BART-base in CTranslate2's int8."""

    def __init__(self, scratch: Path) -> None:
        from ctranslate2 import Translator

        convert(chat := kgd.load(device="cpu"), scratch)
        self.tokenizer = chat.processor.tokenizer
        self.ranker = kgd.PassageRanker.from_pretrained("cross-encoder/ms-marco-MiniLM-L6-v2")
        self.writer = Translator(str(scratch / "int8"), compute_type="int8", intra_threads=torch.get_num_threads())

    def best(self, collection: Collection, messages: Sequence[Any]) -> str:
        paragraphs = [" ".join(found["sentences"]) for found in collection.search(messages, _PARAGRAPHS)]
        return max(zip(self.ranker(messages[-1]["content"], paragraphs), paragraphs, strict=True))[1]

    def write(self, question: str, paragraph: str, as_long_as: str) -> None:
        source, count = self.tokenizer.tokenize(f"{question} {paragraph}"), len(self.tokenizer.tokenize(as_long_as))
        self.writer.translate_batch([source], beam_size=1, min_decoding_length=count, max_decoding_length=count)


def first_answer(documents: Path, packages: Path | None, question: str) -> float:
    start, command = time.perf_counter(), Command(documents, packages)
    command.ask(question)
    seconds = time.perf_counter() - start
    command.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--conversations", type=int, help="the first few of each folder (default: all)")
    parser.add_argument("--starts", type=int, default=2, help="for each folder")
    arguments, scratch = parser.parse_args(), tempfile.TemporaryDirectory()
    packages = {OURS: None, EARLIER: importable(arguments.earlier, Path(scratch.name))}
    chat, stack, stages = load_chat("starter", "cpu", True), Assembled(Path(scratch.name)), Stages()
    turns: dict[str, list[float]] = defaultdict(list)
    starts: dict[str, list[float]] = defaultdict(list)
    peaks: dict[str, list[float]] = defaultdict(list)

    def take(name: str, work: Any, *given: Any) -> Any:
        time.sleep(PAUSE)
        result, seconds = timed(work, *given)
        turns[name].append(seconds)
        return result

    for folder in arguments.folders:
        documents, lines = folder / "documents", (folder / "questions.jsonl").read_text(encoding="utf-8").splitlines()
        talks = [[turn["question"] for turn in json.loads(line)["turns"]] for line in lines[: arguments.conversations]]
        for talk in talks[: arguments.starts]:
            for name, where in packages.items():
                starts[name].append(first_answer(documents, where, talk[0]))
        commands = {name: Command(documents, where) for name, where in packages.items()}
        (own := open_collection([documents], None, None, None, "cpu", fast=True)).wait()
        exact = Collection.from_paths(documents, embedder=DEFAULT_EMBEDDER)  # The commands are ready by its end.
        for command in commands.values():
            command.ask(talks[-1][0])
        for talk in talks:
            conversation = Conversation(chat, own)
            for command in commands.values():
                command.type("/reset")
            for question in talk:
                reply = take(OURS, commands[OURS].ask, question)
                take(EARLIER, commands[EARLIER].ask, question)
                asked = [*conversation.messages, {"role": "user", "content": question}]
                paragraph = take("its search and ranking", stack.best, exact, asked)
                take("its writing", stack.write, question, paragraph, reply["content"])
                stages.is_on = True
                take("in stages", conversation.ask, question)
                stages.is_on = False
        for name, command in commands.items():
            peaks[name].append(command.close())

    mean, count = {name: statistics.mean(values) for name, values in turns.items()}, len(turns[OURS])
    mean[ASSEMBLED] = mean["its search and ranking"] + mean["its writing"]
    rows = [[n, mean[n], mean[n] / mean[OURS], statistics.median(starts[n]), max(peaks[n])] for n in packages]
    rows += [[name, mean[name], mean[name] / mean[OURS]] for name in (ASSEMBLED, "its search and ranking")]
    print(tabulate(rows, [f"{count} turns", "seconds", "times ours", "first answer", "peak GB"], floatfmt=".3f"))
    print(tabulate([[name, 1e3 * total / count] for name, total in stages.seconds.items()], ["", "ms"], floatfmt=".1f"))
    work, rate = stages.operations / count, best_rate()
    print(f"The floor: {work / 1e9:.1f} G operations at {rate / 1e9:.0f} G a second is {work / rate:.3f} s.")


if __name__ == "__main__":
    main()

"""What `kgd serve` adds to a turn, how it bears a long run of mixed requests, and whether two servers agree.

    python benchmarks/server_load.py overhead examples/documents
    python benchmarks/server_load.py throughput FOLDER/documents --questions FOLDER/questions.jsonl
    python benchmarks/server_load.py mixed examples/documents --model FOLDER --embedder none
    python benchmarks/server_load.py pair examples/documents --model FOLDER --embedder none

The last two test the server and not the model, so any small checkpoint will do. Each fails if its target is missed.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import psutil
import requests
from measuring import timed

from kgd.retrieval import Collection
from kgd.serving.answering import Answerer
from kgd.serving.api import api_app
from kgd.serving.conversation import turn_options
from kgd.serving.guard import MAX_BODY_BYTES, Access
from kgd.serving.server import address_of, listen, new_server
from kgd_cli.sources import load_chat, open_collection, open_index, runs_fast

CONVERSATIONS = [
    ["How much is a day pass?", "And for children?", "When does the pool open?"],
    ["Are there swimming lessons?", "What do they cost?", "Can I bring a guest?"],
    ["Do I need a coin for the lockers?", "What if I lose the key?", "Is there a car park?"],
]
CHAT = "/v1/chat/completions"
MOST_OVERHEAD = 0.05
LEAST_GAIN = 1.5
MOST_GROWTH = 0.02


def said(role: str, content: str) -> dict[str, Any]:
    return {"role": role, "content": content}


def ask(url: str, messages: Sequence[Any], client: Any = requests) -> dict[str, Any]:
    response = client.post(url + CHAT, json={"messages": messages})
    response.raise_for_status()
    return response.json()["choices"][0]["message"]


@contextmanager
def served(arguments: argparse.Namespace, *flags: Any) -> Iterator[tuple[str, psutil.Process]]:
    """`kgd serve`, in a process of its own."""
    named = ["--model", arguments.model, *(["--embedder", arguments.embedder] if arguments.embedder else [])]
    command = [sys.executable, "-m", "kgd_cli", "serve", "--port", "0", *named, *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.]+:\d+", line)))
            threading.Thread(target=sys.stderr.writelines, args=(server.stderr,), daemon=True).start()
            yield url, psutil.Process(server.pid)
        finally:
            server.terminate()
            server.wait()


def overhead(arguments: argparse.Namespace) -> bool:
    """Each turn is taken in Python and over HTTP, by the same model in the same process, in alternating order."""
    fast = runs_fast(arguments.model, "cpu", arguments.fast)
    collection = open_collection(arguments.paths, None, arguments.embedder, None, "cpu", fast)
    collection.wait()
    chat = load_chat(arguments.model, "cpu", fast)
    listener, server = listen("127.0.0.1", [0]), new_server(api_app(Answerer(chat), collection, Access()))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    url, client = address_of(listener), requests.Session()

    def converse(questions: Sequence[str], python_first: bool) -> Iterator[dict[str, float]]:
        whole: list[dict[str, Any]] = []
        for question in questions:
            whole.append(said("user", question))
            ways = {
                "python": partial(collection.answer, chat, whole, **turn_options(chat)),
                "http": partial(ask, url, [said(message["role"], message["content"]) for message in whole], client),
            }
            taken = {name: timed(ways[name]) for name in sorted(ways, reverse=python_first)}
            assert taken["http"][0]["content"] == taken["python"][0]["content"]
            whole.append(taken["python"][0])
            yield {name: seconds for name, (_, seconds) in taken.items()}

    list(converse(CONVERSATIONS[0][:1], True))
    by_order: dict[bool, list[dict[str, float]]] = {True: [], False: []}
    end, conversations = time.monotonic() + arguments.seconds, cycle(CONVERSATIONS)
    while time.monotonic() < end:
        for python_first, pairs in by_order.items():
            pairs += converse(next(conversations), python_first)
    every = [*by_order[True], *by_order[False]]
    turn = statistics.median(pair["python"] for pair in every)
    # Whichever goes second finds the caches warm, so the two orders count alike.
    added = statistics.mean(
        statistics.median(pair["http"] - pair["python"] for pair in pairs) for pairs in by_order.values()
    )
    print(f"Over {len(every)} pairs, a turn takes {1e3 * turn:.0f} ms.")
    print(f"HTTP adds {1e3 * added:.1f} ms: {added / turn:.1%}.")
    return added / turn < MOST_OVERHEAD


def throughput(arguments: argparse.Namespace) -> bool:
    """The same questions from one client and from eight, by turns."""
    talks = map(json.loads, arguments.questions.read_text(encoding="utf-8").splitlines())
    questions = [[said("user", talk["turns"][0]["question"])] for talk in talks]
    rates: dict[int, list[float]] = {1: [], 8: []}
    with served(arguments, *arguments.paths) as (url, server):
        while server.cpu_percent(1) > 20:  # Until the passages are embedded.
            pass
        for count in (8, 1, 8, 1, 8, 1, 8):
            with ThreadPoolExecutor(count) as clients:
                start = time.perf_counter()
                rates[count].append(
                    len(list(clients.map(partial(ask, url), questions))) / (time.perf_counter() - start)
                )
    one, eight = statistics.median(rates[1]), statistics.median(rates[8][1:])  # The first is a warm-up.
    print(f"Turns a second: {one:.1f} for one client, and {eight:.1f} for eight, which is {eight / one:.2f} times.")
    return eight / one >= LEAST_GAIN


def mixed_request(number: int) -> tuple[str, str, dict[str, Any], set[int]]:
    """A method, a path, the arguments for `requests`, and the statuses that are right. No two questions are alike."""
    chance = random.Random(number)
    first, second, _ = (f"{question} ({number})" for question in chance.choice(CONVERSATIONS))
    plain = {"messages": [said("user", first)]}
    call = {"name": "answer", "arguments": {"question": first}}
    accepted = {"Accept": "application/json, text/event-stream"}
    as_json = {"Content-Type": "application/json"}
    text = json.dumps(plain)
    kinds: list[tuple[int, str, str, dict[str, Any], set[int]]] = [
        (30, "POST", CHAT, {"json": plain}, {200}),
        (10, "POST", CHAT, {"json": {**plain, "stream": True}}, {200}),
        (
            5,
            "POST",
            CHAT,
            {"json": {"messages": [said("user", first), said("assistant", "No."), said("user", second)]}},
            {200},
        ),
        (10, "POST", CHAT, {"json": {**plain, "documents": [f"Pass {number} costs {number % 9} euros."]}}, {200}),
        (
            5,
            "POST",
            "/mcp",
            {"json": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}, "headers": accepted},
            {200},
        ),
        (3, "PUT", f"/v1/documents/{number % 3}.txt", {"data": f"Notice {number} is up."}, {200}),
        (2, "DELETE", f"/v1/documents/{number % 3}.txt", {}, {200, 404}),
        (5, "POST", CHAT, {"json": plain, "timeout": (10, 0.005)}, {200, 0}),
        (3, "PUT", "/v1/documents/damaged.pdf", {"data": chance.randbytes(500)}, {400}),
        (6, "POST", CHAT, {"data": text[: chance.randrange(len(text))], "headers": as_json}, {400}),
        (4, "POST", CHAT, {"data": chance.randbytes(200), "headers": as_json}, {400}),
        (
            6,
            "POST",
            CHAT,
            {
                "json": {
                    **plain,
                    chance.choice(["messages", "documents", "files", "max_sentences"]): chance.choice(
                        [-1, "x", [[]], {}]
                    ),
                }
            },
            {400},
        ),
        (2, "POST", CHAT, {"json": {"messages": [said("user", "a" * 100_001)]}}, {400}),
        (1, "POST", CHAT, {"data": b" " * (MAX_BODY_BYTES + 1), "headers": as_json}, {413}),
        (3, "POST", "/mcp", {"data": text, "headers": accepted | as_json}, {400}),
        (3, "POST", CHAT, {"json": plain, "headers": {chance.choice(["Host", "Origin"]): "other.example"}}, {403}),
        (2, "GET", f"/v1/{number}", {}, {404}),
    ]
    return chance.choices(kinds, [kind[0] for kind in kinds])[0][1:]


def mixed(arguments: argparse.Namespace) -> bool:
    """Status 0 is a client that left. Memory is compared between the run's middle and its end."""
    statuses: Counter[int] = Counter()
    megabytes, wrong = [], 0
    with served(arguments, *arguments.paths, "--manage-documents") as (url, server), ThreadPoolExecutor(8) as clients:

        def send(number: int) -> tuple[int, bool]:
            method, path, given, right = mixed_request(number)
            status = 0
            with suppress(requests.Timeout):
                status = requests.request(method, url + path, **given).status_code
            return status, status in right

        step = arguments.requests // 10
        for start in range(0, 10 * step, step):
            for status, is_right in clients.map(send, range(start, start + step)):
                statuses[status] += 1
                wrong += not is_right
            megabytes.append(server.memory_info().rss / 1e6)
    growth = megabytes[-1] / megabytes[4] - 1
    print(f"Statuses: {dict(sorted(statuses.items()))}, of which {wrong} were wrong.")
    print(f"Resident MB after each {step} requests: {[round(size) for size in megabytes]}. Growth: {growth:.1%}.")
    return not wrong and growth < MOST_GROWTH


def pair(arguments: argparse.Namespace) -> bool:
    """Each conversation goes to the two servers by turns, as bare text, and is compared with Python's."""
    chat, same, turns = load_chat(arguments.model, "cpu", runs_fast(arguments.model, "cpu", None)), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        index: Collection = open_index(location := f"{folder}/index", arguments.embedder)
        index.update(arguments.paths)
        with served(arguments, "--index", location) as (one, _), served(arguments, "--index", location) as (other, _):
            for questions in CONVERSATIONS:
                whole: list[dict[str, Any]] = []
                for question in questions:
                    whole.append(said("user", question))
                    reply = ask([one, other][turns % 2], [said(old["role"], old["content"]) for old in whole])
                    whole.append(index.answer(chat, whole, **turn_options(chat)))
                    same += {name: reply[name] for name in whole[-1]} == whole[-1]
                    turns += 1
            index.replace({"new.txt": ["Owls hunt at night."]})
            request: Any = {"messages": [said("user", "When do owls hunt?")], "files": ["new.txt"]}
            seen = sum("Owls hunt at night." in requests.post(url + CHAT, json=request).text for url in (one, other))
    print(f"{same} of {turns} replies equal Python's. {seen} of 2 servers saw an update.")
    return (same, seen) == (turns, 2)


def main() -> None:
    parts = {part.__name__: part for part in (overhead, throughput, mixed, pair)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--embedder")
    parser.add_argument("--fast", action=argparse.BooleanOptionalAction, help="for overhead")
    parser.add_argument("--seconds", type=float, default=35, help="for overhead: about how long to go on")
    parser.add_argument("--questions", type=Path, help="for throughput: conversations, whose first questions are asked")
    parser.add_argument("--requests", type=int, default=2_000, help="for mixed")
    arguments = parser.parse_args()
    sys.exit(not parts[arguments.part](arguments))


if __name__ == "__main__":
    main()

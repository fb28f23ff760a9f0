"""How often the search finds the answer: `python benchmarks/search_recall.py SET...`.

A SET is a manual (`documents/` and `questions.jsonl`), or a retrieval set such as mtrag (`corpus.jsonl` and
`test.jsonl`). No model answers, so a manual's conversations are played three times: with every earlier reply citing the
evidence, citing the best passage that lacks it, and citing nothing.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kgd.retrieval import DEFAULT_EMBEDDER, Collection, Embedder, TransformerEmbedder

EARLIER_CITATIONS = {"right": 0.6, "wrong": 0.25, "none": 0.15}
"""Each kind's share in the mixed figure."""


def read(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def squeezed(*texts: str) -> str:
    return "".join(character for text in texts for character in text.lower() if character.isalnum())


def holds(passage: dict[str, Any], phrases: Sequence[str]) -> bool:
    return any(squeezed(phrase) in squeezed(*passage["sentences"]) for phrase in phrases)


def is_found(turn: dict[str, Any], passages: Sequence[dict[str, Any]]) -> bool:
    found = [any(holds(passage, [phrase]) for passage in passages) for phrase in turn["evidence"]]
    return all(found) if turn["kind"] == "multi" else any(found)


def reply(collection: Collection, turn: dict[str, Any], passages: Sequence[dict[str, Any]], cites: str) -> Any:
    """Like a real reply, it can only cite what the search handed on."""
    wanted = {"right": True, "wrong": False, "none": None}[cites]
    passage = next((passage for passage in passages if holds(passage, turn["evidence"]) is wanted), None)
    if passage is None:
        return {"role": "assistant", "content": "The documents do not say.", "knowledge": []}
    sentence, title = max(passage["sentences"], key=len), collection.documents[passage["document"]]["title"]
    cited = {"title": title, "sentence": sentence, "document": passage["document"]}
    return {"role": "assistant", "content": sentence, "knowledge": [cited]}


def played(collection: Collection, talks: Sequence[Any], cites: str) -> Iterator[tuple[Any, list[dict[str, Any]]]]:
    for talk in talks:
        messages: list[Any] = []
        for turn in talk["turns"]:
            messages.append({"role": "user", "content": turn["question"]})
            passages = collection.search(messages)
            messages.append(reply(collection, turn, passages, cites))
            if turn["evidence"]:
                yield turn, passages


def report_manuals(manuals: Sequence[tuple[Collection, Path]]) -> None:
    mixed = 0.0
    for cites, share in EARLIER_CITATIONS.items():
        counts: Counter[str] = Counter()
        for collection, folder in manuals:
            for turn, passages in played(collection, read(folder / "questions.jsonl"), cites):
                counts.update(turns=1, found=is_found(turn, passages), in_five=is_found(turn, passages[:5]))
                words = sum(len(sentence.split()) for passage in passages for sentence in passage["sentences"])
                counts.update(passages=len(passages), words=words)
        mean = {name: count / counts["turns"] for name, count in counts.items()}
        mixed += share * mean["found"]
        print(
            f"earlier citations {cites}: evidence handed on for {counts['found']} of {counts['turns']} "
            f"({mean['found']:.1%}), in the first five for {mean['in_five']:.1%}; "
            f"{mean['passages']:.1f} passages and {mean['words']:,.0f} words a turn"
        )
    print(f"mixed: {mixed:.1%}")


def report_retrieval_set(folder: Path, embedder: Embedder | None) -> None:
    """Each of its passages stays whole. A title ends in the passage's identifier, which is not searched."""
    documents = [
        {"title": passage["title"].rpartition("[")[0], "text": passage["text"], "id": passage["title"]}
        for passage in read(folder / "corpus.jsonl")
    ]
    collection = Collection([{**document, "passage_starts": [0]} for document in documents], embedder=embedder)
    talks = [talk for talk in read(folder / "test.jsonl") if talk["relevant"]]
    marks = [
        [passage["id"] in talk["relevant"] for passage in collection.search(talk["messages"], 5)] for talk in talks
    ]
    first, in_five = (sum(any(row[:count]) for row in marks) / len(marks) for count in (1, 5))
    print(f"{folder.name}, {len(talks)} conversations: relevant first in {first:.1%}, among five in {in_five:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET")
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER, help="or none, for words alone")
    arguments = parser.parse_args()
    embedder = None if arguments.embedder == "none" else TransformerEmbedder(arguments.embedder)
    manuals = []
    for folder in arguments.sets:
        if (folder / "corpus.jsonl").exists():
            report_retrieval_set(folder, embedder)
        else:
            manuals.append((Collection.from_paths(folder / "documents", embedder=embedder), folder))
    if manuals:
        report_manuals(manuals)


if __name__ == "__main__":
    main()

"""Holds a short conversation with the starter model, over documents that it was not trained on."""

from pathlib import Path

import kgd
from kgd.documents import Collection
from kgd.retrieval import DEFAULT_EMBEDDER

QUESTIONS = [
    "How much does a day pass cost?",
    "And for children?",
    "How do the lockers work?",
    "Can I hire a towel?",
]


def main() -> None:
    chat = kgd.load()
    collection = Collection.from_paths(Path(__file__).with_name("documents"), embedder=DEFAULT_EMBEDDER)
    messages = []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        messages.append(reply := collection.answer(chat, messages))
        print(f"you: {question}\nkgd: {reply['content']}")
        for cited in reply["citations"]:
            print(f'     "{cited["sentence"]}"\n     {cited["title"]} (confidence {reply["confidence"]:.2f})')
        print()


if __name__ == "__main__":
    main()

"""How a turn's time, and indexing time, grow with the number of passages: `python benchmarks/collection_speed.py`.

Passages are six sentences each, drawn from the starter's model-written training documents. A tenth of their words get a
random suffix, so that the vocabulary grows as a real collection's would.
"""

import json
import random
import statistics
import time
from pathlib import Path

import kgd
from kgd.documents import Collection

DIALOGUES = Path(__file__).parents[1] / "examples" / "starter" / "dialogues" / "train.jsonl"
TURN_SIZES = (20, 10_000, 100_000)
INDEX_SIZES = (1_000, 10_000, 100_000)
TURNS = 16


def documents(dialogues: list[dict], count: int) -> list[dict]:
    """The first 20 are real, and hold the answers. The rest are shuffled text of the same kind."""
    real = [document for dialogue in dialogues for document in dialogue["documents"]]
    sentences, generator = [sentence for document in real for sentence in document["sentences"]], random.Random(0)

    def varied(text: str) -> str:
        return " ".join(
            f"{word}{generator.randrange(99)}" if generator.random() < 0.1 else word for word in text.split()
        )

    kept = [{**document, "sentences": document["sentences"][:6]} for document in real[:20]]
    made = (" ".join(map(varied, generator.sample(sentences, 6))) for _ in range(count - len(kept)))
    return [*kept, *({"title": generator.choice(real)["title"], "text": text} for text in made)]


def main() -> None:
    dialogues = [json.loads(line) for line in DIALOGUES.read_text(encoding="utf-8").splitlines()]
    collections = {}
    for size in sorted({*TURN_SIZES, *INDEX_SIZES}):
        given = documents(dialogues, size)
        start = time.perf_counter()
        collections[size] = Collection(given)
        seconds, passages = time.perf_counter() - start, len(collections[size])
        if size in INDEX_SIZES:
            print(f"indexing {passages:,} passages: {seconds:.2f} s, {1e3 * seconds / passages:.3f} ms each")

    chat = kgd.load(device="cpu")
    conversations = [dialogue["messages"][:end] for dialogue in dialogues for end in (1, 3)][:TURNS]
    collections[TURN_SIZES[0]].answer(chat, conversations[0])
    times: dict[int, list[float]] = {size: [] for size in TURN_SIZES}
    for messages in conversations:
        for size in TURN_SIZES:  # In turn, so that the machine's drift reaches all alike.
            start = time.perf_counter()
            collections[size].answer(chat, messages)
            times[size].append(time.perf_counter() - start)
    for size in TURN_SIZES:
        mean, least = statistics.mean(times[size]), statistics.mean(times[TURN_SIZES[0]])
        print(f"a turn with {len(collections[size]):,} passages: {mean:.2f} s, {mean / least:.2f} times the smallest's")


if __name__ == "__main__":
    main()

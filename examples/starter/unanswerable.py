"""Dialogues over the wrong documents, to count refusals: `python examples/starter/unanswerable.py DATA SPLIT OUTPUT`.

Each real question is kept, and labelled as having no answer. `unrelated-*` puts doc2dial's help-desk dialogues over
model-written documents, and the model-written dialogues over doc2dial's pages. `same-domain-*` gives each doc2dial
dialogue another page of the same agency, one that has none of the sentences that the dialogue used.
"""

import argparse
import random
import re
from collections.abc import Sequence
from pathlib import Path

from prepare import WRITTEN, read, write

from kgd.dialogue_kgd import Dialogue
from kgd.overlap_kgd import sentence_key
from kgd.turns_kgd import all_turns, split_documents

AGENCIES = [r"\bDMV\b", r"\bVA\b|[Vv]eteran", r"Social Security", r"[Ss]tudent|FAFSA|\b[Ll]oan"]


def agency(dialogue: Dialogue) -> str:
    text = " ".join(f"{sentence.title} {sentence.text}" for sentence in split_documents(dialogue["documents"]))
    return max(AGENCIES, key=lambda pattern: len(re.findall(pattern, text)))


def lacks_answers(other: Dialogue, dialogue: Dialogue) -> bool:
    held = {sentence_key(sentence.text) for sentence in split_documents(other["documents"])}
    return not any(turn.gold() & held for turn in all_turns(dialogue) if turn.message["knowledge"])


def over(dialogue: Dialogue, others: Sequence[Dialogue], generator: random.Random) -> Dialogue:
    messages = [{**message, "knowledge": [] if message["knowledge"] else None} for message in dialogue["messages"]]
    return {**dialogue, "documents": generator.choice(others)["documents"], "messages": messages}  # type: ignore[typeddict-item]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("split", choices=["validation", "test"])
    parser.add_argument("output", type=Path)
    arguments, generator = parser.parse_args(), random.Random(0)
    doc2dial, written = (read(folder / f"{arguments.split}.jsonl") for folder in (arguments.data / "doc2dial", WRITTEN))
    unrelated = [over(dialogue, written, generator) for dialogue in doc2dial]
    unrelated += [over(dialogue, doc2dial, generator) for dialogue in written]
    same_domain = []
    for dialogue in doc2dial:
        if pages := [page for page in doc2dial if agency(page) == agency(dialogue) and lacks_answers(page, dialogue)]:
            same_domain.append(over(dialogue, pages, generator))
    write(arguments.output / f"unrelated-{arguments.split}.jsonl", unrelated)
    write(arguments.output / f"same-domain-{arguments.split}.jsonl", same_domain)


if __name__ == "__main__":
    main()

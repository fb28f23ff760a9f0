"""What `kgd prepare` counts."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from tabulate import tabulate

from ..dialogue_kgd import Dialogue
from ..turns_kgd import all_turns

_COUNTS = (
    "dialogues",
    "turns",
    "labelled",
    "pseudo_labelled",
    "unlabelled",
    "used_no_knowledge",
    "with_pool",
    "gold_outside_pool",
)


def count(dialogues: Iterable[Dialogue]) -> dict[str, float]:
    """A turn is an assistant message."""
    counts: Counter[str] = Counter()
    for dialogue in dialogues:
        counts["dialogues"] += 1
        for turn in all_turns(dialogue):
            knowledge, is_pseudo = turn.message["knowledge"], turn.message["pseudo_label"]
            counts.update(
                {
                    "turns": 1,
                    "unlabelled" if knowledge is None else "pseudo_labelled" if is_pseudo else "labelled": 1,
                    "used_no_knowledge": int(knowledge == []),
                    "with_pool": int(bool(turn.pool)),
                    "gold_outside_pool": int(bool(knowledge and turn.pool) and turn.label() is None),
                    "sentences": len(turn.pool),
                }
            )
    mean_pool = round(counts["sentences"] / max(1, counts["with_pool"]), 1)
    return {**{name: counts[name] for name in _COUNTS}, "mean_pool_size": mean_pool}


def format_statistics(result: Mapping[str, Any]) -> str:
    splits = result["splits"]
    rows = [
        [name.replace("_", " "), *(f"{counts[name]:,}" for counts in splits.values())]
        for name in (*_COUNTS, "mean_pool_size")
    ]
    table = tabulate(rows, ["", *splits], disable_numparse=True, colalign=["left", *["right"] * len(splits)])
    return "\n".join([table, *result["notes"], *([f"Written to {result['output']}"] if result["output"] else [])])

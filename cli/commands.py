"""What each command does. Progress goes to standard error, and results to standard output."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .terminal import printable

Outcome = tuple[dict[str, Any], Callable[[dict[str, Any]], str]]
"""A result, and how to write it as text."""


def _prepare(**arguments: Any) -> Outcome:
    from kgd.corpora import prepare
    from kgd.corpora.statistics import format_statistics

    return prepare(**arguments), format_statistics


def _evaluate(**arguments: Any) -> Outcome:
    from kgd.evaluation import evaluate
    from kgd.evaluation.tables import format_report

    return evaluate(**arguments), format_report


def _compare(files: list[Path], data: str | None, split: str | None, plot: Path | None) -> Outcome:
    from kgd.evaluation.comparison import compare, plot_accuracy_by_turn
    from kgd.evaluation.tables import format_comparison

    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot takes a .png, .svg or .pdf file, not {plot}.")
    comparison = compare(files, data, split)
    if plot:
        plot_accuracy_by_turn(comparison, plot)
    return comparison, format_comparison


_COMMANDS: dict[str, Callable[..., Outcome]] = {"prepare": _prepare, "evaluate": _evaluate, "compare": _compare}


def run(name: str, arguments: dict[str, Any], as_json: bool) -> None:
    result, as_text = _COMMANDS[name](**arguments)
    print(json.dumps(result) if as_json else printable(as_text(result)))

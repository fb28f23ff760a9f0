"""Reports as pictures."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_CURVES = ("precision_curve", "pseudo_label_precision_curve")
_LABEL_GAP = 4
"""Thresholds are written at least this many points of the horizontal axis apart."""


def check_image(path: Path) -> None:
    """So that a bad name fails before the work, not after."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot takes a .png, .svg or .pdf file, not {path}.")
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def drawing(path: Path) -> Iterator[Any]:
    """Axes, which are saved to `path` once they are drawn on."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    check_image(path)
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(7, 4), dpi=150, layout="constrained")
        yield figure.subplots()
        figure.savefig(path)


def plot_precision(report: Mapping[str, Any], path: Path) -> None:
    """Precision against the share of turns answered. A system that gives no confidence is one point."""
    systems = {report["model"]: report, **report["baselines"]}
    key = next((key for key in _CURVES if any(key in scores for scores in systems.values())), _CURVES[0])
    curves = {name: scores[key] for name, scores in systems.items() if key in scores}
    with drawing(path) as axes:
        lines = [_draw_curve(axes, curve) for curve in curves.values()]
        if lines:
            axes.legend(lines, list(curves))
        label = key.removesuffix("_curve").replace("_", " ").capitalize()
        title = "Each point is marked with its least confidence" if lines else "No reply cited anything"
        axes.set(xlabel="Turns answered (%)", ylabel=f"{label} (%)", xlim=(-2, 104), ylim=(-2, 108), title=title)
        axes.grid(alpha=0.3)


def _draw_curve(axes: Any, curve: list[Mapping[str, float]]) -> Any:
    places = [(point["answered"], point["precision"]) for point in curve]
    (line,) = axes.plot(*zip(*places, strict=True), marker="o", markersize=4)
    style = {"textcoords": "offset points", "ha": "center", "fontsize": 7, "color": line.get_color()}
    last = float("inf")
    for point, place in zip(curve, places, strict=True):
        if last - place[0] >= _LABEL_GAP:
            axes.annotate(f"{point['min_confidence']:g}", place, (0, 6), **style)
            last = place[0]
    return line

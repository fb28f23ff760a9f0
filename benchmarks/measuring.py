"""Clocks and gauges for the benchmarks, and the commands that they time."""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def median_seconds(work: Callable[[], Any], repeats: int) -> float:
    work()
    return statistics.median(timed(work)[1] for _ in range(repeats))


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def importable(checkout: Path, scratch: Path) -> Path:
    """A folder from which another checkout's two packages can be imported."""
    (packages := scratch / "packages").mkdir()
    (packages / "kgd").symlink_to(checkout.resolve())
    (packages / "kgd_cli").symlink_to(checkout.resolve() / "cli")
    return packages


def kgd_command(*arguments: str | Path) -> list[str | Path]:
    return [sys.executable, "-P", "-m", "kgd_cli", *arguments]


def command_environment(packages: Path | None) -> dict[str, str]:
    return os.environ | ({"PYTHONPATH": os.fspath(packages)} if packages else {})

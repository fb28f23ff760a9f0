"""Clocks and gauges for the benchmarks."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def median_seconds(work: Callable[[], Any], repeats: int) -> float:
    work()
    return statistics.median(timed(work)[1] for _ in range(repeats))


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9

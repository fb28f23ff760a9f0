"""Several of a table's runs at once, each in a process of its own."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from itertools import starmap
from typing import Any

import torch

Calls = Sequence[Sequence[Any]]
Mapper = Callable[[Callable[..., Any], Calls], list[Any]]


@contextmanager
def mapping(jobs: int) -> Iterator[Mapper]:
    """Gives a `starmap` that makes this many calls at once. Its processes start now, while the caller goes on."""
    if jobs <= 1:
        yield lambda function, calls: list(starmap(function, calls))
        return
    threads = max(1, torch.get_num_threads() // jobs)
    context = multiprocessing.get_context("spawn")  # A forked process cannot use CUDA.
    with ProcessPoolExecutor(jobs, context, _start, (threads, multiprocessing.get_start_method())) as pool:
        for _ in range(jobs):
            pool.submit(int)
        try:
            yield partial(_in_order, pool, jobs)
        except BrokenProcessPool:
            raise OSError("A job was killed, perhaps for want of memory. Run it again with fewer --jobs.") from None


def _in_order(pool: ProcessPoolExecutor, jobs: int, function: Callable[..., Any], calls: Calls) -> list[Any]:
    """None is queued, so after a failure or Ctrl-C no other starts."""
    futures: list[Future[Any]] = []
    running: set[Future[Any]] = set()
    for arguments in calls:
        if len(running) == jobs:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                future.result()
        futures.append(pool.submit(function, *arguments))
        running.add(futures[-1])
    return [future.result() for future in futures]


def _start(threads: int, start_method: str) -> None:
    torch.set_num_threads(threads)
    multiprocessing.set_start_method(start_method, force=True)  # For its data's workers.
    sys.stdout = sys.stderr  # Trainer prints its log.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Or it would go on writing in a folder that the next attempt resumes."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

"""Running iterators: on thread pools sized by the CPUs that this process may really use, and to their end."""

import functools
import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_WORKERS = 8  # each holds a chunk in memory, and the single writer is the limit beyond this
_FREED_BLOCK_BYTES = 16 << 20


@functools.cache
def worker_count() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such control group, or no quota
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split())
            if quota > 0:
                cpus = min(cpus, math.ceil(quota / period))
    return min(cpus, _MOST_WORKERS)


def ordered_map(function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Generator[R]:
    """`map` on threads, a few items ahead. Results and errors, those of `items` too, come in order."""
    workers = workers or worker_count()
    _keep_freed_memory()
    pending: deque[Future[R]] = deque()
    remaining = iter(items)
    pool = ThreadPoolExecutor(workers)
    try:
        while True:
            try:
                pending.append(pool.submit(function, next(remaining)))
            except StopIteration:
                break
            except Exception as error:
                pending.append(Future())
                pending[-1].set_exception(error)
                break
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@functools.cache
def _keep_freed_memory() -> None:
    """glibc keeps up to twice the largest block that it has freed. With less, each chunk's arrays are paged in anew."""
    bytes(_FREED_BLOCK_BYTES)


def close_iterator(items: object) -> None:
    """Lets a generator release what it holds. Other iterators have nothing to close."""
    if close := getattr(items, "close", None):
        close()

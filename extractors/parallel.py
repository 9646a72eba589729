"""Running iterators: on thread pools sized by the CPUs that this process may really use, and to their end."""

import functools
import math
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_WORKERS = 8  # each holds a chunk in memory, and the single writer is the limit beyond this
_IDLE_POOLS: defaultdict[int, list[ThreadPoolExecutor]] = defaultdict(list)
_SHARED_POOLS: defaultdict[int, list[ThreadPoolExecutor]] = defaultdict(list)
"""By thread: its one pool, listed once for each map that is using it."""
if hasattr(os, "register_at_fork"):
    for _pools in (_IDLE_POOLS, _SHARED_POOLS):
        os.register_at_fork(after_in_child=_pools.clear)  # a child has none of their threads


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
    pending: deque[Future[R]] = deque()
    remaining, ahead = iter(items), (workers or worker_count()) + 1
    with _pool(workers) as pool:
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
                if len(pending) > ahead:
                    yield _first_result(pending)
            while pending:
                yield _first_result(pending)
        finally:
            wait([future for future in pending if not future.cancel()])


def _first_result(pending: deque[Future[R]]) -> R:
    pending[0].exception()  # waits while it is still listed, so that an interrupt waits for it too
    return pending.popleft().result()


@contextmanager
def _pool(workers: int | None) -> Iterator[ThreadPoolExecutor]:
    """Threads are used again, because the allocators keep memory for each one that there has been.

    The stages that one thread drives share one thread for each CPU. More would only fight over the interpreter's lock.
    """
    users = [] if workers else _SHARED_POOLS[threading.get_ident()]
    workers = workers or worker_count()
    try:
        pool = users[0] if users else _IDLE_POOLS[workers].pop()
    except IndexError:
        pool = ThreadPoolExecutor(workers)
    users.append(pool)
    try:
        yield pool
    finally:
        users.remove(pool)
        if not users:
            _IDLE_POOLS[workers].append(pool)


def close_iterator(items: object) -> None:
    """Lets a generator release what it holds. Other iterators have nothing to close."""
    if close := getattr(items, "close", None):
        close()

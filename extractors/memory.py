"""Getting on with the allocators."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

_FREED_BLOCK_BYTES = 16 << 20


@contextmanager
def lean_allocation() -> Iterator[None]:
    """With Arrow's default allocator a run's peak is an eighth higher. The host's choice comes back afterwards."""
    _keep_freed_memory()
    before = pa.default_memory_pool()
    if "jemalloc" in pa.supported_memory_backends() and before.backend_name == "mimalloc":
        pa.set_memory_pool(pa.jemalloc_memory_pool())
        try:
            yield
        finally:
            pa.set_memory_pool(before)
    else:
        yield


@functools.cache
def _keep_freed_memory() -> None:
    """glibc keeps up to twice the largest block that it has freed. With less, each chunk's arrays are paged in anew."""
    bytes(_FREED_BLOCK_BYTES)

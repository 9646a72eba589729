"""A table's chunks, as often as they are needed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain

import pyarrow as pa

from extractors.parallel import close_iterator
from extractors.table.batch import Batch, Chunk, Column, ReadInPlace, Table, Written
from extractors.table.flatten import to_batch
from extractors.table.spool import Spool

_HEAD_ROWS = 1000
_HEAD_BYTES = 1 << 20
_MOST_HEAD_BYTES = 4 << 20


class Replay:
    """The first few are parsed ahead, as `head`. Those of a source that can be read only once wait in scratch space."""

    def __init__(self, table: Table, row_limit: int | None, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        source = table.chunks
        # It must not refer to `self`: in a cycle, the head would stay in memory until a full collection.
        self._again: Callable[[], Iterator[Chunk]] | None = (
            (lambda: _opened(source(), cleanup)) if callable(source) else None
        )
        self._first = _opened(source() if callable(source) else source, cleanup)
        self._rest: Iterator[Chunk] | None = self._first
        self.head: list[Batch] = []
        rows = size = 0
        for chunk in self._rest:
            self.head.append(batch := to_batch(chunk))
            rows += batch.rows
            size += _bytes_held(batch)
            enough = (rows >= _HEAD_ROWS and size >= _HEAD_BYTES) or (rows and size >= _MOST_HEAD_BYTES)
            if enough or (row_limit is not None and rows > row_limit) or len(batch.rejects) > _HEAD_ROWS:
                break

    def read(self) -> Iterator[Chunk]:
        rest, self._rest = self._rest, None
        if rest is None:
            close_iterator(self._first)  # the first pass may have stopped short
            return self._again() if self._again else iter(self.head)
        return chain(self.head, rest if self._again else self._spooled(rest))

    def _spooled(self, rest: Iterator[Chunk]) -> Iterator[Chunk]:
        spool = None
        for chunk in rest:
            if spool is None:
                spool = self._cleanup.enter_context(closing(Spool()))
                self._again = partial(lambda head, kept: chain(head, kept()), self.head, spool)
            spool.append(chunk)
            yield chunk


def _opened(source: Iterable[Chunk], cleanup: ExitStack) -> Iterator[Chunk]:
    chunks = iter(source)
    cleanup.callback(close_iterator, chunks)
    return chunks


def _bytes_held(batch: Batch) -> int:
    """Short columns share their buffers, which a table counts once."""
    columns = list(map(_values_held, batch.columns.values()))
    return int(pa.Table.from_arrays(columns, list(batch.columns)).get_total_buffer_size())


def _values_held(column: Column) -> pa.Array:
    if isinstance(column, ReadInPlace):
        return column.comma if column.point is None else column.point
    return column.text if isinstance(column, Written) else column

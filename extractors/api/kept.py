"""A table's typed batches, kept as they are rather than written to a file and read back."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import pyarrow as pa

from extractors.limits import MIB
from extractors.scratch import writing

_MOST_HELD_BYTES = 8 * MIB


class InMemory:
    """A target for `Job.write`."""

    def __init__(self) -> None:
        self._schema = pa.schema([])
        self._held: list[pa.RecordBatch] = []

    def __call__(self, schema: pa.Schema) -> Self:
        self._schema = schema
        return self

    def write(self, batch: pa.RecordBatch) -> None:
        self._held.append(batch)

    def finish(self) -> None:
        pass

    def abandon(self) -> None:
        self._held = []

    def table(self) -> pa.Table:
        return pa.Table.from_batches(self._held, self._schema)


class Spilling(InMemory):
    """Batches past the first few megabytes wait in an Arrow file, which is written and read as fast as it is copied."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self.size = path, 0
        self._writer: pa.RecordBatchStreamWriter | None = None
        self._open = ExitStack()

    def write(self, batch: pa.RecordBatch) -> None:
        self.size += batch.get_total_buffer_size()
        if self.size <= _MOST_HELD_BYTES:
            super().write(batch)
            return
        with writing("scratch space"):
            if self._writer is None:
                self._writer = pa.ipc.new_stream(
                    self._open.enter_context(pa.OSFile(str(self._path), "wb")), self._schema
                )
            self._writer.write_batch(batch)

    def finish(self) -> None:
        with writing("scratch space"):
            self._open.close()

    def abandon(self) -> None:
        super().abandon()
        with suppress(OSError):
            self._open.close()
        self._path.unlink(missing_ok=True)  # a file that is overwritten goes to the disk first
        self._writer, self.size = None, 0

    def batches(self, size: int) -> Iterator[pa.RecordBatch]:
        """Once. All but the last have `size` rows."""
        lacking, parts = size, list[pa.RecordBatch]()
        for batch in self._all():
            start = 0
            while batch.num_rows - start >= lacking:
                rows = batch.slice(start, lacking)
                yield pa.concat_batches([*parts, rows]) if parts else rows
                start, lacking, parts = start + lacking, size, []
            if start < batch.num_rows:
                parts.append(batch.slice(start))
                lacking -= batch.num_rows - start
        if parts:
            yield pa.concat_batches(parts)

    def _all(self) -> Iterator[pa.RecordBatch]:
        self._held.reverse()
        while self._held:
            yield self._held.pop()
        if self._writer:
            with pa.OSFile(str(self._path)) as file:
                yield from pa.ipc.open_stream(file)
            self._path.unlink()

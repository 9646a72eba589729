"""Writing batches of one schema to a Parquet, CSV or JSON Lines file, on a thread of its own."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeAlias

import pyarrow as pa

from extractors.limits import MIB
from extractors.scratch import writing
from extractors.table.parquet_file import ParquetFile

_GROUP_BYTES = 12 * MIB
_GROUP_BYTES_PER_COLUMN = 24 * 1024  # each column of each row group costs time, and space in the footer
_MOST_GROUP_BYTES = 18 * MIB


class _Encoder(Protocol):
    def write(self, rows: pa.Table) -> None: ...
    def close(self) -> None: ...


class Receiver(Protocol):
    """Takes the batches of one pass, in order."""

    def write(self, batch: pa.RecordBatch) -> None: ...
    def finish(self) -> None: ...
    def abandon(self) -> None: ...


Target: TypeAlias = Path | Callable[[pa.Schema], Receiver]


class Sink:
    """Gathers batches into groups, and encodes one group while the next is gathered."""

    def __init__(self, path: Path, file_format: str, schema: pa.Schema) -> None:
        self._schema, self._folder = schema, path.parent
        self._group_bytes = min(max(_GROUP_BYTES, len(schema) * _GROUP_BYTES_PER_COLUMN), _MOST_GROUP_BYTES)
        self._group: list[pa.RecordBatch] = []
        self._size = 0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        with writing(self._folder):
            self._encoder: _Encoder = (
                ParquetFile(path, schema) if file_format == "parquet" else _Lines(path, schema, file_format == "jsonl")
            )

    def write(self, batch: pa.RecordBatch) -> None:
        self._group.append(batch)
        self._size += batch.get_total_buffer_size()
        if self._size >= self._group_bytes:
            self._flush()

    def finish(self) -> None:
        self._wait()
        with writing(self._folder):
            if self._group:  # here, so that a small table starts no thread
                self._encoder.write(pa.Table.from_batches(self._group, self._schema))
            self._encoder.close()
        self._thread.shutdown()

    def abandon(self) -> None:
        self._thread.submit(self._encoder.close)  # what went wrong first is already on its way to the user
        self._thread.shutdown()

    def _flush(self) -> None:
        self._wait()
        self._writing = self._thread.submit(self._encoder.write, pa.Table.from_batches(self._group, self._schema))
        self._group, self._size = [], 0

    def _wait(self) -> None:
        if self._writing:
            with writing(self._folder):
                self._writing.result()


class _Lines:
    """Polars, because Arrow writes the float 1.0 as `1`, from which the platform would take a column for integers."""

    def __init__(self, path: Path, schema: pa.Schema, as_json: bool) -> None:
        self._file, self._as_json = path.open("wb", buffering=0), as_json
        self._write(pa.Table.from_batches([], schema), header=True)

    def write(self, rows: pa.Table) -> None:
        self._write(rows, header=False)

    def close(self) -> None:
        self._file.close()

    def _write(self, rows: pa.Table, header: bool) -> None:
        import polars as pl

        if self._as_json:
            pl.DataFrame(rows).write_ndjson(self._file)
        else:
            pl.DataFrame(rows).write_csv(self._file, include_header=header)

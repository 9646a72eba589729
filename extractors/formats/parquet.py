"""Parquet, a few megabytes of rows at a time."""

import io
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from extractors.errors import MalformedInput
from extractors.formats import stream as streams
from extractors.formats.stream import Stream
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.batch import Chunk
from extractors.table.names import check_column_count

_MOST_ROWS = 1 << 16
_PROBE_ROWS = 256
_READ_BUFFER_BYTES = 1 << 16


def read(stream: Stream) -> Iterator[Chunk]:
    with stream.seekable() as file:
        try:
            parquet = _opened(file, "ns")
            check_column_count(parquet.metadata.num_columns)
            if _has_far_times(parquet, file, stream.name):
                parquet = _opened(file, "us")
            texts = [index for index, field in enumerate(parquet.schema_arrow) if "string" in str(field.type)]
            yield from (partial(_checked, batch, texts, stream.name) for batch in _batches(parquet))
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise _damaged(stream.name, error) from error


def _checked(batch: pa.RecordBatch, texts: list[int], name: str) -> pa.RecordBatch:
    try:
        batch.select(texts).validate(full=True)  # the reader does not check that text is UTF-8
    except pa.ArrowException as error:
        raise _damaged(name, error) from error
    return batch


def _damaged(name: str, error: Exception) -> MalformedInput:
    return MalformedInput(f"{name} is a damaged or cut Parquet file: {error}")


def _batches(parquet: pq.ParquetFile) -> Iterable[pa.RecordBatch]:
    probe = next(parquet.iter_batches(_PROBE_ROWS, use_threads=False), None)
    if probe is None or probe.num_rows == parquet.metadata.num_rows:
        return [] if probe is None else [probe]
    rows = 2 * streams.CHUNK_BYTES * probe.num_rows // max(probe.nbytes, 1)
    batches: Iterable[pa.RecordBatch] = parquet.iter_batches(min(max(rows, 1), _MOST_ROWS), use_threads=False)
    return batches


def _opened(file: IO[bytes], int96_unit: str) -> pq.ParquetFile:
    return pq.ParquetFile(
        pa.BufferReader(file.getvalue()) if isinstance(file, io.BytesIO) else file,
        buffer_size=_READ_BUFFER_BYTES,  # without it, each column of a row group is loaded whole
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _has_far_times(parquet: pq.ParquetFile, file: IO[bytes], name: str) -> bool:
    """Whether an INT96 time, such as Spark's 9999-12-31, is past what nanoseconds hold. Arrow would wrap it around."""
    paths = [column.path for column in parquet.schema if column.physical_type == "INT96"]
    if not paths:
        return False
    far = fine = False
    readers = (reader.iter_batches(columns=paths, use_threads=False) for reader in (parquet, _opened(file, "us")))
    for batches in zip(*readers, strict=True):
        for nanoseconds, microseconds in zip(*(_ticks(batch.columns) for batch in batches), strict=True):
            near = nanoseconds // 1000 == microseconds
            far, fine = far or not near.all(), fine or bool((nanoseconds[near] % 1000).any())
    if far and fine:
        raise MalformedInput(
            f"{name} has INT96 times outside 1678 to 2261 and others with nanoseconds, which no one unit can hold."
        )
    return far


def _ticks(columns: Iterable[pa.Array]) -> Iterator[Ints]:
    for column in columns:
        if pa.types.is_timestamp(column.type):
            yield arrays.to_numpy(column.drop_null())
        elif pa.types.is_struct(column.type):
            yield from _ticks(column.flatten())
        elif pa.types.is_nested(column.type):
            yield from _ticks([column.values])

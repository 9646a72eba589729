"""Parquet, a few megabytes of rows at a time."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from extractors.errors import MalformedInput
from extractors.formats import stream as streams
from extractors.formats.stream import Stream
from extractors.table.batch import Chunk
from extractors.table.names import check_column_count

_MOST_ROWS = 1 << 16
_PROBE_ROWS = 256
_READ_BUFFER_BYTES = 1 << 16


def read(stream: Stream) -> Iterator[Chunk]:
    with stream.seekable() as file:
        try:
            # Without a buffer size, each column of a row group is loaded whole.
            parquet = pq.ParquetFile(
                file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            check_column_count(parquet.metadata.num_columns)
            probe = next(parquet.iter_batches(_PROBE_ROWS, use_threads=False), None)
            if probe is not None:
                rows = 2 * streams.CHUNK_BYTES * probe.num_rows // max(probe.nbytes, 1)
                yield from parquet.iter_batches(min(max(rows, 1), _MOST_ROWS), use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise MalformedInput(f"{stream.name} is a damaged or cut Parquet file: {error}") from error

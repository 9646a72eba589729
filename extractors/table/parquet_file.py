"""Writing a Parquet file of any length in flat memory."""

import io
import os
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from extractors.table.parquet_footer import Footer, cut_footer

_COMPRESSION_SAMPLE = 1 << 15
_DICTIONARY_SAMPLE = 4096
_LEAST_JUDGED_BYTES = 1 << 18
_WORTHWHILE_RATIO = 0.75
_VALUES_PER_STEP = 1 << 14
_COLUMN_CHUNKS_PER_WRITER = 8192
_BUFFER_BYTES = 1 << 18


class ParquetFile:
    """Arrow's writer holds a kilobyte for each column of each row group until it closes. So a long, wide file is
    written by one writer after another, and their footers become one."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._path, self._file, self._schema = path, pa.OSFile(str(path), "wb"), schema
        self._buffered = pa.BufferedOutputStream(self._file, _BUFFER_BYTES)  # a wide table has many short pages
        self._options: dict[str, Any] = {}
        self._writer: pq.ParquetWriter | None = None
        self._column_chunks = 0
        self._footer: Footer | None = None

    def write(self, rows: pa.Table) -> None:
        if self._writer is None:
            self._options = _options_for(rows)
            self._writer = self._open(self._buffered)
        elif self._column_chunks >= _COLUMN_CHUNKS_PER_WRITER and rows.num_rows:
            self._writer.close()
            self._buffered.flush()
            with self._path.open("r+b") as file:
                self._set_footer_aside(file)
                # A writer starts only at zero, with the magic that is there already, and then asks its position.
                os.lseek(self._file.fileno(), 0, os.SEEK_SET)
                self._writer, self._column_chunks = self._open(self._buffered), 0
                self._buffered.flush()
                os.lseek(self._file.fileno(), 0, os.SEEK_END)
        self._writer.write_table(rows)
        self._column_chunks += rows.num_columns

    def close(self) -> None:
        with self._buffered:
            (self._writer or self._open(self._buffered)).close()
        if self._footer is not None:
            with closing(self._footer), self._path.open("r+b") as file:
                self._set_footer_aside(file)
                self._footer.write_to(file)

    def _open(self, file: pa.NativeFile | IO[bytes]) -> pq.ParquetWriter:
        return pq.ParquetWriter(file, self._schema, **self._options)

    def _set_footer_aside(self, file: IO[bytes]) -> None:
        if self._footer is None:
            self._open(empty := io.BytesIO()).close()
            self._footer = Footer(cut_footer(empty))
        self._footer.add(cut_footer(file))


def _options_for(sample: pa.Table) -> dict[str, Any]:
    # Dictionaries and statistics for every column, and Snappy on noisy numbers, would triple the writer's time.
    columns = dict(zip(sample.column_names, sample.columns, strict=True))
    compression: Any = "snappy"
    if sample.get_total_buffer_size() >= _LEAST_JUDGED_BYTES and not any(
        pa.types.is_nested(field.type) for field in sample.schema
    ):
        compression = {name: "snappy" if _compresses(column.chunk(0)) else "none" for name, column in columns.items()}
    return {
        "compression": compression,
        "use_dictionary": [name for name, column in columns.items() if column.type == pa.string() and _repeats(column)],
        "write_statistics": sample.column_names[:1],
        "write_batch_size": _VALUES_PER_STEP,
    }


def _repeats(text: pa.ChunkedArray) -> bool:
    first = text[:_DICTIONARY_SAMPLE]
    return 2 * len(first.unique()) <= _DICTIONARY_SAMPLE


def _compresses(values: pa.Array) -> bool:
    if values.type not in (pa.float64(), pa.int64()) or len(values) < 100:
        return True
    sample = values.buffers()[1].slice(values.offset * 8, min(len(values) * 8, _COMPRESSION_SAMPLE))
    return bool(pa.compress(sample, "snappy").size < sample.size * _WORTHWHILE_RATIO)

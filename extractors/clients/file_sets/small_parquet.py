"""Small Parquet files of plain columns: told apart by their footers, and decoded together on a worker."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from extractors import limits
from extractors.table.flatten import to_batch

_MOST_SCHEMAS = 32
_MOST_DECODED_BYTES = 64 * limits.MIB
_MOST_JOINED_BYTES = 16 * limits.MIB
_DAMAGE = (pa.ArrowException, OSError, UnicodeDecodeError)


@dataclass(frozen=True, eq=False)
class Schema:
    stored: pq.ParquetSchema
    arrow: pa.Schema
    names: frozenset[str]
    units: frozenset[tuple[str, str]]


class Opened(NamedTuple):
    schema: Schema
    reader: pq.ParquetReader
    data: bytes
    size: int
    """Roughly, once decoded."""


class Schemas:
    def __init__(self) -> None:
        self._known: list[Schema] = []

    def open(self, data: bytes) -> Opened | None:
        """None for any file that needs more care, or an explanation of its damage."""
        with suppress(*_DAMAGE):
            reader = pq.ParquetReader()
            reader.open(pa.BufferReader(data), page_checksum_verification=True)
            footer = reader.metadata
            if footer.num_row_groups != 1:
                return None
            # A dictionary may repeat one long value in every row.
            rows, stored_bytes = footer.num_rows, footer.row_group(0).total_byte_size
            if 0 < rows * stored_bytes <= _MOST_DECODED_BYTES and (schema := self._schema(reader)):
                return Opened(schema, reader, data, max(len(data), 8 * rows * len(schema.names)))
        return None

    def _schema(self, reader: pq.ParquetReader) -> Schema | None:
        stored, arrow = pq.ParquetSchema(reader.metadata), reader.schema_arrow.remove_metadata()
        for known in reversed(self._known):
            if stored.equals(known.stored) and arrow.equals(known.arrow, check_metadata=True):
                return known
        if len(self._known) >= _MOST_SCHEMAS or len(stored) > limits.COLUMNS:
            return None
        if any(column.max_repetition_level or column.physical_type == "INT96" for column in stored):
            return None
        empty = to_batch(reader.read_all(use_threads=False).slice(0, 0))
        self._known.append(Schema(stored, arrow, frozenset(empty.columns), frozenset(empty.units.items())))
        return self._known[-1]


def decode(files: Sequence[Opened]) -> tuple[pa.Table, list[int]] | None:
    """Their rows, and how many each has. None if any is damaged, or they turn out too large."""
    tables, size = [], 0
    with suppress(*_DAMAGE):
        for file in files:
            tables.append(file.reader.read_all(use_threads=False))
            if (size := size + tables[-1].get_total_buffer_size()) > _MOST_JOINED_BYTES:
                return None
        joined = pa.concat_tables(tables).combine_chunks()
        joined.validate(full=True)  # the reader does not check that text is UTF-8
        return joined, [table.num_rows for table in tables]
    return None

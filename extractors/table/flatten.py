"""Arrow batches and Python records as flat batches, in which an object's fields are the columns `a.b`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from extractors import limits
from extractors.errors import LimitExceeded
from extractors.table import arrays
from extractors.table.batch import Batch, Chunk, Column, Syntax, Written
from extractors.table.names import check_column_count, unique_names
from extractors.table.text import as_text, plain_array

UNIT_KEY = b"unit"
"""The key of an Arrow or Parquet field's metadata that holds its unit."""

_ARROW_READS = (bool, int, float, str, bytes, date, time, timedelta)


def to_batch(chunk: Chunk) -> Batch:
    rows = chunk() if callable(chunk) else chunk
    if isinstance(rows, Batch):
        return rows
    return from_arrow(rows) if isinstance(rows, pa.RecordBatch | pa.Table) else from_records(rows)


def from_arrow(rows: pa.RecordBatch | pa.Table) -> Batch:
    leaves = [
        leaf
        for field, array in zip(rows.schema, rows.columns, strict=True)
        for leaf in _leaves(field.name, field, arrays.single(array))
    ]
    named = dict(zip(unique_names(name for name, _, _ in leaves), leaves, strict=True))
    units = {name: unit.decode() for name, (_, unit, _) in named.items() if unit}
    return Batch({name: array for name, (_, _, array) in named.items()}, rows.num_rows, units)


def from_records(records: Sequence[Mapping[str, Any]]) -> Batch:
    """Keeps every key of every record, and every value exactly, whatever types a key's values mix."""
    leaves = list(_record_leaves("", records, 1))
    names = unique_names(name for name, _ in leaves)
    return Batch({name: from_values(values) for name, (_, values) in zip(names, leaves, strict=True)}, len(records))


def from_text(records: Sequence[Mapping[str, str | None]]) -> Batch:
    """Records whose values are text as a file spelled them, to be typed as the cells of a CSV file are."""
    batch = from_records(records)
    texts = {name: as_text(column) for name, column in batch.columns.items()}
    batch.columns = {name: Written(arrays.nullify(text, arrays.matches(text, ""))) for name, text in texts.items()}
    return batch


def from_values(values: Sequence[Any]) -> Column:
    """One column of Python values."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str}:
        return Written(pa.array(values, pa.string()), Syntax.JSON, quoted=True)
    one_kind = len(kinds) == 1 and next(iter(kinds)) in _ARROW_READS
    if one_kind or (kinds == {datetime} and len({value.tzinfo is None for value in values if value}) == 1):
        try:
            return pa.array(values)
        except OverflowError:
            pass  # whole numbers past int64 are typed from their digits
    quoted = np.array([not isinstance(value, int | float | Decimal | list | tuple) for value in values], np.bool_)
    text = pa.array([None if value is None else _text(value) for value in values], pa.string())
    return Written(text, Syntax.DECIMAL if Decimal in kinds else Syntax.JSON, quoted)


def _leaves(name: str, field: pa.Field, array: pa.Array) -> Iterator[tuple[str, bytes | None, pa.Array]]:
    array = plain_array(array)
    if pa.types.is_struct(array.type):
        for child_field, child in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(f"{name}.{child_field.name}", child_field, child)
    else:
        yield name, (field.metadata or {}).get(UNIT_KEY), array


def _record_leaves(prefix: str, records: Sequence[Mapping[Any, Any]], depth: int) -> Iterator[tuple[str, list[Any]]]:
    if depth > limits.NESTING_DEPTH:
        raise LimitExceeded(f"A record is nested more than {limits.NESTING_DEPTH} levels deep.")
    keys: dict[Any, Any] = {}
    for record in records:
        keys.update(record)
    check_column_count(len(keys))
    for key in keys:
        values = [record.get(key) for record in records]
        if any(issubclass(kind, Mapping) for kind in set(map(type, values))):
            objects = [value if isinstance(value, Mapping) else {} for value in values]
            values = [None if isinstance(value, Mapping) else value for value in values]
            yield from _record_leaves(f"{prefix}{key}.", objects, depth + 1)
            if all(value is None for value in values):
                continue
        yield f"{prefix}{key}", values


def _text(value: Any) -> str:
    if isinstance(value, bool | list | tuple | Mapping):
        return _json(value)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return value.hex()
    if isinstance(value, timedelta):
        return str(as_text(pa.array([value]))[0])
    return str(value)


def _json(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_json(str(key))}:{_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_json, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    return json.dumps(value, default=_text, ensure_ascii=False)

"""Rows of PostgreSQL's binary COPY to columns, by stepping through all the rows of a block at once."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.clients.databases import values
from extractors.clients.databases.values import Wire
from extractors.sources.database.engine import Field, output_names
from extractors.table import arrays
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch, Column, Syntax, Written
from extractors.table.text import as_text

_TIMES = {"timestamp": ">i8", "timestamptz": ">i8", "date": ">i4"}
_FIXED = {"int2": ">i2", "int4": ">i4", "int8": ">i8", "oid": ">u4", "float4": ">f4", "float8": ">f8", "bool": "?"}
_FIXED |= _TIMES
_SELECTED_AS = {
    **dict.fromkeys((*_FIXED, "text", "varchar", "bpchar", "bytea", "uuid", "json"), "{0}"),
    **dict.fromkeys(("numeric", "jsonb", "interval"), "{0}::text"),
    **dict.fromkeys(("list", "exact list", "record"), "pg_catalog.to_json({0})"),
    "money": "{0}::numeric::text",
    "money list": "pg_catalog.to_json({0}::numeric[])",
}
_AS_PRINTED = "CASE WHEN {0} IS NOT NULL THEN pg_catalog.concat({0}) END"
_DAYS_BEFORE_2000 = 10_957
_COUNT_BYTES, _LENGTH_BYTES = 2, 4


def selected(column: str, field: Field) -> str:
    """The server prints each type whose binary form is not read here."""
    return _SELECTED_AS.get(field.type, _AS_PRINTED).format(column)


def decode(data: bytearray, starts: Ints, fields: Sequence[Field], keep_types: bool) -> Batch:
    wire, ends = Wire(data), starts + _COUNT_BYTES
    columns: list[Column] = []
    for kind, group in groupby(fields, attrgetter("type")):
        alike, dtype = list(group), _FIXED.get(kind)
        if dtype and kind not in _TIMES and (filled := _filled_run(wire, ends, dtype, len(alike))) is not None:
            columns += map(arrays.from_numpy, filled)
            ends = ends + len(alike) * (_LENGTH_BYTES + filled.itemsize)
            continue
        for field in alike:
            starts = ends + _LENGTH_BYTES
            if dtype:
                valid, numbers = wire.bytes[ends] == 0, wire.read(starts, dtype)  # a null's length is -1
                nulls = None if valid.all() else valid
                ends = starts + (numbers.itemsize if nulls is None else valid * numbers.itemsize)
                columns.append(_moments(numbers, valid, kind) if kind in _TIMES else arrays.from_numpy(numbers, nulls))
            else:
                lengths = wire.read(ends, ">i4")
                ends = starts + np.maximum(lengths, 0)
                columns.append(_variable(arrays.nullify(wire.binary(starts, ends), lengths < 0), field, keep_types))
    return Batch(dict(zip(output_names(fields), columns, strict=True)), len(ends))


def _filled_run(wire: Wire, positions: Ints, dtype: str, count: int) -> NDArray[Any] | None:
    """Neighbouring columns of one type, all at once. None if they hold a null, which moves those after it."""
    cell = np.dtype([("length", ">i4"), ("value", dtype)])
    size = count * cell.itemsize
    if count == 1 or positions[-1] + size > len(wire.data) or wire.bytes[positions[0] :][: size : cell.itemsize].any():
        return None
    cells = wire.read(positions, f"V{size}").view(cell).reshape(-1, count)
    if cells.view(np.uint8)[:, :: cell.itemsize].any():
        return None
    return np.ascontiguousarray(cells["value"].T, np.dtype(dtype).newbyteorder("="))


def _variable(raw: pa.Array, field: Field, keep_types: bool) -> Column:
    if field.type == "bytea":
        return raw
    if field.type == "uuid":
        return values.uuids(as_text(raw))
    text = values.utf8(raw, field.name)
    if field.type in ("numeric", "money"):
        return values.decimals(text, keep_types)
    return Written(text, Syntax.JSON) if field.type == "list" else text


def _moments(sent: Ints, valid: Mask, kind: str) -> pa.Array:
    ticks, ends = sent.astype(np.int64), np.iinfo(sent.dtype)
    infinite = valid & ((ticks == ends.min) | (ticks == ends.max))
    days, clock = (ticks, None) if kind == "date" else np.divmod(ticks, values.DAY_MICROSECONDS)
    finite = values.moments(days + _DAYS_BEFORE_2000, clock, valid & ~infinite, zoned=kind == "timestamptz")
    return values.patched(finite, infinite, np.where(ticks[infinite] < 0, "-infinity", "infinity").tolist())

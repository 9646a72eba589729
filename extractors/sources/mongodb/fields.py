"""The BSON values of one field as a column."""

from typing import Any, NamedTuple

import bson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.clients.databases import values
from extractors.clients.databases.values import Wire
from extractors.sources.mongodb.objects import arrays_as_json, as_extended_json, decode_values
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints
from extractors.table.batch import Column, Syntax, Written
from extractors.table.text import as_text

DOUBLE, STRING, DOCUMENT, ARRAY, BINARY, UNDEFINED, OBJECT_ID, BOOLEAN, DATE, NULL, REGEX = range(1, 12)
INT32, INT64, DECIMAL = 16, 18, 19

_NUMBERS = {DOUBLE: "<f8", INT32: "<i4", INT64: "<i8"}
_UNQUOTED = (*_NUMBERS, DECIMAL, ARRAY)
_DECIMAL_BIAS = 6176
_COEFFICIENT_BITS = 49  # in the high word of a Decimal128


class Elements(NamedTuple):
    """Where some values lie in a block, in rising order."""

    rows: Ints
    types: Bytes
    starts: Ints
    ends: Ints

    def only(self, which: Any) -> "Elements":
        return Elements(self.rows[which], self.types[which], self.starts[which], self.ends[which])


def column(wire: Wire, elements: Elements, rows: int, name: str, keep_types: bool) -> Column:
    codes = np.flatnonzero(np.bincount(elements.types)).tolist()
    parts: dict[int, pa.Array] = {}
    quoted = np.zeros(rows, np.bool_)
    for code in (code for code in codes if code not in (NULL, UNDEFINED)):
        alike = elements if len(codes) == 1 else elements.only(elements.types == code)
        present = np.zeros(rows, np.bool_)
        present[alike.rows] = True
        parts[code] = arrays.scatter(_read(wire, code, alike, name), present)
        if code not in _UNQUOTED:
            quoted |= present
    if not parts:
        return pa.nulls(rows)
    if parts.keys() == {INT32, INT64}:
        return pc.coalesce(*parts.values())
    if parts.keys() == {DECIMAL}:
        return values.decimals(parts[DECIMAL], keep_types)
    if len(parts) == 1 and not parts.keys() & {STRING, ARRAY}:
        return next(iter(parts.values()))
    text = pc.coalesce(*map(as_text, parts.values()))
    return Written(text, Syntax.DECIMAL if DECIMAL in parts else Syntax.JSON, parts.keys() == {STRING} or quoted)


def _read(wire: Wire, code: int, elements: Elements, name: str) -> pa.Array:
    starts, ends = elements.starts, elements.ends
    if code in _NUMBERS:
        return arrays.from_numpy(wire.read(starts, _NUMBERS[code]))
    if code == STRING:
        return values.utf8(wire.binary(starts + 4, ends - 1), name)
    if code == OBJECT_ID:
        return as_text(wire.binary(starts, ends))
    if code == BOOLEAN:
        return arrays.from_numpy(wire.bytes[starts] != 0)
    if code == DATE:
        days, milliseconds = np.divmod(wire.read(starts, "<i8"), values.DAY_MICROSECONDS // 1000)
        return values.moments(days, milliseconds * 1000, np.ones(len(days), np.bool_), zoned=True)
    if code == DECIMAL:
        return _decimals(wire, elements)
    if code == BINARY:
        text = as_text(wire.binary(starts + 5, ends))
        is_uuid = (wire.bytes[starts + 4] == bson.UUID_SUBTYPE) & (ends - starts == 21)
        return pc.coalesce(arrays.scatter(values.uuids(arrays.keep(text, is_uuid)), is_uuid), text)
    try:
        decoded = decode_values(wire, *elements[1:])
    except bson.InvalidBSON:
        raise values.not_text(name) from None
    return arrays_as_json(decoded) if code == ARRAY else arrays.strings(list(map(as_extended_json, decoded)))


def _decimals(wire: Wire, elements: Elements) -> pa.Array:
    """The coefficient of an everyday Decimal128 is already an Arrow decimal, of the scale that its exponent gives."""
    low, high = wire.read(elements.starts, "<u8"), wire.read(elements.starts + 8, "<u8")
    scales = _DECIMAL_BIAS - (high >> np.uint64(_COEFFICIENT_BITS) & np.uint64(0x3FFF)).astype(np.int64)
    coefficients = np.stack([low, high & np.uint64((1 << _COEFFICIENT_BITS) - 1)], axis=1)
    rare = (scales < 0) | (scales > 38)  # which takes in NaN and the infinities
    parts = []
    if rare.any():
        parts.append(
            arrays.scatter(arrays.strings(list(map(str, decode_values(wire, *elements.only(rare)[1:])))), rare)
        )
    for scale in np.unique(scales[~rare]).tolist():
        rows = scales == scale
        digits = pa.Array.from_buffers(
            pa.decimal128(38, scale), int(rows.sum()), [None, pa.py_buffer(coefficients[rows])]
        )
        signed = pc.if_else(arrays.from_numpy(high[rows] >> np.uint64(63) > 0), pc.negate(digits), digits)
        parts.append(arrays.scatter(as_text(signed), rows))
    return pc.coalesce(*parts)

"""The BSON values of one field as a column."""

import uuid
from decimal import Decimal
from typing import Any, NamedTuple

import bson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion

from extractors.clients.databases import values
from extractors.clients.databases.values import Wire
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints
from extractors.table.batch import Column, Syntax, Written
from extractors.table.flatten import from_values
from extractors.table.text import as_text

DOUBLE, STRING, DOCUMENT, ARRAY, BINARY, UNDEFINED, OBJECT_ID, BOOLEAN, DATE, NULL, REGEX = range(1, 12)
INT32, INT64, DECIMAL = 16, 18, 19

_NUMBERS = {DOUBLE: "<f8", INT32: "<i4", INT64: "<i8"}
_UNQUOTED = (*_NUMBERS, DECIMAL, ARRAY)
_UUID_SUBTYPE = 4
_DECIMAL_BIAS = 6176
_COEFFICIENT_BITS = 49  # in the high word of a Decimal128
_CODEC: CodecOptions[Any] = CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_MS)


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
        parts[code] = values.spread(_read(wire, code, alike, name), present)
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
        is_uuid = arrays.from_numpy((wire.bytes[starts + 4] == _UUID_SUBTYPE) & (ends - starts == 21))
        return pc.if_else(is_uuid, pc.replace_substring_regex(text, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-"), text)
    try:
        decoded = _decoded(wire, elements)
    except bson.InvalidBSON:
        raise values.not_text(name) from None
    if code == ARRAY:
        return as_text(from_values(list(map(_plain, decoded))))
    return arrays.strings([value if type(value) is str else _extended_json(value) for value in decoded])


def _decimals(wire: Wire, elements: Elements) -> pa.Array:
    """The coefficient of an everyday Decimal128 is already an Arrow decimal, of the scale that its exponent gives."""
    low, high = wire.read(elements.starts, "<u8"), wire.read(elements.starts + 8, "<u8")
    scales = _DECIMAL_BIAS - (high >> np.uint64(_COEFFICIENT_BITS) & np.uint64(0x3FFF)).astype(np.int64)
    coefficients = np.stack([low, high & np.uint64((1 << _COEFFICIENT_BITS) - 1)], axis=1)
    rare = (scales < 0) | (scales > 38)  # which takes in NaN and the infinities
    parts = [values.spread(arrays.strings(list(map(str, _decoded(wire, elements.only(rare))))), rare)] * bool(
        rare.any()
    )
    for scale in np.unique(scales[~rare]).tolist():
        rows = scales == scale
        digits = pa.Array.from_buffers(
            pa.decimal128(38, scale), int(rows.sum()), [None, pa.py_buffer(coefficients[rows])]
        )
        signed = pc.if_else(arrays.from_numpy(high[rows] >> np.uint64(63) > 0), pc.negate(digits), digits)
        parts.append(values.spread(as_text(signed), rows))
    return pc.coalesce(*parts)


def _decoded(wire: Wire, elements: Elements) -> list[Any]:
    """Values that have no fixed layout, read by the driver as the one field of a document each."""
    documents = (
        (end - start + 7).to_bytes(4, "little") + bytes((code, 0)) + wire.data[start:end] + b"\0"
        for code, start, end in zip(*(part.tolist() for part in elements[1:]), strict=True)
    )
    return [document[""] for document in bson.decode_all(b"".join(documents), _CODEC)]


def _plain(value: Any) -> Any:
    """A value inside an array, spelled as it would be in a column of its own."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict | bson.DBRef):
        return {key: _plain(item) for key, item in (value if isinstance(value, dict) else value.as_doc()).items()}
    if isinstance(value, bson.DatetimeMS):
        return values.iso_text(*divmod(int(value) * 1000, values.DAY_MICROSECONDS), zoned=True)
    if isinstance(value, bson.Decimal128):
        return Decimal(str(value))
    if isinstance(value, bson.Binary) and value.subtype == _UUID_SUBTYPE and len(value) == 16:
        return uuid.UUID(bytes=bytes(value))
    if isinstance(value, bson.Regex | bson.Timestamp | bson.MinKey | bson.MaxKey):
        return json_util.default(value)
    return value


def _extended_json(value: Any) -> str:
    return json_util.dumps(value, separators=(",", ":"), ensure_ascii=False)

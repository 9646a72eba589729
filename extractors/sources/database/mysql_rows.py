"""Rows of MySQL's binary protocol to columns, by stepping through all the rows of a block at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pymysql.constants import FIELD_TYPE

from extractors.clients.databases import values
from extractors.clients.databases.values import Wire
from extractors.sources.database.engine import Field, Kind, output_names
from extractors.table import arrays
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch, Column

_FIXED = {
    FIELD_TYPE.TINY: "<i1",
    FIELD_TYPE.SHORT: "<i2",
    FIELD_TYPE.YEAR: "<i2",
    FIELD_TYPE.INT24: "<i4",
    FIELD_TYPE.LONG: "<i4",
    FIELD_TYPE.LONGLONG: "<i8",
    FIELD_TYPE.FLOAT: "<f4",
    FIELD_TYPE.DOUBLE: "<f8",
}
_KINDS = {
    **{code: Kind.FLOAT if "f" in dtype else Kind.INTEGER for code, dtype in _FIXED.items()},
    FIELD_TYPE.YEAR: Kind.OTHER,  # it takes a small number for a two-digit year
    **dict.fromkeys((FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL), Kind.DECIMAL),
    **dict.fromkeys((FIELD_TYPE.DATE, FIELD_TYPE.NEWDATE, FIELD_TYPE.DATETIME), Kind.LOCAL_TIME),
    FIELD_TYPE.TIMESTAMP: Kind.ZONED_TIME,
}
_LONG_LENGTHS = {252: 2, 253: 3, 254: 8}
_FIRST_NULL_BIT = 10  # after the marker byte and two reserved bits


class Definition(NamedTuple):
    name: str
    code: int
    unsigned: bool
    binary: bool
    zero_filled: bool

    @property
    def field(self) -> Field:
        is_text = not self.binary and self.code not in (FIELD_TYPE.JSON, FIELD_TYPE.TIME)
        return Field(self.name, _KINDS.get(self.code, Kind.TEXT if is_text else Kind.OTHER))


def decode(data: bytes, starts: Ints, definitions: Sequence[Definition], keep_types: bool) -> Batch:
    wire = Wire(data)
    flags = [wire.bytes[starts + index] for index in range((_FIRST_NULL_BIT + len(definitions) + 7) // 8)]
    positions = starts + len(flags)
    names = output_names([definition.field for definition in definitions])
    columns: dict[str, Column] = {}
    for bit, (name, definition) in enumerate(zip(names, definitions, strict=True), _FIRST_NULL_BIT):
        valid = flags[bit // 8] & (1 << bit % 8) == 0
        if dtype := _FIXED.get(definition.code):
            numbers = wire.read(positions, dtype.replace("i", "u") if definition.unsigned else dtype)
            columns[name] = arrays.from_numpy(numbers, None if valid.all() else valid)
            positions = positions + valid * numbers.itemsize
        else:
            first, positions = _extent(wire, positions, valid)
            columns[name] = _variable(wire, first, positions, valid, definition, keep_types)
    return Batch(columns, len(starts))


def _extent(wire: Wire, positions: Ints, valid: Mask) -> tuple[Ints, Ints]:
    """Where the values that follow their own lengths start and end."""
    leads = wire.bytes[positions] * valid
    starts, lengths = positions + valid, leads.astype(np.int64)
    for lead, size in _LONG_LENGTHS.items() if leads.max() > 251 else ():
        rows = leads == lead
        lengths[rows] = wire.read(starts[rows], "<i8") & ((1 << min(8 * size, 63)) - 1)
        starts[rows] += size
    return starts, starts + lengths


def _variable(wire: Wire, starts: Ints, ends: Ints, valid: Mask, definition: Definition, keep_types: bool) -> Column:
    code, kind = definition.code, definition.field.kind
    if code == FIELD_TYPE.NULL:
        return pa.nulls(len(starts))
    if kind in (Kind.LOCAL_TIME, Kind.ZONED_TIME):
        return _moments(wire, starts, ends - starts, valid, code)
    if code == FIELD_TYPE.TIME:
        return _times(wire, starts, ends - starts, valid)
    if code == FIELD_TYPE.BIT:
        return arrays.from_numpy(wire.read(starts, ">u8") >> (64 - 8 * (ends - starts)).astype(np.uint64), valid)
    raw = arrays.nullify(wire.binary(starts, ends), ~valid)
    if kind is Kind.DECIMAL:
        digits = raw.view(pa.string())
        digits = pc.replace_substring_regex(digits, r"^0+(\d)", r"\1") if definition.zero_filled else digits
        return values.decimals(digits, keep_types)
    return raw if definition.binary and code != FIELD_TYPE.JSON else values.utf8(raw, definition.name)


def _parts(wire: Wire, starts: Ints, lengths: Ints, layout: dict[int, str]) -> list[Ints]:
    """The numbers at these offsets. The server leaves out those at the end that are zero."""
    return [wire.read(starts + offset, dtype).astype(np.int64) * (lengths > offset) for offset, dtype in layout.items()]


def _moments(wire: Wire, starts: Ints, lengths: Ints, valid: Mask, code: int) -> pa.Array:
    """Zero dates, and others that no calendar has, stay text as MySQL prints them."""
    parts = _parts(wire, starts, lengths, {0: "<u2", 2: "u1", 3: "u1", 4: "u1", 5: "u1", 6: "u1", 7: "<u4"})
    year, month, day, hour, minute, second, microsecond = parts
    months = (year - 1970) * 12 + month - 1
    known = np.arange(months.min(), months.max() + 2).astype("datetime64[M]").astype("datetime64[D]").view(np.int64)
    months -= months.min()
    days = known[months] + day - 1
    odd = valid & ((month == 0) | (day == 0) | (days >= known[months + 1]))
    has_clock = code in (FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP)
    clock = ((hour * 60 + minute) * 60 + second) * 10**6 + microsecond if has_clock else None
    real = values.moments(days, clock, valid & ~odd, zoned=code == FIELD_TYPE.TIMESTAMP)
    pattern = "{:04}-{:02}-{:02}" + (" {:02}:{:02}:{:02}.{:06}" if has_clock else "")
    return values.patched(real, odd, _printed(pattern, parts, odd))


def _times(wire: Wire, starts: Ints, lengths: Ints, valid: Mask) -> pa.Array:
    """A TIME is also a duration, which may be negative or longer than a day."""
    layout = {0: "u1", 1: "<u4", 5: "u1", 6: "u1", 7: "u1", 8: "<u4"}
    negative, days, hour, minute, second, microsecond = _parts(wire, starts, lengths, layout)
    clock = arrays.from_numpy(((hour * 60 + minute) * 60 + second) * 10**6 + microsecond, valid).view(pa.time64("us"))
    odd = (negative > 0) | (days > 0) | (hour > 23)
    texts = _printed("{:02}:{:02}:{:02}.{:06}", [days * 24 + hour, minute, second, microsecond], odd)
    return values.patched(clock, odd, ["-" * sign + text for sign, text in zip(negative[odd], texts, strict=True)])


def _printed(pattern: str, parts: Sequence[Ints], rows: Mask) -> list[str]:
    texts = map(pattern.format, *(part[rows].tolist() for part in parts))
    return [text.rstrip("0").rstrip(".") if "." in text else text for text in texts]

"""Whole columns out of a server's bytes, and the values that Arrow's own types cannot hold."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from extractors.errors import MalformedInput, shown
from extractors.table import arrays
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Column, Syntax, Written
from extractors.table.text import as_text

CHUNK_BYTES = 2 << 20
DAY_MICROSECONDS = 86_400_000_000

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # the years 1 to 9999
_DAYS_IN_400_YEARS = 146_097
_BYTES_PER_COLUMN, _MOST_BLOCK_BYTES = 16 << 10, 6 << 20


def block_bytes(columns: int) -> int:
    """Each column of each block costs some calls from Python, so a wide table comes in larger blocks."""
    return min(max(CHUNK_BYTES, columns * _BYTES_PER_COLUMN), _MOST_BLOCK_BYTES)


class Wire:
    """Bytes, read at many positions at once."""

    def __init__(self, *parts: bytes | bytearray | memoryview) -> None:
        self.data = b"".join((*parts, bytes(24)))  # so that a row may be probed for a field that it leaves out
        self.bytes = np.frombuffer(self.data, np.uint8)

    def read(self, positions: Ints, dtype: str) -> NDArray[Any]:
        size = np.dtype(dtype).itemsize
        return np.ndarray((len(self.data) - size + 1,), dtype, self.data, strides=(1,))[positions]

    def binary(self, starts: Ints, ends: Ints) -> pa.Array:
        """The ranges rise and do not overlap."""
        return arrays.slices(self.data, starts, ends).view(pa.binary())


def utf8(values: pa.Array, column: str) -> pa.Array:
    try:
        return values.view(pa.binary()).cast(pa.string())
    except pa.ArrowInvalid:
        raise not_text(column) from None


def not_text(column: str) -> MalformedInput:
    return MalformedInput(f"{shown(column)} holds bytes that are not valid text. Leave it out, or select it as hex.")


def uuids(digits: pa.Array) -> pa.Array:
    """From 32 hex digits each."""
    offsets, data = arrays.text_bytes(digits)
    dashed = np.insert(data.reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    return arrays.from_offsets(offsets // 32 * 36, dashed.ravel(), arrays.validity(digits))


def first_that_fits(text: pa.Array, kinds: Sequence[pa.DataType]) -> pa.Array:
    """Times that fit none of the types, as picoseconds and five-digit years do not, stay ISO 8601 text."""
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)
    return text


def patched(values: pa.Array, odd: Mask, texts: Sequence[str]) -> pa.Array:
    """`values`; or, where any is odd, all of them as text, with `texts` in the odd places."""
    if not odd.any():
        return values
    return pc.coalesce(arrays.scatter(arrays.strings(texts), odd), as_text(arrays.nullify(values, odd)))


def moments(days: Ints, microseconds: Ints | None, valid: Mask, zoned: bool = False) -> pa.Array:
    """Dates or, given the time of each day, timestamps. Years past 1 to 9999 make them ISO 8601 text."""
    if microseconds is None:
        values = arrays.from_numpy(days.astype(np.int32), valid).view(pa.date32())
    else:
        kind = pa.timestamp("us", "UTC" if zoned else None)
        values = arrays.from_numpy(days * DAY_MICROSECONDS + microseconds, valid).view(kind)
    far = valid & ((days < _FIRST_DAY) | (days > _LAST_DAY))
    clocks = [None] * int(far.sum()) if microseconds is None else microseconds[far].tolist()
    return patched(values, far, [iso_text(*parts, zoned) for parts in zip(days[far].tolist(), clocks, strict=True)])


def iso_text(days: int, microseconds: int | None, zoned: bool) -> str:
    """Any year, in ISO 8601's numbering, where the year 0 is 1 BC."""
    cycles, day = divmod(days, _DAYS_IN_400_YEARS)
    moment = datetime(1970, 1, 1) + timedelta(day, microseconds=microseconds or 0)
    year = moment.year + 400 * cycles
    date = f"{year:04}-{moment:%m-%d}" if 0 <= year <= 9999 else f"{year:+05}-{moment:%m-%d}"
    if microseconds is None:
        return date
    return f"{date}T{moment:%H:%M:%S.%f}".rstrip("0").rstrip(".") + ("Z" if zoned else "")


def decimals(text: pa.Array, keep_types: bool) -> Column:
    """Exact numbers from their digits. Arrow's decimal type has no NaN and at most 76 digits."""
    if keep_types and text.null_count < len(text) and arrays.matches(text.drop_null(), r"-?\d+(\.\d+)?").all():
        before = pc.max(pc.binary_length(pc.replace_substring_regex(text, r"^-|\..*", ""))).as_py()
        after = pc.max(pc.binary_length(pc.replace_substring_regex(text, r"^[^.]*\.?", ""))).as_py()
        if before + after <= 76:
            return text.cast(pa.decimal128(38, after) if before + after <= 38 else pa.decimal256(before + after, after))
    return Written(text, Syntax.DECIMAL)

"""NumPy values, as the formats' libraries give them, to Arrow columns."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.table import arrays
from extractors.table.arrays import Bytes, Mask

Values = NDArray[Any]

LABEL_SUFFIX = "_text"
"""Ends the name of the column that holds a value table's words, beside the column of its numbers."""

IN_UTC = np.dtype("M8[ns]", metadata={"zone": "UTC"})
"""NumPy's plain datetimes are taken as wall-clock times."""


def to_arrow(values: Values | pa.Array, valid: Mask | None = None, encoding: str = "utf-8") -> pa.Array:
    """One-dimensional numbers or text. Numbers are widened here, in the same step that gathers them."""
    if isinstance(values, pa.Array):
        return masked(decoded(values, encoding), valid)
    kind = values.dtype.kind
    if kind in "iuf":
        wide = "f8" if kind == "f" else "u8" if kind == "u" and values.itemsize == 8 else "i8"
        return arrays.from_numpy(values.astype(wide, "C", copy=not values.flags.aligned), valid)
    if kind == "b":
        return arrays.from_numpy(values, valid)
    if kind in "Mm":
        counts = arrays.from_numpy(values.astype(f"{kind}8[ns]").view(np.int64), ~np.isnat(values))
        column = counts.view(
            pa.timestamp("ns", "UTC" if values.dtype.metadata == IN_UTC.metadata else None)
            if kind == "M"
            else pa.duration("ns")
        )
    elif kind == "V":
        column = binary(_as_matrix(values))
    elif kind == "S":
        column = padded_text(_as_matrix(values), encoding)
    elif len(values) and isinstance(values[0], bytes):
        column = decoded(joined(values.tolist()), encoding)
    else:
        column = arrays.strings(values.tolist())
    return masked(column, valid)


def masked(column: pa.Array, valid: Mask | None) -> pa.Array:
    return column if valid is None else arrays.nullify(column, ~valid)


def binary(rows: Bytes, lengths: Values | None = None) -> pa.Array:
    """Each row of a matrix of bytes, or its first `lengths` bytes."""
    if lengths is None:
        lengths = np.full(len(rows), rows.shape[1])
    return _split(rows[np.arange(rows.shape[1]) < lengths[:, None]], lengths)


def padded_text(rows: Bytes, encoding: str = "utf-8") -> pa.Array:
    """Each row up to its first NUL."""
    if encoding.startswith("utf-16"):
        even = np.pad(rows, ((0, 0), (0, rows.shape[1] % 2)))
        return arrays.strings([_text(row.tobytes(), encoding).partition("\0")[0] for row in even])
    ends = rows == 0
    return decoded(binary(rows, np.where(ends.any(axis=1), ends.argmax(axis=1), rows.shape[1])), encoding)


def decoded(raw: pa.Array, encoding: str = "utf-8") -> pa.Array:
    """Bytes that are not text in the encoding are kept as escapes, such as `\\xb5`."""
    if arrays.text_bytes(raw)[1].max(initial=0) < 0x80:
        return raw.view(pa.string())
    if encoding == "utf-8":
        with suppress(pa.ArrowInvalid):
            return raw.cast(pa.string())
    return arrays.strings([_text(item, encoding) for item in raw.to_pylist()])


def labels(values: Values, words: dict[Any, str], valid: Mask | None = None) -> pa.Array:
    """Each value's word, or null."""
    distinct, indexes = np.unique(values, return_inverse=True)
    return words_at(indexes, [words.get(value) for value in distinct.tolist()], valid)


def words_at(indexes: Values, words: Sequence[str | None], valid: Mask | None = None) -> pa.Array:
    return arrays.strings(words).take(arrays.from_numpy(indexes, valid))


def _as_matrix(values: Values) -> Bytes:
    return np.ascontiguousarray(values).view(np.uint8).reshape(len(values), values.itemsize)


def joined(items: list[bytes]) -> pa.Array:
    return _split(b"".join(items), np.fromiter(map(len, items), np.int32, len(items)))


def _split(data: bytes | Bytes, lengths: Values) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return arrays.from_offsets(offsets, data).view(pa.binary())


def _text(item: bytes, encoding: str) -> str:
    return item.decode(encoding, "backslashreplace")

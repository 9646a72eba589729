"""Parsing a column of digits and separators a shape at a time.

`2024-05-14 08:00:00` has the shape `0000-00-00 00:00:00`. A column has few shapes, so one regular-expression match
per shape finds the fields, and array arithmetic reads them from all of that shape's rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints

_ZERO = ord("0")
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
LONGEST_TIME = 80


def shape_of(text: str) -> str:
    """Bytes outside ASCII become one character each, so that positions in the shape are positions in the bytes."""
    return text.encode().translate(_DIGITS_AS_ZEROS).decode("latin-1")


def by_shape(text: pa.Array) -> Iterator[tuple[str, Ints | slice, Bytes]]:
    """Each shape, its rows, and their digit values with one row per position in the shape. Nulls are left out."""
    offsets, data = arrays.text_bytes(text)
    if not len(data):
        return
    digits = data - _ZERO
    shapes = data - digits * (digits <= 9)
    width = int(offsets[1])
    if not text.null_count and 0 < width <= LONGEST_TIME and (np.diff(offsets) == width).all():  # noqa: SIM102
        if np.array_equal(shapes[width:], shapes[:-width]):
            yield shapes[:width].tobytes().decode("latin-1"), slice(None), digits.reshape(-1, width).T
            return
    encoded = pc.dictionary_encode(arrays.with_bytes(text, shapes).view(pa.binary()))
    present = np.flatnonzero(arrays.validity(text))
    codes = arrays.to_numpy(encoded.indices, np.int32)[present]
    groups = [present[group] for group in arrays.groups(codes)]
    for shape, rows in zip(encoded.dictionary.to_pylist(), groups, strict=True):
        if 0 < len(shape) <= LONGEST_TIME:
            windows = np.lib.stride_tricks.sliding_window_view(digits, len(shape))
            yield shape.decode("latin-1"), rows, windows[offsets[rows]].T


def number_at(digits: Bytes, start: int, end: int) -> Ints:
    """The number that each row spells between two positions; zero for an empty span."""
    value: NDArray[Any] = np.zeros(digits.shape[1], np.int32 if end - start <= 9 else np.int64)
    for position in range(start, end):
        value *= 10
        value += digits[position]
    return value.astype(np.int64, copy=False)

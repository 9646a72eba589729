"""Between Arrow and NumPy without copying. pyarrow's own converters import pandas, which is slow to load."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

NARROW_TABLE = 48
"""With more columns than this, each is so short in a batch that they are best handled many at a time."""


def from_numpy(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    """A numeric or boolean array, null where `valid` is false."""
    values = np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("="))
    data = _bitmap(values) if values.dtype == np.bool_ else pa.py_buffer(values)
    validity = None if valid is None else _bitmap(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def to_numpy(array: pa.Array, dtype: Any = np.int64) -> NDArray[Any]:
    """The values of a fixed-width array. What lies under a null is undefined."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def to_mask(array: pa.Array) -> Mask:
    """A boolean array, false where it is null."""
    if not len(array):
        return np.zeros(0, np.bool_)
    bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
    mask = bits[array.offset : array.offset + len(array)].view(np.bool_)
    return mask & validity(array) if array.null_count else mask


def validity(array: pa.Array) -> Mask:
    return to_mask(array.is_valid()) if array.null_count else np.ones(len(array), np.bool_)


def strings(values: Sequence[str | None]) -> pa.Array:
    valid = np.array([value is not None for value in values]) if None in values else None
    texts: Sequence[Any] = values if valid is None else [value or "" for value in values]
    joined, offsets = "".join(texts), np.zeros(len(texts) + 1, np.int32)
    lengths = map(len, texts if joined.isascii() else map(str.encode, texts))
    np.cumsum(np.fromiter(lengths, np.int32, len(texts)), out=offsets[1:])
    return from_offsets(offsets, joined.encode(), valid)


def text_scalar(value: str | None) -> pa.Scalar:
    return strings([value])[0]


def from_offsets(offsets: NDArray[np.int32], data: bytes | Bytes, valid: Mask | None = None) -> pa.Array:
    buffers = [None if valid is None else _bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def text_bytes(text: pa.Array) -> tuple[NDArray[np.int32], Bytes]:
    """A string or binary array's offsets, counted from zero, and its bytes."""
    if not len(text):
        return np.zeros(1, np.int32), np.empty(0, np.uint8)
    _, offset_buffer, data = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(text) + 1, text.offset * 4)
    start, end = int(offsets[0]), int(offsets[-1])
    values = np.frombuffer(data, np.uint8, end - start, start) if end > start else np.empty(0, np.uint8)
    return (offsets - start if start else offsets), values


def with_bytes(text: pa.Array, data: Bytes) -> pa.Array:
    """`text` with other bytes of the same lengths."""
    return from_offsets(text_bytes(text)[0], data, validity(text) if text.null_count else None)


def slices(data: bytes | Bytes, starts: NDArray[Any], ends: NDArray[Any]) -> pa.Array:
    """The strings `data[start:end]`, for ranges in rising order that do not overlap."""
    if not len(starts):
        return strings([])
    offsets = np.empty(2 * len(starts), np.int32)
    offsets[0::2], offsets[1::2] = starts, ends
    return take(from_offsets(offsets, data), np.arange(0, len(offsets), 2, dtype=np.int32))


def take(array: pa.Array, places: NDArray[Any]) -> pa.Array:
    """`places` must be in range."""
    return pc.take(array, from_numpy(places), boundscheck=False)


def empty_as_null(text: pa.Array) -> pa.Array:
    """For text that has no nulls."""
    offsets, data = text_bytes(text)
    filled = offsets[:-1] < offsets[1:]
    return text if filled.all() else from_offsets(offsets, data, filled)


def groups(codes: NDArray[Any]) -> list[Ints]:
    """For each code from zero to the highest, the places that hold it, in rising order."""
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")  # narrow sorts faster
    return np.split(order, np.cumsum(np.bincount(codes))[:-1])


def by_key(keys: NDArray[Any]) -> list[tuple[int, Ints]]:
    """Each distinct key, with the places that hold it in rising order."""
    distinct = pc.dictionary_encode(from_numpy(keys))
    return list(zip(distinct.dictionary.to_pylist(), groups(to_numpy(distinct.indices, np.int32)), strict=False))


def keep(array: pa.Array, mask: Mask) -> pa.Array:
    return array.filter(from_numpy(mask))


def nullify(array: pa.Array, mask: Mask) -> pa.Array:
    if not mask.any():
        return array
    if array.type != pa.string():
        return array.take(from_numpy(np.arange(len(array)), ~mask))
    present = validity(array) & ~mask
    return scatter(keep(array, present), present)


def scatter(dense: pa.Array, present: Mask, rows: Ints | None = None) -> pa.Array:
    """Values spread in order over the rows that are present. `rows` are those, if known."""
    is_plain = dense.type == pa.string() or pa.types.is_integer(dense.type) or pa.types.is_floating(dense.type)
    if dense.null_count or len(dense) == len(present) or not is_plain:
        return dense.take(from_numpy(np.cumsum(present) - 1, present)) if len(dense) < len(present) else dense
    rows = np.flatnonzero(present) if rows is None else rows
    if dense.type == pa.string():
        (offsets, data), spread = text_bytes(dense), np.zeros(len(present) + 1, np.int32)
        spread[1:][rows] = np.diff(offsets)
        return from_offsets(np.cumsum(spread, out=spread), data, present)
    values = np.zeros(len(present), dense.type.to_pandas_dtype())
    values[rows] = to_numpy(dense, values.dtype)
    return from_numpy(values, present)


def without_nulls(text: pa.Array) -> pa.Array:
    """The same as `drop_null`, without copying the bytes."""
    offsets, data = text_bytes(text)
    rows = np.flatnonzero(validity(text))
    starts = np.append(offsets.take(rows), offsets[-1:])
    return from_offsets(starts, data) if np.array_equal(starts[1:], offsets[1:].take(rows)) else text.drop_null()


def without_hidden_bytes(text: pa.Array) -> pa.Array:
    """Arrow may leave bytes under a null, which would mislead a check on all of a column's bytes at once."""
    if text.null_count and np.diff(text_bytes(text)[0])[~validity(text)].any():
        return nullify(text, ~validity(text))
    return text


def matches(text: pa.Array, pattern: str) -> Mask:
    """Where the whole value matches a regular expression."""
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def single(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks > 1:
        return pa.concat_arrays(array.chunks)
    return array.chunk(0) if array.num_chunks else pa.nulls(0, array.type)


def _bitmap(mask: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))

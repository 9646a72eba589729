"""An HDF5 dataset in consecutive slices, with each stored chunk inflated only once."""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from isal import isal_zlib

from extractors.clients.recordings.hdf5.guard import Guarded
from extractors.clients.recordings.hdf5.text_lengths import check_lengths
from extractors.clients.recordings.hdf5.texts import POINTER, read_texts
from extractors.clients.recordings.values import Values

_DEFLATED = ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])
_SMALLEST_DIRECT_CHUNK = 16 * 1024


class Storage:
    """A dataset's values. It is open only while it is read, because HDF5 takes kilobytes for each one that is."""

    __slots__ = ("_guard", "_offset", "_pointers", "_reference", "_root", "_slices", "dtype", "shape")

    def __init__(self, guard: Guarded, root: h5py.File, dataset: h5py.Dataset) -> None:
        dtype, is_as_in_numpy = described_type(dataset.id.get_type().encode())
        self.dtype: np.dtype[Any] = dtype.base
        # An array type gives further axes.
        self.shape: tuple[int, ...] = (0,) if dataset.shape is None else dataset.shape + dtype.shape
        self._offset: int | None = dataset.id.get_offset() if is_as_in_numpy else None
        is_text = len(self.shape) == 1 and h5py.check_vlen_dtype(dtype) in (str, bytes)
        self._pointers = dataset.id.get_offset() if is_text and guard.address_bytes == guard.size_bytes == 8 else None
        self._guard, self._root = guard, root
        self._reference = None if self._offset is not None and len(self.shape) == 1 else dataset.ref
        self._slices: dict[int, Slices] = {}

    def reader(self, axis: int) -> Callable[[int, int], Values]:
        return partial(self.read, axis=axis) if axis else self.read

    def read(self, start: int, stop: int, axis: int = 0) -> Values | pa.Array:
        """A vector of texts may come as Arrow's bytes."""
        if start == stop:
            return np.empty((*self.shape[:axis], 0, *self.shape[axis + 1 :]), self.dtype)
        if self._offset is not None and math.prod(self.shape[:axis]) == 1:  # the rows lie one after another
            row_bytes = math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
            data = self._guard.read_at(self._offset + start * row_bytes, (stop - start) * row_bytes)
            return np.frombuffer(data, self.dtype).reshape(*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        if self._pointers is not None:
            pointers = self._guard.read_at(self._pointers + start * POINTER.itemsize, (stop - start) * POINTER.itemsize)
            if len(pointers) == (stop - start) * POINTER.itemsize and (texts := read_texts(self._guard, pointers)):
                return texts
            self._pointers = None
        slices = self._slices.pop(axis, None) or Slices(self._guard, self._root[self._reference], axis)
        if stop < self.shape[axis]:
            self._slices[axis] = slices
        return slices(start, stop)


class Slices:
    """Reads on to the end of a chunk and keeps the rest, where HDF5's own cache would cost megabytes per dataset."""

    def __init__(self, guard: Guarded, dataset: h5py.Dataset, axis: int) -> None:
        self._dataset, self._axis, self._dtype = dataset, axis, dataset.dtype
        self._shape: tuple[int, ...] = dataset.shape + self._dtype.shape
        layout = dataset.id.get_create_plist()
        self._filters = filters_of(layout)
        self._chunks: tuple[int, ...] = layout.get_chunk() if self._filters else ()
        self._grain = self._chunks[axis] if axis < len(self._chunks) else 1
        self._inflates = (
            described_type(dataset.id.get_type().encode())[1]
            and [code for code, *_ in self._filters] in _DEFLATED
            and math.prod(self._chunks) * self._dtype.itemsize >= _SMALLEST_DIRECT_CHUNK
        )
        self._kept = self._empty(0)
        self._kept_start = 0
        if self._dtype.hasobject:
            check_lengths(guard, dataset, self._filters)

    def __call__(self, start: int, stop: int) -> Values:
        end = self._kept_start + self._kept.shape[self._axis]
        if not self._kept_start <= start < end:
            self._kept_start = start - start % self._grain
            self._kept = self._read(self._kept_start, stop)
        elif stop > end:
            rest = self._kept[self._along(start - self._kept_start, None)]
            self._kept, self._kept_start = np.concatenate([rest, self._read(end, stop)], self._axis), start
        values = self._kept[self._along(start - self._kept_start, stop - self._kept_start)]
        if self._grain == 1:
            self._kept = self._empty(0)
        return values

    def _along(self, start: int, stop: int | None) -> tuple[slice, ...]:
        return (*[slice(None)] * self._axis, slice(start, stop))

    def _empty(self, rows: int) -> Values:
        return np.empty((*self._shape[: self._axis], rows, *self._shape[self._axis + 1 :]), self._dtype.base)

    def _read(self, start: int, stop: int) -> Values:
        stop = min(stop + -stop % self._grain, self._shape[self._axis])
        if self._axis >= self._dataset.ndim:
            return np.asarray(self._dataset[()][self._along(start, stop)])
        inflated = self._inflated(start, stop) if self._inflates else None
        return np.asarray(self._dataset[self._along(start, stop)]) if inflated is None else inflated

    def _inflated(self, start: int, stop: int) -> Values | None:
        """ISA-L inflates several times faster than HDF5's zlib. None where a chunk is absent or stored otherwise."""
        values = self._empty(stop - start)
        size = math.prod(self._chunks) * values.itemsize
        ranges = [range(0, length, step) for length, step in zip(self._shape, self._chunks, strict=True)]
        ranges[self._axis] = range(start, stop, self._grain)
        for corner in itertools.product(*ranges):
            try:
                skipped_filters, packed = self._dataset.id.read_direct_chunk(corner)
            except (RuntimeError, OSError):
                return None
            inflater = isal_zlib.decompressobj()
            data = np.frombuffer(b"" if skipped_filters else inflater.decompress(packed, size + 1), np.uint8)
            if len(data) != size or not inflater.eof:
                return None
            if len(self._filters) > 1:
                data = np.stack(list(data.reshape(values.itemsize, -1)), axis=1)
            lows = [low - start * (axis == self._axis) for axis, low in enumerate(corner)]
            target = values[tuple(slice(low, low + step) for low, step in zip(lows, self._chunks, strict=True))]
            target[...] = data.view(self._dtype).reshape(self._chunks)[tuple(map(slice, target.shape))]
        return values


def filters_of(layout: Any) -> list[tuple[Any, ...]]:
    """Each one's code, flags, parameters and name."""
    return [layout.get_filter(index) for index in range(layout.get_nfilters())]


@lru_cache
def described_type(encoded_type: bytes) -> tuple[np.dtype[Any], bool]:
    """Also whether its values are stored as NumPy holds them."""
    _check_type(stored := h5py.h5t.decode(encoded_type))
    return stored.dtype, stored.dtype.kind in "iuf" and bool(stored == h5py.h5t.py_create(np.dtype(stored.dtype.str)))


def _check_type(stored: h5py.h5t.TypeID) -> None:
    """HDF5 crashes on reading values of varying length that are marked as neither lists nor texts."""
    if isinstance(stored, h5py.h5t.TypeVlenID) and stored.encode()[3] & 0xF:
        raise OSError("the type of a dataset or attribute is damaged")
    if isinstance(stored, h5py.h5t.TypeVlenID | h5py.h5t.TypeArrayID):
        _check_type(stored.get_super())
    elif isinstance(stored, h5py.h5t.TypeCompoundID):
        for member in range(stored.get_nmembers()):
            _check_type(stored.get_member_type(member))

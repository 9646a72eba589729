"""An HDF5 dataset in consecutive slices, with each stored chunk inflated only once."""

import itertools
import math

import h5py
import numpy as np
from isal import isal_zlib

from extractors.clients.recordings.values import Values

_DEFLATED = ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])
_SMALLEST_DIRECT_CHUNK = 16 * 1024


class Slices:
    """Reads on to the end of a chunk and keeps the rest, where HDF5's own cache would cost megabytes per dataset."""

    def __init__(self, dataset: h5py.Dataset, axis: int) -> None:
        self._dataset, self._axis = dataset, axis
        self._shape: tuple[int, ...] = dataset.shape + dataset.dtype.shape
        layout = dataset.id.get_create_plist()
        self._filters = [layout.get_filter(index)[0] for index in range(layout.get_nfilters())]
        self._chunks: tuple[int, ...] = dataset.chunks or ()
        self._grain = self._chunks[axis] if self._filters and axis < dataset.ndim else 1
        self._dtype = dataset.dtype
        self._is_direct = (
            self._filters in _DEFLATED
            and self._dtype.kind in "iuf"
            and dataset.id.get_type() == h5py.h5t.py_create(self._dtype)
            and math.prod(self._chunks) * self._dtype.itemsize >= _SMALLEST_DIRECT_CHUNK
        )
        self._kept = self._empty(0)
        self._kept_start = 0

    def __call__(self, start: int, stop: int) -> Values:
        if start == stop:
            return self._empty(0)
        end = self._kept_start + self._kept.shape[self._axis]
        if not self._kept_start <= start < end:
            self._kept_start = start - start % self._grain
            self._kept = self._read(self._kept_start, stop)
        elif stop > end:
            rest = self._kept[self._along(start - self._kept_start, None)]
            self._kept, self._kept_start = np.concatenate([rest, self._read(end, stop)], self._axis), start
        values = self._kept[self._along(start - self._kept_start, stop - self._kept_start)]
        if stop == self._shape[self._axis] or self._grain == 1:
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
        inflated = self._inflated(start, stop) if self._is_direct else None
        return np.asarray(self._dataset[self._along(start, stop)]) if inflated is None else inflated

    def _inflated(self, start: int, stop: int) -> Values | None:
        """ISA-L inflates several times faster than HDF5's zlib. None where a chunk is absent or stored otherwise."""
        ranges = [range(0, size, step) for size, step in zip(self._shape, self._chunks, strict=True)]
        ranges[self._axis] = range(start, stop, self._grain)
        values = self._empty(stop - start)
        size = math.prod(self._chunks) * values.itemsize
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

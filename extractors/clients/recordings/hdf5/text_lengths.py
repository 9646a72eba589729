"""Checking the stated lengths of a dataset's texts. HDF5 clears that much memory, up to 4 GiB, before it looks."""

import io
import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import h5py
import numpy as np

from extractors import limits
from extractors.clients.recordings.hdf5.guard import TEXT_POINTER, TOO_LONG, Guarded


def check_lengths(guard: Guarded, dataset: h5py.Dataset, filters: list[tuple[Any, ...]]) -> None:
    """Each text is stored as a pointer, which starts with its length."""
    size, offsets = _stored_layout(dataset.dtype, 8 + dataset.file.id.get_create_plist().get_sizes()[0])
    blocks = _chunks(dataset, size, filters) if dataset.chunks else _contiguous(guard, dataset, size)
    for data in blocks if offsets else ():
        for offset in offsets:
            if np.ndarray(len(data) // size, TEXT_POINTER["length"], data, offset, (size,)).max() > guard.size:
                raise OSError(TOO_LONG)


def _stored_layout(dtype: np.dtype[Any], pointer_bytes: int) -> tuple[int, list[int]]:
    """The size of an element in the file, and the offsets of its pointers."""
    if dtype.fields:
        growth, offsets = 0, []
        for member, offset, *_ in sorted(dtype.fields.values(), key=lambda field: field[1]):
            size, inner = _stored_layout(member, pointer_bytes)
            offsets += [offset + growth + position for position in inner]
            growth += size - _size_in_hdf5(member)
        return dtype.itemsize + growth, offsets
    if dtype.subdtype:
        size, inner = _stored_layout(dtype.base, pointer_bytes)
        count = math.prod(dtype.shape)
        return count * size, [number * size + position for position in inner for number in range(count)]
    return (pointer_bytes, [0]) if h5py.check_vlen_dtype(dtype) is not None else (_size_in_hdf5(dtype), [])


def _size_in_hdf5(dtype: np.dtype[Any]) -> int:
    """In its memory, where a ragged array or a region takes more than NumPy's one pointer."""
    return int(h5py.h5t.py_create(dtype, logical=True).get_size())


def _contiguous(guard: Guarded, dataset: h5py.Dataset, size: int) -> Iterator[bytes]:
    start, step = dataset.id.get_offset(), max(limits.MIB // size, 1) * size
    if start is not None:  # or the values lie within the description, which the guard has checked
        stop = start + dataset.size * size
        yield from (guard.read_at(position, min(step, stop - position)) for position in range(start, stop, step))


def _chunks(dataset: h5py.Dataset, size: int, filters: list[tuple[Any, ...]]) -> Iterator[bytes]:
    """A twin of one chunk, typed as plain bytes, undoes any filter."""
    corners: list[tuple[int, ...]] = []
    dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:

        @cache
        def twin(applied: tuple[Any, ...]) -> h5py.Dataset:
            layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            for code, flags, values, _ in applied:
                layout.set_filter(code, flags, values)
            return file.create_dataset(None, dataset.chunks, f"V{size}", chunks=dataset.chunks, dcpl=layout)

        for corner in corners:
            skipped, data = dataset.id.read_direct_chunk(corner)
            if applied := tuple(found for bit, found in enumerate(filters) if not skipped >> bit & 1):
                twin(applied).id.write_direct_chunk([0] * len(corner), data)
                data = twin(applied)[...].tobytes()
            if len(data) != math.prod(dataset.chunks) * size:
                raise OSError("a chunk does not have the size of its values")
            yield data

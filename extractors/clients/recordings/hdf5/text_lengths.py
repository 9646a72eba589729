"""Checking the stated lengths of texts. HDF5 clears that much memory, up to 4 GiB, before it looks."""

import io
import math
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import h5py
import numpy as np

from extractors import limits
from extractors.clients.recordings.hdf5.guard import Guarded

_MESSAGE = struct.Struct("<HHB3x")
_OLD_FILL, _FILL, _LAYOUT, _ATTRIBUTE, _CONTINUATION = 4, 5, 8, 12, 16
_IS_SHARED = 2


def check_lengths(guard: Guarded, dataset: h5py.Dataset, filters: list[tuple[Any, ...]]) -> None:
    size = _stored_layout(dataset.dtype, 8 + guard.address_bytes)[0]
    blocks = _chunks(dataset, size, filters) if dataset.chunks else _contiguous(guard, dataset, size)
    _check(guard, dataset.dtype, blocks)


def check_description(guard: Guarded, dataset: h5py.Dataset) -> None:
    """It holds the fill value, and all the values of a compact dataset."""
    for kind, data in _messages(guard, dataset):
        if kind == _OLD_FILL or (kind == _FILL and (data[3] if data[0] < 3 else data[1] & 0x20)):
            at, width = 0 if kind == _OLD_FILL else 4 if data[0] < 3 else 2, 4
        elif kind == _LAYOUT and data[2 if data[0] < 3 else 1] == h5py.h5d.COMPACT:
            at, width = (8 + 4 * data[1], 4) if data[0] < 3 else (2, 2)
        else:
            continue
        _check(guard, dataset.dtype, [data[at + width :][: int.from_bytes(data[at : at + width], "little")]])


def check_attribute(guard: Guarded, item: Any, attribute: h5py.h5a.AttrID) -> None:
    size = _stored_layout(attribute.dtype, 8 + guard.address_bytes)[0] * math.prod(attribute.shape or ())
    for data in (data for kind, data in _messages(guard, item) if kind == _ATTRIBUTE):
        name_at, sizes = 8 + (data[0] > 2), struct.unpack_from("<3H", data, 2)  # of its name, type and shape
        if data[name_at:].startswith(attribute.name + b"\0"):
            at = name_at + sum(part + -part % 8 * (data[0] == 1) for part in sizes)
            _check(guard, attribute.dtype, [data[at : at + size]] if attribute.shape is not None else [])


def _check(guard: Guarded, dtype: np.dtype[Any], blocks: Iterable[bytes]) -> None:
    """Each text is stored as a pointer, which starts with its length."""
    size, offsets = _stored_layout(dtype, 8 + guard.address_bytes)
    for data in blocks if offsets else ():
        for offset in offsets if len(data) >= size else ():
            if np.ndarray(len(data) // size, "<u4", data, offset, (size,)).max() > min(guard.size, limits.RECORD_BYTES):
                raise OSError("a text is longer than the heap that holds it, or than the limit for one record")


def _messages(guard: Guarded, item: Any) -> Iterator[tuple[int, bytes]]:
    """The parts of a description of version 1. In later ones, HDF5 finds damage by a checksum."""
    address = h5py.h5o.get_info(item.id).addr
    version, count, size = struct.unpack("<BxH4xI", guard.read_at(guard.base + address, 12))
    pending = [(address + 16, size)] if version == 1 else []
    for start, size in islice(pending, count):
        data, at = guard.read_at(guard.base + start, size), 0
        while at + _MESSAGE.size <= len(data):
            kind, length, flags = _MESSAGE.unpack_from(data, at)
            body, at = data[at + _MESSAGE.size :][:length], at + _MESSAGE.size + length
            if kind == _CONTINUATION:
                parts = body[: guard.address_bytes], body[guard.address_bytes :][: guard.size_bytes]
                pending.append((int.from_bytes(parts[0], "little"), int.from_bytes(parts[1], "little")))
            elif not flags & _IS_SHARED:
                yield kind, body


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
    if start is not None:  # or the values lie within the description, which is checked as it is opened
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

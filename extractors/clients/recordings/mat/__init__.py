"""MATLAB files. SciPy loads those up to version 7, a variable at a time; version 7.3 is HDF5."""

import io
import math
import struct
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import IO, Any

import numpy as np
from isal import isal_zlib

from extractors import limits
from extractors.clients.recordings.channels import Scope, time_rank
from extractors.clients.recordings.datasets import Dataset, Reader, dataset_tables
from extractors.clients.recordings.mat import layout
from extractors.clients.recordings.mat.objects import Column, Objects, is_reference
from extractors.clients.recordings.recording import Recording
from extractors.clients.recordings.values import Values
from extractors.errors import LimitExceeded, MalformedInput
from extractors.parallel import ordered_map
from extractors.table.batch import Table

LOADED_BYTES = 2048 * limits.MIB
"""What SciPy may load of one file."""

OBJECT = "it is a kind of MATLAB object that cannot be read (save plain arrays or a timetable instead)"
_HEADER_BYTES = 128
_COMPRESSED = 15
_FLAGS = slice(_HEADER_BYTES + 16, _HEADER_BYTES + 20)
_STORE_OFFSET = slice(116, 124)
_DESCRIPTION_BYTES = 4096


def read(recording: Recording) -> Iterator[Table]:
    header = recording.stream.peek(_HEADER_BYTES)
    with recording.stream.seekable() as file:
        if header[124:] in (b"\0\2IM", b"\2\0MI"):
            from extractors.clients.recordings.mat import version73

            yield from version73.read(recording, file)
            return
        is_version_4 = 0 in header[:4]
        if not is_version_4 and header[126:] not in (b"IM", b"MI"):
            raise MalformedInput(f"{recording.name} is not a MAT file, or is cut short in its header.")
        variables = _version_4(recording, file) if is_version_4 else _version_5(recording, file, header)
        store = cache(partial(_store, recording, file, header))
        values = Variables(recording, Objects(lambda index: store()[index]))
        datasets = [dataset for name, value in list(variables) for dataset in values.datasets((name,), value)]
        yield from dataset_tables(recording, datasets, matlab=True)


@dataclass(frozen=True)
class Variables:
    recording: Recording
    objects: Objects

    def datasets(self, path: Scope, value: Any, depth: int = 0) -> Iterator[Dataset]:
        """The arrays within a value as SciPy gives it."""
        recording, name = self.recording, ".".join(path)
        if depth > limits.NESTING_DEPTH:
            raise LimitExceeded(f"{recording.name} nests structs more than {limits.NESTING_DEPTH} levels deep.")
        if type(value).__name__ == "MatlabOpaque":
            value = value[0][-1] if is_reference(value[0][-1]) else None
        value = self.objects.value(value) if is_reference(value) else value
        if isinstance(value, list):
            yield from self._table(path, value, depth + 1)
        elif type(value) is not np.ndarray:
            recording.leave_out(name, "it is sparse" if hasattr(value, "nnz") else OBJECT)
        elif value.dtype.names:
            for field in value.dtype.names:
                yield from self._cells(path, (field,), list(value[field].ravel(order="F")), depth + 1)
        elif value.dtype.hasobject and not value.dtype.metadata:
            yield from self._cells(path, (), list(value.ravel(order="F")), depth + 1)
        elif value.dtype.kind in "UO" and value.size == 1:
            recording.leave_out(name, "it is a single value")
        else:
            value = np.char.rstrip(value) if value.dtype.kind == "U" else value  # the rows of a char matrix are padded
            yield Dataset(path, value.shape, value.dtype, partial(_reader, value))

    def _table(self, path: Scope, columns: list[Column], depth: int) -> Iterator[Dataset]:
        for column in columns:
            for dataset in self.datasets((*path, column.name), column.value, depth):
                axis = 0 if dataset.path[-1] == column.name else None
                yield replace(dataset, units={"": column.unit}, is_row_times=column.is_row_times, axis=axis)

    def _cells(self, path: Scope, field: Scope, items: list[Any], depth: int) -> Iterator[Dataset]:
        """The elements of a cell array, or one field of a struct array. Single values together make a vector."""
        if len(items) == 1:
            yield from self.datasets(path + field, items[0], depth)
            return
        plain = all(type(item) is np.ndarray and not item.dtype.hasobject for item in items)
        if plain and all(item.dtype.kind == "U" and item.size <= 1 for item in items):
            text = np.array(["".join(item.ravel()) for item in items], np.str_)
            yield Dataset(path + field, text.shape, text.dtype, partial(_reader, text))
        elif plain and len({item.dtype for item in items}) == 1 and all(item.size == 1 for item in items):
            yield from self.datasets(path + field, np.concatenate([item.ravel() for item in items]), depth)
        else:
            for index, item in enumerate(items):
                yield from self.datasets((*path[:-1], f"{path[-1]}[{index}]", *field), item, depth)


def _reader(values: Values, axis: int) -> Reader:
    return lambda start, stop: values[(*[slice(None)] * axis, slice(start, stop))]


def _version_4(recording: Recording, file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    size = file.seek(0, io.SEEK_END)
    _require_room(recording, size)
    position = file.seek(0)
    while header := file.read(20):
        order = "<" if 0 <= int.from_bytes(header[:4], "little") < 1000 else ">"
        kind, rows, columns, is_complex, name_bytes = struct.unpack(f"{order}5I", header.ljust(20, b"\0"))
        length = name_bytes + rows * columns * (8, 4, 4, 2, 2, 1)[kind // 10 % 10] * (2 if is_complex else 1)
        if position + 20 + length > size:
            recording.damaged(position)
            return
        yield from _loaded(header + file.read(length))
        position += 20 + length


@dataclass(frozen=True)
class _Element:
    data: bytes
    is_compressed: bool
    size: int


def _version_5(recording: Recording, file: IO[bytes], header: bytes) -> Iterator[tuple[str, Any]]:
    for data in ordered_map(partial(_unpacked, header), _elements(recording, file, header)):
        yield from _loaded(data)


def _store(recording: Recording, file: IO[bytes], header: bytes) -> Values:
    """The cells that hold the properties of objects. They are a MAT file of their own, saved as an array of bytes."""
    from scipy.io import loadmat

    [element] = _elements(recording, file, header, only_store=True)
    outer = loadmat(io.BytesIO(_unpacked(header, element)))["__function_workspace__"].tobytes()
    size = 16 + struct.unpack_from(f"{_order(header)}I", outer, 12)[0]
    inner = _load(_unpacked(header, _Element(outer[8:size], False, size)))["__function_workspace__"]
    return np.ravel(inner["MCOS"].item()[0][-1])


def _order(header: bytes) -> str:
    return "<" if header[126:128] == b"IM" else ">"


def _elements(recording: Recording, file: IO[bytes], header: bytes, only_store: bool = False) -> Iterator[_Element]:
    """The stored variables that the run needs."""
    tag = struct.Struct(f"{_order(header)}II")
    (store,) = struct.unpack(f"{_order(header)}Q", header[_STORE_OFFSET])
    size, position, total = file.seek(0, io.SEEK_END), max(store * only_store, _HEADER_BYTES), 0
    while file.seek(position) < size:
        kind, length = tag.unpack(file.read(tag.size).ljust(tag.size, b"\0"))
        if position + tag.size + length > size:
            recording.damaged(position)
            return
        is_store, is_compressed = position == store, kind == _COMPRESSED
        start = position + tag.size * is_compressed
        position += tag.size + length
        file.seek(start)
        head = file.read(min(_DESCRIPTION_BYTES, position - start))
        head = isal_zlib.decompressobj().decompress(head, _DESCRIPTION_BYTES) if is_compressed else head
        if is_store if only_store else not is_store and _is_needed(recording, header + head):
            unpacked = tag.size + tag.unpack_from(head)[1]
            total += unpacked
            _require_room(recording, total)
            file.seek(start)
            yield _Element(file.read(position - start), is_compressed, unpacked)


def _is_needed(recording: Recording, start: bytes) -> bool:
    """Only a vector's name shows without loading it which columns it makes."""
    from scipy.io import whosmat

    try:
        name, shape, kind = whosmat(io.BytesIO(start))[0]
    except (TypeError, ValueError, OSError):  # an object has no shape, and its name comes in another place
        return True
    if kind == "function":
        recording.leave_out(name, "it is a function")
    if name == "__function_workspace__" or kind == "function":
        return False
    is_vector = kind not in ("struct", "cell") and math.prod(shape) == max(shape, default=1)
    if not is_vector or time_rank(recording, (name,)) is not None:
        return True
    (flags,) = struct.unpack(f"{_order(start)}I", start[_FLAGS])
    return any(map(recording.wants, [f"{name}.real", f"{name}.imag"] if flags & layout.COMPLEX else [name]))


def _unpacked(header: bytes, element: _Element) -> bytes:
    data = element.data
    if element.is_compressed:
        inflater = isal_zlib.decompressobj()
        data = inflater.decompress(data, element.size + 8)
        if not inflater.eof:
            raise ValueError("a compressed variable does not end where it should")
    layout.check(memoryview(data), _order(header))
    return header + data[: element.size]


def _load(data: bytes) -> Any:
    from scipy.io import loadmat

    # MATLAB stores whole doubles as small integers. `mat_dtype` undoes that, but also drops imaginary parts.
    try:
        with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
            return loadmat(io.BytesIO(data), mat_dtype=True)
    except np.exceptions.ComplexWarning:
        return loadmat(io.BytesIO(data))


def _loaded(data: bytes) -> Iterator[tuple[str, Any]]:
    for name, value in _load(data).items():
        if name == "None" and type(value) is not np.ndarray:  # SciPy files an object's name among its fields
            name = value[0][0].decode(errors="backslashreplace")
        if not name.startswith("__"):
            yield name, value


def _require_room(recording: Recording, size: int) -> None:
    if size > LOADED_BYTES:
        raise LimitExceeded(
            f"The variables of {recording.name} take more than {LOADED_BYTES // limits.MIB:,} MiB, and this version of "
            "the format has to be loaded whole. Name fewer in SELECT_COLUMNS, or save the file with -v7.3."
        )

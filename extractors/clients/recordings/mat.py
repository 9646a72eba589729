"""MATLAB files. SciPy loads those up to version 7, a variable at a time; version 7.3 is HDF5."""

import io
import math
import struct
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from isal import isal_zlib

from extractors import limits
from extractors.clients.recordings.channels import Scope, time_rank
from extractors.clients.recordings.datasets import Dataset, Reader, dataset_tables
from extractors.clients.recordings.recording import Recording
from extractors.clients.recordings.values import Values
from extractors.errors import LimitExceeded, MalformedInput
from extractors.parallel import ordered_map
from extractors.table.batch import Table

LOADED_BYTES = 2048 * limits.MIB
"""What SciPy may load of one file."""

OBJECT = "it is a MATLAB object, such as a table or a datetime, in an unpublished format (save plain arrays instead)"
_HEADER_BYTES = 128
_COMPRESSED = 15
_FLAGS, _COMPLEX = slice(_HEADER_BYTES + 16, _HEADER_BYTES + 20), 0x800
_DESCRIPTION_BYTES = 4096


def read(recording: Recording) -> Iterator[Table]:
    header = recording.stream.peek(_HEADER_BYTES)
    with recording.stream.seekable() as file:
        if header[124:] in (b"\0\2IM", b"\2\0MI"):
            from extractors.clients.recordings import mat73

            yield from mat73.read(recording, file)
            return
        is_version_4 = 0 in header[:4]
        if not is_version_4 and header[126:] not in (b"IM", b"MI"):
            raise MalformedInput(f"{recording.name} is not a MAT file, or is cut short in its header.")
        variables = _version_4(recording, file) if is_version_4 else _version_5(recording, file, header)
        datasets = [dataset for name, value in variables for dataset in in_memory(recording, (name,), value)]
        yield from dataset_tables(recording, datasets, matlab=True)


def in_memory(recording: Recording, path: Scope, value: Any) -> Iterator[Dataset]:
    """The arrays within a value as SciPy gives it."""
    name = ".".join(path)
    if len(path) > limits.NESTING_DEPTH:
        raise LimitExceeded(f"{recording.name} nests structs more than {limits.NESTING_DEPTH} levels deep.")
    if type(value) is not np.ndarray:
        recording.leave_out(name, "it is sparse" if hasattr(value, "nnz") else OBJECT)
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from _cells(recording, path, (field,), list(value[field].ravel(order="F")))
    elif value.dtype.hasobject:
        yield from _cells(recording, path, (), list(value.ravel(order="F")))
    elif value.dtype.kind == "U" and value.size == 1:
        recording.leave_out(name, "it is a single value")
    else:
        value = np.char.rstrip(value) if value.dtype.kind == "U" else value  # the rows of a char matrix are padded
        yield Dataset(path, value.shape, value.dtype, partial(_reader, value))


def _cells(recording: Recording, path: Scope, field: Scope, items: list[Any]) -> Iterator[Dataset]:
    """The elements of a cell array, or one field of a struct array. Single values together make a vector."""
    if len(items) == 1:
        yield from in_memory(recording, path + field, items[0])
        return
    plain = all(type(item) is np.ndarray and not item.dtype.hasobject for item in items)
    if plain and all(item.dtype.kind == "U" and item.size <= 1 for item in items):
        text = np.array(["".join(item.ravel()) for item in items], np.str_)
        yield Dataset(path + field, text.shape, text.dtype, partial(_reader, text))
    elif plain and len({item.dtype for item in items}) == 1 and all(item.size == 1 for item in items):
        yield from in_memory(recording, path + field, np.concatenate([item.ravel() for item in items]))
    else:
        for index, item in enumerate(items):
            yield from in_memory(recording, (*path[:-1], f"{path[-1]}[{index}]", *field), item)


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


def _elements(recording: Recording, file: IO[bytes], header: bytes) -> Iterator[_Element]:
    """The stored variables that the run needs."""
    tag = struct.Struct("<II" if header.endswith(b"IM") else ">II")
    size, position, total = file.seek(0, io.SEEK_END), _HEADER_BYTES, 0
    while file.seek(position) < size:
        kind, length = tag.unpack(file.read(tag.size).ljust(tag.size, b"\0"))
        if position + tag.size + length > size:
            recording.damaged(position)
            return
        is_compressed = kind == _COMPRESSED
        start = position + tag.size * is_compressed
        position += tag.size + length
        file.seek(start)
        head = file.read(min(_DESCRIPTION_BYTES, position - start))
        head = isal_zlib.decompressobj().decompress(head, _DESCRIPTION_BYTES) if is_compressed else head
        if _is_needed(recording, header + head):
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
    if name == "__function_workspace__":
        return False
    is_vector = kind not in ("struct", "cell") and math.prod(shape) == max(shape, default=1)
    if not is_vector or time_rank(recording, (name,)) is not None:
        return True
    flags = int.from_bytes(start[_FLAGS], "little" if start[126:128] == b"IM" else "big")
    return any(map(recording.wants, [f"{name}.real", f"{name}.imag"] if flags & _COMPLEX else [name]))


def _unpacked(header: bytes, element: _Element) -> bytes:
    if not element.is_compressed:
        return header + element.data
    inflater = isal_zlib.decompressobj()
    data = inflater.decompress(element.data, element.size + 8)
    if not inflater.eof:
        raise ValueError("a compressed variable does not end where it should")
    return header + data


def _loaded(data: bytes) -> Iterator[tuple[str, Any]]:
    from scipy.io import loadmat

    # MATLAB stores whole doubles as small integers. `mat_dtype` undoes that, but also drops imaginary parts.
    try:
        with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
            variables = loadmat(io.BytesIO(data), mat_dtype=True)
    except np.exceptions.ComplexWarning:
        variables = loadmat(io.BytesIO(data))
    for name, value in variables.items():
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

"""MATLAB's version 4: matrices one after another, each with five numbers and a name before it."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from extractors.clients.recordings.datasets import Dataset
from extractors.clients.recordings.mat.contents import SPARSE, Damaged, Vectors, stored, text_rows, with_imaginary
from extractors.clients.recordings.mat.objects import Objects
from extractors.clients.recordings.mat.variables import Variables
from extractors.clients.recordings.recording import Recording

_HEADER_BYTES = 20
_LONGEST_NAME = 4096
_TYPES = ("f8", "f4", "i4", "i2", "u2", "u1")
_TEXT, _SPARSE = 1, 2


@contextmanager
def described(recording: Recording, file: IO[bytes], vectors: Vectors) -> Iterator[list[Dataset]]:
    variables = Variables(recording, Objects([].__getitem__, vectors), vectors)
    yield [dataset for name, value in _matrices(recording, file) for dataset in variables.datasets((name,), value)]


def _matrices(recording: Recording, file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    size, position = file.seek(0, io.SEEK_END), 0
    while file.seek(position) < size:
        header = file.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\0")
        is_big = int.from_bytes(header[:4], "little") >= 1000
        kind, rows, columns, is_complex, name_bytes = struct.unpack("<>"[is_big] + "5I", header)
        precision, form = divmod(kind - 1000 * is_big, 10)
        if precision not in range(len(_TYPES)) or form > _SPARSE or name_bytes > _LONGEST_NAME:
            raise Damaged(f"no matrix of IEEE numbers starts at byte {position:,}")
        dtype = np.dtype("<>"[is_big] + _TYPES[precision])
        start, length = position + _HEADER_BYTES + name_bytes, rows * columns * dtype.itemsize
        end = start + length * (2 if is_complex and form != _SPARSE else 1)
        if end > size:
            recording.damaged(position)
            return
        name = file.read(name_bytes).strip(b"\0").decode("latin-1")
        value = stored(file, start, dtype, (rows, columns))
        if form:
            yield name, text_rows(value) if form == _TEXT else SPARSE
        else:
            yield name, with_imaginary(value, stored(file, start + length, dtype, value.shape)) if is_complex else value
        position = end

"""MATLAB's versions 5 to 7: variables one after another. Compressed ones are unpacked into scratch space."""

import io
import math
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

from isal import isal_zlib

from extractors import limits
from extractors.clients.recordings.datasets import Dataset
from extractors.clients.recordings.mat.contents import Cells, Vectors
from extractors.clients.recordings.mat.elements import TAG_BYTES, Elements
from extractors.clients.recordings.mat.objects import Objects
from extractors.clients.recordings.mat.variables import Variables
from extractors.clients.recordings.recording import Recording
from extractors.clients.recordings.time_vectors import time_rank
from extractors.parallel import ordered_map
from extractors.scratch import scratch_file, writing

HEADER_BYTES = 128
_STORE_OFFSET = 116
_COMPRESSED = 15
_DESCRIPTION_BYTES = 4096
_PIECE_BYTES = limits.MIB // 4


@dataclass(frozen=True)
class _Variable:
    position: int
    end: int
    unpacked: range | None
    """Its place in scratch space, if it is compressed."""


@contextmanager
def described(recording: Recording, file: IO[bytes], vectors: Vectors) -> Iterator[list[Dataset]]:
    with ExitStack() as stack:
        source = _File(recording, file, vectors, stack)
        store = cache(source.store)
        variables = Variables(recording, Objects(lambda index: store().item(index), vectors), vectors)
        yield [dataset for name, value in source.variables() for dataset in variables.datasets((name,), value)]


class _File:
    def __init__(self, recording: Recording, file: IO[bytes], vectors: Vectors, stack: ExitStack) -> None:
        self._recording, self._file, self._vectors = recording, file, vectors
        header = file.read(HEADER_BYTES)
        self._order = "<" if header.endswith(b"IM") else ">"
        (self._store,) = struct.unpack_from(f"{self._order}Q", header, _STORE_OFFSET)
        self._size, self._unpacked_size = file.seek(0, io.SEEK_END), 0
        self._scratch = cache(lambda: stack.enter_context(scratch_file()))
        self._reading, self._writing = threading.Lock(), threading.Lock()

    def variables(self) -> Iterator[tuple[str, Any]]:
        found, position = [], HEADER_BYTES
        while position < self._size:
            end, head = self._peek(position)
            if end > self._size:
                self._recording.damaged(position)
                break
            if position != self._store and (head is None or self._is_needed(head)):
                found.append(self._placed(position, end, head))
            position = end
        for variable, is_whole in zip(found, list(ordered_map(self._unpack, found)), strict=True):
            if not is_whole:
                self._recording.damaged(variable.position, "a variable does not unpack")
                continue
            elements, place = self._located(variable)
            if name := elements.header(place).name:  # a function's workspace has none
                yield name, elements.value(place)

    def store(self) -> Cells:
        """The cells that hold the properties of objects."""
        end, head = self._peek(min(self._store, self._size))
        if not HEADER_BYTES <= self._store < end <= self._size:
            raise LookupError("the file has no objects")
        variable = self._placed(self._store, end, head)
        if not self._unpack(variable):
            self._recording.damaged(variable.position, "the properties of objects do not unpack")
            raise LookupError("the objects are lost")
        elements, place = self._located(variable)
        cells: Cells = elements.embedded(place)["MCOS"].item(0)
        return cells

    def _peek(self, position: int) -> tuple[int, bytes | None]:
        """Where a variable ends, and the start of its contents if it is compressed."""
        data = self._read(position, TAG_BYTES + _DESCRIPTION_BYTES)
        kind, length = struct.unpack_from(f"{self._order}II", data.ljust(TAG_BYTES, b"\0"))
        end = position + TAG_BYTES + length
        if kind != _COMPRESSED:
            return end, None
        try:
            return end, isal_zlib.decompressobj().decompress(data[TAG_BYTES:][:length], _DESCRIPTION_BYTES)
        except isal_zlib.error:  # type: ignore[misc]
            return end, b""

    def _is_needed(self, head: bytes) -> bool:
        """Only a vector's name shows, before it is unpacked, which columns it makes."""
        header = Elements(io.BytesIO(head), self._order, self._vectors).numeric_header()
        if not header or math.prod(header.shape) != max(header.shape):
            return True
        columns = [f"{header.name}.real", f"{header.name}.imag"] if header.is_complex else [header.name]
        return time_rank(self._recording, (header.name,)) is not None or any(map(self._recording.wants, columns))

    def _placed(self, position: int, end: int, head: bytes | None) -> _Variable:
        if head is None:
            return _Variable(position, end, None)
        start = self._unpacked_size
        self._unpacked_size += TAG_BYTES + struct.unpack_from(f"{self._order}4xI", head.ljust(TAG_BYTES, b"\0"))[0]
        self._recording.require_modest_growth(self._size, self._unpacked_size)
        return _Variable(position, end, range(start, self._unpacked_size))

    def _unpack(self, variable: _Variable) -> bool:
        """Runs on a worker thread. False unless the variable has its stated size and checksum."""
        if variable.unpacked is None:
            return True
        inflater, position, target = isal_zlib.decompressobj(), variable.position + TAG_BYTES, variable.unpacked.start
        while not inflater.eof and target < variable.unpacked.stop + TAG_BYTES:
            if not (packed := inflater.unconsumed_tail):
                packed = self._read(position, min(_PIECE_BYTES, variable.end - position))
                position += len(packed)
            try:
                data = inflater.decompress(packed, 8 * _PIECE_BYTES)
            except isal_zlib.error:  # type: ignore[misc]
                return False
            if not packed and not data:
                break
            with self._writing, writing("scratch space"):
                scratch = self._scratch()
                scratch.seek(target)
                scratch.write(data[: max(variable.unpacked.stop - target, 0)])  # padding may follow
                scratch.flush()
            target += len(data)
        return inflater.eof and target >= variable.unpacked.stop

    def _located(self, variable: _Variable) -> tuple[Elements, int]:
        if variable.unpacked is None:
            return Elements(self._file, self._order, self._vectors), variable.position
        return Elements(self._scratch(), self._order, self._vectors), variable.unpacked.start

    def _read(self, position: int, size: int) -> bytes:
        with self._reading:
            self._file.seek(position)
            return self._file.read(size)

"""The bytes of a file as the HDF5 library is given them, checked for damage that would hang it or exhaust memory."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from extractors import limits

_HEAP = b"GCOL\1\0\0\0"
_HEAP_ITEM = struct.Struct("<H6xI4x")
TEXT_POINTER = np.dtype([("length", "<u4"), ("heap", "<u8"), ("item", "<u4")])
TOO_LONG = "a text is longer than the heap that holds it"
_SINGLE_TEXT = re.compile(
    rb"(?s)\x14\0\x08\0[^\0]{1,255}\0{1,8}\x19[\x01\x11\x21][\0\1]\0\x10\0\0\0.{16}\x01\0{7}(.{4})"
)
"""The usual attribute, whose length shows even where the rest of its pointer is lost.

The sizes of its type and shape, which tell it from a compound that ends in text; its name, type and shape; its length.
"""


class Guarded(io.RawIOBase):
    """A cut file goes on in zeros, because HDF5 opens none that is shorter than its header says."""

    def __init__(self, file: IO[bytes], is_cut: bool = False) -> None:
        self.size, self.is_cut = file.seek(0, io.SEEK_END), is_cut
        self.base = 0
        """Where the file's addresses count from."""
        self._file, self._position, self._may_point = file, 0, True
        self._heap = range(0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, 1 << 62 if self.is_cut else self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        self._file.seek(min(start, self.size))
        missing = len(view) - self._file.readinto(view)  # type: ignore[attr-defined]
        if missing > limits.RECORD_BYTES:
            raise OSError("a block runs far past the end of the file")
        view[len(view) - missing :] = bytes(missing)
        if start not in self._heap:
            if view[: len(_HEAP)] == _HEAP:
                self._check_heap(start)
            elif self._may_point:  # with a margin, because a pointer may straddle two reads
                margin = min(start, TEXT_POINTER.itemsize)
                self._check_pointers(self.read_at(start - margin, len(view) + margin))
        self._position += len(view)
        return len(view)

    def read_at(self, position: int, size: int) -> bytes:
        self._file.seek(min(position, self.size))
        return self._file.read(size)

    @contextmanager
    def reading_values(self) -> Iterator[None]:
        """Spares them the search for pointers."""
        self._may_point = False
        try:
            yield
        finally:
            self._may_point = True

    def _check_pointers(self, data: bytes) -> None:
        """HDF5 clears as much memory as a text's stated length, up to 4 GiB, before it looks for the text in its heap.

        Attributes do not tell where their pointers lie, so every offset is tried.
        """
        if any(int.from_bytes(length, "little") > self.size for length in _SINGLE_TEXT.findall(data)):
            raise OSError(TOO_LONG)
        found = np.ndarray(max(len(data) - TEXT_POINTER.itemsize + 1, 0), TEXT_POINTER, data, strides=(1,))
        suspect = (found["length"] > limits.RECORD_BYTES) & (found["item"] - 1 < 0xFFFF) & (found["heap"] < self.size)
        for index in np.flatnonzero(suspect).tolist():
            length, address, _ = found[index].item()
            header = self.read_at(self.base + address, _HEAP_ITEM.size)
            if header.startswith(_HEAP) and length > min(int.from_bytes(header[len(_HEAP) :], "little"), self.size):
                raise OSError(TOO_LONG)

    def _check_heap(self, start: int) -> None:
        """HDF5 steps through a heap of text by its items' sizes, for ever if one is zero."""
        _, size = _HEAP_ITEM.unpack(self.read_at(start, _HEAP_ITEM.size).ljust(_HEAP_ITEM.size, b"\xff"))
        if start + size > self.size:
            raise OSError("a heap of text runs past the end of the file")
        heap, position, step = self.read_at(start, size), _HEAP_ITEM.size, _HEAP_ITEM.size
        last, unpack = size - step, _HEAP_ITEM.unpack_from
        while position <= last:
            number, length = unpack(heap, position)
            if not number and not length:
                raise OSError("a heap of text is damaged")
            position += step + (length + 7 & -8) if number else length
        self._heap = range(start, start + size)

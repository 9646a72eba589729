"""The bytes of a file as the HDF5 library is given them, checked for damage that would hang it."""

import io
import struct
from typing import IO, Any

from extractors import limits

_HEAP = b"GCOL\1\0\0\0"
HEAP_ITEM = struct.Struct("<H6xI4x")


class Guarded(io.RawIOBase):
    """A cut file goes on in zeros, because HDF5 opens none that is shorter than its header says."""

    def __init__(self, file: IO[bytes], is_cut: bool = False) -> None:
        self.size, self.is_cut = file.seek(0, io.SEEK_END), is_cut
        self.base = 0
        """Where the file's addresses count from."""
        self.address_bytes = self.size_bytes = 8
        self._file, self._position = file, 0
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
        if start not in self._heap and view[: len(_HEAP)] == _HEAP:
            self._check_heap(start)
        self._position += len(view)
        return len(view)

    def read_at(self, position: int, size: int) -> bytes:
        self._file.seek(min(position, self.size))
        return self._file.read(size)

    def read_items(self, heap: int, first: int, length: int, size: int) -> bytes:
        """`size` bytes of the heap at an address, from the item of this number and length. Empty if it lacks them."""
        if heap <= 0 or self.read_at(start := self.base + heap, len(_HEAP)) != _HEAP:
            return b""
        data = self._heap_at(start)
        position = data.find(header := HEAP_ITEM.pack(first & 0xFFFF, length)) if first > 1 else -1
        if position < 0 or data.find(header, position + 1) >= 0:
            position = _position_of(data, first)
        return data[position : position + size] if position + size <= len(data) else b""

    def _check_heap(self, start: int) -> None:
        _position_of(heap := self._heap_at(start), -1)
        self._heap = range(start, start + len(heap))

    def _heap_at(self, start: int) -> bytes:
        _, size = HEAP_ITEM.unpack(self.read_at(start, HEAP_ITEM.size).ljust(HEAP_ITEM.size, b"\xff"))
        if start + size > self.size:
            raise OSError("a heap of text runs past the end of the file")
        return self.read_at(start, size)


def _position_of(heap: bytes, wanted: int) -> int:
    """Of an item, or else the end. HDF5 steps through a heap by its items' sizes too, for ever if one is zero."""
    position = step = HEAP_ITEM.size
    last, unpack = len(heap) - step, HEAP_ITEM.unpack_from
    while position <= last:
        number, length = unpack(heap, position)
        if not number and not length:
            raise OSError("a heap of text is damaged")
        if number == wanted:
            return position
        position += step + (length + 7 & -8) if number else length
    return len(heap)

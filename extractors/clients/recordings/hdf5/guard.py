"""The bytes of a file as the HDF5 library is given them, checked for damage that would hang it."""

import io
import struct
from typing import IO, Any

import numpy as np

from extractors import limits

_HEAP = b"GCOL\1\0\0\0"
_HEAP_ITEM = struct.Struct("<H6xI4x")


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

    def _check_heap(self, start: int) -> None:
        """HDF5 steps through a heap of text by its items' sizes, for ever if one is zero."""
        _, size = _HEAP_ITEM.unpack(self.read_at(start, _HEAP_ITEM.size).ljust(_HEAP_ITEM.size, b"\xff"))
        if start + size > self.size:
            raise OSError("a heap of text runs past the end of the file")
        heap, step = self.read_at(start, size), _HEAP_ITEM.size
        position = _past_numbered_items(heap)
        last, unpack = size - step, _HEAP_ITEM.unpack_from
        while position <= last:
            number, length = unpack(heap, position)
            if not number and not length:
                raise OSError("a heap of text is damaged")
            position += step + (length + 7 & -8) if number else length
        self._heap = range(start, start + size)


def _past_numbered_items(heap: bytes) -> int:
    """Where the first item lies that does not directly follow the one numbered before it. Most do."""
    words = np.frombuffer(heap, "<u8", len(heap) // 8).view(np.int64)
    heads = np.flatnonzero((words[2:-1] > 0) & (words[2:-1] < len(words) // 2)) + 2
    nexts = heads + 2 + ((words[heads + 1] & 0xFFFFFFFF) + 7) // 8
    is_followed = words.take(nexts, mode="clip") == words[heads] + 1
    heads, nexts = np.append(heads[is_followed], -1), np.append(2, nexts[is_followed])
    return 8 * int(nexts[np.argmax(heads != nexts)])

"""The bytes of a file, as the HDF5 library is given them."""

import io
import struct
from typing import IO, Any

_HEAP = b"GCOL\1\0\0\0"
_HEAP_ITEM = struct.Struct("<H6xI4x")


class Guarded(io.RawIOBase):
    """An endless file goes on in zeros, because HDF5 opens none that is shorter than its header says."""

    def __init__(self, file: IO[bytes], is_endless: bool = False) -> None:
        self._file, self._size, self._position = file, file.seek(0, io.SEEK_END), 0
        self._end = 1 << 62 if is_endless else self._size
        self._checked: set[int] = set()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._end)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        self._file.seek(min(self._position, self._size))
        count = self._file.readinto(view)  # type: ignore[attr-defined]
        view[count:] = bytes(len(view) - count)
        if view[: len(_HEAP)] == _HEAP and self._position not in self._checked:
            self._check_heap()
        self._position += len(view)
        return len(view)

    def _check_heap(self) -> None:
        """HDF5 steps through a heap of text by its items' sizes, for ever if one is zero."""
        self._file.seek(self._position)
        _, size = _HEAP_ITEM.unpack(self._file.read(_HEAP_ITEM.size).ljust(_HEAP_ITEM.size, b"\xff"))
        if self._position + size > self._size:
            raise OSError("a heap of text runs past the end of the file")
        heap, position = self._file.read(max(size - _HEAP_ITEM.size, 0)), 0
        while position + _HEAP_ITEM.size <= len(heap):
            number, size = _HEAP_ITEM.unpack_from(heap, position)
            if not number and not size:
                raise OSError("a heap of text is damaged")
            position += _HEAP_ITEM.size + size + -size % 8 if number else size
        self._checked.add(self._position)

"""The bytes of a file as the HDF5 library is given them, checked for damage that would hang it or exhaust memory."""

import io
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, Any

import numpy as np

from extractors import limits

_HEAP = b"GCOL\1\0\0\0"
_HEAP_ITEM = struct.Struct("<H6xI4x")
TEXT_POINTER = np.dtype([("length", "<u4"), ("heap", "<u8"), ("item", "<u4")])
TOO_LONG = "a text is longer than the heap that holds it"
_VARYING_TYPE = re.compile(rb"(?s)\0\x10\0\0\0(?<=[\x19\x39\x49\x59].{7})")
_ATTRIBUTE = re.compile(rb"(?s)([\1-\3])(?=\0([^\0]\0..[^\0]\0)[\0\1]?[^\0]+\0)")
"""Its version, and the sizes of its name, type and shape. Those follow, and then its values."""
_LOOK_BACK = 320
"""From a type to the start of its attribute, and more than a pointer."""
_ARRAY = 10


class Guarded(io.RawIOBase):
    """A cut file goes on in zeros, because HDF5 opens none that is shorter than its header says."""

    def __init__(self, file: IO[bytes], is_cut: bool = False) -> None:
        self.size, self.is_cut = file.seek(0, io.SEEK_END), is_cut
        self.base = 0
        """Where the file's addresses count from."""
        self._file, self._position, self._may_point = file, 0, True
        self._heap = range(0)
        self._has_text = False
        self._unchecked: list[tuple[int, int]] = []
        """What has been read of descriptions. Until one has a type of varying length, none needs a search."""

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
            elif self._may_point:
                self._check_description(start, len(view))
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

    def _check_description(self, start: int, size: int) -> None:
        """HDF5 clears as much memory as a text's stated length, up to 4 GiB, before it looks for the text."""
        margin = min(start, _LOOK_BACK)  # what is sought may straddle two reads
        data = self.read_at(start - margin, size + margin)
        self._unchecked.append((start - margin, size + margin))
        if _VARYING_TYPE.search(data):
            self._has_text = True
            for found in _ATTRIBUTE.finditer(data):
                self._check_attribute(start - margin + found.start(), found[1][0], struct.unpack("<3H", found[2]))
        while self._has_text and self._unchecked:
            self._check_pointers(self.read_at(*self._unchecked.pop()))

    def _check_attribute(self, start: int, version: int, sizes: tuple[int, ...]) -> None:
        """Its lengths show here even where the rest of their pointers is lost."""
        padded = (size + -size % 8 * (version == 1) for size in sizes)
        _, type_at, shape_at, values_at = accumulate(padded, initial=start + 8 + (version == 3))
        kind, shape = (self.read_at(at, size) for at, size in zip((type_at, shape_at), sizes[1:], strict=True))
        if len(kind) < 16 or len(shape) < 4:
            return
        element_bytes = int.from_bytes(kind[4:8], "little")
        if kind[0] & 15 == _ARRAY:
            kind = kind[12 + 8 * kind[8] if kind[0] >> 4 < 3 else 9 + 4 * kind[8] :]
        lengths = shape[8 if shape[0] == 1 else 4 :][: 8 * shape[1]]
        is_null = shape[0] == 2 and shape[3] == 2
        if not _VARYING_TYPE.match(kind, 3) or len(lengths) != 8 * shape[1] or is_null:
            return
        size = element_bytes * math.prod(np.frombuffer(lengths, "<u8").tolist())
        values = self.read_at(values_at, min(size, limits.RECORD_BYTES))
        pointers = np.frombuffer(values, TEXT_POINTER, len(values) // TEXT_POINTER.itemsize)
        if pointers["length"].max(initial=0) > min(self.size, limits.RECORD_BYTES):
            raise OSError(TOO_LONG)

    def _check_pointers(self, data: bytes) -> None:
        """Fill values and small datasets do not tell where their pointers lie, so every offset is tried."""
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

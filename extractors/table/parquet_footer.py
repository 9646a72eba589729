"""Joining Parquet footers of one schema, in scratch space.

A footer is compact Thrift: the schema, the number of rows, the list of row groups, and then more that does not vary.
"""

import os
import shutil
from typing import IO

from extractors.errors import OutputFailed
from extractors.scratch import discard, scratch_file

_MAGIC = b"PAR1"
_NO_ROWS = b"\x00\x19\x0c"  # zero rows, and a list of zero row groups
_LONG_LIST = b"\x19\xfc"  # a list whose length follows; one shorter than 15 has it in place of the f


class Footer:
    def __init__(self, of_empty_file: bytes) -> None:
        self._empty = of_empty_file
        self._row_groups = scratch_file()
        self._head = self._tail = b""
        self._rows = self._count = 0

    def add(self, footer: bytes) -> None:
        """`footer` is that of a file with some rows."""
        self._head = self._head or footer[: next(at for at, byte in enumerate(self._empty) if byte != footer[at])]
        self._tail = self._empty[len(self._head) + len(_NO_ROWS) :]
        if self._head + _NO_ROWS + self._tail != self._empty or not footer.endswith(self._tail):
            raise OutputFailed("This version of pyarrow lays out a Parquet footer in an unknown way.")
        doubled_rows, at = _read_varint(footer, len(self._head))
        is_long = footer.startswith(_LONG_LIST, at)
        count, at = _read_varint(footer, at + 2) if is_long else (footer[at + 1] >> 4, at + 2)
        self._row_groups.write(footer[at : -len(self._tail)])
        self._rows, self._count = self._rows + doubled_rows // 2, self._count + count

    def write_to(self, file: IO[bytes]) -> None:
        start = file.tell()
        length = _LONG_LIST + _varint(self._count) if self._count >= 15 else bytes([0x19, self._count << 4 | 0x0C])
        file.write(self._head + _varint(2 * self._rows) + length)
        self._row_groups.seek(0)
        shutil.copyfileobj(self._row_groups, file)
        file.write(self._tail)
        file.write((file.tell() - start).to_bytes(4, "little") + _MAGIC)

    def close(self) -> None:
        discard(self._row_groups)


def cut_footer(file: IO[bytes]) -> bytes:
    """Takes the footer off a finished file, and leaves the position at the new end."""
    file.seek(-4 - len(_MAGIC), os.SEEK_END)
    size = int.from_bytes(file.read(4), "little")
    start = file.seek(-4 - size, os.SEEK_CUR)
    footer = file.read(size)
    file.truncate(file.seek(start))
    return footer


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    end = next(at for at in range(start, len(data)) if data[at] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[start:end])), end


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)

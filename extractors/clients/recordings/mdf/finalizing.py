"""Completing a copy of an MDF 4 file that its logger left unfinalized. asammdf would load all of it to do so."""

import io
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from extractors import limits
from extractors.clients.recordings.mdf.links import BLOCK, FIRST_BLOCK

FLAGS = slice(60, 62)
"""Where the file says what is left to do."""
COUNTS, VARYING_OFFSETS = 1 << 0, 1 << 6
_LAST_LENGTH, _LAST_LIST = 1 << 2, 1 << 4
_MORE_THAN_ANY_FILE = 1 << 40
_KINDS = b"AT CA CC CG CH CN DG DI DL DT DV DZ EV FH GD HL LD MD RD RI RV SD SI SR TX"
_MARKS = np.array([int.from_bytes(b"##" + kind, "little") for kind in _KINDS.split()], np.uint64)


class _Block(NamedTuple):
    address: int
    kind: bytes
    length: int
    links: tuple[int, ...]

    def place(self, link: int) -> int:
        """Of a link. The other fields come after the last."""
        return self.address + BLOCK.size + 8 * link


def finalize(file: IO[bytes], flags: int) -> None:
    """Counts of records are set too high, for the caller to lower to what is stored."""
    for data_group in _chain(file, _read(file, FIRST_BLOCK).links[0]):
        for group in _chain(file, data_group.links[1]) if flags & COUNTS else ():
            file.seek(fields := group.place(len(group.links)))
            group_flags, record_bytes = struct.unpack("<16xH6xQ", file.read(32))
            if record_bytes and not group_flags & 1:  # values of varying length have no records
                _write(file, fields + 8, "<Q", _MORE_THAN_ANY_FILE)
        if last := _last_data(file, data_group.links[2], flags):
            _extend(file, last)
    _write(file, 0, "8s", b"MDF     ")
    _write(file, FLAGS.start, "<I", 0)


def _last_data(file: IO[bytes], address: int, flags: int) -> _Block | None:
    """The block of records whose length is out of date."""
    block = _read(file, address) if address else None
    if block and block.kind in (b"##HL", b"##DL"):
        lists = list(_chain(file, block.links[0] if block.kind == b"##HL" else address))
        if lists and flags & _LAST_LIST:
            lists[-1] = _filled(file, lists[-1])
        parts = [link for found in lists for link in found.links[1:] if link]
        block = _read(file, parts[-1]) if parts else None
    return block if block and block.kind == b"##DT" and flags & _LAST_LENGTH else None


def _filled(file: IO[bytes], last_list: _Block) -> _Block:
    """Its empty links are given the blocks of records that were written after those that it has."""
    parts = list(filter(None, last_list.links[1:]))
    for address in _marks(file, max([last_list.address, *parts]) + BLOCK.size):
        if len(parts) + 1 == len(last_list.links) or _read(file, address).kind not in (b"##DT", b"##DZ"):
            break
        parts.append(address)
    _write(file, last_list.place(1), f"<{len(parts)}Q", *parts)
    _write(file, last_list.place(len(last_list.links)) + 4, "<I", len(parts))
    return _read(file, last_list.address)


def _extend(file: IO[bytes], block: _Block) -> None:
    following = next(_marks(file, block.address + BLOCK.size), None)
    length = (following or file.seek(0, io.SEEK_END)) - block.address
    if not (following and 0 <= length - block.length < 8):  # or it is whole already, and the rest is padding
        _write(file, block.address + 8, "<Q", length)


def _marks(file: IO[bytes], position: int) -> Iterator[int]:
    """Where blocks start, linked or not."""
    while file.seek(position) and len(data := file.read(limits.MIB)) >= 8:
        words = np.frombuffer(data, "<u8", len(data) // 8)
        likely = np.flatnonzero(words & 0xFFFF_FFFF_0000_FFFF == 0x2323)
        yield from (position + 8 * likely[np.isin(words[likely], _MARKS)]).tolist()
        position += words.nbytes


def _chain(file: IO[bytes], address: int) -> Iterator[_Block]:
    while address:
        yield (block := _read(file, address))
        address = block.links[0]


def _read(file: IO[bytes], address: int) -> _Block:
    file.seek(address)
    kind, length, count = BLOCK.unpack(file.read(BLOCK.size))
    if BLOCK.size + 8 * count > max(min(length, file.seek(0, io.SEEK_END)), BLOCK.size):
        raise ValueError("a block has more links than bytes for them")
    file.seek(address + BLOCK.size)
    return _Block(address, kind, length, struct.unpack(f"<{count}Q", file.read(8 * count)))


def _write(file: IO[bytes], position: int, layout: str, *values: int | bytes) -> None:
    file.seek(position)
    file.write(struct.pack(layout, *values))

"""The records of a table, straight from the pages of a SQLite file, whose format is fixed for good.

The driver takes several times as long to hand over the same values. SQLite's own lock must be held meanwhile.
"""

import os
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from extractors.clients.databases.values import CHUNK_BYTES, Wire
from extractors.errors import MalformedInput, SourceUnavailable
from extractors.table import arrays
from extractors.table.arrays import Ints

_BRANCH, _LEAF = 5, 13
_BRANCH_HEADER, _LEAF_HEADER, _LINK = 12, 8, 4
_MOST_LEVELS = 20


def require(holds: object) -> None:
    if not holds:
        raise MalformedInput("The SQLite file is damaged. PRAGMA integrity_check can say where.")


def varints(wire: Wire, positions: Ints) -> tuple[Ints, Ints]:
    """The numbers of one to nine bytes at these positions, and where they end."""
    last = wire.bytes[positions]
    numbers, ends = (last & 127).astype(np.int64), positions + 1
    rows = np.flatnonzero(last > 127)
    for bits in (7,) * 7 + (8,):
        if not len(rows):
            break
        last = wire.bytes[ends[rows]]
        numbers[rows] = numbers[rows] << bits | last & ((1 << bits) - 1)
        ends[rows] += 1
        rows = rows[last > 127]
    return numbers, ends


class Pages:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file.fileno()
        header = os.pread(self._file, 21, 0)
        self._size = int.from_bytes(header[16:18]) if header[17] != 1 else 1 << 16
        self._usable = self._size - header[20]
        self._count = self._unread = os.fstat(self._file).st_size // self._size

    def records(self, root: int) -> Iterator[tuple[Ints, pa.Array]]:
        """Blocks of row ids, in rising order, and their records."""
        leaves = self._leaves(root, 0)
        while block := b"".join(islice(leaves, CHUNK_BYTES // self._size)):
            yield from self._records(Wire(block), np.arange(0, len(block), self._size))

    def _page(self, number: int) -> bytes:
        self._unread -= 1  # a sound file links to no page twice
        require(1 < number <= self._count and self._unread >= 0)
        page = os.pread(self._file, self._size, (number - 1) * self._size)
        if len(page) < self._size:
            raise SourceUnavailable("The SQLite file shrank while it was being read.")
        return page

    def _leaves(self, number: int, level: int) -> Iterator[bytes]:
        page = self._page(number)
        if page[0] == _LEAF:
            yield page
            return
        require(page[0] == _BRANCH and level < _MOST_LEVELS)
        wire = Wire(page)
        cells = self._cells(wire, np.zeros(1, np.int64), _BRANCH_HEADER)
        for child in wire.read(np.append(cells, _BRANCH_HEADER - _LINK), ">u4").tolist():
            yield from self._leaves(child, level + 1)

    def _cells(self, wire: Wire, pages: Ints, header: int) -> Ints:
        counts = wire.read(pages + 3, ">u2").astype(np.int64)
        require(header + 2 * counts.max() <= self._usable)
        firsts = np.repeat(pages + header - 2 * (np.cumsum(counts) - counts), counts)
        offsets = wire.read(firsts + 2 * np.arange(len(firsts)), ">u2")
        require(((offsets >= header) & (offsets <= self._usable - _LINK)).all())
        cells: Ints = np.repeat(pages, counts) + offsets
        return cells

    def _records(self, wire: Wire, pages: Ints) -> Iterator[tuple[Ints, pa.Array]]:
        if not len(cells := self._cells(wire, pages, _LEAF_HEADER)):
            return
        sizes, after = varints(wire, cells)
        ids, starts = varints(wire, after)
        require(((sizes > 0) & (sizes < 2**31)).all() and (ids[1:] > ids[:-1]).all())
        spills = sizes > self._usable - 35
        ends = starts + (np.where(spills, self._kept_of_long(sizes), sizes) if spills.any() else sizes)
        require((ends + _LINK * spills - (cells & -self._size) <= self._usable).all())
        if not spills.any():
            order = np.argsort(starts, kind="stable")
            require((starts[order][1:] >= ends[order][:-1]).all())
            places = np.empty_like(order)
            places[order] = np.arange(len(order))
            yield ids, wire.binary(starts[order], ends[order]).take(arrays.from_numpy(places))
            return
        for rows in np.split(np.arange(len(ids)), np.flatnonzero(np.diff(np.cumsum(sizes) // CHUNK_BYTES)) + 1):
            extents = zip(starts[rows].tolist(), ends[rows].tolist(), sizes[rows].tolist(), strict=True)
            data = b"".join(part for extent in extents for part in self._parts(wire.data, *extent))
            yield ids[rows], arrays.from_offsets(np.cumsum(np.append(0, sizes[rows]), dtype=np.int32), data)

    def _kept_of_long(self, sizes: Ints) -> Ints:
        """How much of a long record is in its leaf, by the format's own rule."""
        least = (self._usable - 12) * 32 // 255 - 23
        kept = least + (sizes - least) % (self._usable - _LINK)
        return np.where(kept <= self._usable - 35, kept, least)

    def _parts(self, leaves: bytes, start: int, end: int, size: int) -> Iterator[bytes]:
        yield leaves[start:end]
        link = leaves[end : end + _LINK]
        for missing in range(size - (end - start), 0, _LINK - self._usable):
            page = self._page(int.from_bytes(link))
            link = page[:_LINK]
            yield page[_LINK : min(_LINK + missing, self._usable)]

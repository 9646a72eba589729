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

    def records(self, root: int, wanted: Ints | None = None) -> Iterator[tuple[Ints, pa.Array]]:
        """Blocks of row ids, in rising order, and their records: all of them, or those of these rising ids."""
        leaves, found = self._leaves(root, wanted, 0), 0
        while len(numbers := np.fromiter(islice(leaves, CHUNK_BYTES // self._size), np.int64)):
            runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
            wire = Wire(*(self._read(int(run[0]), len(run)) for run in runs))
            for ids, records in self._records(wire, np.arange(len(numbers)) * self._size, wanted):
                found += len(ids)
                yield ids, records
        require(wanted is None or found == len(wanted))

    def _read(self, first: int, count: int = 1) -> bytes:
        self._unread -= count  # a sound file links to no page twice
        require(1 < first <= self._count - count + 1 and self._unread >= 0)
        pages = os.pread(self._file, count * self._size, (first - 1) * self._size)
        if len(pages) < count * self._size:
            raise SourceUnavailable("The SQLite file shrank while it was being read.")
        return pages

    def _leaves(self, number: int, wanted: Ints | None, level: int) -> Iterator[int]:
        if self._is_leaf(number):
            yield number
            return
        wire = Wire(self._read(number))
        require(wire.data[0] == _BRANCH and level < _MOST_LEVELS)
        cells = self._cells(wire, np.zeros(1, np.int64), _BRANCH_HEADER)
        children = wire.read(np.append(cells, _BRANCH_HEADER - _LINK), ">u4")
        if wanted is not None:  # each cell gives the highest id under its child
            edges = np.r_[0, np.searchsorted(wanted, varints(wire, cells + _LINK)[0], "right"), len(wanted)]
            places = np.flatnonzero(np.diff(edges) > 0)
        else:
            places = np.arange(len(children))
        if self._is_leaf(int(children[0])):  # then all are
            yield from children[places].tolist()
            return
        for place in places:
            share = None if wanted is None else wanted[edges[place] : edges[place + 1]]
            yield from self._leaves(int(children[place]), share, level + 1)

    def _is_leaf(self, number: int) -> bool:
        return number > 1 and os.pread(self._file, 1, (number - 1) * self._size) == bytes([_LEAF])

    def _cells(self, wire: Wire, pages: Ints, header: int) -> Ints:
        counts = wire.read(pages + 3, ">u2").astype(np.int64)
        require(header + 2 * counts.max() <= self._usable)
        firsts = np.repeat(pages + header - 2 * (np.cumsum(counts) - counts), counts)
        offsets = wire.read(firsts + 2 * np.arange(len(firsts)), ">u2")
        require(((offsets >= header) & (offsets <= self._usable - _LINK)).all())
        cells: Ints = np.repeat(pages, counts) + offsets
        return cells

    def _records(self, wire: Wire, pages: Ints, wanted: Ints | None) -> Iterator[tuple[Ints, pa.Array]]:
        require((wire.bytes[pages] == _LEAF).all())
        if not len(cells := self._cells(wire, pages, _LEAF_HEADER)):
            return
        sizes, after = varints(wire, cells)
        ids, starts = varints(wire, after)
        require(((sizes > 0) & (sizes < 2**31)).all() and (ids[1:] > ids[:-1]).all())
        if wanted is not None:
            near = wanted[np.searchsorted(wanted, ids[0]) : np.searchsorted(wanted, ids[-1], "right")]
            if not np.array_equal(near, ids):
                kept = np.searchsorted(ids, near)
                require(len(kept) and np.array_equal(ids[kept], near))
                cells, sizes, ids, starts = cells[kept], sizes[kept], near, starts[kept]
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
            page = self._read(int.from_bytes(link))
            link = page[:_LINK]
            yield page[_LINK : min(_LINK + missing, self._usable)]

"""Where each series of values lies, and reading any range of it.

npTDMS's own readers load a segment whole, and a defragmented file is one segment, so values come from a memory map.
"""

import bisect
import io
import itertools
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from extractors import limits
from extractors.clients.recordings.shelves import Shelves
from extractors.clients.recordings.values import Values
from extractors.table import arrays
from extractors.table.arrays import Ints

TIMESTAMP = np.dtype([("fraction", "<u8"), ("seconds", "<i8")])
BIG_TIMESTAMP = np.dtype({"names": ["fraction", "seconds"], "formats": [">u8", ">i8"], "offsets": [8, 0]})

_MAPPED_BYTES = 16 * limits.MIB
_PENDING_PIECES = 1 << 16
_BLOCK_PIECES = 4096
_SHORT_PIECE = 256
"""Below this many values, working out each one's position is quicker than a slice for each piece."""


class _Piece(NamedTuple):
    """Evenly spaced chunks, each of evenly spaced values. A block of pieces is a matrix with a row for each."""

    position: Any
    chunks: Any
    chunk_step: Any
    values: Any
    value_step: Any
    dtype_number: Any


_RECORD = np.dtype([("piece", np.int64, len(_Piece._fields))])


@dataclass(eq=False)
class Lane:
    """One stored series: a channel's values, or those of one of its DAQmx scalers."""

    number: int
    scaler: Any
    rows: int = 0
    dtypes: list[np.dtype[Any]] = field(default_factory=list)


class Share(NamedTuple):
    """A lane's values within a chunk."""

    lane: Lane
    dtype: np.dtype[Any]
    offset: int
    values: int
    value_step: int


class Chunk:
    def __init__(self, shares: list[Share]) -> None:
        for share in shares:
            if share.dtype not in share.lane.dtypes:
                share.lane.dtypes.append(share.dtype)
        self.counts = [(share.lane, share.values) for share in shares]
        self.repeats_a_lane = len(dict(self.counts)) < len(shares)
        self.pieces = np.array(
            [(s.offset, 0, 0, s.values, s.value_step, s.lane.dtypes.index(s.dtype), s.lane.number) for s in shares],
            np.int64,
        ).reshape(len(shares), len(_Piece._fields) + 1)


class Index:
    """The pieces of every lane. A fragmented file has millions, so they go to scratch space."""

    def __init__(self) -> None:
        self._shelves, self._lanes = Shelves[int](), 0
        self._pending: list[tuple[Ints, tuple[int, int, int]]] = []
        self._pending_pieces = 0

    def new_lane(self, scaler: Any) -> Lane:
        self._lanes += 1
        return Lane(self._lanes, scaler)

    def add(self, chunk: Chunk, position: int, count: int, step: int) -> None:
        if count > 1 and chunk.repeats_a_lane:  # or that lane's pieces would be out of order
            for number in range(count):
                self.add(chunk, position + number * step, 1, step)
            return
        for lane, values in chunk.counts:
            lane.rows += values * count
        self._pending.append((chunk.pieces, (position, count, step)))
        self._pending_pieces += len(chunk.counts)
        if self._pending_pieces > _PENDING_PIECES:
            self._shelve()

    def blocks(self, lane: Lane) -> Iterator[Ints]:
        self._shelve()
        return (_joined(records["piece"]) for records in self._shelves.read(lane.number, _BLOCK_PIECES))

    def close(self) -> None:
        self._shelves.close()

    def _shelve(self) -> None:
        if not self._pending:
            return
        chunks, places = zip(*self._pending, strict=True)
        pieces = np.concatenate(chunks)
        pieces[:, :3] += np.repeat(np.array(places, np.int64), list(map(len, chunks)), axis=0)
        for number, rows in arrays.by_key(pieces[:, -1]):
            self._shelves.add(number, np.ascontiguousarray(pieces[rows, :-1]).view(_RECORD)[:, 0])
        self._pending, self._pending_pieces = [], 0


def _joined(block: Ints) -> Ints:
    """Pieces that follow at one pace, as where groups are written in turn, are one piece."""
    if len(block) < 2:
        return block
    pieces = _Piece(*block.T)
    steps = np.diff(pieces.position)
    if (pieces.chunks == 1).all() and (steps == steps[0]).all() and (block[:, 3:] == block[0, 3:]).all():
        return np.array([_Piece(*block[0])._replace(chunks=len(block), chunk_step=steps[0])])
    return block


class Mapped:
    """The file's bytes. Pages are given back as reading moves on, or they would all count as this process's memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.data: Any = (
            file.getvalue() if isinstance(file, io.BytesIO) else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        )
        self._low = self._high = 0

    def touch(self, position: int, length: int) -> None:
        self._low, self._high = min(self._low, position), max(self._high, position + length)
        if self._high - self._low > 2 * _MAPPED_BYTES and hasattr(self.data, "madvise"):
            self.data.madvise(mmap.MADV_DONTNEED)
            self._low, self._high = position, position + length


class Reader:
    """A lane's rows. It is quickest when ranges come in rising order."""

    def __init__(self, mapped: Mapped, index: Index, lane: Lane) -> None:
        self._mapped, self._index, self._lane = mapped, index, lane
        self._blocks: Iterator[Ints] | None = None
        self._block: Ints = np.empty(0, np.int64)
        self._bounds = [0]
        """The first row of each piece of the block, and the row after the last."""

    def values(self, start: int, stop: int) -> Values:
        lane = self._lane
        result = np.empty(stop - start, TIMESTAMP if lane.dtypes[0].names else lane.dtypes[0].newbyteorder("="))
        filled = 0
        for block, skipped, rows in self._blocks_of(start, stop):
            is_fine_grained = len(block) > 1 and rows < _SHORT_PIECE * len(block) and len(lane.dtypes) == 1
            parts = self._gathered(block, skipped, rows) if is_fine_grained else self._sliced(block, skipped, rows)
            for part in parts:
                result[filled : filled + part.size].reshape(part.shape)[...] = part
                filled += part.size
        return lane.scaler.postprocess_data(result) if lane.scaler else result

    def text(self, start: int, stop: int) -> pa.Array:
        """Each chunk holds where every string ends, and then the strings."""
        parts, data = [pa.nulls(0, pa.binary())], self._mapped.data
        spans = (span for found in self._blocks_of(start, stop) for span in _spans(*found))
        for piece, first, chunks, value, values in spans:
            for chunk in range(first, first + chunks):
                position = piece.position + chunk * piece.chunk_step
                ends = np.frombuffer(data, self._lane.dtypes[piece.dtype_number], piece.values, position)
                low = int(ends[value - 1]) if value else 0
                offsets = np.concatenate([[0], ends[value : value + values].astype(np.int64) - low]).astype(np.int32)
                low += position + ends.nbytes
                self._mapped.touch(position, low + int(offsets[-1]) - position)
                buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data[low : low + int(offsets[-1])])]
                parts.append(pa.Array.from_buffers(pa.binary(), values, buffers))
                parts[-1].validate(full=True)
        return pa.concat_arrays(parts)

    def _sliced(self, block: Ints, skipped: int, rows: int) -> Iterator[Values]:
        for piece, chunk, chunks, value, values in _spans(block, skipped, rows):
            position = piece.position + chunk * piece.chunk_step + value * piece.value_step
            self._mapped.touch(position, (chunks - 1) * piece.chunk_step + values * piece.value_step)
            dtype, steps = self._lane.dtypes[piece.dtype_number], (piece.chunk_step, piece.value_step)
            yield np.ndarray((chunks, values), dtype, self._mapped.data, position, steps)

    def _gathered(self, block: Ints, skipped: int, rows: int) -> Iterator[Values]:
        pieces, dtype, data = _Piece(*block.T), self._lane.dtypes[0], self._mapped.data
        counts = pieces.chunks * pieces.values
        ends = np.cumsum(counts) - skipped
        owners = np.repeat(np.arange(len(block)), np.diff(np.clip(ends, 0, rows), prepend=0))
        chunk, value = np.divmod(np.arange(rows) - (ends - counts)[owners], pieces.values[owners])
        positions = pieces.position[owners] + chunk * pieces.chunk_step[owners] + value * pieces.value_step[owners]
        everywhere = np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=(1,))
        for near in np.split(positions, np.flatnonzero(np.diff(positions // _MAPPED_BYTES)) + 1):
            self._mapped.touch(int(near[0]), int(near[-1] - near[0]))
            yield everywhere[near]

    def _blocks_of(self, start: int, stop: int) -> Iterator[tuple[Ints, int, int]]:
        """The pieces that hold the rows, with how many rows of the first to skip, and how many to take."""
        if start < self._bounds[0]:
            self._rewind()
        while start < stop:
            while start >= self._bounds[-1]:
                self._blocks = self._blocks or self._index.blocks(self._lane)
                self._block = next(self._blocks)
                pieces = _Piece(*self._block.T)
                self._bounds = [
                    *itertools.accumulate((pieces.chunks * pieces.values).tolist(), initial=self._bounds[-1])
                ]
            end = min(stop, self._bounds[-1])
            low, high = bisect.bisect_right(self._bounds, start) - 1, bisect.bisect_left(self._bounds, end)
            yield self._block[low:high], start - self._bounds[low], end - start
            start = end
        if stop == self._lane.rows:
            self._rewind()

    def _rewind(self) -> None:
        self._blocks, self._block, self._bounds = None, np.empty(0, np.int64), [0]


def _spans(block: Ints, skipped: int, rows: int) -> Iterator[tuple[_Piece, int, int, int, int]]:
    """Rectangles that cover the rows: a piece, its first chunk and their count, its first value and theirs."""
    for piece in map(_Piece._make, block.tolist()):
        start, stop = skipped, min(skipped + rows, piece.chunks * piece.values)
        skipped, rows = 0, rows - (stop - start)
        while start < stop:
            chunk, value = divmod(start, piece.values)
            values = min(piece.values - value, stop - start, max(_MAPPED_BYTES // piece.value_step, 1))
            chunks = (
                min((stop - start) // values, _MAPPED_BYTES // piece.chunk_step or 1) if values == piece.values else 1
            )
            yield piece, chunk, chunks, value, values
            start += chunks * values

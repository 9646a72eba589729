"""Values of varying length, which MDF 4 keeps apart from the records, each after its length.

asammdf loads all of a channel's at once, and pads each with zeros to the length of the longest.
"""

import bisect
import itertools
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from asammdf.blocks import v4_constants
from asammdf.blocks.mdf_v4 import DECOMPRESS_FUNC_MAP
from numpy.lib.stride_tricks import sliding_window_view

from extractors.clients.recordings.values import Values, decoded, joined
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints, Mask

_LENGTH_BYTES = 4


@dataclass(frozen=True)
class Varying:
    data: Bytes
    starts: Ints
    ends: Ints

    def binary(self) -> pa.Array:
        if (self.starts[1:] >= self.ends[:-1]).all():
            return arrays.slices(self.data, self.starts, self.ends).view(pa.binary())
        return joined([self.data[start:end].tobytes() for start, end in zip(self.starts, self.ends, strict=True)])

    def text(self, encoding: str) -> pa.Array:
        """Each up to its first NUL."""
        if encoding.startswith("utf-16"):
            texts = (value.decode(encoding, "backslashreplace") for value in self.binary().to_pylist())
            return arrays.strings([text.partition("\0")[0] for text in texts])
        nuls = np.append(np.flatnonzero(self.data == 0), len(self.data))
        ends = np.minimum(nuls[np.searchsorted(nuls, self.starts)], self.ends)
        return decoded(replace(self, ends=ends).binary(), encoding)

    def rows(self, most: int) -> Bytes:
        """A matrix, in which zeros follow each value."""
        lengths = self.ends - self.starts
        width = max(min(int(lengths.max(initial=0)), most), 1)
        rows = sliding_window_view(np.pad(self.data, (0, width)), width)[self.starts]
        return np.asarray(rows * (np.arange(width) < lengths[:, None]))


class SignalData:
    """One channel's values, in blocks that may be compressed."""

    def __init__(self, mdf: Any, group: int, number: int) -> None:
        self._files = mdf._mdf._file, mdf._mdf._tempfile
        self._blocks = list(mdf.groups[group].get_signal_data_blocks(number))
        self._bounds = [*itertools.accumulate((block.original_size for block in self._blocks), initial=0)]
        self._unpacked = lru_cache(1)(self._unpack)
        self.size = self._bounds[-1]

    def at(self, offsets: Values, valid: Mask | None) -> Varying:
        """An invalid sample's offset may be anything, so it gets no bytes."""
        present = offsets if valid is None else offsets[valid]
        if not len(present):
            return Varying(np.empty(0, np.uint8), *np.zeros((2, len(offsets)), np.int64))
        low, high = int(present.min()), int(present.max()) + _LENGTH_BYTES
        high += int.from_bytes(self._read(high - _LENGTH_BYTES, high), "little")
        data = np.frombuffer(self._read(low, high), np.uint8)
        starts = np.clip(offsets.astype(np.int64) - low, 0, len(data) - _LENGTH_BYTES)
        lengths = sliding_window_view(data, _LENGTH_BYTES)[starts].view("<u4")[:, 0] * (
            True if valid is None else valid
        )
        ends = starts + _LENGTH_BYTES + lengths
        if ends.max() > len(data):
            raise ValueError("a value of varying length runs into the next ones")
        return Varying(data, starts + _LENGTH_BYTES, ends)

    def _read(self, start: int, stop: int) -> bytes:
        if stop > self.size:
            raise ValueError("a value of varying length runs past the end of its block")
        parts = []
        for index in range(bisect.bisect_right(self._bounds, start) - 1, bisect.bisect_left(self._bounds, stop)):
            low, high = max(start - self._bounds[index], 0), min(stop, self._bounds[index + 1]) - self._bounds[index]
            is_packed = self._blocks[index].block_type
            parts.append(self._unpacked(index)[low:high] if is_packed else self._stored(index, low, high))
        if sum(map(len, parts)) < stop - start:
            raise ValueError("a block of values is shorter than it says")
        return b"".join(parts)

    def _stored(self, index: int, low: int, high: int) -> bytes:
        block = self._blocks[index]
        file = self._files[block.location == v4_constants.LOCATION_TEMPORARY_FILE]
        file.seek(block.address + low)
        return bytes(file.read(high - low))

    def _unpack(self, index: int) -> bytes:
        block = self._blocks[index]
        data = bytes(DECOMPRESS_FUNC_MAP[block.block_type](self._stored(index, 0, block.compressed_size)))
        if block.block_type % 2:
            return data
        transposed = len(data) - len(data) % block.param
        return np.frombuffer(data, np.uint8, transposed).reshape(block.param, -1).T.tobytes() + data[transposed:]

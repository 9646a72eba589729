"""Values of varying length, which MDF 4 keeps apart from the records, each after its length.

asammdf loads all of a channel's at once, and pads each with zeros to the length of the longest.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from extractors.clients.recordings.mdf.blocks import Blocks
from extractors.clients.recordings.values import Values, decoded, joined
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints, Mask

LENGTH_BYTES = 4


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
    """One channel's values."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self.size = blocks, blocks.size

    def at(self, offsets: Values, valid: Mask | None) -> Varying:
        """An invalid sample's offset may be anything, so it gets no bytes."""
        present = offsets if valid is None else offsets[valid]
        if not len(present):
            return Varying(np.empty(0, np.uint8), *np.zeros((2, len(offsets)), np.int64))
        low, high = int(present.min()), int(present.max()) + LENGTH_BYTES
        high += int.from_bytes(self._read(high - LENGTH_BYTES, high), "little")
        data = np.frombuffer(self._read(low, high), np.uint8)
        starts = np.clip(offsets.astype(np.int64) - low, 0, len(data) - LENGTH_BYTES)
        lengths = sliding_window_view(data, LENGTH_BYTES)[starts].view("<u4")[:, 0] * (True if valid is None else valid)
        ends = starts + LENGTH_BYTES + lengths
        if ends.max() > len(data):
            raise ValueError("a value of varying length runs into the next ones")
        return Varying(data, starts + LENGTH_BYTES, ends)

    def _read(self, start: int, stop: int) -> bytes:
        if stop > self.size or len(data := self._blocks.read(start, stop)) < stop - start:
            raise ValueError("a value of varying length runs past the end of its block")
        return data

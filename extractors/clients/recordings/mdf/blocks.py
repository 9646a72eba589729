"""A list of MDF data blocks, which may be compressed, as one run of bytes."""

import bisect
import itertools
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from extractors.clients.recordings.mdf.library import DECOMPRESS_FUNC_MAP, LOCATION_TEMPORARY_FILE


class Blocks:
    def __init__(self, mdf: Any, blocks: Iterable[Any]) -> None:
        """`blocks` are asammdf's descriptions."""
        self._mdf, self._blocks = mdf, list(blocks)
        self._bounds = [*itertools.accumulate((block.original_size for block in self._blocks), initial=0)]
        self._unpacked = lru_cache(1)(self._unpack)
        self.size: int = self._bounds[-1]

    def read(self, start: int, stop: int) -> bytes:
        """Fewer bytes where the blocks, or the file, end early."""
        parts, stop = [], min(stop, self.size)
        for index in range(bisect.bisect_right(self._bounds, start) - 1, bisect.bisect_left(self._bounds, stop)):
            low, high = max(start - self._bounds[index], 0), min(stop, self._bounds[index + 1]) - self._bounds[index]
            is_packed = self._blocks[index].block_type
            parts.append(self._unpacked(index)[low:high] if is_packed else self._stored(index, low, high))
            if len(parts[-1]) < high - low:
                break
        return b"".join(parts)

    def _stored(self, index: int, low: int, high: int) -> bytes:
        block = self._blocks[index]
        file = self._mdf._tempfile if block.location == LOCATION_TEMPORARY_FILE else self._mdf._file
        file.seek(block.address + low)
        return bytes(file.read(high - low))

    def _unpack(self, index: int) -> bytes:
        block = self._blocks[index]
        data = bytes(DECOMPRESS_FUNC_MAP[block.block_type](self._stored(index, 0, block.compressed_size)))
        if block.block_type % 2:
            return data
        transposed = len(data) - len(data) % block.param
        return np.frombuffer(data, np.uint8, transposed).reshape(block.param, -1).T.tobytes() + data[transposed:]

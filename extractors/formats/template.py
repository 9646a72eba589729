"""The fast path for records that a program wrote: the same literal text around different values, over and over.

Every literal of every record is checked, so that a block either matches wholly or is left to the exact path.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from extractors.formats.spans import is_any
from extractors.table.arrays import Bytes, Ints

_PIECE_BYTES = 16


class Spans(NamedTuple):
    """One row for each record, one column for each value of the template."""

    starts: Ints
    ends: Ints


def find_values(
    data: bytes, literals: Sequence[bytes], separator: bytes, find_anchors: Callable[[Bytes], Ints]
) -> Spans | None:
    """The starts and ends of each value, where `data` is records of `literals[0] value literals[1] ... literals[-1]`
    joined by `separator`, which may follow the last too. No value may hold an anchor, and each literal but the last
    must."""
    offsets = _anchor_offsets((*literals, separator), find_anchors)
    end = len(data) - len(separator) * data.endswith(literals[-1] + separator)
    if not all(offsets[:-2]) or not data.startswith(literals[0]) or not data.endswith(literals[-1], 0, end):
        return None
    found, per_record = find_anchors(np.frombuffer(data, np.uint8, end)), sum(map(len, offsets))
    if not len(found) or (len(found) + len(offsets[-1])) % per_record:
        return None
    anchors = sliding_window_view(found, per_record - len(offsets[-1]))[::per_record]
    counts, joint = list(map(len, offsets[:-2])), literals[-1] + separator
    firsts = anchors[:, : len(counts)] if max(counts) == 1 else anchors.take(np.cumsum([0, *counts[:-1]]), axis=1)
    starts: Ints = np.add(firsts, [len(text) - own[0] for text, own in zip(literals, offsets[:-2], strict=False)])
    followers = (*literals[1:-1], joint + literals[0])
    ends = np.roll(starts, -1)
    ends -= list(map(len, followers))
    ends[-1, -1] = end - len(literals[-1])
    if starts[0, 0] != len(literals[0]) or (starts > ends).any():
        return None
    return Spans(starts, ends) if _all_stand(data, followers, ends) else None


def _all_stand(data: bytes, literals: tuple[bytes, ...], places: Ints) -> bool:
    """Whether each literal stands at its column of `places`, which rise. The very last place is not looked at."""
    columns, offsets, expected, counted = _pieces(literals)
    rows = min(int(np.searchsorted(places[:, -1], len(data) - len(literals[-1]) - _PIECE_BYTES)), len(places) - 1)
    pieces = places[:rows] if len(columns) == len(literals) else places[:rows].take(columns, axis=1) + offsets
    if rows:  # record by record, as going through the block for each literal in turn takes twice as long
        words = _windows(data, _PIECE_BYTES)[pieces].view("<u8")
        words ^= expected
        if (np.bitwise_or.reduce(words) & counted).any():
            return False
    return all(map(data.startswith, cycle(literals), places[rows:].ravel()[:-1].tolist()))


@functools.lru_cache(maxsize=16)
def _pieces(literals: tuple[bytes, ...]) -> tuple[Ints, Ints, NDArray[np.uint64], NDArray[np.uint64]]:
    """Of each: its literal, its offset in that, its bytes, and which of those are not padding."""
    found = [(index, at) for index, literal in enumerate(literals) for at in range(0, len(literal), _PIECE_BYTES)]
    pieces = [literals[index][at : at + _PIECE_BYTES] for index, at in found]
    expected, counted = (
        np.array(texts, f"S{_PIECE_BYTES}").view("<u8") for texts in (pieces, [b"\xff" * len(p) for p in pieces])
    )
    columns, offsets = np.array(found).T
    return columns, offsets, expected, counted


def _windows(data: bytes, size: int) -> NDArray[np.void]:
    return np.ndarray((len(data) - size + 1,), f"V{size}", data, strides=(1,))


@functools.cache
def any_of(anchors: bytes) -> Callable[[Bytes], Ints]:
    return lambda values: np.flatnonzero(is_any(values, anchors))


@functools.lru_cache(maxsize=16)
def _anchor_offsets(literals: tuple[bytes, ...], find_anchors: Callable[[Bytes], Ints]) -> list[list[int]]:
    return [find_anchors(np.frombuffer(literal, np.uint8)).tolist() for literal in literals]


def stands_at(data: bytes, literal: bytes, starts: Ints) -> bool:
    """The literal must fit in `data` at each start."""
    return _windows(data, len(literal))[starts].tobytes() == literal * len(starts)

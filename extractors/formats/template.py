"""The fast path for records that a program wrote: the same literal text around different values, over and over.

Every literal of every record is checked, so that a block either matches wholly or is left to the exact path.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from extractors.formats.spans import is_any
from extractors.table.arrays import Bytes, Ints


class Spans(NamedTuple):
    """One row for each value of the template, one column for each record."""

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
    # One row for each literal, one column for each record.
    literal_starts = np.empty((len(literals), (len(found) + len(offsets[-1])) // per_record), np.int64)
    anchors = sliding_window_view(found, per_record - len(offsets[-1]))[::per_record].T
    counts = list(map(len, offsets[:-2]))
    firsts = anchors[: len(counts)] if max(counts) == 1 else anchors[np.cumsum([0, *counts[:-1]])]
    np.subtract(firsts, [own[:1] for own in offsets[:-2]], out=literal_starts[:-1])
    joint = literals[-1] + separator
    literal_starts[-1, :-1], literal_starts[-1, -1] = literal_starts[0, 1:] - len(joint), end - len(literals[-1])
    starts, ends = literal_starts[:-1] + [[len(literal)] for literal in literals[:-1]], literal_starts[1:]
    if literal_starts[0, 0] or (starts > ends).any():
        return None
    checks = [*zip(literals[1:-1], literal_starts[1:-1], strict=True), (joint + literals[0], literal_starts[-1, :-1])]
    return Spans(starts, ends) if all(stands_at(data, literal, places) for literal, places in checks) else None


@functools.cache
def any_of(anchors: bytes) -> Callable[[Bytes], Ints]:
    return lambda values: np.flatnonzero(is_any(values, anchors))


@functools.lru_cache(maxsize=16)
def _anchor_offsets(literals: tuple[bytes, ...], find_anchors: Callable[[Bytes], Ints]) -> list[list[int]]:
    return [find_anchors(np.frombuffer(literal, np.uint8)).tolist() for literal in literals]


def stands_at(data: bytes, literal: bytes, starts: Ints) -> bool:
    if not len(starts):
        return True
    if starts[0] < 0 or starts[-1] + len(literal) > len(data):
        return False
    windows = np.ndarray((len(data) - len(literal) + 1,), f"V{len(literal)}", data, strides=(1,))
    return windows[starts].tobytes() == literal * len(starts)

"""What .xls and .xlsb share: records that each give the place of the next, and packed numbers."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extractors.table.arrays import Bytes, Ints


def record_edges(size: int, guesses: Ints, guessed_ends: Ints, end_of: Callable[[int], int]) -> Ints:
    """Where each record starts, from 0 up to `size`, and then where the last one ends, which may lie beyond.

    Only the record before it says where a record starts. So a guess counts once the chain has led to it, and then so
    do the guesses that follow it with no gap. `end_of` steps over each record that was not guessed.
    """
    marks = np.zeros(size, np.bool_)
    marks[guesses] = True
    breaks = np.flatnonzero(guessed_ends != np.append(guesses[1:], -1))
    is_guess, lasts, after_lasts = marks.data, guesses[breaks].tolist(), guessed_ends[breaks].tolist()
    at, entries, exits = 0, [], []
    while at < size:
        entries.append(at)
        if is_guess[at]:
            exits.append(lasts[run := bisect_left(lasts, at)])
            at = after_lasts[run]
        else:
            exits.append(at)
            at = end_of(at)
    marks[entries] = True
    starts = np.flatnonzero(marks)
    firsts = np.searchsorted(starts, entries)
    counts = np.searchsorted(starts, exits) + 1 - firsts
    return np.append(starts[np.repeat(firsts, counts) + places_within(counts)], at)


def places_within(counts: Ints) -> Ints:
    """0, 1, 2 and so on, for each count."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def at_every_byte(data: bytes | Bytes, dtype: str) -> NDArray[Any]:
    """The number that starts at each offset."""
    return np.ndarray((len(data) - np.dtype(dtype).itemsize + 1,), dtype, data, strides=(1,))


def unpacked(words: NDArray[np.uint32]) -> NDArray[np.float64]:
    """Thirty bits of an integer or of a float's upper end, a bit for which, and a bit for hundredths."""
    upper_ends = ((words >> 2).astype(np.uint64) << 34).view(np.float64)
    with np.errstate(all="ignore"):  # an integer's bits may spell no number as a float
        return np.where(words & 2, words.view(np.int32) >> 2, upper_ends) / np.where(words & 1, 100, 1)

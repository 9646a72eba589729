"""The fast path for numbers of up to fifteen characters, such as `-12.5`: read where they stand, eight bytes at a time.

Their digits and a power of ten are both exact as floats, so one division gives the nearest float. A column that has
any other value is left to `table/numbers.py`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from extractors.table.arrays import Bytes, Ints, Mask

Floats = NDArray[np.float64]

# What a value is. Bits, so that a column's is their union. An empty value has none.
FILLED, HAS_MARK, UNLIKE_THOUSANDS, OTHER = (np.uint8(1 << bit) for bit in range(4))

_WORD = 8
LONGEST = 2 * _WORD - 1
_ZERO = ord("0")
_MINUS = ord("-") ^ _ZERO
_FIRST_BYTES = [(np.tri(LONGEST + 2, size, -1, np.uint8) * np.uint8(255)).view("<u8") for size in (_WORD, 2 * _WORD)]
_POWERS = np.array([float(10**power) for power in range(2 * _WORD, -1, -1)])


class Values(NamedTuple):
    floats: Floats
    kinds: Bytes

    def spread(self, places: Ints, shape: tuple[int, ...]) -> "Values":
        """At these places among empty ones."""
        spread = Values(np.zeros(shape), np.zeros(shape, np.uint8))
        spread.floats.ravel()[places], spread.kinds.ravel()[places] = self
        return spread


class ShortNumbers:
    def __init__(self, data: bytes | Bytes, mark: str = ".", null: bytes = b"") -> None:
        """`null` is what stands for no value."""
        padded = np.concatenate([np.frombuffer(data, np.uint8), np.zeros(2 * _WORD, np.uint8)])
        self._windows = [np.ndarray((len(data) + 1,), f"V{size}", padded, strides=(1,)) for size in (_WORD, 2 * _WORD)]
        self._mark, self._null = ord(mark) ^ _ZERO, null

    def read(self, starts: Ints, lengths: NDArray[Any]) -> Values:
        shape, starts, lengths = starts.shape, starts.ravel(), lengths.ravel()
        longest = lengths.max(initial=0)
        short = (lengths if longest <= LONGEST else np.minimum(lengths, LONGEST + 1)).astype(np.uint8)
        long = np.flatnonzero(short > _WORD) if longest > _WORD else starts[:0]
        if 3 * len(long) > len(short):
            floats, kinds = self._read(starts, short, 2)
        else:
            floats, kinds = self._read(starts, short, 1)
            if len(long):
                floats[long], kinds[long] = self._read(starts.take(long), short.take(long), 2)
        return Values(floats.reshape(shape), kinds.reshape(shape))

    def _read(self, starts: Ints, lengths: Bytes, word_count: int) -> Values:
        words = self._windows[word_count - 1][starts].view("<u8").reshape(-1, word_count)
        digits, size = words.view(np.uint8), _WORD * word_count
        digits ^= _ZERO
        words &= _FIRST_BYTES[word_count - 1].take(lengths, axis=0)
        head = words[:, 0].astype(np.uint16)
        first = head.astype(np.uint8)
        filled = lengths != len(self._null)
        if self._null:
            filled |= words[:, 0] != int.from_bytes(bytes(byte ^ _ZERO for byte in self._null), "little")
        mark_at = np.minimum(_first_true(digits == self._mark), lengths)
        is_digit = digits <= 9
        digits *= is_digit.view(np.uint8)  # the sign and the mark count as zeros

        negative, marked = first == _MINUS, mark_at < lengths
        zero_first = (first == 0) | (head == _MINUS)
        signs, marks = negative.view(np.uint8), marked.view(np.uint8)
        whole_digits, decimals = mark_at - signs, lengths - mark_at - marks
        other = (_count_true(is_digit) + signs + marks != size) | (lengths > LONGEST) | (whole_digits == 0)
        other |= (marked & (decimals == 0)) | (zero_first & (whole_digits > 1))
        unlike_thousands = marked & ((decimals != 3) | (whole_digits > 3) | zero_first)
        kinds = marks * HAS_MARK + unlike_thousands.view(np.uint8) * UNLIKE_THOUSANDS + other.view(np.uint8) * OTHER
        kinds = (kinds + FILLED) * filled.view(np.uint8)

        floats, scale = _as_number(words), _POWERS[-size - 1 :].take(mark_at, mode="clip")
        whole = floats / scale
        np.floor(whole, out=whole)
        whole *= scale
        floats -= whole
        floats *= 10  # closes the mark's gap
        floats += whole
        floats /= scale
        if signs.any():
            floats *= 1 - 2 * signs.view(np.int8)
        return Values(floats, kinds)


def _first_true(flags: Mask) -> Bytes:
    """Of each row of one word or two; its length if there is none."""
    words = flags.view("<u8")
    words -= 1
    places: Bytes = np.bitwise_count(words) >> 3
    return places[:, 0] if places.shape[1] == 1 else places[:, 0] + (places[:, 0] >> 3) * places[:, 1]


def _count_true(flags: Mask) -> Bytes:
    counts: Bytes = np.bitwise_count(flags.view("<u8"))
    return counts[:, 0] if counts.shape[1] == 1 else counts[:, 0] + counts[:, 1]


def _as_number(words: NDArray[np.uint64]) -> Floats:
    """Joins digits into pairs, fours and eights, in place. Sixteen are exact if the last is a zero."""
    for size in (1, 2, 4):
        halves = words.view(f"<u{2 * size}")
        halves *= (10**size << 8 * size) + 1
        halves >>= 8 * size
    eights = words.view("<i8")
    return (eights[:, 0] if eights.shape[1] == 1 else eights[:, 0] * 10**_WORD + eights[:, 1]).astype(np.float64)

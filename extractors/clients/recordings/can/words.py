"""A block of text lines as arrays of words, so that a log's fields are read for all its lines at once."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from extractors.clients.recordings.can.frames import LONGEST
from extractors.clients.recordings.values import Values
from extractors.formats.blocks import LF, SPACE, Block
from extractors.table.arrays import Bytes, Ints, Mask
from extractors.table.batch import Reject

_PADDING = 4 * LONGEST  # lets every word be read at the width of the longest
_NO_DIGIT = 255
_DIGITS = np.full(256, _NO_DIGIT, np.uint8)
_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_LOWER_CASE = 0x20


@dataclass(frozen=True)
class Words:
    """One word, or part of one, from each of some lines."""

    text: Bytes
    starts: Ints
    ends: Ints

    @property
    def lengths(self) -> Ints:
        return self.ends - self.starts

    def between(self, starts: Ints, ends: Ints) -> "Words":
        return Words(self.text, np.minimum(starts, ends), ends)

    def letter(self, letter: str, index: int = 0) -> Mask:
        """Whether a letter or sign stands at an index, in either case. A negative index counts from the end."""
        found = self.text.take((self.ends if index < 0 else self.starts) + index)
        long_enough = self.lengths > (index if index >= 0 else -index - 1)
        return long_enough & (((found | _LOWER_CASE) if letter.isalpha() else found) == ord(letter))  # type: ignore[no-any-return]

    def reads(self, *choices: str) -> Mask:
        """Whether the word is one of these, which are in lower case. Only the first eight letters are compared."""
        eights = np.ndarray(len(self.text) - 7, "<u8", self.text, strides=(1,))[self.starts]
        lengths, result = self.lengths, np.zeros(len(self.starts), np.bool_)
        for choice in choices:
            head = choice.encode()[:8]
            folded = eights | int.from_bytes(bytes(_LOWER_CASE * chr(c).isalpha() for c in head), "little")
            result |= (lengths == len(choice)) & (folded & (256 ** len(head) - 1) == int.from_bytes(head, "little"))
        return result

    def find(self, sign: str) -> Ints:
        """Where the sign first stands in each word, or the word's end."""
        places = np.append(np.flatnonzero(self.text == ord(sign)), len(self.text))
        found: Ints = np.minimum(places[np.searchsorted(places, self.starts)], self.ends)
        return found

    def number(self, base: int = 10, most_digits: int = 10) -> tuple[Ints, Mask]:
        lengths = self.lengths
        values, valid = np.zeros(len(lengths), np.int64), (lengths > 0) & (lengths <= most_digits)
        for place in range(int(lengths.max(initial=0, where=valid))):
            digits = _DIGITS.take(self.text.take(self.ends - (place + 1), mode="clip")) * (lengths > place)
            valid &= digits < base
            values += digits * np.int64(base**place)
        return values, valid

    def decimal(self, digits: int) -> tuple[Ints, Mask]:
        """A number with a decimal point, times ten to the power of `digits`."""
        point = self.find(".")
        whole, valid = self.between(self.starts, point).number(10, 18)
        tail = self.between(point + 1, np.minimum(self.ends, point + 1 + digits))
        fraction, has_fraction = tail.number(10, digits)
        valid &= (whole < (2**63 - 1) // 10**digits) & (has_fraction | (tail.lengths == 0))
        return whole * 10**digits + fraction * 10 ** (digits - tail.lengths), valid

    def hex_bytes(self) -> tuple[Values, Mask]:
        """Unbroken pairs of hex digits."""
        lengths = self.lengths
        valid = (lengths % 2 == 0) & (lengths <= 2 * LONGEST)
        width = max(int(lengths.max(initial=0, where=valid)), 2)
        digits = _DIGITS.take(sliding_window_view(self.text, width)[self.starts])
        valid &= ~((digits == _NO_DIGIT) & (np.arange(width) < lengths[:, None])).any(axis=1)
        return digits[:, 0::2] << 4 | digits[:, 1::2], valid

    def names(self) -> tuple[Ints, dict[int, str]]:
        """A code for each word, and the word of each code."""
        lengths = np.minimum(self.lengths, _PADDING)
        width = max(int(lengths.max(initial=0)), 8)
        rows = sliding_window_view(self.text, width)[self.starts] * (np.arange(width) < lengths[:, None])
        distinct, codes = np.unique(rows.view("<u8" if width == 8 else f"S{width}")[:, 0], return_inverse=True)
        words = (name.tobytes().rstrip(b"\0").decode(errors="backslashreplace") for name in distinct)
        return codes, dict(enumerate(words))


@dataclass(frozen=True)
class Lines:
    """Lines that are not blank."""

    block: Block
    words: Words
    """All the words of the block, and then an empty one."""
    firsts: Ints
    counts: Ints

    @classmethod
    def of(cls, block: Block) -> "Lines":
        text = np.frombuffer(block.data + b" " * (_PADDING + 1), np.uint8)
        edges = np.flatnonzero(np.diff(text > SPACE, prepend=False))
        starts, ends = (np.append(edges[side::2], len(block.data)) for side in (0, 1))
        bounds = np.concatenate([[0], np.searchsorted(starts, np.flatnonzero(text == LF)), [len(starts) - 1]])
        counts = np.diff(bounds)
        return cls(block, Words(text, starts, ends), bounds[:-1][counts > 0], counts[counts > 0])

    def only(self, mask: Mask) -> "Lines":
        return self if mask.all() else replace(self, firsts=self.firsts[mask], counts=self.counts[mask])

    def word(self, index: int | Ints) -> Words:
        """Empty where the line has no such word."""
        numbers = np.where((index >= 0) & (index < self.counts), self.firsts + index, -1)
        return Words(self.words.text, self.words.starts.take(numbers), self.words.ends.take(numbers))

    def payload(self, index: int | Ints, lengths: Ints, base: int = 16) -> tuple[Values, Mask]:
        """The bytes in so many words, from the one at `index` on."""
        valid = (lengths <= LONGEST) & ((index + lengths <= self.counts) | (lengths == 0))
        width = max(int(lengths.max(initial=0, where=valid)), 1)
        numbers = (self.firsts + index)[:, None] + np.arange(width)
        starts, ends = (edges.take(numbers, mode="clip").ravel() for edges in (self.words.starts, self.words.ends))
        if base == 16:
            high, low = (_DIGITS.take(self.words.text[offset:].take(starts)) for offset in (0, 1))
            values, good = high << 4 | low, ((high | low) < 16) & (ends - starts == 2)
        else:
            wide, good = Words(self.words.text, starts, ends).number(base, 3)
            values, good = wide.astype(np.uint8), good & (wide < 256)
        if not good.all():
            valid &= (good.reshape(-1, width) | (np.arange(width) >= lengths[:, None])).all(axis=1)
        return values.reshape(-1, width), valid

    def unfinished(self) -> Mask:
        """The file's last line, if no line break ends it."""
        data = self.block.data
        return self.words.starts[self.firsts] > (len(data) if data.endswith((b"\n", b"\r")) else data.rfind(b"\n"))

    def rejects(self, bad: Mask, reason: str) -> list[Reject]:
        lines = self.only(bad)
        starts, ends = lines.word(0).starts.tolist(), lines.word(lines.counts - 1).ends.tolist()
        reasons = ["the file is cut short" if last else reason for last in lines.unfinished().tolist()]
        return [self.block.reject(*found, row=0) for found in zip(reasons, starts, ends, strict=True)]

"""Which bytes are inside quotes. A quote that does not start a field, such as an inch mark, is text."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from extractors import limits
from extractors.formats.blocks import CR, LF, QUOTE, SPACE, last_line_end
from extractors.formats.spans import is_any, skip
from extractors.table.arrays import Bytes, Ints, Mask

_NONE = np.empty(0, np.int64)
_LINES_TRIED = 32
_LINE_END = re.compile(rb"\r\n?|\n")


class Quotes(NamedTuple):
    opens: Ints = _NONE
    closes: Ints = _NONE
    doubled: Ints = _NONE
    """The first of each two quotes that stand for one."""
    broken: Ints = _NONE
    """Opening quotes that nothing closes at the end of a field. Each spoils only its own line."""
    pending: Ints = _NONE
    """Those of the broken ones that later bytes could still close."""

    def among(self, places: NDArray[Any]) -> "Quotes":
        """From numbers in a list to what the list holds there."""
        return Quotes(*map(places.take, self))

    def inside(self, size: int) -> Mask:
        toggles = np.zeros(size, np.bool_)
        toggles[self.opens] = toggles[self.closes] = True
        return np.bitwise_xor.accumulate(toggles)


def find_quotes(data: bytes, delimiter: int) -> Quotes:
    """`data` starts at the start of a record, and ends at the end of a line."""
    if QUOTE not in data:
        return Quotes()
    positions = np.flatnonzero(np.frombuffer(data, np.uint8) == QUOTE)
    return pair_quotes(data, positions, delimiter).among(positions)


def pair_quotes(data: bytes, positions: Ints, delimiter: int) -> Quotes:
    """Given the positions of all quotes, what each is, by its number among them."""
    values, opens, closes = np.frombuffer(data, np.uint8), positions[0::2], positions[1::2]
    if len(opens) == len(closes):
        is_doubled = np.append(closes[:-1] + 1 == opens[1:], False)  # closes one span and opens the next
        starting = 2 * np.flatnonzero(~np.roll(is_doubled, 1))
        ending = 2 * np.flatnonzero(~is_doubled) + 1
        sides = ((starting, -1), (ending, 1))
        if all(_at_field_edge(values, positions.take(side), step, delimiter).all() for side, step in sides):
            return Quotes(starting, ending, 2 * np.flatnonzero(is_doubled) + 1)
    return _one_by_one(data, positions, delimiter)


def last_record_end(data: bytes, delimiter: int) -> int:
    """The offset after the last line break that is outside quotes, or 0."""
    end = earlier = last_line_end(data)
    for _ in range(_LINES_TRIED):
        last_quote = data.rfind(b'"', 0, earlier)
        if last_quote < 0 or (last_quote and data[last_quote - 1] not in (delimiter, *b'"\r\n \t')):
            return earlier  # this quote can neither open a field nor be doubled, so none is open after it
        if not (earlier := last_line_end(data, last_quote)):
            break
    quotes = find_quotes(data[:end], delimiter)
    if not len(quotes.pending):
        return end
    if (pending := quotes.pending[0]) < len(data) - limits.RECORD_BYTES // 2:  # so long open, it is a damaged line
        line_end = _LINE_END.search(data, pending, end)
        return line_end.end() if line_end else end
    values, earlier_ones = np.frombuffer(data, np.uint8, pending), quotes.closes < pending
    inside = Quotes(quotes.opens[earlier_ones], quotes.closes[earlier_ones]).inside(pending)
    breaks = np.flatnonzero(((values == LF) | (values == CR)) & ~inside)
    return int(breaks[-1]) + 1 if len(breaks) else 0


def record_spans(values: Bytes, inside: Mask | None) -> tuple[Ints, Ints]:
    """Where each record starts, and where it ends before its line break."""
    breaks = np.flatnonzero((values == LF) | (values == CR))
    if inside is not None:
        breaks = breaks[~inside[breaks]]
    paired = (values[breaks] == LF) & (values.take(breaks - 1, mode="clip") == CR)
    ends = np.append(breaks[~paired], len(values))
    starts = np.append(0, breaks[~np.append(paired[1:], False)] + 1 if len(breaks) else breaks)
    return (starts[:-1], ends[:-1]) if starts[-1] == len(values) else (starts, ends)


def _at_field_edge(values: Bytes, quotes: Ints, step: int, delimiter: int) -> Mask:
    """Whether only padding lies between each quote and the edge of its field, in the direction of `step`."""
    edges = bytes([delimiter, LF, CR]) + b"\t" * (delimiter == SPACE)
    padding = bytes(byte for byte in b" \t" if byte not in edges)
    beside = quotes + step
    found = values.take(beside, mode="clip")
    if padding and len(padded := np.flatnonzero(is_any(found, padding))):
        reached = quotes[padded] + (step > 0)
        skip(values, reached, step, np.full(len(padded), len(values) if step > 0 else 0), padding)
        beside[padded] = reached - (step < 0)
        found[padded] = values.take(beside[padded], mode="clip")
    return is_any(found, edges) | (beside < 0) | (beside >= len(values))


def _one_by_one(data: bytes, positions: Ints, delimiter: int) -> Quotes:
    values = np.frombuffer(data, np.uint8)
    can_open, can_close = (_at_field_edge(values, positions, step, delimiter) for step in (-1, 1))
    at, count, free_from = positions.tolist(), len(positions), 0
    found: list[list[int]] = [[] for _ in Quotes._fields]
    opens, closes, doubled, broken, pending = found
    for index in np.flatnonzero(can_open).tolist():
        if at[index] < free_from:
            continue
        last = index + 1
        while last + 1 < count and at[last + 1] == at[last] + 1:
            last += 2
        if last < count and can_close[last]:
            opens.append(index)
            closes.append(last)
            doubled += range(index + 1, last, 2)
            free_from = at[last] + 1
        else:
            broken.append(index)
            pending += [index] * (last >= count)
            line_end = _LINE_END.search(data, at[index])
            free_from = line_end.start() if line_end else len(data)
    return Quotes(*(np.array(numbers, np.int64) for numbers in found))

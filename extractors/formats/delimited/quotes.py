"""Which bytes are inside quotes. A quote that does not start a field, such as an inch mark, is text."""

import re
from typing import NamedTuple

import numpy as np

from extractors.formats.blocks import CR, LF, QUOTE, SPACE
from extractors.table.arrays import Bytes, Ints, Mask

_NONE = np.empty(0, np.int64)
_LINE_BREAK = re.compile(rb"[\r\n]")


class Quotes(NamedTuple):
    opens: Ints = _NONE
    closes: Ints = _NONE
    broken: Ints = _NONE
    """Opening quotes that nothing closes at the end of a field. Each spoils only its own line."""
    pending: int | None = None
    """The first opening quote that later bytes could still close."""

    def inside(self, size: int) -> Mask:
        edges = np.empty(2 * len(self.opens) + 2, np.int64)
        edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, self.opens, self.closes, size
        return np.repeat(np.arange(len(edges) - 1) % 2 == 1, np.diff(edges))


def find_quotes(data: bytes, delimiter: int) -> Quotes:
    """`data` starts at the start of a record, and ends at the end of a line."""
    if QUOTE not in data:
        return Quotes()
    values = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(values == QUOTE)
    opens, closes = quotes[0::2], quotes[1::2]
    edge = _edges(delimiter)
    edge[QUOTE] = True  # a doubled quote closes one span and opens the next
    if len(opens) == len(closes) and edge[values.take(np.append(opens - 1, closes + 1), mode="clip")].all():
        return Quotes(opens, closes)
    return _one_by_one(data, quotes, delimiter)


def record_spans(values: Bytes, inside: Mask | None) -> tuple[Ints, Ints]:
    """Where each record starts, and where it ends before its line break."""
    breaks = np.flatnonzero((values == LF) | (values == CR))
    if inside is not None:
        breaks = breaks[~inside[breaks]]
    paired = (values[breaks] == LF) & (values.take(breaks - 1, mode="clip") == CR)
    ends = np.append(breaks[~paired], len(values))
    starts = np.append(0, breaks[~np.append(paired[1:], False)] + 1 if len(breaks) else breaks)
    return (starts[:-1], ends[:-1]) if starts[-1] == len(values) else (starts, ends)


def _edges(delimiter: int) -> Mask:
    edge = np.zeros(256, np.bool_)
    edge[[delimiter, LF, CR]] = True
    return edge


def _at_field_edge(values: Bytes, quotes: Ints, step: int, delimiter: int) -> list[bool]:
    beside, is_padding = quotes + step, np.zeros(256, np.bool_)
    is_padding[[byte for byte in b" \t" if byte != delimiter]] = True
    moving = np.arange(len(quotes)) if delimiter != SPACE else _NONE
    while len(moving):
        at = beside[moving]
        moving = moving[(at >= 0) & (at < len(values)) & is_padding[values.take(at, mode="clip")]]
        beside[moving] += step
    edge = _edges(delimiter)
    edge[ord("\t")] |= delimiter == SPACE
    return list((beside < 0) | (beside >= len(values)) | edge[values.take(beside, mode="clip")])


def _one_by_one(data: bytes, quotes: Ints, delimiter: int) -> Quotes:
    values = np.frombuffer(data, np.uint8)
    can_open, can_close = (_at_field_edge(values, quotes, step, delimiter) for step in (-1, 1))
    at, count = quotes.tolist(), len(quotes)
    opens, closes, broken, pending, free_from = [], [], [], None, 0
    for index in np.flatnonzero(can_open).tolist():
        if at[index] < free_from:
            continue
        last = index + 1
        while last + 1 < count and at[last + 1] == at[last] + 1:
            last += 2
        if last < count and can_close[last]:
            opens.append(at[index])
            closes.append(at[last])
            free_from = at[last] + 1
        else:
            pending = at[index] if pending is None and last >= count else pending
            broken.append(at[index])
            line_end = _LINE_BREAK.search(data, at[index])
            free_from = line_end.start() if line_end else len(data)
    return Quotes(np.array(opens, np.int64), np.array(closes, np.int64), np.array(broken, np.int64), pending)

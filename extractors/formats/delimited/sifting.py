"""The exact path: a block with anything untidy in it, rewritten as clean records of one width."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from extractors.formats.blocks import CR, LF, SPACE, Block
from extractors.formats.delimited.dialect import Dialect, Layout
from extractors.formats.delimited.quotes import Quotes, record_spans
from extractors.table.arrays import Bytes, Ints, Mask
from extractors.table.batch import Reject

ALIGNED_DELIMITER = "\x1f"
_TAB, _HASH, _COLON, _ZERO = b"\t#:0"


class Sifted(NamedTuple):
    data: Bytes
    starts: Ints
    ends: Ints
    """The spans, in the original block, of the records that are left."""
    rejects: list[Reject]
    counts: Counter[str]
    empty_records: Ints


def has_padding(block: Block, delimiter: int, quotes: Quotes) -> bool:
    has_tabs = delimiter != _TAB and _TAB in block.data
    if SPACE not in block.data and not has_tabs:
        return False
    values = block.bytes
    spaces, edges = values == SPACE, (values == delimiter) | (values <= CR)
    if has_tabs:
        spaces |= values == _TAB
    touching = np.flatnonzero((spaces[1:] & edges[:-1]) | (spaces[:-1] & edges[1:]))
    outside = np.searchsorted(quotes.opens, touching) == np.searchsorted(quotes.closes, touching)
    return bool(spaces[0] or spaces[-1] or outside.any())


def has_unwritten_bytes(data: bytes) -> bool:
    """A logger that loses power leaves zero bytes where the rest of a line should be."""
    return 0 in data and (data.endswith(b"\0") or bytes(8) in data)


def sift(block: Block, layout: Layout, quotes: Quotes) -> Sifted:
    values, width = block.bytes, len(layout.heading.names)
    inside = quotes.inside(len(values)) if len(quotes.opens) else None
    starts, ends = record_spans(values, inside)
    kept, delimiters = _cells(values, inside, layout.dialect)
    first_delimiter = np.searchsorted(delimiters, starts)
    fields = np.diff(first_delimiter, append=len(delimiters)) + 1
    dropped_bytes = np.flatnonzero(~kept)

    def kept_between(low: Ints, high: Ints) -> Ints:
        return high - low - (np.searchsorted(dropped_bytes, high) - np.searchsorted(dropped_bytes, low))

    # A whole row of empty cells is left in, because it may stand for a sample.
    blank = (kept_between(starts, ends) == fields - 1) & ((fields == 1) | (fields != layout.heading.width))
    fits = (fields >= layout.heading.named) & (fields <= width)
    long = np.flatnonzero(fields > width)
    surplus = delimiters[first_delimiter[long] + width - 1]
    fits[long] = kept_between(surplus, ends[long]) == fields[long] - width  # nothing but trailing delimiters
    if len(ends) and ends[-1] == len(values) and fields[-1] < layout.heading.width <= width + 1:
        fits[-1] = False  # the other lines end in a delimiter, so this one was cut
    broken = np.zeros(len(starts), np.bool_)
    broken[np.searchsorted(starts, quotes.broken, side="right") - 1] = True
    garbled = np.zeros(len(starts), np.bool_)
    if _is_garbled(block.data, layout.dialect):
        garbled[:] = [
            _is_garbled(block.data[start:end], layout.dialect) for start, end in zip(starts, ends, strict=True)
        ]
    good = fits & ~blank & ~broken & ~garbled
    counts = Counter({"blank lines skipped": int(blank.sum())})
    bad = []
    for index in np.flatnonzero(~blank & (~good | (values.take(starts, mode="clip") == _HASH))).tolist():
        record = block.data[starts[index] : ends[index]]
        is_data = layout.hash_starts_data and (good[index] or record[1:2].isalnum())
        if layout.dialect.comment_mark(record) and not is_data:
            counts["comment lines skipped"] += 1
        elif good[index]:
            continue
        elif label := layout.skipped_as(record):
            counts[label] += 1
        elif garbled[index]:
            bad.append((index, "it holds bytes that are not text, as where writing was cut off"))
        elif broken[index]:
            bad.append((index, "a quoted field is not closed before the next delimiter"))
        else:
            bad.append((index, f"its number of fields is {fields[index]}, where the table has {layout.heading.named}"))
        good[index] = False
    rows_before = np.cumsum(good)
    # In a table of one column an empty line is an empty cell, unless it is the first half of CR CR LF.
    empty = blank & (width == 1) & (b"\r\r\n" not in block.data)
    rejects = [block.reject(reason, starts[index], ends[index], int(rows_before[index])) for index, reason in bad]

    clean = np.append(values, np.uint8(LF))
    clean[delimiters] = ord(
        delimiter := ALIGNED_DELIMITER if layout.dialect.delimiter == " " else layout.dialect.delimiter
    )
    clean[ends] = LF
    content_ends = np.where(good, ends, starts)
    content_ends[long] = np.where(good[long], surplus, starts[long])
    kept = np.append(kept, True) & _within(starts, content_ends, len(clean))
    kept[ends[good]] = True
    clean = clean[kept]
    if (short := np.flatnonzero(good & (fields < width))).size:
        line_ends = np.cumsum(np.where(good, kept_between(starts, content_ends) + 1, 0)) - 1
        clean = np.insert(clean, np.repeat(line_ends[short], width - fields[short]), ord(delimiter))
    return Sifted(clean, starts[good], ends[good], rejects, +counts, rows_before[empty])


def _is_garbled(data: bytes, dialect: Dialect) -> bool:
    return has_unwritten_bytes(data) or (dialect.delimiter == " " and ALIGNED_DELIMITER.encode() in data)


def _within(starts: Ints, ends: Ints, size: int) -> Mask:
    return Quotes(starts, ends).inside(size)


def _cells(values: Bytes, inside: Mask | None, dialect: Dialect) -> tuple[Mask, Ints]:
    """Which bytes are not padding, and where the delimiters are."""
    aligned = dialect.delimiter == " "
    spaces = (values == SPACE) | (values == _TAB) if dialect.delimiter != "\t" else values == SPACE
    is_delimiter = np.zeros(len(values), np.bool_) if aligned else values == ord(dialect.delimiter)
    if inside is not None:
        spaces &= ~inside
        is_delimiter &= ~inside
    edges = np.flatnonzero(np.diff(spaces, prepend=False, append=False))
    starts, ends = edges[0::2], edges[1::2]
    is_edge = np.concatenate([[True], is_delimiter | (values == LF) | (values == CR), [True]])
    padding = is_edge[starts] | is_edge[ends + 1]
    if not aligned:
        return ~_within(starts[padding], ends[padding], len(values)), np.flatnonzero(is_delimiter)
    gaps = ~padding & ((ends - starts >= dialect.least_gap) | (values[starts] == _TAB))
    if dialect.whole_times:
        before, *after = (values.take(starts + step, mode="clip") for step in (-1, 1, 2, 3))
        hour_follows = (after[0] - _ZERO <= 9) & (
            (after[1] == _COLON) | ((after[1] - _ZERO <= 9) & (after[2] == _COLON))
        )
        gaps &= ~((values[starts] == SPACE) & (before - _ZERO <= 9) & hour_follows)
    dropped = padding | gaps
    return ~_within((starts + gaps)[dropped], ends[dropped], len(values)), starts[gaps]

"""A block of JSON records to a batch, with the bad ones set aside."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from extractors.formats.blocks import CR, LF, SPACE, Block, Locator, count_line_breaks, known_spans
from extractors.formats.decoding import require_utf8
from extractors.formats.json.fields import object_columns, too_deep
from extractors.formats.json.structure import (
    CLOSE_OBJECT,
    COMMA,
    OPEN_LIST,
    OPEN_OBJECT,
    brackets,
    count_objects,
    syntax_error,
)
from extractors.formats.json.uniform import uniform_columns
from extractors.formats.spans import trim
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch

_WHITESPACE = b" \t\r\n"
_RECORDS_CHECKED_TOGETHER = 64


def parse(block: Block, in_list: bool, first_byte: int = OPEN_OBJECT) -> Batch:
    """Records stand one to a line or, `in_list`, between commas. `first_byte` is that of the table's first record:
    after a list, lists become `column_1` and so on, and after a plain value, values become `value`."""
    require_utf8(block.data, block.name, block.first_line)
    try:
        if first_byte == OPEN_OBJECT:
            is_tight = not in_list and block.data[:1] == b"{" and block.data[-1:] == b"\n"  # spares a copy
            data = block.data if is_tight else block.data.strip(_WHITESPACE)
            locate = Locator(block, partial(_object_spans, block))
            if uniform := uniform_columns(data, in_list):
                return Batch(*uniform, locate=locate)
            rows = count_objects(data, in_list)
            if rows is not None and (in_list or rows == count_line_breaks(data) + (not is_tight)):
                return Batch(object_columns(data, block.name), rows, locate=locate)
        return _sifted(block, in_list, first_byte)
    except RecursionError:
        raise too_deep(block.name) from None


def _object_spans(block: Block) -> tuple[Ints, Ints]:
    """For a block of valid objects, which need not be one to a line."""
    positions, depths = brackets(block.data)
    closes = depths == 0
    return positions[np.roll(closes, 1)], positions[closes] + 1


def _record_spans(block: Block, in_list: bool) -> tuple[Ints, Ints]:
    if in_list:
        positions, depths = brackets(block.data, commas=True)
        separators = positions[(depths == 0) & (block.bytes[positions] == COMMA)]
    else:
        separators = block.breaks[block.bytes[block.breaks] == (LF if LF in block.data else CR)]
    starts, ends = np.append(0, separators + 1), np.append(separators, len(block.data))
    if block.data:
        trim(block.bytes, starts, ends, bytes(range(SPACE + 1)))
    return starts[starts < ends], ends[starts < ends]


def _sifted(block: Block, in_list: bool, first_byte: int) -> Batch:
    """For a block with anything but objects in it. Only the records near such a thing are looked at one by one."""
    starts, ends = _record_spans(block, in_list)
    odd = (block.bytes[starts] != OPEN_OBJECT) | (block.bytes[ends - 1] != CLOSE_OBJECT) | (first_byte != OPEN_OBJECT)
    if odd.any():  # most bad records show it at their ends
        data, batch = _set_aside(block, starts, ends, odd, in_list, first_byte)
        if (uniform := uniform_columns(data, in_list)) and uniform[1] == batch.rows:
            return replace(batch, columns=uniform[0])
    for first in range(0, len(starts), _RECORDS_CHECKED_TOGETHER):
        group = slice(first, first + _RECORDS_CHECKED_TOGETHER)
        text = block.data[starts[first] : ends[group][-1]]
        odd[group] = odd[group].any() or count_objects(text, in_list) != len(ends[group])
    data, batch = _set_aside(block, starts, ends, odd, in_list, first_byte)
    uniform = uniform_columns(data, in_list)
    return replace(batch, columns=uniform[0] if uniform else object_columns(data, block.name))


def _set_aside(
    block: Block, starts: Ints, ends: Ints, odd: Mask, in_list: bool, first_byte: int
) -> tuple[bytes, Batch]:
    """The records as objects, less the bad ones among those that are `odd`; and their batch, as yet without columns."""
    good, batch, taken = np.ones(len(starts), np.bool_), Batch({}, 0), 0
    pieces: list[bytes] = []
    for index in [*np.flatnonzero(odd).tolist(), len(starts)]:
        if taken < index:
            pieces.append(block.data[starts[taken] : ends[index - 1]])
            batch.rows += index - taken
        if (taken := index + 1) > len(starts):
            break
        start, end = int(starts[index]), int(ends[index])
        record = block.data[start:end].removeprefix(b"\xef\xbb\xbf")
        if not in_list and record.startswith((b"#", b"//")):
            good[index] = False
            batch.counts["comment lines skipped"] += 1
        elif problem := _problem(record, first_byte):
            good[index] = False
            batch.rejects.append(block.reject(problem, start, end, batch.rows))
        else:
            pieces.append(record if record[0] == OPEN_OBJECT else _as_object(record))
            batch.rows += 1
    batch.locate = Locator(block, partial(known_spans, starts[good], ends[good]))
    return (b"," if in_list else b"\n").join(pieces), batch


def _problem(record: bytes, first_byte: int) -> str | None:
    if problem := syntax_error(record):
        return f"it is not valid JSON ({problem})"
    is_odd = first_byte == OPEN_OBJECT and record[0] != OPEN_OBJECT
    return "it is not an object, as the other records are" if is_odd else None


def _as_object(record: bytes) -> bytes:
    if record[0] != OPEN_LIST:
        return b'{"value":%b}' % record
    try:
        items: Sequence[bytes] = [bytes(item) for item in msgspec.json.decode(record, type=list[msgspec.Raw])]
    except msgspec.DecodeError:  # NaN
        inner = Block("", record[1:-1])
        items = [inner.data[start:end] for start, end in zip(*_record_spans(inner, in_list=True), strict=True)]
    return b"{%b}" % b",".join(b'"column_%d":%b' % numbered for numbered in enumerate(items, 1))

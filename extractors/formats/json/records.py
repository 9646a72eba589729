"""A block of JSON records to a batch, with the bad ones set aside."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np

from extractors.formats.blocks import CR, LF, Block, Locator, count_line_breaks, known_spans
from extractors.formats.decoding import require_utf8
from extractors.formats.json.fields import object_columns, too_deep
from extractors.formats.json.structure import COMMA, OPEN_LIST, OPEN_OBJECT, are_objects, brackets, syntax_error
from extractors.formats.json.uniform import uniform_columns
from extractors.table.arrays import Ints
from extractors.table.batch import Batch

_WHITESPACE = b" \t\r\n"


def parse(block: Block, in_list: bool, first_byte: int = OPEN_OBJECT, always_exact: bool = False) -> Batch:
    """Records stand one to a line or, `in_list`, between commas. `first_byte` is that of the table's first record:
    after a list, lists become `column_1` and so on, and after a plain value, values become `value`."""
    require_utf8(block.data, block.name, block.first_line)
    try:
        if first_byte == OPEN_OBJECT and not always_exact:
            is_tight = not in_list and block.data[:1] == b"{" and block.data[-2:] == b"}\n"  # spares a copy
            data = block.data if is_tight else block.data.strip(_WHITESPACE)
            locate = Locator(block, partial(_record_spans, block, in_list))
            if uniform := uniform_columns(data, in_list):
                return Batch(*uniform, locate=locate)
            if are_objects(data, in_list):
                columns, starts, _ = object_columns(data, block.name)
                if in_list or len(starts) == count_line_breaks(data) + (not is_tight):
                    return Batch(columns, len(starts), locate=locate)
        return _one_by_one(block, in_list, first_byte)
    except RecursionError:
        raise too_deep(block.name) from None


def _record_spans(block: Block, in_list: bool) -> tuple[Ints, Ints]:
    if in_list:
        positions, depths = brackets(block.data, commas=True)
        separators = positions[(depths == 0) & (block.bytes[positions] == COMMA)]
    else:
        separators = np.flatnonzero(block.bytes == (LF if LF in block.data else CR))
    starts, ends = np.append(0, separators + 1), np.append(separators, len(block.data))
    solid = np.flatnonzero(block.bytes > ord(" "))
    first, last = np.searchsorted(solid, starts), np.searchsorted(solid, ends) - 1
    filled = first <= last
    return solid[first[filled]], solid[last[filled]] + 1


def _one_by_one(block: Block, in_list: bool, first_byte: int) -> Batch:
    starts, ends = _record_spans(block, in_list)
    good, rejects = np.ones(len(starts), np.bool_), []
    records: list[bytes] = []
    counts = Counter[str]()
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        record = block.data[start:end].removeprefix(b"\xef\xbb\xbf")
        if not in_list and record.startswith((b"#", b"//")):
            good[index] = False
            counts["comment lines skipped"] += 1
            continue
        if problem := syntax_error(record):
            problem = f"it is not valid JSON ({problem})"
        elif first_byte == OPEN_OBJECT and record[0] != OPEN_OBJECT:
            problem = "it is not an object, as the other records are"
        if problem:
            good[index] = False
            rejects.append(block.reject(problem, start, end, len(records)))
        else:
            records.append(record if record[0] == OPEN_OBJECT else _as_object(record))
    columns = object_columns(b"\n".join(records), block.name)[0]
    return Batch(
        columns,
        len(records),
        rejects=rejects,
        counts=counts,
        locate=Locator(block, partial(known_spans, starts[good], ends[good])),
    )


def _as_object(record: bytes) -> bytes:
    if record[0] != OPEN_LIST:
        return b'{"value":%b}' % record
    try:
        items: Sequence[bytes] = [bytes(item) for item in msgspec.json.decode(record, type=list[msgspec.Raw])]
    except msgspec.DecodeError:  # NaN
        inner = Block("", record[1:-1])
        items = [inner.data[start:end] for start, end in zip(*_record_spans(inner, in_list=True), strict=True)]
    return b"{%b}" % b",".join(b'"column_%d":%b' % numbered for numbered in enumerate(items, 1))

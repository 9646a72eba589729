"""JSON and JSON Lines to chunks."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from extractors.formats import stream as streams
from extractors.formats.blocks import line_blocks
from extractors.formats.json.document import CutShort, Walker, gathered, split_path
from extractors.formats.json.records import parse
from extractors.formats.json.structure import OPEN_LIST, OPEN_OBJECT, brackets
from extractors.formats.stream import Stream
from extractors.table.batch import Batch, Chunk

_SAMPLE_BYTES = 1 << 16
_CELLS_PER_CHUNK = 1 << 22
_OBJECT_LINES = re.compile(rb"\}[ \t\r]*\n\{[^\n]*\}[ \t\r]*(?:\n|\Z)")
_ROW = re.compile(rb"\[\s*[^\s\[\]{]")
_LOG_TAG = re.compile(rb"\[[\w :.-]+\]")
_KEY = re.compile(rb'"([^"]*)" ?:')


def read(stream: Stream, records_path: str | None, is_lines: bool) -> Iterator[Chunk]:
    """`is_lines` is what the name says; the content may say otherwise."""
    sample = stream.peek(_SAMPLE_BYTES).lstrip()
    size = _chunk_size(sample)
    if not split_path(records_path or "") and (first_byte := _first_byte_of_lines(sample, is_lines)):
        yield Batch({}, 0, layout="JSON Lines")
        yield from (partial(parse, block, False, first_byte) for block in line_blocks(stream, size=size))
        return
    walker, first_byte = Walker(stream, records_path, size), 0
    try:
        for block in gathered(walker.blocks(), size):
            first_byte = first_byte or block.data.lstrip()[0]
            yield partial(parse, block, True, first_byte)
    except CutShort as cut:
        yield Batch({}, 0, rejects=[cut.rest])
    counts = +Counter({"values outside the records left out": walker.left_out})
    yield Batch({}, 0, counts=counts, layout="JSON" + "".join(f", records at {path}" for path in walker.lists[:1]))


def _first_byte_of_lines(sample: bytes, is_lines: bool) -> int | None:
    """What kind of record each line holds; None if the text is a document instead."""
    first_line, _, rest = (part.strip() for part in sample.partition(b"\n"))
    if first_line[:1] == b"[":
        if rest[:1] == b"[" and _ROW.match(first_line) and _is_whole(first_line):
            return OPEN_LIST
        return OPEN_OBJECT if is_lines and rest[:1] == b"{" and _LOG_TAG.match(first_line) else None
    starts_as_lines = first_line[:1] == rest[:1] == b"{" and first_line[-1:] == b"}" and _is_whole(first_line)
    if first_line == b"{" or not (is_lines or starts_as_lines or _OBJECT_LINES.search(sample)):
        return None
    return OPEN_OBJECT if b"{" in sample or not sample else sample[0]


def _is_whole(line: bytes) -> bool:
    return list(brackets(line)[1][-1:]) == [0]


def _chunk_size(sample: bytes) -> int:
    """Larger for records that look alike, since the fast path needs little memory. Smaller where short records have
    many different keys, because every key is a column of every row."""
    keys = Counter(_KEY.findall(sample)) if len(sample) > _SAMPLE_BYTES // 2 else None
    if not keys:
        return streams.CHUNK_BYTES
    if max(keys.values()) <= min(keys.values()) + 1:
        return 2 * streams.CHUNK_BYTES
    cells_per_byte = len(keys) * sample.count(b"{") / len(sample)
    return min(streams.CHUNK_BYTES, max(int(_CELLS_PER_CHUNK / max(cells_per_byte, 1)), _SAMPLE_BYTES))

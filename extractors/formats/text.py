"""Plain text: one row for each line, in the column `line`."""

from collections.abc import Iterator
from functools import partial

from extractors.formats.blocks import Block, line_blocks
from extractors.formats.decoding import require_utf8
from extractors.formats.delimited.quotes import record_spans
from extractors.formats.stream import Stream
from extractors.table import arrays
from extractors.table.batch import Batch, Chunk


def read(stream: Stream) -> Iterator[Chunk]:
    return (partial(parse, block) for block in line_blocks(stream))


def parse(block: Block) -> Batch:
    require_utf8(block.data, block.name, block.first_line)
    lines = arrays.slices(block.data, *record_spans(block.bytes, None))
    return Batch({"line": lines}, len(lines), live=True)

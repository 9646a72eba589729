"""Delimited text to batches."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from extractors.formats import stream as streams
from extractors.formats.blocks import SPACE, Block, Locator, known_spans, line_blocks
from extractors.formats.decoding import require_utf8
from extractors.formats.delimited.cells import find_cells
from extractors.formats.delimited.dialect import Layout
from extractors.formats.delimited.quotes import last_record_end
from extractors.formats.delimited.sifting import sift
from extractors.formats.stream import Stream
from extractors.table.batch import Batch, Chunk

_WIDTHS = (8, 400)  # from each on, chunks grow by half, or the cost of each column would outweigh its cells
_SAMPLE_BYTES = 1 << 16
_MOST_CELLS = 600_000


def read(stream: Stream, layout: Layout) -> Iterator[Chunk]:
    stream.read(layout.data_offset)
    counts = +Counter({"preamble lines skipped": layout.skipped_lines})
    yield Batch({}, 0, layout.heading.units, counts=counts, layout=str(layout), zone=layout.heading.zone)
    size = streams.CHUNK_BYTES * (2 + bisect_right(_WIDTHS, len(layout.heading.names))) // 2
    sample, delimiter = stream.peek(_SAMPLE_BYTES), ord(layout.dialect.delimiter)
    if delimiter != SPACE and len(sample) == _SAMPLE_BYTES:  # an empty cell takes as much memory as a full one
        size = min(size, _MOST_CELLS * _SAMPLE_BYTES // (sample.count(delimiter) + 1))
    find_end = partial(last_record_end, delimiter=delimiter)
    yield from (partial(parse, block, layout) for block in line_blocks(stream, layout.data_line, size, find_end))


def parse(block: Block, layout: Layout) -> Batch:
    block.data = block.data.removesuffix(b"\x1a")  # the end-of-file mark of DOS
    require_utf8(block.data, block.name, block.first_line)
    cells, syntax = find_cells(block.data, layout.dialect), layout.dialect.syntax
    sifted = sift(block, layout, cells)
    records = slice(None) if sifted.good.all() else sifted.good
    starts, ends = cells.starts[records], cells.ends[records]
    columns = cells.columns(records, len(layout.heading.names), syntax)
    batch, kept = layout.heading.batch(columns, len(starts))
    lost = Batch({}, len(starts), rejects=sifted.rejects, empty_records=sifted.empty_records)
    if kept is not None:
        lost, starts, ends = lost.filter(kept), starts[kept], ends[kept]
    batch.rejects, batch.empty_records = lost.rejects, np.append(batch.empty_records, lost.empty_records)
    batch.counts += sifted.counts
    batch.locate = Locator(block, partial(known_spans, starts, ends))
    return batch

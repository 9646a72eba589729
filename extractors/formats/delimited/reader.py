"""Delimited text to batches. Arrow splits a clean block as it is; any other block is sifted first."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv

from extractors import limits
from extractors.formats import stream as streams
from extractors.formats.blocks import CR, LF, Block, Locator, known_spans, last_line_end, line_blocks
from extractors.formats.decoding import require_utf8
from extractors.formats.delimited.dialect import Layout
from extractors.formats.delimited.quotes import Quotes, find_quotes, record_spans
from extractors.formats.delimited.sifting import ALIGNED_DELIMITER, has_padding, has_unwritten_bytes, sift
from extractors.formats.stream import Stream
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints, Mask
from extractors.table.batch import Batch, Chunk, Written

_COLUMNS_PER_CHUNK = 400  # a wider table gets larger chunks, or the cost of each column would outweigh its cells
_MOST_CHUNK_FACTOR = 2


def read(stream: Stream, layout: Layout) -> Iterator[Chunk]:
    stream.read(layout.data_offset)
    counts = +Counter({"preamble lines skipped": layout.skipped_lines})
    yield Batch({}, 0, layout.heading.units, counts=counts, layout=str(layout), zone=layout.heading.zone)
    size = streams.CHUNK_BYTES * min(1 + len(layout.heading.names) // _COLUMNS_PER_CHUNK, _MOST_CHUNK_FACTOR)
    cutter = _Cutter(ord(layout.dialect.delimiter))
    for block in line_blocks(stream, layout.data_line, size, cutter.last_record_end):
        quotes, cutter.quotes = cutter.quotes, None
        yield partial(parse, block, layout, quotes=quotes)


def parse(block: Block, layout: Layout, always_sift: bool = False, quotes: Quotes | None = None) -> Batch:
    block.data = block.data.removesuffix(b"\x1a")  # the end-of-file mark of DOS
    require_utf8(block.data, block.name, block.first_line)
    quotes = quotes or find_quotes(block.data, ord(layout.dialect.delimiter))
    cells = None if always_sift else _split_clean(block, layout, quotes)
    if cells is not None:
        batch, kept = _batch(cells, layout)
        batch.locate = Locator(block, partial(_spans, block, quotes, kept))
        return batch
    sifted = sift(block, layout, quotes)
    delimiter = ALIGNED_DELIMITER if layout.dialect.delimiter == " " else layout.dialect.delimiter
    batch, kept = _batch(_split(sifted.data, delimiter, len(layout.heading.names), quotes), layout)
    lost = Batch({}, len(sifted.starts), rejects=sifted.rejects, empty_records=sifted.empty_records)
    lost = lost if kept is None else lost.filter(kept)
    batch.rejects, batch.empty_records = lost.rejects, np.append(batch.empty_records, lost.empty_records)
    batch.counts += sifted.counts
    rows = slice(None) if kept is None else kept
    batch.locate = Locator(block, partial(known_spans, sifted.starts[rows], sifted.ends[rows]))
    return batch


def _split_clean(block: Block, layout: Layout, quotes: Quotes) -> list[pa.Array] | None:
    """The columns of a block in which every line is a whole, unpadded record; else None."""
    data, heading, delimiter = block.data, layout.heading, layout.dialect.delimiter
    if (
        delimiter == " "
        or len(quotes.broken)
        or has_padding(block, ord(delimiter), quotes)
        or heading.width < heading.named
        or has_unwritten_bytes(data)
    ):
        return None
    try:
        columns = _split(block.bytes, delimiter, heading.width, quotes)
    except pa.ArrowInvalid:
        return None
    rows = len(columns[0])
    if rows != block.line_breaks + (data[-1:] not in b"\r\n") and rows != len(_spans(block, quotes, None)[0]):
        return None
    offsets, first_cells = arrays.text_bytes(columns[0])
    if b"#" in data and len(first_cells) and (first_cells.take(offsets[:-1], mode="clip") == ord("#")).any():
        return None
    surplus = columns[len(heading.names) :]
    if any(column.null_count < rows for column in surplus):
        return None
    return columns[: len(heading.names)] + [pa.nulls(rows, pa.string()) for _ in heading.names[len(columns) :]]


def _split(data: Bytes, delimiter: str, width: int, quotes: Quotes) -> list[pa.Array]:
    if not len(data):
        return [pa.nulls(0, pa.string())] * width
    names, quoted = [str(index) for index in range(width)], len(quotes.opens) > 0
    table = csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(delimiter=delimiter, quote_char=quoted and '"', newlines_in_values=quoted),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True, check_utf8=False
        ),
    )
    return [arrays.single(column) for column in table.columns]


def _batch(cells: list[pa.Array], layout: Layout) -> tuple[Batch, Mask | None]:
    syntax = layout.dialect.syntax
    return layout.heading.batch([Written(column, syntax) for column in cells], len(cells[0]))


def _spans(block: Block, quotes: Quotes, kept: Mask | None) -> tuple[Ints, Ints]:
    starts, ends = record_spans(block.bytes, quotes.inside(len(block.data)) if len(quotes.opens) else None)
    return (starts, ends) if kept is None else (starts[kept], ends[kept])


@dataclass
class _Cutter:
    delimiter: int
    quotes: Quotes | None = None
    """Those of the block just cut, where finding its end has found them all."""

    def last_record_end(self, data: bytes) -> int:
        end = last_line_end(data)
        quotes = find_quotes(data[:end], self.delimiter) if b'"' in data else Quotes()
        # A quote that has stayed open for very long is a damaged line, not a record.
        if quotes.pending is None or quotes.pending < len(data) - limits.RECORD_BYTES // 2:
            self.quotes = quotes if end else None
            return end
        values = np.frombuffer(data, np.uint8, quotes.pending)
        breaks = np.flatnonzero(((values == LF) | (values == CR)) & ~quotes.inside(end)[: quotes.pending])
        return int(breaks[-1]) + 1 if len(breaks) else 0

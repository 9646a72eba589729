"""Small files end to end as one batch, since each batch costs about as much as a thousand rows."""

import codecs
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from extractors.clients.file_sets.tags import Somewhere
from extractors.errors import ExtractionError
from extractors.formats.blocks import Block
from extractors.formats.delimited.dialect import Layout
from extractors.formats.delimited.reader import parse
from extractors.formats.files import delimited_layout
from extractors.formats.options import SUFFIX_FORMATS, TEXT_SUFFIXES, FormatOptions
from extractors.formats.stream import Stream
from extractors.table.batch import Batch, Column, Written

_MOST_HEADERS = 1000
Locate = Callable[[int], tuple[str, str | None]]


@dataclass(frozen=True, eq=False)
class Header:
    """The bytes above the data of a delimited file, and what they were found to mean."""

    text: bytes
    layout: Layout


class Headers:
    """Files that start with the same bytes need their dialect and heading found only once."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Header | None] = {}

    def of(self, name: str, data: bytes, options: FormatOptions) -> Header | None:
        key = data[: data.find(b"\n") + 1], name.rpartition(".")[2], id(options)
        if key not in self._known and key[0] and len(self._known) < _MOST_HEADERS:
            self._known[key] = _find_header(Stream.of_bytes(name, data), data, options)
        header = self._known.get(key)
        return header if header and data.startswith(header.text) and len(data) > len(header.text) else None


def _find_header(stream: Stream, data: bytes, options: FormatOptions) -> Header | None:
    stated = options.file_format or SUFFIX_FORMATS.get(stream.suffix)
    may_be_table = stated == "csv" or (not stated and stream.suffix in TEXT_SUFFIXES)
    if not may_be_table or options.encoding not in (None, "utf-8") or b"\0" in data or data.lstrip()[:1] in b"{[<":
        return None
    mark = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
    stream.read(mark)
    with suppress(ExtractionError):
        layout = delimited_layout(stream, options.model_copy(update={"file_format": stated}))
        if layout and layout.is_table and layout.heading.header == 0 and not layout.skipped_lines:
            return Header(data[: mark + layout.data_offset], layout)
    return None


def join_text(header: Header, names: Sequence[str], files: Sequence[bytes]) -> tuple[Batch, list[int]] | None:
    """The rows of these files, and how many each has. None unless every line below the headers is one good row."""
    bodies = [data[len(header.text) :] if data.endswith(b"\n") else data[len(header.text) :] + b"\n" for data in files]
    rows, joined = [body.count(b"\n") for body in bodies], b"".join(bodies)
    if b"\x1a" in joined or (b"\r" in joined and joined.count(b"\r") != joined.count(b"\r\n")):
        return None
    try:
        batch = parse(Block(names[0], joined, line_breaks=sum(rows)), header.layout)
    except ExtractionError:
        return None
    if batch.rows != sum(rows) or batch.rejects or +batch.counts or list(batch.columns) != header.layout.heading.names:
        return None
    batch.locate = _Lines(_starts(rows), list(names), header.layout.data_line, batch.locate)
    return batch, rows


def signature(batch: Batch) -> Hashable:
    """Equal for batches that `join_batches` can join."""
    kinds = (column.syntax if isinstance(column, Written) else column.type for column in batch.columns.values())
    return tuple(batch.columns), tuple(kinds), batch.live


def join_batches(names: Sequence[str], batches: Sequence[Batch]) -> tuple[Batch, list[int]]:
    first, rows = batches[0], [batch.rows for batch in batches]
    columns = {name: _joined([batch.columns[name] for batch in batches]) for name in first.columns}
    locators = [batch.locate or Somewhere(name) for name, batch in zip(names, batches, strict=True)]
    counts = sum((batch.counts for batch in batches if batch.counts), Counter[str]())
    locate = _Within(_starts(rows), locators)
    return Batch(columns, sum(rows), first.units, counts=counts, locate=locate, live=first.live), rows


def _joined(columns: Sequence[Column]) -> Column:
    if not isinstance(first := columns[0], Written):
        return pa.concat_arrays(columns)
    text = pa.concat_arrays([column.text for column in columns])
    if all(column.quoted is first.quoted for column in columns) and isinstance(first.quoted, bool):
        return Written(text, first.syntax, first.quoted)
    quoted = np.concatenate([np.broadcast_to(column.quoted, len(column.text)) for column in columns])
    return Written(text, first.syntax, quoted)


def _starts(rows: Sequence[int]) -> list[int]:
    return [0, *accumulate(rows[:-1])]


@dataclass(frozen=True)
class _Within:
    starts: list[int]
    locators: list[Locate]

    def __call__(self, row: int) -> tuple[str, str | None]:
        index = bisect_right(self.starts, row) - 1
        return self.locators[index](row - self.starts[index])


@dataclass(frozen=True)
class _Lines:
    starts: list[int]
    names: list[str]
    first_line: int
    joined: Locate | None

    def __call__(self, row: int) -> tuple[str, str | None]:
        index = bisect_right(self.starts, row) - 1
        raw = self.joined(row)[1] if self.joined else None
        return f"{self.names[index]} line {self.first_line + row - self.starts[index]}", raw

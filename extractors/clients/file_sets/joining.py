"""Small files end to end as one batch, since each batch costs about as much as a thousand rows."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from extractors.clients.file_sets.headers import Header, json_records
from extractors.clients.file_sets.small_parquet import Opened, decode
from extractors.clients.file_sets.tags import Somewhere
from extractors.formats.blocks import LF, Block, count_line_breaks
from extractors.table.batch import Batch, Column, ReadInPlace, Written
from extractors.table.flatten import to_batch

Locate = Callable[[int], tuple[str, str | None]]


class Joined(NamedTuple):
    batch: Batch
    rows: Callable[[], list[int]]
    """How many each file has, which only tags and bad rows need."""
    again: Callable[[], Batch] | None = None

    def lighten(self) -> None:
        """Where its cells lie takes several times a block's memory while it waits, and is seldom needed again."""
        if not self.again:
            return
        columns, again = self.batch.columns, cache(self.again)
        for name, column in columns.items():
            if isinstance(column, ReadInPlace):
                kind = replace(column.kind, cut=partial(_text_of, again, name))
                columns[name] = ReadInPlace(kind, 0, column.point, column.comma)


def _text_of(parse: Callable[[], Batch], name: str, _: int) -> pa.Array:
    return parse().columns[name].text


def join_text(header: Header, names: Sequence[str], files: Sequence[bytes]) -> Joined | None:
    """None unless every line below the headers is one good row."""
    rows: Callable[[], list[int]]
    if header.is_list:
        items = [len(json_records(data)) if data.startswith(b"[") else 1 for data in files]
        count, rows = sum(items), partial(list, items)
        joined = b",".join(data.rstrip()[1:-1].strip() if data.startswith(b"[") else data.rstrip() for data in files)
    else:
        bodies = [_body(header, data) for data in files]
        joined = b"".join(bodies)
        count, rows = _line_feeds(joined), partial(_lines_of_each, joined, list(map(len, bodies)))
        if b"\x1a" in joined or (b"\r" in joined and count_line_breaks(joined) != count):
            return None
    parse = partial(header.parse, Block(names[0], joined))
    batch = parse()
    if batch.rows != count or batch.rejects or +batch.counts or batch.columns.keys() != header.names:
        return None
    batch.counts = +Counter({"preamble lines skipped": header.skipped_lines * len(files)})
    batch.layout = header.description
    batch.locate = _Lines(rows, list(names), header.data_line, batch.locate, "record" if header.is_list else "line")
    return Joined(batch, rows, parse)


def _line_feeds(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == LF))  # several times as fast as `bytes.count`


def _lines_of_each(joined: bytes, sizes: Sequence[int]) -> list[int]:
    line_ends = np.flatnonzero(np.frombuffer(joined, np.uint8) == LF)
    rows: list[int] = np.diff(line_ends.searchsorted([0, *accumulate(sizes)])).tolist()
    return rows


def _body(header: Header, data: bytes) -> bytes | memoryview:
    """What is below the header, with one line break at the end."""
    start = above.end() if (above := header.above.match(data)) else 0
    if data.endswith(b"\n") and not data.endswith((b"\n\n", b"\n\r\n")):
        return memoryview(data)[start:]
    return data[start:].rstrip(b"\r\n") + (b"\r\n" if data.find(b"\r", start) >= 0 else b"\n")


def signature(batch: Batch) -> Hashable:
    """Equal for batches that `join_batches` can join."""
    kinds = (column.syntax if isinstance(column, Written) else column.type for column in batch.columns.values())
    return tuple(batch.columns), tuple(kinds), batch.live


def join_batches(names: Sequence[str], batches: Sequence[Any]) -> Joined | None:
    """All are Arrow batches or Parquet files of one schema, or all have one `signature`."""
    if isinstance(batches[0], Opened):
        return _join_arrow(names, *decoded) if (decoded := decode(batches)) else None
    if isinstance(batches[0], pa.RecordBatch):
        return _join_arrow(names, pa.Table.from_batches(batches), [each.num_rows for each in batches])
    first, rows = batches[0], [batch.rows for batch in batches]
    columns = {name: _joined([batch.columns[name] for batch in batches]) for name in first.columns}
    locators = [batch.locate or Somewhere(name) for name, batch in zip(names, batches, strict=True)]
    counts = sum((batch.counts for batch in batches if batch.counts), Counter[str]())
    locate = _Within(_starts(rows), locators)
    batch = Batch(columns, sum(rows), first.units, counts=counts, locate=locate, layout=first.layout, live=first.live)
    return Joined(batch, rows.copy)


def _join_arrow(names: Sequence[str], table: pa.Table, rows: list[int]) -> Joined | None:
    try:
        batch = to_batch(table)
    except pa.ArrowInvalid:  # their dictionaries together outgrow the type of the indices
        return None
    batch.locate = _Within(_starts(rows), [Somewhere(name) for name in names])
    return Joined(batch, rows.copy)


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
    rows: Callable[[], list[int]]
    names: list[str]
    first_line: int
    joined: Locate | None
    unit: str

    @cached_property
    def starts(self) -> list[int]:
        return _starts(self.rows())

    def __call__(self, row: int) -> tuple[str, str | None]:
        index = bisect_right(self.starts, row) - 1
        raw = self.joined(row)[1] if self.joined else None
        return f"{self.names[index]} {self.unit} {self.first_line + row - self.starts[index]}", raw

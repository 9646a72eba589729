"""Small files end to end as one batch, since each batch costs about as much as a thousand rows."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from extractors.clients.file_sets.headers import Header, json_records
from extractors.clients.file_sets.tags import Somewhere
from extractors.formats.blocks import LF, Block, count_line_breaks
from extractors.table.batch import Batch, Column, Written
from extractors.table.flatten import to_batch

Locate = Callable[[int], tuple[str, str | None]]


def join_text(header: Header, names: Sequence[str], files: Sequence[bytes]) -> tuple[Batch, list[int]] | None:
    """The rows of these files, and how many each has. None unless every line below the headers is one good row."""
    if header.is_list:
        rows = [len(json_records(data)) if data.startswith(b"[") else 1 for data in files]
        joined = b",".join(data.rstrip()[1:-1].strip() if data.startswith(b"[") else data.rstrip() for data in files)
    else:
        bodies = [_whole_lines(header.above.sub(b"", data, count=1)) for data in files]
        rows, joined = [_line_feeds(body) for body in bodies], b"".join(bodies)
        if b"\x1a" in joined or (b"\r" in joined and count_line_breaks(joined) != sum(rows)):
            return None
    batch = header.parse(Block(names[0], joined))
    if batch.rows != sum(rows) or batch.rejects or +batch.counts or batch.columns.keys() != header.names:
        return None
    batch.counts = +Counter({"preamble lines skipped": header.skipped_lines * len(files)})
    batch.layout = header.description
    batch.locate = _Lines(
        _starts(rows), list(names), header.data_line, batch.locate, "record" if header.is_list else "line"
    )
    return batch, rows


def _line_feeds(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == LF))  # several times as fast as `bytes.count`


def _whole_lines(text: bytes) -> bytes:
    """With one line break at the end."""
    if text.endswith(b"\n") and not text.endswith((b"\n\n", b"\n\r\n")):
        return text
    return text.rstrip(b"\r\n") + (b"\r\n" if b"\r" in text else b"\n")


def signature(batch: Batch) -> Hashable:
    """Equal for batches that `join_batches` can join."""
    kinds = (column.syntax if isinstance(column, Written) else column.type for column in batch.columns.values())
    return tuple(batch.columns), tuple(kinds), batch.live


def join_batches(names: Sequence[str], batches: Sequence[Any]) -> tuple[Batch, list[int]] | None:
    """All are Arrow batches of one schema, or all have one `signature`."""
    if isinstance(batches[0], pa.RecordBatch):
        return _join_arrow(names, batches)
    first, rows = batches[0], [batch.rows for batch in batches]
    columns = {name: _joined([batch.columns[name] for batch in batches]) for name in first.columns}
    locators = [batch.locate or Somewhere(name) for name, batch in zip(names, batches, strict=True)]
    counts = sum((batch.counts for batch in batches if batch.counts), Counter[str]())
    locate = _Within(_starts(rows), locators)
    return Batch(
        columns, sum(rows), first.units, counts=counts, locate=locate, layout=first.layout, live=first.live
    ), rows


def _join_arrow(names: Sequence[str], batches: Sequence[pa.RecordBatch]) -> tuple[Batch, list[int]] | None:
    try:
        batch = to_batch(pa.Table.from_batches(batches))
    except pa.ArrowInvalid:  # their dictionaries together outgrow the type of the indices
        return None
    rows = [each.num_rows for each in batches]
    batch.locate = _Within(_starts(rows), [Somewhere(name) for name in names])
    return batch, rows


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
    unit: str

    def __call__(self, row: int) -> tuple[str, str | None]:
        index = bisect_right(self.starts, row) - 1
        raw = self.joined(row)[1] if self.joined else None
        return f"{self.names[index]} {self.unit} {self.first_line + row - self.starts[index]}", raw

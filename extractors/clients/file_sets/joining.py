"""Small files end to end as one batch, since each batch costs about as much as a thousand rows."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from extractors.clients.file_sets.headers import Header, list_items
from extractors.clients.file_sets.tags import Somewhere
from extractors.errors import ExtractionError
from extractors.formats.blocks import Block
from extractors.table.batch import Batch, Column, Written

Locate = Callable[[int], tuple[str, str | None]]


def join_text(header: Header, names: Sequence[str], files: Sequence[bytes]) -> tuple[Batch, list[int]] | None:
    """The rows of these files, and how many each has. None unless every line below the headers is one good row."""
    if header.is_list:
        rows = [len(list_items(data)) for data in files]
        block = Block(names[0], b",".join(data.rstrip()[1:-1].strip() for data in files))
    else:
        bodies = [header.above.sub(b"", data, count=1) + (b"" if data.endswith(b"\n") else b"\n") for data in files]
        rows, joined = [body.count(b"\n") for body in bodies], b"".join(bodies)
        if b"\x1a" in joined or (b"\r" in joined and joined.count(b"\r") != joined.count(b"\r\n")):
            return None
        block = Block(names[0], joined, line_breaks=sum(rows))
    try:
        batch = header.parse(block)
    except ExtractionError:
        return None
    if batch.rows != sum(rows) or batch.rejects or +batch.counts or batch.columns.keys() != header.names:
        return None
    batch.counts = +Counter({"preamble lines skipped": header.skipped_lines * len(files)})
    batch.layout = header.description
    batch.locate = _Lines(
        _starts(rows), list(names), header.data_line, batch.locate, "record" if header.is_list else "line"
    )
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
    return Batch(
        columns, sum(rows), first.units, counts=counts, locate=locate, layout=first.layout, live=first.live
    ), rows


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

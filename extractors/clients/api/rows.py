"""Pages to chunks, which the core parses on its workers."""

import bisect
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.clients.api.endpoint import Endpoint
from extractors.clients.api.page import Page
from extractors.clients.http.messages import as_text
from extractors.formats import stream
from extractors.formats.blocks import Block
from extractors.formats.json.records import parse
from extractors.formats.json.structure import OPEN_OBJECT
from extractors.runtime.redaction import scrub
from extractors.runtime.run import Run
from extractors.table import arrays
from extractors.table.batch import Batch, Chunk, Syntax, Written
from extractors.table.flatten import to_batch
from extractors.table.spool import Shortcut


@dataclass
class _Gathered:
    """The records of some pages, which are parsed together because a small block costs nearly as much as a large."""

    where: str
    first_page: int
    first_byte: int
    are_edges: bool
    parts: list[bytes] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])
    size: int = 0

    def position(self, record: int) -> str:
        index = bisect.bisect_right(self.starts, record) - 1
        return f"{self.where} page {self.first_page + index} record {record - self.starts[index] + 1}"

    def chunk(self) -> Chunk:
        return partial(_parse, b"".join(self.parts[:-1]), replace(self, parts=[]))


def page_chunks(pages: Iterable[Page], unwraps_edges: bool, one_by_one: bool) -> Iterator[Chunk]:
    """`one_by_one` is for a run that may want only the first few rows."""
    held, first_byte = None, 0
    for number, page in enumerate(pages, 1):
        if page.records:
            first_byte = first_byte or (OPEN_OBJECT if page.records.startswith(b"null") else page.records[0])
            are_edges = unwraps_edges and page.path[-1:] == ("edges",)
            held = held or _Gathered(scrub(page.where), number, first_byte, are_edges)
            held.parts += [page.records, page.separator]
            held.size += len(page.records)
        if held:
            held.starts.append(held.starts[-1] + page.count)
            if one_by_one or page.chunks or held.size >= stream.CHUNK_BYTES // 2:
                yield held.chunk()
                held = None
        if page.chunks:
            yield from page.chunks()
    if held:
        yield held.chunk()


def _parse(data: bytes, pages: _Gathered) -> Batch:
    batch = parse(Block(pages.where, data), in_list=True, first_byte=pages.first_byte)
    batch.locate = partial(_locate, batch.locate, [reject.row for reject in batch.rejects], pages)
    batch.rejects = [
        replace(reject, position=pages.position(reject.row + earlier)) for earlier, reject in enumerate(batch.rejects)
    ]
    if pages.are_edges and any(name.partition(".")[0] == "node" for name in batch.columns):
        batch.columns = {
            name.removeprefix("node.") if name.startswith("node.") else f"edge.{name}": column
            for name, column in batch.columns.items()
            if name not in ("cursor", "node")
        }
    return batch


def _locate(inner: Any, rejected: list[int], pages: _Gathered, row: int) -> tuple[str, str | None]:
    return pages.position(row + bisect.bisect_right(rejected, row)), inner(row)[1]


class Census:
    """Counts the records of chunks as the core's workers parse them."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._unparsed: dict[int, Chunk] = {}
        self._counts: dict[int, int] = {}

    def including(self, chunk: Chunk) -> Chunk:
        self._unparsed[number := next(self._numbers)] = chunk
        return Shortcut(chunk, partial(self._parse, number, chunk)) if callable(chunk) else self._parse(number, chunk)

    def total(self) -> int:
        for number, chunk in self._unparsed.copy().items():  # the last few, which the workers have yet to finish
            self._parse(number, chunk)
        return sum(self._counts.copy().values())

    def _parse(self, number: int, chunk: Chunk) -> Batch:
        batch = to_batch(chunk)
        self._counts[number] = batch.rows + len(batch.rejects)
        self._unparsed.pop(number, None)
        return batch


def with_placeholders(chunks: Iterable[Chunk], endpoint: Endpoint, slots: Iterable[str], run: Run) -> Iterator[Chunk]:
    """Adds the values of the URL's placeholders to the records that lack them. `slots` change between requests."""
    values = {name: endpoint.params.get(name) for name in endpoint.placeholders if name not in slots}
    for name in [name for name, value in values.items() if scrub(as_text(value)) != as_text(value)]:
        run.note(f"{{{name}}} is not added to the rows, because its value is a secret or comes from a variable.")
        del values[name]
    yield from (partial(_completed, chunk, values) for chunk in chunks) if values else chunks


def _completed(chunk: Chunk, values: Mapping[str, Any]) -> Batch:
    batch = to_batch(chunk)
    columns, extras = dict(batch.columns), dict(batch.extras)
    for name, value in values.items() if batch.rows else ():
        text, is_text, own = arrays.text_scalar(as_text(value)), type(value) is str, columns.get(name)
        if own is None:
            extras[name] = Written(pa.repeat(text, batch.rows), Syntax.JSON, is_text)
        elif isinstance(own, Written) and own.syntax is Syntax.JSON and own.text.null_count:
            lacking = _lacking(batch, name, ~arrays.validity(own.text))
            filled = pc.if_else(arrays.from_numpy(lacking), text, own.text)
            columns[name] = Written(filled, Syntax.JSON, np.where(lacking, is_text, own.quoted))
    return replace(batch, columns=columns, extras=extras)


def _lacking(batch: Batch, name: str, empty: arrays.Mask) -> arrays.Mask:
    """A record that says `null` keeps it. Only its text tells it from one that says nothing."""
    for row in np.flatnonzero(empty).tolist() if batch.locate else ():
        raw = batch.locate(row)[1] if batch.locate else None
        if raw and raw.startswith("{") and name in raw and name in json.loads(raw):
            empty[row] = False
    return empty

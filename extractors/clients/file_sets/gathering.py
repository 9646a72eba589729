"""Small files that look alike wait to be read together. Other files pass straight through."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from extractors.clients.file_sets.headers import Headers
from extractors.clients.file_sets.joining import signature
from extractors.clients.file_sets.shapes import Family
from extractors.clients.file_sets.small_parquet import Schemas
from extractors.clients.file_sets.tags import Tags
from extractors.clients.file_sets.unpacking import as_stream
from extractors.formats.files import binary_format, read_unpacked
from extractors.formats.options import FormatOptions
from extractors.formats.stream import CHUNK_BYTES, Stream
from extractors.table.batch import Batch, Chunk, Written
from extractors.table.flatten import to_batch

_MOST_WAITING = 4000
_MOST_BYTES = 3 * CHUNK_BYTES // 2
_MOST_HEAD_CHUNKS = 8


class Part(NamedTuple):
    """A file, or one sheet of it."""

    number: int
    key: str
    name: str
    tags: Tags
    options: FormatOptions
    sheet: str | None = None

    def __str__(self) -> str:
        return self.name if self.sheet is None else f"{self.name} sheet {self.sheet!r}"

    def family(self, head: Sequence[Batch]) -> Family:
        units = frozenset(item for batch in head for item in batch.units.items())
        return Family(frozenset(head[-1].columns), units, self.sheet, tuple(self.tags))


@dataclass
class Neighbours:
    """Small files of one family that came one after another and look alike."""

    likeness: Hashable
    parts: list[Part] = field(default_factory=list)
    contents: list[Any] = field(default_factory=list)
    """Each file's bytes if `likeness` is a `Header`, and `Opened` for a `Schema`. Else `Batch`es, or Arrow batches."""

    def halves(self) -> list["Neighbours"]:
        middle = len(self.parts) // 2
        spans = slice(middle), slice(middle, None)
        return [replace(self, parts=self.parts[span], contents=self.contents[span]) for span in spans]


class Single(NamedTuple):
    """A file that is read by itself, which must be done before the next is asked for."""

    part: Part
    head: list[Batch]
    """The batches up to the first with rows."""
    rest: Iterator[Chunk] | None = None


Gathered: TypeAlias = Neighbours | Single


class Gatherer:
    """The files of each family keep their order."""

    def __init__(self, parses_each: bool = False) -> None:
        self._parses_each, self._headers, self._schemas = parses_each, Headers(), Schemas()
        self._families: dict[Hashable, Family] = {}
        self._waiting: dict[Family, list[Neighbours]] = {}
        self._waiting_bytes = self._waiting_files = 0

    def gather(self, files: Iterable[tuple[Part, bytes | Stream]]) -> Iterator[Gathered]:
        for part, content in files:
            data = content if isinstance(content, bytes) else content.peek(CHUNK_BYTES)
            if self._waiting_bytes + len(data) > _MOST_BYTES or self._waiting_files >= _MOST_WAITING:
                yield from self._release()
            if self._parses_each or len(data) >= CHUNK_BYTES or not self._waits_unparsed(part, data):
                for sheet, chunks in _sheets(as_stream(part.name, content), part.options):
                    yield from self._add(part._replace(sheet=sheet), chunks)
        yield from self._release()

    def _waits_unparsed(self, part: Part, data: bytes) -> bool:
        if data.startswith(b"PAR1") and (opened := self._schemas.open(data)):
            schema = opened.schema
            self._wait(Family(schema.names, schema.units, None, tuple(part.tags)), schema, part, opened, opened.size)
        elif header := self._headers.of(part.name, data, part.options):
            size = int(len(data) * header.weight)
            self._wait(Family(header.names, header.units, None, tuple(part.tags)), header, part, data, size)
        else:
            return False
        return True

    def _add(self, part: Part, chunks: Iterator[Chunk]) -> Iterator[Gathered]:
        first = list(itertools.islice(chunks, 2))
        if len(first) == 1 and callable(only := first[0]):
            first = [only()]
        if len(first) == 1 and isinstance(rows := first[0], pa.RecordBatch) and rows.num_rows:
            # Flattening a file's columns costs more than reading a small one, so it waits until they are joined.
            likeness = rows.schema.remove_metadata().serialize().to_pybytes(), part.sheet, tuple(part.tags)
            if likeness not in self._families:
                self._families[likeness] = part.family([to_batch(rows)])
            self._wait(self._families[likeness], likeness, part, rows, rows.get_total_buffer_size())
            return
        head, rest = _head(itertools.chain(first, chunks))
        if rest is None and head and head[-1].rows and not any(b.rejects or b.extras or b.zone for b in head):
            batch = head[-1]
            for empty in head[:-1]:
                batch.counts, batch.layout = batch.counts + empty.counts, batch.layout or empty.layout
                batch.units = {**empty.units, **batch.units}
            arrays = (column.text if isinstance(column, Written) else column for column in batch.columns.values())
            size = sum(array.get_total_buffer_size() for array in arrays)
            self._wait(part.family([batch]), signature(batch), part, batch, size)
            return
        yield from self._release()
        yield Single(part, head, rest)

    def _wait(self, family: Family, likeness: Hashable, part: Part, content: Any, size: int) -> None:
        runs = self._waiting.setdefault(family, [])
        if not runs or runs[-1].likeness != likeness:
            runs.append(Neighbours(likeness))
        runs[-1].parts.append(part)
        runs[-1].contents.append(content)
        self._waiting_bytes += size
        self._waiting_files += 1

    def _release(self) -> Iterator[Neighbours]:
        waiting, self._waiting = self._waiting, {}
        self._waiting_bytes = self._waiting_files = 0
        return itertools.chain.from_iterable(waiting.values())


def _sheets(stream: Stream, options: FormatOptions) -> Iterator[tuple[str | None, Iterator[Chunk]]]:
    if binary_format(stream) != "excel":
        yield None, read_unpacked(stream, options)
        return
    from extractors.formats.workbook.reader import sheets

    for name, chunks in sheets(stream, options):
        yield name, chunks()


def _head(chunks: Iterator[Chunk]) -> tuple[list[Batch], Iterator[Chunk] | None]:
    """The batches up to the first with rows, and the chunks after it, if there are any more rows or rejects."""
    head: list[Batch] = []
    for chunk in itertools.islice(chunks, _MOST_HEAD_CHUNKS):
        head.append(to_batch(chunk))
        if head[-1].rows:
            break
    for chunk in chunks:
        if not (isinstance(chunk, Batch) and not chunk.rows and not chunk.rejects):
            return head, itertools.chain([chunk], chunks)
        head.insert(0, chunk)
    return head, None

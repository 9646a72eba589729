"""Small files that look alike wait to be read together. Other files pass straight through."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from extractors.clients.file_sets.headers import Headers
from extractors.clients.file_sets.joining import signature
from extractors.clients.file_sets.shapes import Family
from extractors.clients.file_sets.tags import Tags
from extractors.formats.files import binary_format, read_unpacked
from extractors.formats.options import FormatOptions
from extractors.formats.stream import CHUNK_BYTES, Stream
from extractors.table.batch import Batch, Chunk, Written
from extractors.table.flatten import to_batch

_MOST_WAITING = 2000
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
    """Each file's bytes if `likeness` is a `Header`. Else each is a `Batch`, or each is an Arrow batch."""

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

    def __init__(self, headers: Headers | None) -> None:
        """With no `headers`, each file is parsed by itself."""
        self._headers = headers
        self._families: dict[Hashable, Family] = {}
        self._waiting: dict[Family, list[Neighbours]] = {}
        self._waiting_bytes = self._waiting_files = 0

    def gather(self, files: Iterable[tuple[Part, Stream]]) -> Iterator[Gathered]:
        for part, stream in files:
            data = stream.peek(CHUNK_BYTES)
            if self._headers and len(data) < CHUNK_BYTES and (header := self._headers.of(stream, data, part.options)):
                family = Family(header.names, header.units, None, tuple(part.tags))
                yield from self._wait(family, header, part, data, len(data))
            else:
                for sheet, chunks in _sheets(stream, part.options):
                    yield from self._add(part._replace(sheet=sheet), chunks)
        yield from self._release()

    def _add(self, part: Part, chunks: Iterator[Chunk]) -> Iterator[Gathered]:
        first = list(itertools.islice(chunks, 2))
        if len(first) == 1 and isinstance(rows := first[0], pa.RecordBatch) and rows.num_rows:
            # Flattening a file's columns costs more than reading a small one, so it waits until they are joined.
            likeness = rows.schema.remove_metadata().serialize().to_pybytes(), part.sheet, tuple(part.tags)
            if likeness not in self._families:
                self._families[likeness] = part.family([to_batch(rows)])
            yield from self._wait(self._families[likeness], likeness, part, rows, rows.get_total_buffer_size())
            return
        head, rest = _head(itertools.chain(first, chunks))
        if rest is None and head and head[-1].rows and not any(b.rejects or b.extras or b.zone for b in head):
            batch = head[-1]
            for empty in head[:-1]:
                batch.counts, batch.layout = batch.counts + empty.counts, batch.layout or empty.layout
                batch.units = {**empty.units, **batch.units}
            arrays = (column.text if isinstance(column, Written) else column for column in batch.columns.values())
            size = sum(array.get_total_buffer_size() for array in arrays)
            yield from self._wait(part.family([batch]), signature(batch), part, batch, size)
            return
        yield from self._release()
        yield Single(part, head, rest)

    def _wait(self, family: Family, likeness: Hashable, part: Part, content: Any, size: int) -> Iterable[Neighbours]:
        """Returns those that waited, if this file would make them too many."""
        is_full = self._waiting_bytes + size > CHUNK_BYTES or self._waiting_files >= _MOST_WAITING
        released = self._release() if is_full else ()
        runs = self._waiting.setdefault(family, [])
        if not runs or runs[-1].likeness != likeness:
            runs.append(Neighbours(likeness))
        runs[-1].parts.append(part)
        runs[-1].contents.append(content)
        self._waiting_bytes += size
        self._waiting_files += 1
        return released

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

"""Each file's rows, labelled with the shape that decides their table."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from extractors.clients.file_sets.headers import Header, Headers
from extractors.clients.file_sets.joining import join_batches, join_text, signature
from extractors.clients.file_sets.shapes import Family, Reading, Shape, judge
from extractors.clients.file_sets.tags import Tags, tag_columns, tagged
from extractors.clients.file_sets.unpacking import Member
from extractors.errors import ExtractionError
from extractors.formats.files import binary_format, read_unpacked
from extractors.formats.options import FormatOptions
from extractors.formats.stream import CHUNK_BYTES, Stream
from extractors.table.batch import Batch, Chunk, Written
from extractors.table.flatten import to_batch
from extractors.table.options import TableOptions

_SMALL_BYTES = CHUNK_BYTES // 2
_MOST_WAITING = 1000
_MOST_HEAD_CHUNKS = 8


class Part(NamedTuple):
    """A file, or one sheet of it."""

    number: int
    key: str
    name: str
    tags: Tags
    options: FormatOptions
    sheet: str | None = None


class Piece(NamedTuple):
    shape: Shape
    part: Part
    """Where the rows begin."""
    chunk: Chunk


@dataclass
class _Neighbours:
    """Small files of one family that came one after another and look alike: as bytes, or parsed."""

    likeness: Hashable
    parts: list[Part]
    texts: list[bytes]
    batches: list[Batch]


class Sorter:
    """Small files wait to be joined. The rows of each family keep their order."""

    def __init__(self, options: TableOptions) -> None:
        self._options, self._headers = options, Headers()
        self._waiting: dict[Family, list[_Neighbours]] = {}
        self._waiting_bytes = self._waiting_files = 0

    def pieces(self, members: Iterable[Member]) -> Iterator[Piece]:
        for number, member in enumerate(members):
            stream = member.stream
            part = Part(number, member.file.key, stream.name, member.tags, member.file.origin.options)
            data = stream.peek(_SMALL_BYTES)
            if len(data) < _SMALL_BYTES and (header := self._headers.of(stream, data, part.options)):
                family = Family(header.names, frozenset(header.units.items()), None, tuple(part.tags))
                self._wait(family, header, part, len(data)).texts.append(data)
            else:
                for sheet, chunks in _sheets(stream, part.options):
                    yield from self._add(part._replace(sheet=sheet), chunks)
            if self._waiting_bytes >= CHUNK_BYTES or self._waiting_files >= _MOST_WAITING:
                yield from self._release()
        yield from self._release()

    def _add(self, part: Part, chunks: Iterator[Chunk]) -> Iterator[Piece]:
        head, rest = _head(chunks)
        if rest is None and head and head[-1].rows and not any(batch.rejects or batch.extras for batch in head):
            batch = head[-1]
            for empty in head[:-1]:
                batch.counts, batch.layout = batch.counts + empty.counts, batch.layout or empty.layout
                batch.units = {**empty.units, **batch.units}
            size = sum(
                (c.text if isinstance(c, Written) else c).get_total_buffer_size() for c in batch.columns.values()
            )
            if size < CHUNK_BYTES:
                self._wait(_family(part, [batch]), signature(batch), part, size).batches.append(batch)
                return
            head = [batch]
        yield from self._release()
        yield from self._alone(part, head, rest)

    def _wait(self, family: Family, likeness: Hashable, part: Part, size: int) -> _Neighbours:
        runs = self._waiting.setdefault(family, [])
        if not runs or runs[-1].likeness != likeness:
            runs.append(_Neighbours(likeness, [], [], []))
        runs[-1].parts.append(part)
        self._waiting_bytes += size
        self._waiting_files += 1
        return runs[-1]

    def _release(self) -> Iterator[Piece]:
        waiting, self._waiting = self._waiting, {}
        self._waiting_bytes = self._waiting_files = 0
        for run in itertools.chain.from_iterable(waiting.values()):
            if piece := self._joined(run):
                yield piece
                continue
            for part, batch in zip(run.parts, run.batches, strict=False):
                yield from self._alone(part, [batch], None)
            for part, data in zip(run.parts, run.texts, strict=False):
                yield from self._alone(part, *_head(read_unpacked(Stream.of_bytes(part.name, data), part.options)))

    def _joined(self, run: _Neighbours) -> Piece | None:
        """None unless it is certain that each of the files, alone, would be read just so."""
        names = [part.name for part in run.parts]
        if len(names) == 1:
            return None
        header = run.likeness if isinstance(run.likeness, Header) else None
        if not (joined := join_text(header, names, run.texts) if header else join_batches(names, run.batches)):
            return None
        batch, rows = joined
        with suppress(ExtractionError):
            verdict = judge(names[0], [batch], self._options, is_whole=True)
            # Only a good time in each line shows that none of them is a units row.
            if verdict.holds_for_each_row and (verdict.reading.time.columns or not header):
                batch.extras = tag_columns([part.tags for part in run.parts], rows)
                return Piece(Shape(_family(run.parts[0], [batch]), verdict.reading), run.parts[0], batch)
        return None

    def _alone(self, part: Part, head: list[Batch], rest: Iterator[Chunk] | None) -> Iterator[Piece]:
        if head and head[-1].rows:
            verdict = judge(_shown(part), head, self._options, is_whole=rest is None)
            shape = Shape(_family(part, head), verdict.reading, None if verdict.is_shareable else part.number)
        elif rest is not None:
            shape = Shape(_family(part, head), Reading(), part.number)
        elif any(batch.rejects for batch in head):
            shape = Shape(Family(), Reading())
        else:
            return
        for chunk in itertools.chain(head, rest or ()):
            yield Piece(shape, part, partial(tagged, chunk, _shown(part), part.tags))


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


def _family(part: Part, head: Sequence[Batch]) -> Family:
    units = frozenset(item for batch in head for item in batch.units.items())
    return Family(frozenset(head[-1].columns), units, part.sheet, tuple(part.tags))


def _shown(part: Part) -> str:
    return part.name if part.sheet is None else f"{part.name} sheet {part.sheet!r}"

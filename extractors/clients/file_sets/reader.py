"""Files to tables, one for each shape."""

import hashlib
import itertools
import re
from array import array
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from extractors.clients.file_sets.files import File, FileList, SetSettings
from extractors.clients.file_sets.shapes import Shape
from extractors.clients.file_sets.sorting import Piece, pieces_of
from extractors.clients.file_sets.tags import tagged
from extractors.clients.file_sets.unpacking import LeftOut, Member, as_stream, unpacked
from extractors.clients.recordings import read_recording
from extractors.errors import AmbiguousInput
from extractors.formats.stream import Stream, table_name
from extractors.runtime.run import Run
from extractors.table.batch import Chunk, Table
from extractors.table.flatten import to_batch
from extractors.table.spool import Spool

_MOST_LISTED = 20


class SetReader:
    def __init__(self, settings: SetSettings, run: Run, writes_parts: bool = False) -> None:
        self._settings, self._run, self._writes_parts = settings, run, writes_parts
        self.left_out = LeftOut()
        self._listed = 0
        self._output_folder = run.output_dir and run.output_dir.as_posix()

    def tables(self, files: Sequence[File] | FileList, only_one: bool = False) -> Generator[Table]:
        """The first shape streams to its table. The others wait in scratch space, so that each file is read once.

        With `only_one`, reading fails instead at the first sign of another table.
        """
        recordings: dict[File, None] = {}
        with ExitStack() as cleanup:
            pieces = cleanup.enter_context(closing(self._pieces(files, recordings, only_one)))
            if first := next(pieces, None):
                later = _Later(cleanup)
                unread = [later.without(first.shape, itertools.chain([first], pieces))]
                live = unread[0]

                def chunks() -> Iterator[Chunk]:
                    if unread:
                        return (chunk for chunk in unread.pop())
                    return (piece.chunk for piece in self._pieces(files, {}, only_one) if piece.shape == first.shape)

                yield self._table(first, chunks)
                for _ in live:  # a preview takes only the first rows of a table
                    pass
                for piece, again in later.tables():
                    yield self._table(piece, again)
        self._list_left_out()
        yield from self._recorded(list(recordings))

    def rows_in(self, file: File, most: int) -> int:
        """Stops counting once past `most`."""
        rows, bystander = 0, SetReader(self._settings, Run(self._run.environment, self._run.inputs))
        bystander.left_out.databases = self.left_out.databases  # the run itself must count nothing twice
        with closing(bystander.tables([file])) as tables:
            for chunk in (chunk for table in tables for chunk in chunks_of(table)):
                if (rows := rows + to_batch(chunk).rows) > most:
                    break
        return rows

    def _pieces(
        self, files: Sequence[File] | FileList, recordings: dict[File, None], only_one: bool
    ) -> Generator[Piece]:
        def tabular(members: Iterable[Member]) -> Iterator[Member]:
            update, count = self._run.progress.update, len(files)
            for number, member in enumerate(members):
                update(number, count)
                if member.recording:
                    recordings[member.file] = None
                else:
                    yield member

        with closing(unpacked(files, self._settings, self.left_out)) as members:
            pieces = pieces_of(tabular(members), self._settings)
            yield from _of_one_shape(pieces, recordings) if only_one else pieces

    def _table(self, first: Piece, chunks: Callable[[], Iterator[Chunk]]) -> Table:
        family, sheet = first.shape.family, first.part.sheet
        # Beside its input `run.csv` becomes `run.csv.parquet`, as with `file`.
        is_beside = self._output_folder == first.part.key.rpartition("/")[0] and not self._writes_parts
        name = first.part.name.rpartition("/")[2] if is_beside else table_name(first.part.name)
        if self._writes_parts:  # column types are remembered by a table's name, so a shape keeps the one that it got
            digest = hashlib.sha256(ascii((sorted(family.columns), sorted(family.units), sheet)).encode()).hexdigest()
            names = self._run.state.values.setdefault("tables", {})
            if digest[:16] not in names:
                stem = (re.sub(r"(?:[-_.: ]|\dT?)+Z?$", "", name) or "data") + (f".{sheet}" if sheet else "")
                taken = set(names.values())
                numbered = (f"{stem}_{number}" for number in itertools.count(2))
                names[digest[:16]] = next(free for free in itertools.chain([stem], numbered) if free not in taken)
            name = names[digest[:16]]
        elif sheet:
            name += f".{sheet}"
        return Table(name, chunks, time_column=",".join(first.shape.reading.time.columns) or None, tags=family.tags)

    def _recorded(self, files: Sequence[File]) -> Iterator[Table]:
        """Recordings come last, when every DBC file beside them has been seen."""
        with closing(unpacked(files, self._settings, LeftOut())) as members:
            for member in members:
                if not member.recording:
                    continue
                databases = [Stream.of_bytes(name, data) for name, data in self.left_out.databases.items()]
                stream = as_stream(member.name, member.content)
                for table in read_recording(member.recording, stream, self._settings, self._run, databases=databases):
                    yield _with_tags(table, member) if member.tags else table

    def _list_left_out(self) -> None:
        for name in itertools.islice(self.left_out.names, self._listed, None):
            self._listed += 1
            what = f"skipped as not data ({name})" if self._listed <= _MOST_LISTED else "more skipped as not data"
            self._run.counts[what] += 1


class _Later:
    """The tables after the first."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._spool: Spool | None = None
        self._shapes: dict[Shape, tuple[Piece, array[int]]] = {}

    def without(self, shape: Shape, pieces: Iterable[Piece]) -> Iterator[Chunk]:
        """The chunks of that shape. The others are kept."""
        for piece in pieces:
            if piece.shape == shape:
                yield piece.chunk
                continue
            self._spool = self._spool or self._cleanup.enter_context(closing(Spool()))
            _, offsets = self._shapes.setdefault(piece.shape, (piece._replace(chunk=()), array("q")))
            offsets.append(self._spool.append(piece.chunk))

    def tables(self) -> Iterator[tuple[Piece, Callable[[], Iterator[Chunk]]]]:
        if self._spool:
            yield from ((piece, partial(self._spool.at, offsets)) for piece, offsets in self._shapes.values())


def _of_one_shape(pieces: Iterable[Piece], recordings: Sized) -> Iterator[Piece]:
    shapes = itertools.groupby(pieces, lambda piece: piece.shape)
    yield from next(shapes, (None, ()))[1]
    if next(shapes, None) or recordings:
        raise AmbiguousInput("The files make more than one table.")


def chunks_of(table: Table) -> Iterable[Chunk]:
    return table.chunks() if callable(table.chunks) else table.chunks


def _with_tags(table: Table, member: Member) -> Table:
    def chunks() -> Iterator[Chunk]:
        return (partial(tagged, chunk, member.name, member.tags) for chunk in chunks_of(table))

    return replace(table, chunks=chunks if callable(table.chunks) else chunks(), tags=[*table.tags, *member.tags])

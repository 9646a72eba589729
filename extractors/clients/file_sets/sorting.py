"""Each file's rows, labelled with the shape that decides their table."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from extractors.clients.file_sets.gathering import Gathered, Gatherer, Neighbours, Part, Single
from extractors.clients.file_sets.headers import Header
from extractors.clients.file_sets.joining import join_batches, join_text
from extractors.clients.file_sets.shapes import Family, Reading, Shape, judge
from extractors.clients.file_sets.small_parquet import Schema
from extractors.clients.file_sets.tags import tag_columns, tagged
from extractors.clients.file_sets.unpacking import Member
from extractors.errors import ExtractionError
from extractors.parallel import ordered_map
from extractors.table.batch import Chunk
from extractors.table.flatten import to_batch
from extractors.table.options import TableOptions


class Piece(NamedTuple):
    shape: Shape
    part: Part
    """Where the rows begin."""
    chunk: Chunk


def pieces_of(members: Iterable[Member], options: TableOptions) -> Iterator[Piece]:
    """Small files are read on this thread, and joined and judged on others."""
    files = (
        (Part(number, member.file.key, member.name, member.tags, member.file.origin.options), member.content)
        for number, member in enumerate(members)
    )
    return _sorted(Gatherer().gather(files), options)


def _sorted(gathered: Iterable[Gathered], options: TableOptions, workers: int | None = None) -> Iterator[Piece]:
    groups: Iterator[tuple[type, Iterator[Any]]] = itertools.groupby(gathered, type)
    for kind, items in groups:
        if kind is Single:
            yield from (piece for single in items for piece in _alone(single, options))
        else:
            with closing(ordered_map(partial(_together, options=options), items, workers)) as results:
                yield from itertools.chain.from_iterable(results)


def _together(run: Neighbours, options: TableOptions) -> Iterable[Piece]:
    if piece := _joined(run, options):
        return [piece]
    if isinstance(run.likeness, Schema):  # left to the caller's thread, as they may not fit in memory together
        unread = zip(run.parts, (opened.data for opened in run.contents), strict=True)
        return _sorted(Gatherer(parses_each=True).gather(unread), options, workers=1)
    halves = run.halves() if len(run.parts) > 3 else []
    if any(joined := [_joined(half, options) for half in halves]):  # one odd file must not slow all its neighbours
        found = ([piece] if piece else _together(half, options) for half, piece in zip(halves, joined, strict=True))
        return [piece for pieces in found for piece in pieces]
    files = zip(run.parts, run.contents, strict=True)
    if isinstance(run.likeness, Header):
        pieces = _sorted(Gatherer(parses_each=True).gather(files), options, workers=1)
        return sorted(pieces, key=lambda piece: piece.part.number)
    return [piece for part, rows in files for piece in _alone(Single(part, [to_batch(rows)]), options)]


def _joined(run: Neighbours, options: TableOptions) -> Piece | None:
    """None unless it is certain that each of the files, alone, would be read just so."""
    names, first = [part.name for part in run.parts], run.parts[0]
    header = run.likeness if isinstance(run.likeness, Header) else None
    if len(names) == 1 and not header:
        return None
    with suppress(ExtractionError):
        if not (joined := join_text(header, names, run.contents) if header else join_batches(names, run.contents)):
            return None
        batch = joined.batch
        verdict = judge(first.name, [batch], options, is_whole=True)
        # Only a good time in each line shows that none of them is a units row.
        if verdict.holds_for_each_row and (verdict.reading.time.columns or not header):
            joined.lighten()
            batch.extras = tag_columns([part.tags for part in run.parts], joined.rows()) if first.tags else {}
            return Piece(Shape(first.family([batch]), verdict.reading), first, batch)
    return None


def _alone(single: Single, options: TableOptions) -> Iterator[Piece]:
    part, head, rest = single
    if head and head[-1].rows:
        verdict = judge(str(part), head, options, is_whole=rest is None)
        shape = Shape(part.family(head), verdict.reading, None if verdict.is_shareable else part.number)
    elif rest is not None:
        shape = Shape(part.family(head), Reading(), part.number)
    elif any(batch.rejects for batch in head):
        shape = Shape(Family(), Reading())
    else:
        return
    taken = (head.pop(0) for _ in range(len(head)))  # or they would stay in memory until the file ends
    for chunk in itertools.chain(taken, rest or ()):
        yield Piece(shape, part, partial(tagged, chunk, str(part), part.tags))

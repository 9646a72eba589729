"""SQLite's stored records to columns, by stepping through all the records of a block at once."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.clients.databases import values
from extractors.clients.databases.values import Wire
from extractors.sources.database.sqlite_pages import require, varints
from extractors.sources.database.sqlite_rows import PLAIN_DIGITS
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.batch import Batch, Column, Syntax, Written
from extractors.table.text import as_text

_NULL, _INTEGER, _REAL, _BLOB, _TEXT, _UNUSED = range(6)
_ZERO_CODE, _BLOB_CODE = 8, 12  # from there on, even codes are blobs and odd ones text, and they give the length
_KINDS = np.array([_NULL, *[_INTEGER] * 6, _REAL, _INTEGER, _INTEGER, _UNUSED, _UNUSED, _BLOB, _TEXT], np.uint8)
_SIZES = np.array([0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0, 0, 0])


class Stored(NamedTuple):
    place: int
    is_row_id: bool
    is_real: bool
    """Its whole numbers are stored as integers, but are floats."""
    has_default: bool


def decode(ids: Ints, records: pa.Array, wanted: Mapping[str, Stored]) -> Batch:
    wire, codes_at, header_ends, record_ends = _headers(records)
    ends = header_ends
    by_place = {stored.place: (name, stored) for name, stored in wanted.items()}
    columns: dict[str, Column] = {}
    for place in range(max(by_place) + 1):
        codes, after = varints(wire, codes_at)
        if not (present := codes_at < header_ends).all():  # a column that was added later
            codes, after = codes * present, np.where(present, after, codes_at)
        require(codes.min() >= 0)
        classes = codes if codes.max() < _BLOB_CODE else np.minimum(codes, _BLOB_CODE + (codes & 1))
        sizes = _SIZES[codes] if classes is codes else _SIZES[classes] + ((codes - classes) >> 1)
        codes_at, starts, ends = after, ends, ends + sizes
        require((ends <= record_ends).all())
        if place in by_place:
            name, stored = by_place[place]
            is_id, is_real = stored.is_row_id, stored.is_real
            columns[name] = arrays.from_numpy(ids) if is_id else _column(wire, classes, starts, ends, name, is_real)
    return Batch({name: columns[name] for name in wanted}, len(ids))


def all_reach(records: pa.Array, place: int) -> bool:
    """Whether each has a value, be it null, at this place."""
    wire, codes_at, header_ends, _ = _headers(records)
    for _place in range(place):
        codes_at = varints(wire, codes_at)[1]
        if (codes_at >= header_ends).any():
            return False
    return True


def _headers(records: pa.Array) -> tuple[Wire, Ints, Ints, Ints]:
    """Where each record's type codes start and end, and where it ends."""
    offsets, data = arrays.text_bytes(records)
    wire, edges = Wire(data.data), offsets.astype(np.int64)
    sizes, codes_at = varints(wire, edges[:-1])
    require(((sizes > 0) & (sizes <= np.diff(edges))).all())
    return wire, codes_at, edges[:-1] + sizes, edges[1:]


def _column(wire: Wire, classes: Ints, starts: Ints, ends: Ints, name: str, is_real: bool) -> Column:
    kinds = _KINDS[classes]
    lowest, highest = int(kinds.min()), int(kinds.max())
    require(highest != _UNUSED)
    masks = {kind: mask for kind in range(max(lowest, _INTEGER), highest + 1) if (mask := kinds == kind).any()}
    parts: dict[int, pa.Array] = {}
    if masks.keys() & {_INTEGER, _REAL}:
        words = wire.read(starts, ">i8").astype(np.int64)
        floats = words.view(np.float64)
        if (rows := masks.get(_INTEGER)) is not None:
            integers = np.where(classes >= _ZERO_CODE, classes - _ZERO_CODE, words >> ((starts - ends) * 8 & 63))
            if is_real or (_REAL in masks and np.abs(integers[rows].astype(np.float64)).max() < PLAIN_DIGITS):
                floats, masks[_REAL] = np.where(rows, integers, floats), rows | (kinds == _REAL)
            else:
                parts[_INTEGER] = arrays.from_numpy(integers, None if lowest == highest else rows)
        if (rows := masks.get(_REAL)) is not None:
            parts[_REAL] = arrays.from_numpy(floats, None if rows.all() else rows)
    for kind in masks.keys() & {_BLOB, _TEXT}:
        raw = arrays.nullify(wire.binary(starts, ends), ~masks[kind])
        parts[kind] = raw if kind == _BLOB else values.utf8(raw, name)
    if len(parts) > 1:
        return Written(pc.coalesce(*map(as_text, parts.values())), Syntax.PLAIN, kinds >= _BLOB)
    return Written(parts[_TEXT], quoted=True) if _TEXT in parts else next(iter(parts.values()), pa.nulls(len(kinds)))

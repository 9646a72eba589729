"""What one column of one batch shows about that column's type."""

import functools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.table import arrays, numbers
from extractors.table.batch import CELL_SYNTAXES, Column, ReadInPlace, Syntax, Written
from extractors.table.numbers import BOOLEAN, FRACTION, MARKED, MISSING, NOT_NUMBERS, QUOTED_NAN, TEXT, Numbers
from extractors.table.text import as_text, is_list

MIXED = pa.string()
"""The `native` type of a column that has none to keep."""

_GROUP_VALUES = 1 << 16


class Seen(NamedTuple):
    """A column's evidence, read with a decimal point and with a decimal comma."""

    point: int = 0
    comma: int = 0
    syntax: Syntax = Syntax.PLAIN
    native: pa.DataType | None = None
    """The type that `KEEP_TYPES` would keep, or that a column of nulls was declared with."""
    has_comma: bool = False

    def merge(self, other: "Seen") -> "Seen":
        if other == self:
            return self
        syntax = other.syntax if self.syntax is Syntax.PLAIN else self.syntax
        native = _common_type(self.native, other.native)
        comma = self.comma | other.comma
        if self.syntax is not other.syntax and (self._has_plain_points() or other._has_plain_points()):
            comma |= TEXT  # another file's decimal commas do not make thousands of this one's `1.234`
        return Seen(self.point | other.point, comma, syntax, native, self.has_comma or other.has_comma)

    def _has_plain_points(self) -> bool:
        return self.syntax is Syntax.COMMA_SEPARATED and bool(self.point & MARKED) and not self.has_comma


@dataclass(slots=True)
class Reading:
    """A column's evidence, and its values as numbers under either mark, so that nothing is parsed twice."""

    seen: Seen
    point: pa.Array | None = None
    comma: pa.Array | None = None
    native: pa.Array | None = None


def read_columns(columns: Mapping[str, Column], known: Mapping[str, Seen], keep_types: bool) -> dict[str, Reading]:
    grouped = _read_alike(columns, known) if len(columns) > arrays.NARROW_TABLE and not keep_types else {}
    return {
        name: grouped.get(name) or read_column(column, known.get(name, Seen()), keep_types)
        for name, column in columns.items()
    }


def read_column(column: Column, known: Seen, keep_types: bool = False) -> Reading:
    """`known` is the evidence so far; a reading that it has ruled out is not tried."""
    if isinstance(column, ReadInPlace):
        kind = column.kind
        point, comma = (TEXT if known.point & TEXT else kind.point), (TEXT if known.comma & TEXT else kind.comma)
        return Reading(_seen_in_place(kind.syntax, point, comma), column.point, column.comma)
    if not isinstance(column, Written):
        return _read_native(column)
    if column.text.null_count == len(column.text):
        return Reading(Seen())
    if column.syntax in CELL_SYNTAXES and column.quoted is False:
        return _read_cells(column, known)
    found = NOT_NUMBERS if known.point & TEXT else _read_marked_up(column)
    lists = _json_lists(column) if keep_types and found.seen & TEXT else None
    native = pa.bool_() if found.seen & BOOLEAN else MIXED if lists is None else lists.type
    return Reading(Seen(found.seen, found.seen, native=native), found.values, found.values, lists)


@functools.cache
def _seen_in_place(syntax: Syntax, point: int, comma: int) -> Seen:
    if syntax in CELL_SYNTAXES:
        return Seen(point, comma, syntax, MIXED, has_comma=bool(comma & FRACTION))
    return Seen(point, point, native=MIXED)


def _read_cells(column: Written, known: Seen) -> Reading:
    point = NOT_NUMBERS if known.point & TEXT else numbers.read_numbers(column.text, ".")
    if known.comma & TEXT:
        comma = NOT_NUMBERS
    elif point.seen & (MARKED | TEXT):
        comma = numbers.read_numbers(column.text, ",")
    else:
        comma = point
    has_comma = bool(comma.seen & MARKED and (arrays.text_bytes(column.text)[1] == ord(",")).any())
    return Reading(Seen(point.seen, comma.seen, column.syntax, MIXED, has_comma), point.values, comma.values)


def _read_marked_up(column: Written) -> Numbers:
    text, seen = column.text, 0
    if column.numbers:
        return column.numbers
    if column.quoted is not False:
        quoted = arrays.validity(text) & column.quoted
        words = pc.unique(arrays.keep(text, quoted)[:64])
        if _has_real_text(words) or _has_real_text(words := pc.unique(arrays.keep(text, quoted))):
            return NOT_NUMBERS
        if arrays.matches(words, numbers.NOT_FINITE).any():
            seen = QUOTED_NAN
    found = numbers.read_numbers(text, exact=column.syntax is Syntax.DECIMAL)
    if seen and found.values is not None and not (arrays.validity(text) & ~quoted).any():
        return Numbers(seen | found.seen & MISSING, found.values)
    if found.seen & TEXT and column.syntax is Syntax.JSON:
        truth = pc.index_in(text, value_set=arrays.strings(["false", "true"]))
        if truth.null_count == text.null_count:
            return Numbers(BOOLEAN, truth.cast(pa.int64()))
    return found


def _has_real_text(quoted_values: pa.Array) -> bool:
    words = numbers.without_missing(quoted_values)[0].drop_null()
    return not arrays.matches(words, numbers.NOT_FINITE).all()


def _json_lists(column: Written) -> pa.Array | None:
    present = arrays.validity(column.text)
    if column.syntax is not Syntax.JSON or np.any(present & column.quoted):
        return None
    try:
        lists = pa.array([value and json.loads(value) for value in column.text.to_pylist()])
    except (ValueError, TypeError, OverflowError):  # items of several types, which only JSON text can hold
        return None
    if "double" in str(lists.type) and arrays.matches(column.text, r".*[\[,:](?:true|false)[\],}].*").any():
        return None  # Arrow would have made numbers of them
    return lists if is_list(lists.type) and "struct<>" not in str(lists.type) else None


def _read_native(array: pa.Array) -> Reading:
    kind, found = array.type, NOT_NUMBERS
    if pa.types.is_null(kind):
        return Reading(Seen())
    if pa.types.is_integer(kind):
        values = array if kind.bit_width == 64 else array.cast(pa.int64())
        found, kind = Numbers(numbers.whole_evidence(values), values), pa.int64()
    elif pa.types.is_floating(kind):
        found, kind = Numbers(FRACTION, array if kind.bit_width == 64 else array.cast(pa.float64())), pa.float64()
    elif pa.types.is_boolean(kind):
        found = Numbers(BOOLEAN, array.cast(pa.int64()))
    elif pa.types.is_decimal(kind):
        exact = numbers.read_numbers(as_text(array), exact=True)
        found = Numbers(exact.seen | FRACTION, exact.values)
    seen = 0 if array.null_count == len(array) else found.seen
    return Reading(Seen(seen, seen, native=kind), found.values, found.values, array)


def _common_type(first: pa.DataType | None, second: pa.DataType | None) -> pa.DataType | None:
    if first is None or second is None or first == second:
        return second if first is None else first
    if not any(same(first) and same(second) for same in (is_list, pa.types.is_decimal, pa.types.is_timestamp)):
        return MIXED
    try:
        both = [pa.schema([("value", kind)]) for kind in (first, second)]
        return pa.unify_schemas(both, promote_options="permissive").field(0).type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return MIXED


def _read_alike(columns: Mapping[str, Column], known: Mapping[str, Seen]) -> dict[str, Reading]:
    """Reads the short columns of a wide table end to end, where that tells nothing new about any of them."""
    groups: dict[tuple[Seen, Syntax], list[tuple[str, pa.Array]]] = {}
    last_kind, members = None, []
    for name, column in columns.items():
        if type(column) is Written and column.quoted is False and not column.numbers and (seen := known.get(name)):
            if (kind := (seen, column.syntax)) != last_kind:  # comparing is much quicker than hashing
                last_kind, members = kind, groups.setdefault(kind, [])
            members.append((name, column.text))
    readings: dict[str, Reading] = {}
    for (seen, syntax), members in groups.items():
        rows = len(members[0][1])
        step = max(1, _GROUP_VALUES // max(rows, 1))
        for start in range(0, len(members), step):
            names, texts = zip(*members[start : start + step], strict=True)
            joined = read_column(Written(pa.concat_arrays(texts), syntax), seen)
            if seen.merge(joined.seen) == seen:
                readings.update(_split(joined, seen, names, rows))
    return readings


def _split(joined: Reading, seen: Seen, names: Iterable[str], rows: int) -> Iterable[tuple[str, Reading]]:
    for index, name in enumerate(names):
        point = None if joined.point is None else joined.point.slice(index * rows, rows)
        if joined.comma is joined.point:
            yield name, Reading(seen, point, point)
        else:
            yield name, Reading(seen, point, None if joined.comma is None else joined.comma.slice(index * rows, rows))

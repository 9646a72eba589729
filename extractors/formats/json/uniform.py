"""The fast path: objects that all have the keys of the first, in its order and spacing.

The text between the values is compared, and each value is checked to be one whole value, so the block is valid JSON.
"""

import functools
import re

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from extractors import limits
from extractors.formats.blocks import QUOTE, SPACE
from extractors.formats.json.fields import object_columns
from extractors.formats.json.members import compact_lists, unescaped
from extractors.formats.json.structure import BACKSLASH, COLON, OPEN_LIST, brackets, syntax_error
from extractors.formats.number_columns import likely_columns, number_columns
from extractors.formats.short_numbers import ShortNumbers, Values
from extractors.formats.spans import is_any
from extractors.formats.template import find_values, stands_at
from extractors.table import arrays, numbers
from extractors.table.arrays import Bytes, Ints
from extractors.table.batch import Column, ReadInPlace, Syntax, Written
from extractors.table.text import as_text

_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
_ITEM = f"(?:{_NUMBER}|true|false|null|NaN|-?Infinity)"
_BARE_VALUE = rf"{_ITEM}|\[\s*(?:{_ITEM}\s*(?:,\s*{_ITEM}\s*)*)?\]"
_STRING = rb'"(?:[^"\\]|\\.)*"'
_MEMBER = re.compile(rb'%b\s*:\s*(?:(%b|\[[^"\[\]{}]*\]|[^\s,"\[\]{}]+)|\{)' % (_STRING, _STRING))
_SEPARATOR = {False: re.compile(rb"[ \t\r]*\n[ \t\r\n]*"), True: re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")}
_NULL = b"null"
_FIRST_RECORD_BYTES = 1 << 16
_SHORT_RECORD_BYTES = 480
_LEAST_BYTES = 1 << 12


def uniform_columns(data: bytes, in_list: bool) -> tuple[dict[str, Column], int] | None:
    """The columns and the number of rows; None where the exact path must read the block."""
    if len(data) < _LEAST_BYTES or data[:1] != b"{":
        return None
    first = _first_record(data[:_SHORT_RECORD_BYTES]) or _first_record(data[:_FIRST_RECORD_BYTES])
    separator = _SEPARATOR[in_list].match(data, len(first))
    if (
        not first
        or not separator
        or syntax_error(first)
        or re.search(rb'\[[^\]]*["{\[]', re.sub(_STRING, b'""', first))
    ):
        return None
    holes = [member.span(1) for member in _MEMBER.finditer(first) if member[1]]
    edges = [0, *(edge for span in holes for edge in span), len(first)]
    literals = tuple(first[start:end] for start, end in zip(edges[0::2], edges[1::2], strict=True))
    records = data.count(literals[-1] + separator[0] + literals[0], 0, _LEAST_BYTES)
    is_likely = holes and all(data.count(literal, 0, _LEAST_BYTES) >= records for literal in literals)
    spans = find_values(data, literals, separator[0], _key_ends) if is_likely else None
    if spans is None:
        return None
    found: dict[int, Written | None] = {**_number_columns(data, *spans)}
    columns: dict[str, Column] = {}
    for column_name, hole in _holes_by_name(literals).items():
        if not (column := found.get(hole) or _column(data, *(np.ascontiguousarray(side[:, hole]) for side in spans))):
            return None
        columns[column_name] = column
    return columns, len(spans.starts)


def _number_columns(data: bytes, starts: Ints, ends: Ints) -> dict[int, ReadInPlace]:
    short, (count, width) = ShortNumbers(data, null=_NULL), starts.shape

    def read(holes: Ints, rows: slice = slice(None)) -> Values:
        """Record by record, which is quicker than column by column."""
        chosen, lengths = starts[rows].take(holes, axis=1), ends[rows].take(holes, axis=1)
        lengths -= chosen
        floats, kinds = short.read(chosen, lengths)
        return Values(np.ascontiguousarray(floats.T), np.ascontiguousarray(kinds.T))

    def cut(hole: int) -> pa.Array:
        is_null = np.frombuffer(data, np.uint8).take(starts[:, hole]) == _NULL[0]
        return arrays.nullify(arrays.slices(data, starts[:, hole], ends[:, hole]), is_null)

    return number_columns(read, cut, likely_columns(read, width, count), count, Syntax.JSON, ".")


def _key_ends(values: Bytes) -> Ints:
    """The quote or space before each key's colon. Keys are at least four bytes apart, so the search can go by words,
    which is twice as fast. Text that only looks like a key fails the checks that follow."""
    size = max(len(values) - 1, 0)
    is_end = np.empty(size + -size % 4, np.bool_)
    np.equal(values[1:], COLON, out=is_end[:size])
    is_end[:size] &= values[:-1] <= QUOTE
    is_end[size:] = False
    words = is_end.view("<u4")
    found = np.flatnonzero(words != 0)
    places: Ints = words.take(found) * np.uint32(0x00010203) >> 24  # the product's top byte is 0 to 3
    return 4 * found + places


def _first_record(head: bytes) -> bytes:
    """Nothing where it is longer, or too deep, which the exact path reports."""
    positions, depths = brackets(head)
    closed = positions[depths == 0]
    return head[: closed[0] + 1] if len(closed) and depths.max() <= limits.NESTING_DEPTH else b""


@functools.lru_cache(maxsize=16)
def _holes_by_name(literals: tuple[bytes, ...]) -> dict[str, int]:
    """The exact path names the columns, from a record in which each value is its own number."""
    numbered = b"".join(b"%b%d" % (literal, hole) for hole, literal in enumerate(literals[:-1])) + literals[-1]
    return {
        column_name: int(as_text(column)[0].as_py())
        for column_name, column in object_columns(numbered, "a record").items()
    }


def _column(data: bytes, starts: Ints, ends: Ints) -> Written | None:
    values = np.frombuffer(data, np.uint8)
    kinds, present = values.take(starts), None
    if (nulls := kinds == _NULL[0]).any():
        if (ends[nulls] - starts[nulls] != len(_NULL)).any() or not stands_at(data, _NULL, starts[nulls]):
            return None
        rows = np.flatnonzero(present := ~nulls)
        kinds, starts, ends = kinds.take(rows), starts.take(rows), ends.take(rows)
    if not len(kinds):
        return Written(pa.nulls(len(nulls), pa.string()), Syntax.JSON)
    if kinds[0] != QUOTE:
        column = _bare_values(arrays.slices(data, starts, ends), kinds)
    elif ((kinds == QUOTE) & (values.take(ends - 1) == QUOTE) & (ends - starts > 1)).all():
        column = _strings(arrays.slices(data, starts + 1, ends - 1))
    else:
        return None
    if column and present is not None:
        column.text = arrays.scatter(column.text, present, rows)
        column.quoted = present if column.quoted else False
        if column.numbers:
            column.numbers = column.numbers._replace(values=arrays.scatter(column.numbers.values, present, rows))
    return column


def _strings(text: pa.Array) -> Written | None:
    data = arrays.text_bytes(text)[1]
    if len(data) and data.min() < SPACE:
        return None
    try:
        is_plain = not is_any(data, bytes([QUOTE, BACKSLASH])).any()
        return Written(text if is_plain else unescaped(text), Syntax.JSON, quoted=True)
    except (ValueError, msgspec.DecodeError):
        return None


def _bare_values(text: pa.Array, first_bytes: Bytes) -> Written | None:
    offsets, data = arrays.text_bytes(text)
    if len(data) and ((first_bytes - ord("0") <= 9) | (first_bytes == ord("-"))).all():
        found = numbers.plain_numbers(text)
        if not found.seen & numbers.TEXT and (not found.seen & numbers.FRACTION or _are_json_floats(offsets, data)):
            return Written(text, Syntax.JSON, numbers=found)
    if not arrays.matches(pc.unique(text) if first_bytes[0] in b"tf" else text, _BARE_VALUE).all():
        return None
    is_list = first_bytes == OPEN_LIST
    return Written(compact_lists(text, is_list) if is_list.any() else text, Syntax.JSON)


def _are_json_floats(offsets: NDArray[np.int32], data: Bytes) -> bool:
    """JSON, unlike a float cast, wants a digit at the end, and on both sides of a point."""
    is_digit, is_point = data - ord("0") <= 9, data == ord(".")
    bare = (is_point[1:] > is_digit[:-1]).any() or (is_point[:-1] > is_digit[1:]).any()
    return bool(not bare and is_digit.take(offsets[1:] - 1).all())

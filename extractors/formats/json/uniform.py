"""The fast path: objects that all have the keys of the first, in its order and spacing, and no escapes."""

import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from extractors import limits
from extractors.formats.blocks import QUOTE, SPACE
from extractors.formats.json.fields import object_columns
from extractors.formats.json.members import compact_lists
from extractors.formats.json.structure import BACKSLASH, COLON, brackets, syntax_error
from extractors.formats.template import find_values
from extractors.table import arrays, numbers
from extractors.table.arrays import Bytes, Ints
from extractors.table.batch import Column, Syntax, Written
from extractors.table.text import as_text

_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
_ITEM = f"(?:{_NUMBER}|true|false|null|NaN|-?Infinity)"
_BARE_VALUE = rf"{_ITEM}|\[\s*(?:{_ITEM}\s*(?:,\s*{_ITEM}\s*)*)?\]"
_MEMBER = re.compile(rb'"[^"]*"\s*:\s*(?:"([^"]*)"|(\[[^"\[\]{}]*\]|[^\s,"\[\]{}]+)|\{)')
_SEPARATOR = {False: re.compile(rb"[ \t\r]*\n[ \t\r\n]*"), True: re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")}
_FIRST_RECORD_BYTES = 1 << 16
_SHORT_RECORD_BYTES = 480
_LEAST_BYTES = 1 << 12


def uniform_columns(data: bytes, in_list: bool) -> tuple[dict[str, Column], int] | None:
    """The columns and the number of rows; None where the exact path must read the block."""
    if len(data) < _LEAST_BYTES or BACKSLASH in data or data[:1] != b"{":
        return None
    first = _first_record(data[:_SHORT_RECORD_BYTES]) or _first_record(data[:_FIRST_RECORD_BYTES])
    separator = _SEPARATOR[in_list].match(data, len(first))
    if (
        not first
        or not separator
        or syntax_error(first)
        or re.search(rb'\[[^\]]*["{\[]', re.sub(rb'"[^"]*"', b'""', first))
    ):
        return None
    holes = [
        (member.span(member.lastindex), member.lastindex == 1) for member in _MEMBER.finditer(first) if member.lastindex
    ]
    edges = [0, *(edge for span, _ in holes for edge in span), len(first)]
    literals = tuple(first[start:end] for start, end in zip(edges[0::2], edges[1::2], strict=True))
    records = data.count(literals[-1] + separator[0] + literals[0], 0, _LEAST_BYTES)
    is_likely = holes and all(data.count(literal, 0, _LEAST_BYTES) >= records for literal in literals)
    spans = find_values(data, literals, separator[0], _key_ends) if is_likely else None
    if spans is None:
        return None
    columns: dict[str, Column] = {}
    for column_name, hole in _holes_by_name(literals).items():
        column = _column(arrays.slices(data, *spans[hole]), quoted=holes[hole][1])
        if column is None:
            return None
        columns[column_name] = column
    return columns, len(spans[0][0])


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
    return 4 * found + (words.take(found) * np.uint32(0x00010203) >> 24)  # the product's top byte is 0 to 3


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
        for column_name, column in object_columns(numbered, "a record")[0].items()
    }


def _column(text: pa.Array, quoted: bool) -> Written | None:
    offsets, data = arrays.text_bytes(text)
    if quoted:
        return (
            None
            if len(data) and (data.min() < SPACE or (data == QUOTE).any())
            else Written(text, Syntax.JSON, quoted=True)
        )
    if not len(data):
        return None
    if data.max() > ord("9"):
        text = arrays.nullify(text, arrays.to_mask(pc.equal(text, arrays.text_scalar("null"))))
        offsets, data = arrays.text_bytes(text)
    if len(data) and data.min() >= ord("-") and data.max() <= ord("9"):
        found = numbers.plain_numbers(text)
        if found.seen & numbers.TEXT or (found.seen & numbers.FRACTION and _has_bare_point(offsets, data)):
            return None
        return Written(text, Syntax.JSON, numbers=found)
    if not arrays.matches(
        pc.unique(text.drop_null()) if data[:1].tobytes() in b"tf" else text.drop_null(), _BARE_VALUE
    ).all():
        return None
    is_list = (
        arrays.validity(text) & (data.take(offsets[:-1], mode="clip") == ord("["))
        if len(data)
        else np.zeros(0, np.bool_)
    )
    return Written(compact_lists(text, is_list) if is_list.any() else text, Syntax.JSON)


def _has_bare_point(offsets: NDArray[np.int32], data: Bytes) -> bool:
    """JSON, unlike a float cast, wants a digit on both sides of a point. `data` holds digits, points and signs."""
    points = np.concatenate([[False], data == ord("."), [False]])
    beside_point = points[1:] | points[:-1]  # of each gap between two bytes
    return bool(beside_point.take(offsets).any() or (points[2:] & (data == ord("-"))).any())

"""Checking a version 5 variable's layout. SciPy trusts it, and crashes the process where it is damaged."""

import math
import struct
from collections.abc import Iterator

from extractors import limits

_MATRIX = 14
_VALUES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _CHAR, _SPARSE, FUNCTION, OPAQUE = 1, 2, 3, 4, 5, 16, 17
COMPLEX = 0x800

_Part = tuple[int, memoryview]


def check(variable: memoryview, order: str) -> None:
    """Raises `ValueError` unless each array holds the parts that its class and shape call for."""
    kind, body = next(_parts(variable, order))
    _require(kind == _MATRIX)
    _check_array(body, order, 0)


def _check_array(body: memoryview, order: str, depth: int) -> None:
    if not body:
        return
    parts = list(_parts(body, order))
    _require(depth <= 3 * limits.NESTING_DEPTH and len(parts) >= 3 and len(parts[0][1]) == 8)
    (flags,) = struct.unpack_from(f"{order}I", parts[0][1])
    kind = flags & 0xFF
    count = math.prod(struct.unpack_from(f"{order}{len(parts[1][1]) // 4}I", parts[1][1]))
    values, arrays = 4 + bool(flags & COMPLEX), 0
    if kind in (_STRUCT, _OBJECT):
        values = 5 + (kind == _OBJECT)
        (name_bytes,) = struct.unpack(f"{order}I", parts[values - 2][1])
        arrays = count * (len(parts[values - 1][1]) // max(name_bytes, 1))
    elif kind in (_CELL, FUNCTION, OPAQUE):
        values, arrays = 3 + (kind == OPAQUE), count if kind == _CELL else 1
    elif kind == _SPARSE:
        values += 2
    _require(len(parts) == values + arrays and all(part in _VALUES for part, _ in parts[:values]))
    # An array with no stored values, such as blank text or a struct with no fields, is still made at full size.
    _require(kind in (_SPARSE, OPAQUE) or count <= max(len(body), limits.MIB))
    _require(kind == OPAQUE or len(parts[1][1]) >= 4)
    for part, inner in parts[values:]:
        _require(part == _MATRIX)
        _check_array(inner, order, depth + 1)


def _parts(data: memoryview, order: str) -> Iterator[_Part]:
    position = 0
    while position < len(data):
        kind, size = struct.unpack_from(f"{order}II", data, position)
        start, position = position + 8, position + 8 + size + -size % 8
        if kind >> 16:  # up to four bytes share their tag's place
            kind, size, start, position = kind & 0xFFFF, kind >> 16, start - 4, start
        _require(start + size <= min(position, len(data)))
        yield kind, data[start : start + size]


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("the parts of a variable do not fit together")

"""From the evidence of all values to each column's type, and from a column to an array of that type."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.errors import AmbiguousInput, listed
from extractors.table import arrays, numbers
from extractors.table.arrays import Mask
from extractors.table.batch import CELL_SYNTAXES, Column, Syntax, Written
from extractors.table.evidence import MIXED, Reading, Seen, read_column
from extractors.table.numbers import (
    BOOLEAN,
    FRACTION,
    MARKED,
    MISSING,
    NEGATIVE,
    NUMBER,
    OVERSIZE,
    QUOTED_NAN,
    ROUNDS,
    TEXT,
    UNSIGNED,
)
from extractors.table.text import as_text

TYPES = {"int64": pa.int64(), "uint64": pa.uint64(), "float64": pa.float64(), "text": pa.string()}
_INT, _UINT, _FLOAT, _TEXT = TYPES.values()


class ColumnType(NamedTuple):
    arrow: pa.DataType
    mark: str = "."
    split: bool = False
    """A stream's number column in which text has turned up; that text goes to `NAME_text`."""


class TypeRules(NamedTuple):
    decimal_mark: str | None
    keep_types: bool
    stream: bool
    remembered: Mapping[str, str]
    """Each column's type in earlier parts and runs."""


def decide_types(evidence: Mapping[str, Seen], rules: TypeRules) -> dict[str, ColumnType]:
    marks = _Marks(evidence, rules.decimal_mark)
    return {name: _decide(seen, marks.of(seen), rules, rules.remembered.get(name)) for name, seen in evidence.items()}


def require_plain_marks(evidence: Mapping[str, Seen], rules: TypeRules) -> None:
    marks = _Marks(evidence, rules.decimal_mark)
    if open_columns := [name for name, seen in evidence.items() if marks.of(seen) is None]:
        raise AmbiguousInput(
            f"In {listed(open_columns)}, every mark is followed by three digits, as in 1,234, so it may be a decimal "
            "mark or may group thousands. Set DECIMAL_MARK to '.' or ','."
        )


def convert(column: Column, reading: Reading, target: ColumnType) -> pa.Array:
    """`target` was decided from evidence that includes `reading`."""
    if target.arrow == _TEXT:
        return as_text(column)
    values = reading.comma if target.mark == "," else reading.point
    if reading.native is not None and target.arrow not in (_INT, _UINT, _FLOAT):
        return reading.native.cast(target.arrow)
    if values is None:
        return pa.nulls(len(as_text(column)), target.arrow)
    return values if values.type == target.arrow else values.cast(target.arrow, safe=False)


def split_off_text(column: Column, target: ColumnType) -> tuple[pa.Array, pa.Array]:
    """The values that fit a stream's number column, and the others as text."""
    text = as_text(column)
    fitting, misfits = fit(column, target.arrow, target.mark, pinned=False)
    return fitting, arrays.nullify(text, ~misfits)


def fit(column: Column, target: pa.DataType, mark: str, pinned: bool = True) -> tuple[pa.Array, Mask]:
    """A column as the given type, and which values do not fit it. Pinning a type permits padding and rounding."""
    if target == _TEXT:
        return (text := as_text(column)), np.zeros(len(text), np.bool_)
    reading = read_column(column, Seen())
    flags, values = (reading.seen.comma, reading.comma) if mark == "," else (reading.seen.point, reading.point)
    if values is not None and _holds(target, flags & ~ROUNDS if pinned else flags):
        return values.cast(target, safe=False), np.zeros(len(values), np.bool_)
    text = numbers.without_missing(as_text(column))[0]
    is_cell = isinstance(column, Written) and column.syntax in CELL_SYNTAXES
    spelled = arrays.nullify(text, ~arrays.matches(text, numbers.spelling(mark) if is_cell else numbers.PLAIN_NUMBER))
    plain = numbers.plain_spelling(spelled, mark)[0] if is_cell else spelled
    distinct = pc.dictionary_encode(plain)
    fitted = [_fit_one(value, target, pinned) for value in distinct.dictionary.to_pylist()]
    values = arrays.strings(fitted).cast(target).take(distinct.indices)
    return values, arrays.validity(text) & ~arrays.validity(values)


def number_like(column: Column) -> Column:
    """The cells of a pinned column that could be numbers, unpadded, so that they show which decimal mark it uses."""
    if not isinstance(column, Written) or column.syntax not in CELL_SYNTAXES:
        return pa.nulls(len(column.text if isinstance(column, Written) else column))
    seen = read_column(column, Seen()).seen
    if not seen.point & seen.comma & TEXT:
        return column
    text = arrays.nullify(column.text, ~arrays.matches(column.text, f"{numbers.spelling('.')}|{numbers.spelling(',')}"))
    return Written(pc.replace_substring_regex(text, r"^[+-]?0+([0-9])", r"\1"), column.syntax)


def _fit_one(text: str, target: pa.DataType, pinned: bool) -> str | None:
    digits = text.lstrip("+-")
    if not pinned and digits[:1] == "0" and digits[1:2].isdigit():
        return None
    try:
        value = Decimal(text)
    except InvalidOperation:  # an exponent of twenty digits
        return None
    if target == _FLOAT:
        nearest = float(value)
        out_of_range = value.is_finite() and (abs(nearest) == float("inf") or (nearest == 0 and value != 0))
        return None if out_of_range or (not pinned and digits.isdigit() and nearest != value) else text
    low, high = (0, 2**64) if target == _UINT else (-(2**63), 2**63)
    return str(int(value)) if value.is_finite() and low <= value < high and value == int(value) else None


def _holds(target: pa.DataType, flags: int) -> bool:
    if flags & TEXT or (flags & BOOLEAN and flags & NUMBER):
        return False
    if target == _FLOAT:
        return not flags & ROUNDS
    return not flags & (FRACTION | QUOTED_NAN | OVERSIZE | (NEGATIVE if target == _UINT else UNSIGNED))


def _decide(seen: Seen, mark: str | None, rules: TypeRules, remembered: str | None) -> ColumnType:
    mark = mark or "."
    flags = seen.comma if mark == "," else seen.point
    if rules.keep_types and seen.native not in (None, MIXED, _INT, _FLOAT):
        return ColumnType(seen.native)
    if remembered:
        if remembered == "text" or _holds(TYPES[remembered], flags):
            return ColumnType(TYPES[remembered], mark)
        if rules.stream:
            return ColumnType(TYPES[remembered], mark, split=True)
    if not flags:
        return ColumnType(_type_of_nulls(seen.native))
    if not flags & ~(MISSING | QUOTED_NAN) or flags & (BOOLEAN | MISSING) == BOOLEAN | MISSING:
        return ColumnType(_TEXT)
    if flags & FRACTION or flags & QUOTED_NAN:
        preferred = [_FLOAT]
    else:
        preferred = [_FLOAT, _INT, _UINT] if rules.stream and flags & NUMBER else [_INT, _UINT]
    return next((ColumnType(kind, mark) for kind in preferred if _holds(kind, flags)), ColumnType(_TEXT))


def _type_of_nulls(declared: pa.DataType | None) -> pa.DataType:
    if declared in (_INT, pa.bool_()):
        return _INT
    return _FLOAT if declared is not None and (declared == _FLOAT or pa.types.is_decimal(declared)) else _TEXT


class _Marks:
    """Which decimal mark each column of cells uses. A column that fits both follows the rest of its table."""

    def __init__(self, evidence: Mapping[str, Seen], given: str | None) -> None:
        self._given = given
        self._point_proven = any(self._only(seen) == "." for seen in evidence.values())
        self._comma_proven = any(self._only(seen) == "," and self.of(seen) == "," for seen in evidence.values())

    @staticmethod
    def _only(seen: Seen) -> str | None:
        if seen.point & MARKED and not seen.point & TEXT and seen.comma & TEXT:
            return "."
        return "," if seen.comma & MARKED and not seen.comma & TEXT and seen.point & TEXT else None

    def of(self, seen: Seen) -> str | None:
        """None where nothing decides."""
        only = self._only(seen)
        if not only and (seen.point & TEXT or not seen.point & MARKED):
            return "."
        if self._given:
            return self._given
        if only == "," and self._point_proven and seen.syntax is not Syntax.SEMICOLON_SEPARATED:
            return "."  # beside decimal points, "1,2" is a list and stays text
        if only:
            return only
        if self._point_proven != self._comma_proven:
            doubtful = self._comma_proven and not seen.has_comma and seen.syntax is Syntax.COMMA_SEPARATED
            return None if doubtful else "." if self._point_proven else ","
        if self._point_proven:
            return None
        return "." if not seen.has_comma else "," if seen.syntax is Syntax.SEMICOLON_SEPARATED else None

"""Reading numbers from text without changing any, and noting what kinds of value a column holds."""

import functools
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.table import arrays
from extractors.table.arrays import Mask

# What a column has held. Bits, so that the evidence of all its batches is their union.
WHOLE = 1 << 0
FRACTION = 1 << 1
NEGATIVE = 1 << 2
UNSIGNED = 1 << 3  # a whole number that only uint64 holds
OVERSIZE = 1 << 4  # a whole number that no integer type holds
ROUNDS = 1 << 5  # an exact value that float64 would change
MISSING = 1 << 6  # a word for "no value", which is text unless there are numbers too
QUOTED_NAN = 1 << 7  # likewise, but among numbers it is a float
BOOLEAN = 1 << 8
TEXT = 1 << 9
MARKED = 1 << 10  # a value with a decimal or grouping mark
NUMBER = WHOLE | FRACTION

MISSING_WORDS = ("", "N/A", "n/a", "#N/A", "NA", "null", "NULL", "Null")
NOT_FINITE = r"[+-]?(?i:nan|inf|infinity)"
FINITE = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
PLAIN_NUMBER = f"{FINITE}|{NOT_FINITE}"

_IP_ADDRESS = r"(?:(?:1?[0-9]{1,2}|2[0-4][0-9]|25[0-5])\.)(?:(?:1[0-9]{2}|2[0-4][0-9]|25[0-5])\.?){3}"
_SPACES = " \u00a0\u202f'’"
_TRUE_MINUS = "\u2212"  # Nordic locales write it
_GROUPS = {".": "," + _SPACES, ",": "." + _SPACES}
_EXACT_FLOATS = 2.0**53
_ZERO, _NINE, _MINUS, _PLUS, _POINT, _COMMA = b"09-+.,"
_LONGEST_MISSING_WORD = max(map(len, MISSING_WORDS))
_PROBED_VALUES = 4
_PHONE_DIGITS = 10


class Numbers(NamedTuple):
    seen: int
    values: pa.Array | None = None
    """Int64, uint64 or float64; absent where `seen` rules numbers out."""


NOT_NUMBERS = Numbers(TEXT)


def spelling(mark: str) -> str:
    """A regular expression for a number in a cell, with this decimal mark and optional grouping."""
    point = re.escape(mark)
    grouped = "|".join(f"(?:{re.escape(group) if group == '.' else group}[0-9]{{3}})+" for group in _GROUPS[mark])
    plain = PLAIN_NUMBER.replace(r"\.", point)
    either = f"{plain}|[+-]?[1-9][0-9]{{0,2}}(?:{grouped})(?:{point}[0-9]*)?"
    return either.replace("[+-]", f"[{_TRUE_MINUS}+-]")


def proven_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some of these cells are numbers with it alone, and none with the other alone."""
    patterns = {mark: re.compile(spelling(mark)) for mark in _GROUPS}
    fits = {"".join(mark for mark, pattern in patterns.items() if pattern.fullmatch(cell)) for cell in cells}
    proven = fits & patterns.keys()
    return proven.pop() if len(proven) == 1 else None


def ungrouped(text: pa.Array, mark: str) -> pa.Array:
    """Cells without the marks that group their digits. Those that are no numbers with this decimal mark stay."""
    if ord(_GROUPS[mark][0]).to_bytes() not in arrays.text_bytes(text)[1].tobytes():
        return text
    plain = pc.replace_substring(text, _GROUPS[mark][0], "")
    return pc.if_else(arrays.from_numpy(arrays.matches(text, spelling(mark))), plain, text)


def is_finite(text: str) -> bool:
    return re.fullmatch(FINITE, text) is not None


def read_numbers(text: pa.Array, mark: str | None = None, exact: bool = False) -> Numbers:
    """Reads plain numbers or, given their decimal mark, cells. `exact` asks that fractions survive as floats too."""
    if text.null_count == len(text):
        return Numbers(0, pa.nulls(len(text), pa.int64()))
    if not _may_be_numbers(text, mark):
        return NOT_NUMBERS
    if 2 * text.null_count > len(text):  # a sparse column is read without its gaps
        dense = read_numbers(arrays.without_nulls(text), mark, exact)
        return (
            dense if dense.values is None else Numbers(dense.seen, arrays.scatter(dense.values, arrays.validity(text)))
        )
    text = arrays.without_hidden_bytes(text)
    data = arrays.text_bytes(text)[1]
    seen = 0
    if not len(data) or data.max() > _NINE:
        text, missing = without_missing(text)
        seen = MISSING if missing else 0
        if text.null_count == len(text):
            return Numbers(seen, pa.nulls(len(text), pa.int64()))
    plain = text
    if mark:
        plain, marked = plain_spelling(text, mark)
        seen |= MARKED if marked else 0
    numbers = NOT_NUMBERS if plain is None else plain_numbers(plain, exact)
    return numbers if numbers.seen & TEXT else Numbers(numbers.seen | seen, numbers.values)


def without_missing(text: pa.Array) -> tuple[pa.Array, bool]:
    missing = np.diff(arrays.text_bytes(text)[0]) <= _LONGEST_MISSING_WORD
    missing[missing] = arrays.to_mask(pc.is_in(arrays.keep(text, missing), value_set=_missing_words()))
    return arrays.nullify(text, missing), bool(missing.any())


def plain_spelling(text: pa.Array, mark: str) -> tuple[pa.Array | None, bool]:
    """Cells with a decimal point and no grouping, or None if they are not spelled with this mark; and whether
    the choice of mark mattered."""
    data = arrays.text_bytes(text)[1]
    if not len(data):
        return text, False
    lowest = data.min()
    commas = data == _COMMA if lowest <= _COMMA else None
    has_comma = commas is not None and bool(commas.any())
    has_point = lowest <= _POINT and bool((data == _POINT).any())
    if (has_comma if mark == "." else has_point) or lowest < _PLUS or data.max() > 127:
        if not arrays.matches(text, spelling(mark))[arrays.validity(text)].all():
            return None, False
        if mark == "," and has_point and arrays.matches(text, _IP_ADDRESS).any():
            return None, False
        text = pc.replace_substring(pc.replace_substring_regex(text, f"[{_GROUPS[mark]}]", ""), ",", ".")
        text = pc.replace_substring(text, _TRUE_MINUS, "-")
    elif commas is not None and has_comma:
        text = arrays.with_bytes(text, data + commas.view(np.uint8) * np.uint8(2))  # "," plus two is "."
    return text, has_comma or has_point


def is_code(text: pa.Array) -> bool:
    """Whether any value, all being numbers by their look, is zero-padded or is a telephone number."""
    offsets, data = arrays.text_bytes(text)
    rows = np.flatnonzero(data.take(offsets[:-1], mode="clip") <= _ZERO)
    if not len(rows):
        return False
    starts, ends = offsets[rows], offsets[rows + 1]
    first = data.take(starts, mode="clip")
    digits = starts + ((first == _MINUS) | (first == _PLUS))
    second = data.take(digits + 1, mode="clip") - _ZERO
    if ((data.take(digits, mode="clip") == _ZERO) & (second <= 9) & (digits + 1 < ends)).any():
        return True
    long_signed = rows[(first == _PLUS) & (ends - digits >= _PHONE_DIGITS)]
    return bool(len(long_signed) and arrays.matches(text.take(arrays.from_numpy(long_signed)), r"\+[0-9]+").any())


def whole_evidence(values: pa.Array) -> int:
    """The evidence of an int64 or uint64 array."""
    if values.null_count == len(values):
        return 0
    present = arrays.to_numpy(values.drop_null() if values.null_count else values, values.type.to_pandas_dtype())
    low, high = int(present.min()), int(present.max())
    seen = WHOLE | (NEGATIVE if low < 0 else 0) | (UNSIGNED if high >= 2**63 else 0)
    if max(-low, high) > 2**53:
        magnitudes = np.abs(present).view(np.uint64)
        lowest_bits = np.maximum(magnitudes & (~magnitudes + np.uint64(1)), np.uint64(1))
        if ((magnitudes // lowest_bits) >> np.uint64(53)).any():  # more significant bits than a float has
            seen |= ROUNDS
    return seen


@functools.cache
def _missing_words() -> pa.Array:
    return arrays.strings(MISSING_WORDS)


@functools.cache
def _probe_pattern(mark: str | None) -> re.Pattern[str]:
    return re.compile("|".join([spelling(mark) if mark else PLAIN_NUMBER, *map(re.escape, MISSING_WORDS)]))


def _may_be_numbers(text: pa.Array, mark: str | None) -> bool:
    # A failing cast costs far more than a successful one, so plain text is turned away here.
    pattern = _probe_pattern(mark)
    return all(value is None or pattern.fullmatch(value) for value in text[:_PROBED_VALUES].to_pylist())


def plain_numbers(text: pa.Array, exact: bool = False) -> Numbers:
    """For text that holds no word for a missing value, and no bytes under its nulls."""
    data = arrays.text_bytes(text)[1]
    if not len(data) or is_code(text):
        return NOT_NUMBERS
    has_letters = data.max() > _NINE
    if not has_letters and not (data == _POINT).any():
        signless = pc.replace_substring_regex(text, r"^\+([0-9])", r"\1") if data.min() == _PLUS else text
        for whole_type in (pa.int64(), pa.uint64()):
            if (values := _cast(signless, whole_type)) is not None:
                return Numbers(whole_evidence(values), values)
        seen = WHOLE | OVERSIZE
    else:
        seen = FRACTION
    values = _cast(text, pa.float64())
    if values is None:
        return NOT_NUMBERS
    floats, present = arrays.to_numpy(values, np.float64), arrays.validity(values)
    if not np.abs(floats).max() < _EXACT_FLOATS:
        if not _all_match(text, present & ~np.isfinite(floats), NOT_FINITE):
            return NOT_NUMBERS  # such as 1e999, which is no infinity
        large = arrays.keep(text, present & np.isfinite(floats) & (np.abs(floats) >= _EXACT_FLOATS))
        if _any_whole_rounds(large):
            seen |= ROUNDS
    if has_letters and not _all_match(text, present & (floats == 0), r"[+-]?[0.]+(?:[eE].*)?"):
        return NOT_NUMBERS  # such as 1e-999, which is no zero
    if exact and not _survive_round_trip(text):
        seen |= ROUNDS
    return Numbers(seen, values)


def _cast(text: pa.Array, target: pa.DataType) -> pa.Array | None:
    try:
        return pc.cast(text, target)
    except pa.ArrowInvalid:
        return None


def _all_match(text: pa.Array, rows: Mask, pattern: str) -> bool:
    return not rows.any() or bool(arrays.matches(pc.unique(arrays.keep(text, rows)), pattern).all())


def _any_whole_rounds(large: pa.Array) -> bool:
    for value in arrays.keep(large, arrays.matches(large, r"[+-]?[0-9]+(?:\.0*)?")):
        written = value.as_py()
        exact, nearest = Decimal(written), float(written)
        # With a point, the digits may be how a program printed that very float.
        if exact != Decimal(nearest) and not ("." in written and exact == Decimal(repr(nearest))):
            return True
    return False


def _survive_round_trip(text: pa.Array) -> bool:
    """Any fifteen significant digits do. Longer values must have the digits with which their floats print."""
    long = arrays.keep(text, np.diff(arrays.text_bytes(text)[0]) > 16).drop_null()
    return not len(long) or bool(_significant(long).equals(_significant(long.cast(pa.float64()).cast(pa.string()))))


def _significant(text: pa.Array) -> pa.Array:
    if (arrays.text_bytes(text)[1] > _NINE).any():
        text = pc.replace_substring_regex(text, "[eE].*", "")
    return pc.ascii_trim(pc.replace_substring(text, ".", ""), "+-0")

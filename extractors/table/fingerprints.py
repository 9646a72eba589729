"""What makes a row the same row in another run, in which its table may be wider and its columns of other types.

State files hold these, so the recipe must never change.
"""

import hashlib
import math
import re
from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa

from extractors.table import numbers
from extractors.table.text import as_text

_WORDS: dict[str, int | None] = {**dict.fromkeys(numbers.MISSING_WORDS), "false": 0, "true": 1}
_NUMBER = re.compile(rf"(?![+-]?0[0-9])(?:(?P<whole>[+-]?[0-9]{{1,400}})(?:\.0*)?|{numbers.PLAIN_NUMBER})")
_FLOAT_DIGITS = 17


def fingerprints(columns: Mapping[str, pa.Array], rows: int, once_numbers: Collection[str]) -> Iterator[str]:
    """Nulls and the order of columns do not count. Nor, in `once_numbers`, does the spelling of a number."""
    names = sorted(columns)
    for _, *cells in zip(range(rows), *(_cells(columns[name], name in once_numbers) for name in names), strict=True):
        text = "\0".join(f"{name}\0{cell}" for name, cell in zip(names, cells, strict=True) if cell is not None)
        yield hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def number_columns(columns: Mapping[str, pa.Array]) -> set[str]:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return {
        name
        for name, column in columns.items()
        if column.null_count < len(column) and any(is_kind(column.type) for is_kind in kinds)
    }


def _cells(column: pa.Array, once_numbers: bool) -> list[object]:
    if pa.types.is_floating(column.type):
        return [None if value is None else _whole(value) for value in column.to_pylist()]
    texts = as_text(column).to_pylist()
    return list(map(_as_number, texts) if once_numbers and not pa.types.is_integer(column.type) else texts)


def _whole(value: float) -> float:
    return int(value) if value.is_integer() else value


def _as_number(text: str | None) -> object:
    """As a column of numbers held it. What none could have held stays as it is."""
    if text is None or not (found := _NUMBER.fullmatch(text)):
        return _WORDS.get(text or "", text)
    if found["whole"]:
        return int(found["whole"])
    value = float(text)
    if not numbers.is_finite(text):
        return value
    digits = len(re.sub(r"[eE].*|\D", "", text).strip("0"))
    return _whole(value) if digits <= _FLOAT_DIGITS and math.isfinite(value) and (value or not digits) else text

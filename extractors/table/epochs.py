"""Times written as numbers, scaled to nanoseconds digit for digit."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa

from extractors.table import arrays, numbers
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Column, Written
from extractors.table.datetimes import DAY, SECOND
from extractors.table.float_times import scale_floats
from extractors.table.shapes import by_shape, number_at
from extractors.table.text import as_text

UNITS = {"seconds": SECOND, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
_LONG_UNITS = {"minutes": 60 * SECOND, "hours": 3600 * SECOND, "days": DAY}
EXCEL_ZERO = {"excel_1900": -25_569 * DAY, "excel_1904": -24_107 * DAY}
NUMERIC_FORMATS = {
    **{f"{base}_{unit}": scale for base in ("epoch", "relative") for unit, scale in UNITS.items()},
    **{f"relative_{unit}": scale for unit, scale in _LONG_UNITS.items()},
    **dict.fromkeys(EXCEL_ZERO, DAY),
}
"""Each numeric `TIMESTAMP_FORMAT`, and the nanoseconds in its unit."""

PLAUSIBLE = range(7_305 * DAY, 47_482 * DAY)
"""1990 to 2100: the times that a bare number is taken for. No number falls in it under two units."""

_LIMIT = 2**63 - 1
_SHAPE = re.compile(r"(?P<sign>[+-]?)(?P<whole>0{0,18})(?:[.,](?P<fraction>0*))?")
_ANY_NUMBER = re.compile(numbers.FINITE.replace(r"\.", "[.,]"))
_CLOCK_SPAN = re.compile(r"(?:(?P<H>0{1,6}):)?(?P<M>00?):(?P<S>00)(?:[.,](?P<f>0{1,9}))?")


def is_number(text: str) -> bool:
    return _ANY_NUMBER.fullmatch(text) is not None and len(text) < 60


def to_decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", "."))


def scale_numbers(column: Column, scale: int) -> tuple[Ints, Mask]:
    """Each value times `scale`, to the nearest whole number, and which are numbers that fit int64."""
    if not isinstance(column, Written) and pa.types.is_signed_integer(column.type):
        values = arrays.to_numpy(column.cast(pa.int64()))
        return values * scale, arrays.validity(column) & (values <= _LIMIT // scale) & (values >= -(_LIMIT // scale))
    if not isinstance(column, Written) and column.type in (pa.float32(), pa.float64()):
        counted, valid = scale_floats(arrays.to_numpy(column, f"f{column.type.byte_width}"), scale)
        return counted, valid & arrays.validity(column)
    if not isinstance(column, Written) and pa.types.is_unsigned_integer(column.type):
        signed = column.cast(pa.int64(), safe=False)
        counted, valid = scale_numbers(signed, scale)
        return counted, valid & (arrays.to_numpy(signed) >= 0)
    text = as_text(column)
    data = arrays.text_bytes(text)[1]
    if len(data) and data.min() >= ord("0") and data.max() <= ord("9"):
        try:
            return scale_numbers(text.cast(pa.int64()), scale)
        except pa.ArrowInvalid:
            pass  # too large, or empty: found row by row below
    result, valid = np.zeros(len(text), np.int64), np.zeros(len(text), np.bool_)
    for shape, rows, digits in by_shape(text):
        if "0" in shape and (found := _SHAPE.fullmatch(shape)):
            whole = number_at(digits, *found.span("whole"))
            start, end = found.span("fraction")
            end = min(end, start + 15)
            # Fifteen digits are exact in a float, and the product is far below a nanosecond off.
            fraction = np.rint(number_at(digits, start, end) * (scale / 10 ** (end - start))).astype(np.int64)
            result[rows] = (whole * scale + fraction) * (-1 if found["sign"] == "-" else 1)
            valid[rows] = whole < _LIMIT // scale
        elif found := _CLOCK_SPAN.fullmatch(shape):
            hours, minutes, seconds, fraction = (number_at(digits, *found.span(name)) for name in "HMSf")
            result[rows] = (hours * 3600 + minutes * 60 + seconds) * SECOND + fraction * 10 ** (
                9 - len(found["f"] or "")
            )
            valid[rows] = (minutes < 60) & (seconds < 60) & (scale == SECOND)
        elif is_number(shape) and not re.search("[eE][+-]?0000", shape):
            indexes = np.arange(len(text))[rows]
            scaled = [round(to_decimal(value) * scale) for value in text.take(arrays.from_numpy(indexes)).to_pylist()]
            valid[rows] = [abs(value) <= _LIMIT for value in scaled]
            result[rows] = [value if abs(value) <= _LIMIT else 0 for value in scaled]
    return result, valid

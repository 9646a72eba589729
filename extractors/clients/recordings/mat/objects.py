"""MATLAB's dates, durations, strings, categories and tables.

A variable holds only an object's number. Its properties lie in one cell array for the whole file, whose first cell is
an index. MathWorks does not publish this, so anything unexpected leaves the object out.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from extractors.clients.recordings.channels import simple_fraction
from extractors.clients.recordings.values import IN_UTC, Values
from extractors.table.float_times import scale_floats
from extractors.table.timestamps import sample_times

_MARK = 0xDD00_0000
_VERSIONS = (2, 3, 4)
_IN_A_CELL = 1
_NO_TIME = np.iinfo(np.int64).min
_MISSING_STRING = 2**64 - 1
_MOST_UNCHECKED_ROWS = 10**7
_TEXT = np.dtype(object, metadata={"vlen": str})


@dataclass(frozen=True)
class Column:
    name: str
    value: Any
    unit: str = ""
    is_row_times: bool = False


def is_reference(value: Any) -> bool:
    """To one object: the mark, the shape 1 by 1, and the numbers of the object and its class."""
    return (
        type(value) is np.ndarray
        and value.dtype.str[1:] == "u4"
        and value.size == 6
        and value.ravel()[:4].tolist() == [_MARK, 2, 1, 1]
    )


class Objects:
    def __init__(self, cell: Callable[[int], Any]) -> None:
        """`cell` gives a cell of the file's store, as SciPy would."""
        self._cell = cell

    def value(self, reference: Values) -> Values | list[Column] | None:
        """An array, a table's columns, or None for any other object."""
        try:
            kind, properties = self._object(int(reference.ravel()[4]))
            if kind == "datetime":
                return _datetimes(properties)
            if kind == "duration":
                # A property that has its default value is not saved.
                return _nanoseconds(properties.get("millis", np.zeros((1, 1)))).view("m8[ns]")
            if kind == "string":
                return _strings(properties["any"].ravel())
            if kind == "categorical":
                return np.asarray(np.array([None, *_texts(properties["categoryNames"])], _TEXT)[properties["codes"]])
            if kind == "table":
                return _table(properties)
            return self._timetable(_fields(properties["any"])) if kind == "timetable" else None
        except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError):
            return None

    def _timetable(self, fields: dict[str, Any]) -> list[Column]:
        names = fields["varNamesOrig"] if np.any(fields.get("useVarNamesOrig")) else fields["varNames"]
        times = fields["rowTimes"]
        if not is_reference(times):
            regular = _fields(times)
            start: Any = self.value(regular["origin"])
            if not np.any(regular["specifiedAsRate"]):
                step = self._object(int(regular["stepSize"].ravel()[4]))[1]["millis"]  # calendar steps have none
                rate = 1000 / simple_fraction(float(step.item()))
            else:
                rate = simple_fraction(float(regular["sampleRate"].item()))
            rows = int(fields["numRows"].item())
            if rows > max(_MOST_UNCHECKED_ROWS, *map(np.size, fields["data"].ravel())):
                raise ValueError("more times than values")
            times = sample_times(int(start.view(np.int64).item()), rate, 0, rows).view(start.dtype)
        clock = Column(_texts(fields["dimNames"])[0], times, is_row_times=True)
        return [clock, *_columns(names, fields["data"], fields["varUnits"])]

    def _object(self, number: int) -> tuple[str, dict[str, Any]]:
        names, classes, objects, custom, plain = self._index
        kind, _, _, custom_number, plain_number, _ = objects[number].tolist()
        stated = custom[custom_number] if custom_number else plain[plain_number]
        package, name = classes[kind, :2].tolist()
        properties = {names[key]: self._cell(value + 2) for key, how, value in stated if how == _IN_A_CELL}
        return "" if package else names[name], properties

    @cached_property
    def _index(self) -> tuple[list[str], Values, Values, list[Any], list[Any]]:
        data = self._cell(0).tobytes()
        version, _, *offsets = np.frombuffer(data, "<u4", 7).tolist()
        if version not in _VERSIONS:
            raise ValueError("an unknown layout")
        classes, custom, objects, plain = (np.frombuffer(data[offsets[n] : offsets[n + 1]], "<u4") for n in range(4))
        names = ["", *data[40 : offsets[0]].decode().split("\0")]
        return names, classes.reshape(-1, 4), objects.reshape(-1, 6), list(_lists(custom)), list(_lists(plain))


def _lists(words: Values) -> Iterator[list[list[int]]]:
    """Each is a count, and for each property its name, how it is held and where. They are padded to eight bytes."""
    position = 0
    while position < len(words):
        size = 1 + 3 * int(words[position])
        yield words[position + 1 : position + size].reshape(-1, 3).tolist()
        position += size + size % 2


def _fields(struct: Values) -> dict[str, Any]:
    return {name: struct[name].item() for name in struct.dtype.names or ()}


def _texts(cells: Values) -> list[str]:
    return ["".join(cell.ravel().tolist()) for cell in cells.ravel()]


def _table(properties: dict[str, Any]) -> list[Column]:
    more = _fields(properties["props"])
    names = more["VariableNamesOriginal"] if np.any(more.get("useVariableNamesOriginal")) else properties["varnames"]
    return _columns(names, properties["data"], more["VariableUnits"])


def _columns(names: Values, data: Values, units: Values) -> list[Column]:
    described = zip(_texts(names), data.ravel(), _texts(units) or [""] * data.size, strict=True)
    return [Column(*column) for column in described]


def _nanoseconds(milliseconds: Values) -> Values:
    counted, valid = scale_floats(milliseconds.astype(np.float64).ravel(), 10**6)
    return np.where(valid, counted, _NO_TIME).reshape(milliseconds.shape)


def _datetimes(properties: dict[str, Any]) -> Values:
    """Milliseconds since 1970, with their rounding error as the imaginary part. With a zone they are in UTC."""
    data, zone = properties["data"], "".join(np.ravel(properties.get("tz", [])).tolist())
    if zone == "UTCLeapSeconds":
        raise ValueError("its count includes leap seconds")
    whole = np.where(data.imag == 0, data.real, np.floor(data.real))
    counted = _nanoseconds(whole)
    rest = np.rint(np.nan_to_num(data.real - whole + data.imag) * 10**6).astype(np.int64)
    return np.asarray(counted + rest * (counted != _NO_TIME)).view(IN_UTC if zone else "M8[ns]")


def _strings(words: Values) -> Values:
    """A version, the shape, each string's length, and then all of them in UTF-16."""
    shape = words[2 : 2 + int(words[1])].tolist()
    start = 2 + len(shape) + math.prod(shape)
    data, position = words[start:].astype("<u8").tobytes(), 0
    texts: list[str | None] = []
    for length in words[2 + len(shape) : start].tolist():
        end = position if length == _MISSING_STRING else position + 2 * length
        texts.append(None if length == _MISSING_STRING else data[position:end].decode("utf-16-le", "backslashreplace"))
        position = end
    return np.array(texts, _TEXT).reshape(shape, order="F")

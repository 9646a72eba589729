"""MATLAB's dates, durations, strings, categories and tables.

A variable holds only an object's number. Its properties lie in one cell array for the whole file, whose first cell is
an index. MathWorks does not publish this, so anything unexpected leaves the object out.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from extractors.clients.recordings.channels import simple_fraction
from extractors.clients.recordings.datasets import Reader
from extractors.clients.recordings.mat.contents import (
    BLOCK_ROWS,
    OBJECT,
    TEXT,
    Array,
    Cells,
    Unreadable,
    Vectors,
    by_columns,
    loaded,
)
from extractors.clients.recordings.values import IN_UTC, Values
from extractors.table.float_times import scale_floats
from extractors.table.timestamps import sample_times

CLASSES = ("datetime", "duration", "string", "categorical", "table", "timetable")
_MARK = 0xDD00_0000
_VERSIONS = (2, 3, 4)
_IN_A_CELL = 1
_NO_TIME = np.iinfo(np.int64).min
_MISSING_STRING = 2**64 - 1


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
    def __init__(self, cell: Callable[[int], Any], vectors: Vectors) -> None:
        """`cell` gives a cell of the file's store."""
        self._cell, self._vectors = cell, vectors

    def value(self, reference: Values) -> Array | list[Column] | Unreadable:
        try:
            kind, properties = self._object(reference)
            if kind == "datetime":
                return _datetimes(properties)
            if kind == "duration":
                # A property that has its default value is not saved.
                return Array.of(properties.get("millis", np.zeros((1, 1)))).map(
                    lambda ms: _nanoseconds(ms).view("m8[ns]")
                )
            if kind == "string":
                return self._strings(Array.of(properties["any"]))
            if kind == "categorical":
                return Array.of(properties["codes"]).map(
                    np.array([None, *_texts(properties["categoryNames"])], TEXT).take
                )
            if kind == "table":
                return _table(properties)
            return self._timetable(_fields(properties["any"])) if kind == "timetable" else OBJECT
        except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError):
            return OBJECT

    def _timetable(self, fields: dict[str, Any]) -> list[Column]:
        names = fields["varNamesOrig"] if np.any(fields.get("useVarNamesOrig")) else fields["varNames"]
        times = fields["rowTimes"]
        if not is_reference(times):
            times = self._regular_times(_fields(times), int(fields["numRows"].item()))
        clock = Column(_texts(fields["dimNames"])[0], times, is_row_times=True)
        return [clock, *_columns(names, fields["data"], fields["varUnits"])]

    def _regular_times(self, stated: dict[str, Any], rows: int) -> Array:
        origin: Any = self.value(stated["origin"])
        first = int(loaded(origin).view(np.int64).item())
        if np.any(stated["specifiedAsRate"]):
            rate = simple_fraction(float(stated["sampleRate"].item()))
        else:
            step = self._object(stated["stepSize"])[1]["millis"]  # calendar steps have none
            rate = 1000 / simple_fraction(float(step.item()))
        if rate <= 0:
            raise ValueError("times that do not rise")

        def read(start: int, stop: int) -> Values:
            return np.asarray(sample_times(first, rate, start, stop - start).view(origin.dtype))

        return Array((rows,), origin.dtype, lambda _: read)

    def _strings(self, words: Array) -> Array:
        """A version, the shape, each string's length, and then all of them in UTF-16."""
        read = partial(_words, words.reader(words.shape.index(words.size)), words.size)
        shape = tuple(read(2, 2 + int(read(1, 2)[0])).tolist())
        if not (count := math.prod(shape)):
            return Array.of(np.empty(0, TEXT))
        texts = self._vectors.keep(_string_blocks(read, 2 + len(shape), count)).reader(0)
        return by_columns(shape, TEXT, texts)

    def _object(self, reference: Values) -> tuple[str, dict[str, Any]]:
        names, classes, objects, custom, plain = self._index
        kind, _, _, custom_number, plain_number, _ = objects[reference.ravel()[4]].tolist()
        stated = custom[custom_number] if custom_number else plain[plain_number]
        package, name = classes[kind, :2].tolist()
        properties = {names[key]: self._cell(value + 2) for key, how, value in stated if how == _IN_A_CELL}
        return "" if package else names[name], properties

    @cached_property
    def _index(self) -> tuple[list[str], Values, Values, list[Any], list[Any]]:
        data = loaded(self._cell(0)).tobytes()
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


def _fields(struct: dict[str, Cells]) -> dict[str, Any]:
    return {name: cells.item(0) for name, cells in struct.items()}


def _text(value: Any) -> str:
    return "".join(loaded(value).ravel().tolist()) if value.size else ""


def _texts(cells: Cells) -> list[str]:
    return list(map(_text, cells))


def _table(properties: dict[str, Any]) -> list[Column]:
    more = _fields(properties["props"])
    names = more["VariableNamesOriginal"] if np.any(more.get("useVariableNamesOriginal")) else properties["varnames"]
    return _columns(names, properties["data"], more["VariableUnits"])


def _columns(names: Cells, data: Cells, units: Cells) -> list[Column]:
    described = zip(_texts(names), data, _texts(units) or [""] * data.size, strict=True)
    return [Column(*column) for column in described]


def _nanoseconds(milliseconds: Values) -> Values:
    counted, valid = scale_floats(milliseconds.astype(np.float64).ravel(), 10**6)
    return np.where(valid, counted, _NO_TIME).reshape(milliseconds.shape)


def _datetimes(properties: dict[str, Any]) -> Array:
    """Milliseconds since 1970, with their rounding error as the imaginary part. With a zone they are in UTC."""
    zone = _text(properties.get("tz", np.empty(0)))
    if zone == "UTCLeapSeconds":
        raise ValueError("its count includes leap seconds")

    def convert(data: Values) -> Values:
        whole = np.where(data.imag == 0, data.real, np.floor(data.real))
        counted = _nanoseconds(whole)
        rest = np.rint(np.nan_to_num(data.real - whole + data.imag) * 10**6).astype(np.int64)
        return np.asarray(counted + rest * (counted != _NO_TIME)).view(IN_UTC if zone else "M8[ns]")

    return Array.of(properties["data"]).map(convert)


def _words(read: Reader, size: int, start: int, stop: int) -> Values:
    if stop > size:
        raise ValueError("fewer words than their lengths call for")
    return read(start, stop).ravel().astype("<u8")


def _string_blocks(read: Reader, first_length: int, count: int) -> Iterator[Values]:
    position = 8 * (first_length + count)
    for start in range(first_length, first_length + count, BLOCK_ROWS):
        lengths = read(start, min(start + BLOCK_ROWS, first_length + count)).tolist()
        sizes = (0 if length == _MISSING_STRING else 2 * length for length in lengths)
        bounds = list(itertools.accumulate(sizes, initial=position % 8))
        data = read(position // 8, position // 8 - (-bounds[-1] // 8)).tobytes()
        texts = [
            None if length == _MISSING_STRING else data[low:high].decode("utf-16-le", "backslashreplace")
            for length, (low, high) in zip(lengths, itertools.pairwise(bounds), strict=True)
        ]
        position += bounds[-1] - bounds[0]
        yield np.array(texts, TEXT)

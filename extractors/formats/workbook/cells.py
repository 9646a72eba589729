"""The cells of a sheet that hold something, whichever file format they came from."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from extractors import limits
from extractors.errors import LimitExceeded
from extractors.formats import stream as streams
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints, Mask

NUMBER, DATE, DATETIME, TIME, DURATION, TEXT, BOOLEAN, ERROR, UNSAVED = range(9)
"""Up to `DURATION` a cell's text is a number, and its kind is how that is shown. `UNSAVED` is a formula's."""

ERROR_CODES = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!", 42: "#N/A"}

Cell: TypeAlias = tuple[int, int, int, str]
"""Row and column, both counted from 1; kind; text."""

_BUILT_IN_FORMATS = {
    **dict.fromkeys([14, 15, 16, 17, *range(27, 32), 36, *range(50, 59), *range(71, 75), 81], DATE),
    **dict.fromkeys([18, 19, 20, 21, *range(32, 36), 45, 47, 75, 76, 78, 80], TIME),
    **{22: DATETIME, 77: DATETIME, 46: DURATION, 79: DURATION},
}
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?!h+\]|m+\]|s+\])[^\]]*\]|general|am/pm|a/p')
_BYTES_PER_CELL = 32


@dataclass(frozen=True)
class Cells:
    """Whole rows, in reading order."""

    rows: Ints
    columns: Ints
    kinds: Bytes
    text: pa.Array
    numbers: NDArray[np.float64] | None = None
    """In a binary format, the value of each cell up to `DURATION`, whose text is then unused."""

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "Cells":
        filled = [cell for cell in cells if cell[2] == UNSAVED or cell[3].strip()]
        rows, columns, kinds, text = zip(*filled, strict=True) if filled else ((), (), (), ())
        return cls(
            np.array(rows, np.int64), np.array(columns, np.int64), np.array(kinds, np.uint8), arrays.strings(text)
        )

    @classmethod
    def joined(cls, parts: list["Cells"]) -> "Cells":
        """Either all that have cells have `numbers`, or none."""
        numbers = [part.numbers for part in parts if part.numbers is not None]
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.kinds for part in parts]),
            pa.concat_arrays([part.text for part in parts]),
            np.concatenate(numbers) if numbers else None,
        )

    def __len__(self) -> int:
        return len(self.rows)

    def filter(self, mask: Mask) -> "Cells":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def take(self, places: Ints) -> "Cells":
        text, numbers = arrays.take(self.text, places), None if self.numbers is None else self.numbers[places]
        return Cells(self.rows[places], self.columns[places], self.kinds[places], text, numbers)

    def with_numbers(self) -> "Cells":
        is_number, numbers = self.kinds < TEXT, np.zeros(len(self))
        numbers[is_number] = arrays.to_numpy(arrays.keep(self.text, is_number).cast(pa.float64()), np.float64)
        return replace(self, numbers=numbers)

    def without_empty_text(self) -> "Cells":
        return self.filter((np.diff(arrays.text_bytes(self.text)[0]) > 0) | (self.kinds < TEXT))

    def values(self, places: Ints) -> pa.Array:
        """Floats where they are all stored as such, and else text."""
        if self.numbers is None:
            return arrays.take(self.text, places)
        if (is_number := self.kinds[places] < TEXT).all():
            return arrays.from_numpy(self.numbers[places])
        spelled = arrays.from_numpy(self.numbers[places], is_number).cast(pa.string())
        return pc.coalesce(spelled, arrays.take(self.text, places))

    def as_line(self, row: int) -> str:
        places = np.arange(*np.searchsorted(self.rows, [row, row + 1]))
        return ",".join(self.values(places).cast(pa.string()).to_pylist())


Piece: TypeAlias = Cells | Callable[[], Cells]
"""Cells, or a call that parses them on a worker thread."""


class Area(NamedTuple):
    """A named table's place, without its totals row."""

    sheet: str
    left: int
    top: int
    right: int
    bottom: int
    has_header: bool


class Book(Protocol):
    sheet_names: list[str]
    from_1904: bool

    def pieces(self, sheet: str) -> Iterator[Piece]: ...

    def tables(self) -> dict[str, Area]: ...


def parsed(piece: Piece) -> Cells:
    return piece() if callable(piece) else piece


def in_pieces(cells: Iterable[Cell | Cells]) -> Iterator[Cells]:
    gathered: list[Cell] = []
    size = 0
    for cell in cells:
        if gathered and (isinstance(cell, Cells) or (size >= streams.CHUNK_BYTES and cell[0] != gathered[-1][0])):
            yield Cells.of(gathered)
            gathered, size = [], 0
        if isinstance(cell, Cells):
            yield cell
            continue
        gathered.append(cell)
        size += _BYTES_PER_CELL + len(cell[3])
    yield Cells.of(gathered)


def string_table(texts: Iterable[str]) -> pa.Array:
    return arrays.strings([text if text.strip() else "" for text in texts])


def shared_strings(strings: pa.Array, indexes: pa.Array) -> pa.Array:
    lengths = np.diff(arrays.text_bytes(strings)[0])[arrays.to_numpy(indexes, np.int32)]
    if lengths.sum(dtype=np.int64) > limits.WORKBOOK_HELD_BYTES // 4:
        raise LimitExceeded("A workbook repeats very long texts in thousands of cells. Export it as CSV.")
    return strings.take(indexes)


def format_kind(number: int, code: str | None) -> int:
    """How the number format with this id, and this code if the file spells one out, shows a number."""
    if code is None:
        return _BUILT_IN_FORMATS.get(number, NUMBER)
    letters = _LITERALS.sub("", code.lower()).partition(";")[0]
    if "[" in letters:
        return DURATION
    if re.search(r"[#?]|(?<![.,0])0", letters):  # digit places, as in 0.0 m, other than a second's fraction
        return NUMBER
    has_clock = "h" in letters or "s" in letters
    if "d" in letters or "y" in letters or ("m" in letters and not has_clock):
        return DATETIME if has_clock else DATE
    return TIME if has_clock else NUMBER


def cell_name(row: int, column: int) -> str:
    letters = ""
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{row}"

"""The cells of a sheet that hold something, whichever file format they came from."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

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

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "Cells":
        filled = [cell for cell in cells if cell[2] == UNSAVED or cell[3].strip()]
        rows, columns, kinds, text = zip(*filled, strict=True) if filled else ((), (), (), ())
        return cls(
            np.array(rows, np.int64), np.array(columns, np.int64), np.array(kinds, np.uint8), arrays.strings(text)
        )

    @classmethod
    def joined(cls, parts: list["Cells"]) -> "Cells":
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.kinds for part in parts]),
            pa.concat_arrays([part.text for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def filter(self, mask: Mask) -> "Cells":
        if mask.all():
            return self
        return Cells(self.rows[mask], self.columns[mask], self.kinds[mask], arrays.keep(self.text, mask))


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

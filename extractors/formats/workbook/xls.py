"""Excel 97-2003 workbooks."""

import copy
import functools
import io
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xlrd
from numpy.typing import NDArray
from xlrd.compdoc import CompDoc

from extractors import limits
from extractors.errors import ExtractionError, LimitExceeded, MalformedInput
from extractors.formats import stream as streams
from extractors.formats.workbook.cells import (
    BOOLEAN,
    ERROR,
    ERROR_CODES,
    TEXT,
    UNSAVED,
    Area,
    Cell,
    Cells,
    Piece,
    format_kind,
    in_pieces,
    parsed,
    string_table,
)
from extractors.formats.workbook.package import encrypted
from extractors.formats.workbook.xls_scanning import Sifted, row_at, scan_cells, sift
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints

_ENCRYPTED_XLSX = "EncryptedPackage".encode("utf-16-le")
_SIGNED_BY_XLWT = b"\x5c\x00\x70\x00None  "  # the record that names the last user
_HEADER_BYTES = 4096
_BYTES_PER_RECORD = 6


class Xls:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        if file.seek(0, 2) > limits.WORKBOOK_HELD_BYTES:
            raise LimitExceeded(f"{name} is larger than {limits.WORKBOOK_HELD_BYTES // limits.MIB} MiB.")
        file.seek(0)
        self._data = data = file.read()
        with self._reading():
            _require_no_loop(data)
            self._book = book = xlrd.open_workbook(
                file_contents=data, logfile=io.StringIO(), formatting_info=True, on_demand=True, ragged_rows=True
            )
        codes = {number: found.format_str for number, found in book.format_map.items()}
        self._styles = [format_kind(style.format_key, codes.get(style.format_key)) for style in book.xf_list]
        self.sheet_names: list[str] = book.sheet_names()
        self.from_1904 = bool(book.datemode)
        # The format has no mark for a missing result. xlwt saves empty text for every formula.
        self._never_calculated = _SIGNED_BY_XLWT in data[:_HEADER_BYTES]
        self._by_libreoffice = book.user_name == "Calc"

    def pieces(self, sheet: str) -> Iterator[Piece]:
        number = self.sheet_names.index(sheet)
        with self._reading():
            sifted = sift(self._records(number))
        if sifted and sifted.in_order:
            pieces = self._scanned(number, sifted)
        else:
            pieces = in_pieces(self._cells(self._book, number))
        # Other libraries save 0 for every formula, and ask for a calculation on opening. LibreOffice always asks.
        if sifted and sifted.placeholders is not None and len(sifted.placeholders) and not self._by_libreoffice:
            return (_marked_unsaved(parsed(piece), sifted.placeholders) for piece in pieces)
        return pieces

    def tables(self) -> dict[str, Area]:
        return {}

    def _scanned(self, number: int, sifted: Sifted) -> Iterator[Piece]:
        """xlrd reads a copy of the book in which the sheet has only its unusual records."""
        book, data = copy.copy(self._book), self._records(number)
        book.mem, book._sh_abs_posn = sifted.rest, {number: 0}
        others = Cells.joined(list(in_pieces(self._cells(book, number)))).with_numbers()
        row_of, step = functools.partial(row_at, data), max(streams.CHUNK_BYTES // _BYTES_PER_RECORD, 1)
        tops = sorted({*map(row_of, sifted.plain[::step].tolist()), *others.rows[::step].tolist()})
        own = [*(bisect_left(sifted.plain, top, key=row_of) for top in tops), len(sifted.plain)]
        theirs = [*np.searchsorted(others.rows, tops).tolist(), len(others)]
        for (start, stop), span in zip(pairwise(own), pairwise(theirs), strict=True):
            yield functools.partial(self._merged, data, sifted.plain[start:stop], others.take(np.arange(*span)))

    def _records(self, number: int) -> Bytes:
        start, places = self._book._sh_abs_posn[number], self._book._sh_abs_posn
        stop = min((place for place in places if place > start), default=None)
        return np.frombuffer(self._book.mem, np.uint8)[start:stop]

    @functools.cached_property
    def _strings(self) -> pa.Array:
        return string_table(self._book._sharedstrings)

    def _merged(self, data: Bytes, plain: NDArray[np.int32], others: Cells) -> Cells:
        with self._reading():
            cells = scan_cells(data, plain, self._strings, np.array(self._styles, np.uint8))
        if not len(others):
            return cells
        cells = Cells.joined([cells, others])
        return cells.take(np.argsort(cells.rows << 32 | cells.columns, kind="stable"))

    def _cells(self, book: Any, number: int) -> Iterator[Cell]:
        """The exact path."""
        with self._reading():
            sheet = book.sheet_by_index(number)
            book.unload_sheet(number)
            for row in range(sheet.nrows):
                for column, (kind, value) in enumerate(zip(sheet.row_types(row), sheet.row_values(row), strict=True)):
                    if kind in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                        yield row + 1, column + 1, self._styles[sheet.cell_xf_index(row, column)], repr(value)
                    elif kind == xlrd.XL_CELL_ERROR:
                        yield row + 1, column + 1, ERROR, ERROR_CODES.get(value, "#ERROR!")
                    elif value == "" and kind == xlrd.XL_CELL_TEXT and self._never_calculated:
                        yield row + 1, column + 1, UNSAVED, ""
                    elif value != "":
                        yield row + 1, column + 1, BOOLEAN if kind == xlrd.XL_CELL_BOOLEAN else TEXT, str(value)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, ExtractionError):
            raise
        except Exception as error:  # xlrd meets damage with assertions and with whatever Python raises
            if "encrypted" in str(error) or _ENCRYPTED_XLSX + b"\0\0" in self._data:
                raise encrypted(self._name) from None
            raise MalformedInput(f"{self._name} is damaged, cut or not a workbook: {error!r}.") from error


def _marked_unsaved(cells: Cells, places: Ints) -> Cells:
    unsaved = np.isin((cells.rows - 1) << 16 | cells.columns - 1, places)
    text = pc.if_else(arrays.from_numpy(unsaved), arrays.text_scalar(""), cells.text)
    return replace(cells, kinds=np.where(unsaved, UNSAVED, cells.kinds).astype(np.uint8), text=text)


def _require_no_loop(data: bytes) -> None:
    """xlrd would follow a damaged chain of short sectors for ever, and fill the memory."""
    document = CompDoc(data, io.StringIO())
    for entry in document.dirlist:
        if entry.name.lower() in ("workbook", "book") and entry.tot_size < document.min_size_std_stream:
            sector, seen = entry.first_SID, set()
            while sector >= 0:
                if sector in seen:
                    raise ValueError("its sectors form a loop")
                seen.add(sector)
                sector = document.SSAT[sector]

"""Excel 97-2003 workbooks."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import xlrd
from xlrd.compdoc import CompDoc

from extractors import limits
from extractors.errors import LimitExceeded, MalformedInput
from extractors.formats.workbook.cells import (
    BOOLEAN,
    ERROR,
    ERROR_CODES,
    TEXT,
    UNSAVED,
    Area,
    Cell,
    Piece,
    format_kind,
    in_pieces,
)
from extractors.formats.workbook.package import encrypted

_ENCRYPTED_XLSX = "EncryptedPackage".encode("utf-16-le")
_SIGNED_BY_XLWT = b"\x5c\x00\x70\x00None  "  # the record that names the last user
_HEADER_BYTES = 4096


class Xls:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        if file.seek(0, 2) > limits.WORKBOOK_HELD_BYTES:
            raise LimitExceeded(f"{name} is larger than {limits.WORKBOOK_HELD_BYTES // limits.MIB} MiB.")
        file.seek(0)
        data = file.read()
        if _ENCRYPTED_XLSX + b"\0\0" in data:
            raise encrypted(name)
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

    def pieces(self, sheet: str) -> Iterator[Piece]:
        return in_pieces(self._cells(sheet))

    def tables(self) -> dict[str, Area]:
        return {}

    def _cells(self, name: str) -> Iterator[Cell]:
        with self._reading():
            sheet = self._book.sheet_by_name(name)
            self._book.unload_sheet(name)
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
        except MemoryError:
            raise
        except Exception as error:  # xlrd meets damage with assertions and with whatever Python raises
            if "encrypted" in str(error):
                raise encrypted(self._name) from None
            raise MalformedInput(f"{self._name} is damaged, cut or not a workbook: {error!r}.") from error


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

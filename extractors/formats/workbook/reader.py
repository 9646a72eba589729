"""A workbook to chunks: telling its kind, and choosing the sheet or named table."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput, listed, shown, suggestion
from extractors.formats.options import FormatOptions
from extractors.formats.stream import Stream
from extractors.formats.workbook.cells import Area, Book, parsed
from extractors.formats.workbook.ods import Ods
from extractors.formats.workbook.package import Package, damage_as_error
from extractors.formats.workbook.sheet import Sheet, sheet_chunks
from extractors.formats.workbook.xlsb import Xlsb
from extractors.formats.workbook.xlsx import Xlsx
from extractors.table.batch import Chunk


def read(stream: Stream, options: FormatOptions) -> Iterator[Chunk]:
    """The sheet that `SHEET` names, or the only one with data."""
    with stream.seekable() as file:
        found = _sheets(file, stream.name, options)
        if len(found) > 1:
            raise AmbiguousInput(
                f"{stream.name} has several sheets with data: {listed(found, 50)}. Set SHEET to one of them, or use "
                "file-set to read each as a table."
            )
        for chunks in found.values():
            yield from chunks()


def sheets(stream: Stream, options: FormatOptions) -> Iterator[tuple[str, Callable[[], Iterator[Chunk]]]]:
    """Each sheet with data, or the one that `SHEET` names. Its chunks can be read, and reread, until this ends."""
    with stream.seekable() as file:
        yield from _sheets(file, stream.name, options).items()


def _sheets(file: IO[bytes], name: str, options: FormatOptions) -> dict[str, Callable[[], Iterator[Chunk]]]:
    with damage_as_error(name):
        book = _open(file, name)
        if options.sheet is not None:
            chosen = dict([_named(book, name, options.sheet)])
        elif len(book.sheet_names) == 1:
            chosen = {book.sheet_names[0]: None}
        else:
            chosen = {sheet: None for sheet in book.sheet_names if any(map(len, map(parsed, book.pieces(sheet))))}
    return {label: partial(_chunks, book, name, label, area, options.header_row) for label, area in chosen.items()}


def _chunks(book: Book, name: str, label: str, area: Area | None, header_row: int | None) -> Iterator[Chunk]:
    sheet = area.sheet if area else label
    return sheet_chunks(Sheet(f"{name} sheet {shown(sheet)}", book.from_1904, area), book.pieces(sheet), header_row)


def _open(file: IO[bytes], name: str) -> Book:
    if file.read(2) != b"PK":
        from extractors.formats.workbook.xls import Xls

        return Xls(file, name)
    package = Package(file, name)
    if "mimetype" in package or "content.xml" in package:
        return Ods(package)
    part = package.link("", "officeDocument") or "xl/workbook.xml"
    book = None if part not in package else Xlsb(package, part) if part.endswith(".bin") else Xlsx(package, part)
    if book is None or not book.sheet_names:
        raise MalformedInput(f"{name} is a zip file, but holds no worksheets. If it is an archive, name it .zip.")
    return book


def _named(book: Book, name: str, wanted: str) -> tuple[str, Area | None]:
    if wanted in book.sheet_names:
        return wanted, None
    tables = book.tables()
    if wanted in tables:
        return wanted, tables[wanted]
    known = [*book.sheet_names, *tables]
    alike = [label for label in known if label.strip().casefold() == wanted.strip().casefold()]
    if len(alike) == 1:
        return alike[0], tables.get(alike[0])
    raise InvalidConfig(
        f"SHEET names {shown(wanted)}, but the sheets and tables of {name} are {listed(known, 50)}."
        + suggestion(wanted, known)
    )

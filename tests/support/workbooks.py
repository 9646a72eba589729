"""Workbooks in each file format, from rows of Python values."""

import io
import struct
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import xlrd
import xlsxwriter
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P
from xlwt.CompoundDoc import XlsDoc

ERRORS = {"#DIV/0!": 7, "#REF!": 23, "#N/A": 42}
FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss.000", date: "d-mmm-yy", time: "h:mm:ss", timedelta: "[h]:mm:ss"}
SHEET = "xl/worksheets/sheet1.xml"


def serial(value, from_1904=False):
    if isinstance(value, time):
        value = datetime.combine(date.min, value) - datetime.min
    elif isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        value = moment - (datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 30))
    return value / timedelta(days=1)


def cells(rows):
    return ((r, c, value) for r, row in enumerate(rows) for c, value in enumerate(row) if value is not None)


def xlsx(sheets, from_1904=False, **options):
    book = xlsxwriter.Workbook(out := io.BytesIO(), {"date_1904": from_1904, **options})
    styles = {kind: book.add_format({"num_format": code}) for kind, code in FORMATS.items()}
    for name, rows in sheets.items():
        sheet = book.add_worksheet(name)
        for row, column, value in cells(rows):
            if type(value) in styles:
                sheet.write_number(row, column, serial(value, from_1904), styles[type(value)])
            elif value in ERRORS:
                sheet.write_formula(row, column, "=1/0", None, value)
            else:
                (sheet.write_string if isinstance(value, str) else sheet.write)(row, column, value)
    book.close()
    return out.getvalue()


def inline_xlsx(sheets, from_1904=False):
    """With its strings in the cells, as streaming writers leave them."""
    return xlsx(sheets, from_1904, constant_memory=True)


def by_openpyxl(rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(out := io.BytesIO())
    return out.getvalue()


def xls(sheets, from_1904=False):
    book = xlwt.Workbook()
    book.dates_1904 = from_1904
    styles = {kind: xlwt.easyxf(num_format_str=code) for kind, code in FORMATS.items()}
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for row, column, value in cells(rows):
            if row % 1000 == 999 and not column:
                sheet.flush_row_data()
            if type(value) in styles:
                sheet.write(row, column, serial(value, from_1904), styles[type(value)])
            elif value in ERRORS:
                sheet.row(row).set_cell_error(column, ERRORS[value])
            else:
                sheet.write(row, column, value)
    book.save(out := io.BytesIO())
    return out.getvalue()


def biff(kind, layout="", *values):
    return struct.pack(f"<HH{layout}", kind, struct.calcsize(f"<{layout}"), *values)


def xls_with_records(rows, records, user=b"Test"):
    """After the rows come records that xlwt does not write."""
    book = xlrd.open_workbook(file_contents=xls({"S": rows}), on_demand=True)
    head = book.mem[book.base : book.mem.index(b"\x3e\x02\x12\0")]  # up to the sheet's window
    head = head.replace(b"None   ", struct.pack("<HB4s", 4, 0, user), 1)
    XlsDoc().save(out := io.BytesIO(), b"".join([head, *records, biff(0x0A)]))
    return out.getvalue()


def ods(sheets, from_1904=False):
    book = OpenDocumentSpreadsheet()
    for name, rows in sheets.items():
        book.spreadsheet.addElement(table := Table(name=name))
        for row in rows or [[None]]:  # the standard asks for a row
            table.addElement(element := TableRow())
            for value in row:
                element.addElement(_ods_cell(value))
    book.write(out := io.BytesIO())
    return out.getvalue()


def _ods_cell(value):
    if value is None:
        return TableCell()
    if isinstance(value, bool):
        return TableCell(valuetype="boolean", booleanvalue=str(value).lower())
    if isinstance(value, int | float):
        return TableCell(valuetype="float", value=repr(value))
    if isinstance(value, date):
        return TableCell(valuetype="date", datevalue=value.isoformat())
    if isinstance(value, time | timedelta):
        minutes, seconds = divmod(round(serial(value) * 86400, 3), 60)
        return TableCell(valuetype="time", timevalue=f"PT{minutes // 60:02.0f}H{minutes % 60:02.0f}M{seconds:06.3f}S")
    cell = TableCell(valuetype="string")
    for line in value.split("\n"):
        cell.addElement(P(text=line))
    return cell


def xlsb(sheets, from_1904=False):
    """No library on hand writes these. A test checks this writer against an independent reader."""

    def record(kind, data=b""):
        head = b""
        for number in (kind, len(data)):
            while number > 127:
                head, number = head + bytes([number & 127 | 128]), number >> 7
            head += bytes([number])
        return head + data

    def wide(text):
        return struct.pack("<I", len(data := text.encode("utf-16-le")) // 2) + data

    def cell(column, value):
        style = list(FORMATS).index(type(value)) + 1 if type(value) in FORMATS else 0
        head = struct.pack("<II", column, style)
        if value in ERRORS:
            return record(3, head + bytes([ERRORS[value]]))
        if isinstance(value, str):
            return record(7, head + struct.pack("<I", strings.setdefault(value, len(strings))))
        if isinstance(value, bool):
            return record(4, head + bytes([value]))
        if isinstance(value, int) and abs(value) < 2**29:
            return record(2, head + struct.pack("<i", value << 2 | 2))
        return record(5, head + struct.pack("<d", serial(value, from_1904) if style else value))

    strings, parts, listing = {}, {}, b""
    links = {"styles.bin": "styles", "sharedStrings.bin": "sharedStrings"}
    for number, (name, rows) in enumerate(sheets.items(), 1):
        links[part := f"worksheets/sheet{number}.bin"] = "worksheet"
        listing += record(156, struct.pack("<II", 0, number) + wide(f"rId{len(links)}") + wide(name))
        body = b"".join(
            record(0, struct.pack("<I", index) + bytes(21)) + b"".join(cell(c, v) for _, c, v in cells([row]))
            for index, row in enumerate(rows)
        )
        parts[f"xl/{part}"] = record(129) + record(148, bytes(16)) + record(145) + body + record(146) + record(130)
    properties = record(153, struct.pack("<III", from_1904, 0, 0))
    parts["xl/workbook.bin"] = record(131) + properties + record(143) + listing + record(144) + record(132)
    codes = b"".join(record(44, struct.pack("<H", n) + wide(code)) for n, code in enumerate(FORMATS.values(), 164))
    styles = b"".join(record(47, struct.pack("<HH", 0, n) + bytes(12)) for n in (0, 164, 165, 166, 167))
    parts["xl/styles.bin"] = record(615, struct.pack("<I", 4)) + codes + record(617, struct.pack("<I", 5)) + styles
    items = b"".join(record(19, b"\0" + wide(text)) for text in strings)
    parts["xl/sharedStrings.bin"] = record(159, struct.pack("<II", len(strings), len(strings))) + items + record(160)
    return zipped(
        {"_rels/.rels": _links({"xl/workbook.bin": "officeDocument"}), "xl/_rels/workbook.bin.rels": _links(links)}
        | parts
    )


def _links(kinds):
    base = "http://schemas.openxmlformats.org"
    links = (
        f'<Relationship Id="rId{number}" Type="{base}/officeDocument/2006/relationships/{kind}" Target="{target}"/>'
        for number, (target, kind) in enumerate(kinds.items(), 1)
    )
    return f'<Relationships xmlns="{base}/package/2006/relationships">{"".join(links)}</Relationships>'


def zipped(parts):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return out.getvalue()


def edited(workbook, part, change):
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    changed = change(parts[part])
    assert changed != parts[part]
    return zipped(parts | {part: changed})


WRITERS = {"a.xlsx": xlsx, "a.xlsm": inline_xlsx, "a.xls": xls, "a.ods": ods, "a.xlsb": xlsb}

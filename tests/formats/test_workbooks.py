import gzip
import pickle
import re
import struct
from datetime import date, datetime, time, timedelta

import fastexcel
import pytest
import xlsxwriter
import xlwt
from openpyxl.worksheet.table import Table

from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput, NoData
from extractors.formats import stream as streams
from extractors.formats.options import FormatOptions
from extractors.formats.stream import Stream
from extractors.formats.workbook import cells, reader
from extractors.formats.workbook.reader import sheets
from extractors.table.flatten import to_batch
from extractors.table.text import as_text
from tests.support.files import SECOND, T0, at, extract
from tests.support.workbooks import (
    SHEET,
    WRITERS,
    biff,
    by_openpyxl,
    edited,
    ods,
    xls,
    xls_with_records,
    xlsb,
    xlsx,
    zipped,
)

START = datetime(2024, 5, 14, 8)
TIMES = [T0, T0 + SECOND, T0 + 2 * SECOND]


def timed(**columns):
    rows = zip(*columns.values(), strict=True)
    return [["time", *columns], *([START + timedelta(seconds=n), *row] for n, row in enumerate(rows))]


def texts(chunks):
    found = {}
    for batch in map(to_batch, chunks):
        for name, column in batch.columns.items():
            found.setdefault(name, []).extend(as_text(column).to_pylist())
    return found


@pytest.fixture(params=WRITERS)
def read(request, tmp_path):
    def read(rows, from_1904=False, **settings):
        book = WRITERS[request.param](rows if isinstance(rows, dict) else {"Data": rows}, from_1904)
        return extract(tmp_path, request.param, book, **settings)

    return read


def test_each_kind_of_cell_keeps_its_value(read):
    result = read(
        timed(
            n=[1, None, 2**40],
            x=[0.1, 2, -3e-9],
            ok=[True, False, None],
            lot=["0042", "17", "1E5"],
            s=["a&<b", "é", "NA"],
        )
    )
    assert result.columns == {
        "timestamp": TIMES,
        "n": [1, None, 2**40],
        "x": [0.1, 2.0, -3e-9],
        "ok": [1, 0, None],
        "lot": ["0042", "17", "1E5"],
        "s": ["a&<b", "é", "NA"],
    }
    assert list(result.types.values()) == ["int64", "int64", "double", "int64", "string", "string"]


def test_numbers_stored_as_text_become_numbers_when_pinned(read):
    rows = timed(v=["0,25", "1.200,5"])
    assert read(rows).columns["v"] == ["0,25", "1.200,5"]
    assert read(rows, column_types={"v": "float64"}).columns["v"] == [0.25, 1200.5]


def test_late_text_turns_a_number_column_to_text(read, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 8192)
    values = [*[7, 22.2222, 1715673600123] * 400, "open"]
    assert read(timed(v=values)).columns["v"] == [str(value) for value in values]


@pytest.mark.parametrize("from_1904", [False, True])
def test_dates_in_both_systems_are_exact_to_the_millisecond(read, from_1904):
    rows = [["time", "due"], [datetime(2024, 5, 14, 9, 59, 59, 999000), date(2025, 1, 2)], [date(2024, 5, 15), None]]
    assert read(rows, from_1904).columns == {
        "timestamp": [at(2024, 5, 14, 9, 59, 59, nanoseconds=999_000_000), at(2024, 5, 15)],
        "due": ["2025-01-02", None],
    }


def test_separate_date_and_time_columns_are_joined_in_the_given_zone(read):
    rows = [["Date", "Time", "v"], [date(2024, 5, 14), time(10), 1], [date(2024, 5, 15), time(0, 0, 0, 250000), 2]]
    assert read(rows, timezone="Europe/Berlin").columns == {
        "timestamp": [T0, at(2024, 5, 14, 22, nanoseconds=250_000_000)],
        "v": [1, 2],
    }


def test_clock_and_duration_cells(read):
    result = read(timed(shift=[time(6), time(14, 30), time(0)], ran=[timedelta(hours=h) for h in (25, 48, 100)]))
    assert result.columns["shift"] == ["06:00:00", "14:30:00", "00:00:00"]
    assert result.columns["ran"] == ["PT90000S", "PT172800S", "PT360000S"]


def test_durations_are_elapsed_time(read):
    rows = [["elapsed", "v"], [timedelta(hours=23), 1], [timedelta(hours=25), 2]]
    result = read(rows, time_origin="2024-05-14T00:00:00Z")
    assert result.columns["timestamp"] == [at(2024, 5, 14, 23), at(2024, 5, 15, 1)]


def test_a_format_hides_no_part_of_a_date(tmp_path):
    def formats(sheet):
        for row, code in enumerate(["mm:ss.0", "yyyy-mm-dd", "yyyy-mm-dd", "yyyy-mm-dd"], 2):
            sheet.cell(row, 1).number_format = code

    book = by_openpyxl([["when", "n"], [45426.25, 1], [45426.5, 2], [59, 3], [61, 4]], formats)
    expected = [at(2024, 5, 14, 6), at(2024, 5, 14, 12), at(1900, 2, 28), at(1900, 3, 1)]
    assert extract(tmp_path, "a.xlsx", book).columns["timestamp"] == expected


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("General", cells.NUMBER),
        ('0.0" days"', cells.NUMBER),
        ("0.00E+00", cells.NUMBER),
        ("[Red]0.0\\ \\m\\s", cells.NUMBER),
        ("#,##0 [$SEK]", cells.NUMBER),
        ("@", cells.NUMBER),
        ("[$-409]mmm\\-yy;@", cells.DATE),
        ("DD.MM.YYYY hh:mm:ss,000", cells.DATETIME),
        ("h:mm AM/PM", cells.TIME),
        ("[mm]:ss", cells.DURATION),
    ],
)
def test_number_formats(code, kind):
    assert cells.format_kind(200, code) == kind


def test_error_cells_are_never_silently_empty(read):
    result = read(timed(gap=[1.5, "#N/A", 2], bad=[1, "#DIV/0!", "#REF!"]))
    assert result.columns == {"timestamp": TIMES, "gap": [1.5, None, 2], "bad": ["1", "#DIV/0!", "#REF!"]}


def test_title_preamble_units_blank_rows_and_repeated_headers(read):
    head = [[None, "time", "thrust", "thrust"], [None, None, "kN", "lbf"]]
    data = [[None, *row] for row in timed(a=[1, 2, 3], b=[4.5, 5, 6])[1:]]
    result = read([["Hot fire 12"], [None, "Operator:", "day shift"], [], *head, data[0], [], data[1], *head, data[2]])
    assert result.columns == {"timestamp": TIMES, "thrust": [1, 2, 3], "thrust_2": [4.5, 5, 6]}
    assert result.table.schema.field("thrust").metadata == {b"unit": b"kN"}


def test_header_row_is_the_sheets_own_number(read):
    rows = [[], [], ["a", "b"], [], *timed(v=[1, 2, 3])]
    assert read(rows, header_row=5).columns == {"timestamp": TIMES, "v": [1, 2, 3]}
    assert read(rows[5:], header_row=0).columns == {"timestamp": TIMES, "column_2": [1, 2, 3]}
    for empty in (4, 99):
        with pytest.raises(InvalidConfig, match="HEADER_ROW"):
            read(rows, header_row=empty)


def test_a_late_cell_beside_the_table_is_kept(read):
    rows = timed(v=range(600))
    rows[-1] += [None, "recheck"]
    assert read(rows).columns["column_4"] == [None] * 599 + ["recheck"]


def test_choosing_a_sheet(read):
    book = {"Blank": [], "Run 1": timed(v=[1]), "Run 2": timed(v=[2])}
    with pytest.raises(AmbiguousInput, match=r"with data: 'Run 1', 'Run 2'\. Set SHEET"):
        read(book)
    assert read(book, sheet="run 2").columns["v"] == [2]
    with pytest.raises(InvalidConfig, match="Did you mean 'Run 2'"):
        read(book, sheet="Run2")
    with pytest.raises(NoData):
        read(book, sheet="Blank")
    assert read({"Blank": [], "Run 1": timed(v=[1])}).columns["v"] == [1]


def test_a_bad_time_names_its_row(read):
    with pytest.raises(MalformedInput, match="sheet 'Data' row 7: 'soon'"):
        read([["Title"], *timed(v=[1, 2, 3]), [], ["soon", 6]])


def test_a_named_table_is_read_without_its_neighbours_or_totals(tmp_path):
    rows = [["note", 1, 2], *(["x", *row, "y"] for row in timed(v=[1, 2, 3])), [None, "Total", 6]]
    book = by_openpyxl(rows, lambda sheet: sheet.add_table(Table(displayName="Log", ref="B2:C6", totalsRowCount=1)))
    assert extract(tmp_path, "a.xlsx", book, sheet_name="Log").columns == {"timestamp": TIMES, "v": [1, 2, 3]}


def test_a_formula_with_no_saved_value_is_a_bad_record(tmp_path):
    book = by_openpyxl(timed(v=[1, "=B2*2", 3]))
    with pytest.raises(MalformedInput, match="row 3: the formula in B3 has no saved value"):
        extract(tmp_path, "a.xlsx", book)
    assert extract(tmp_path, "a.xlsx", book, on_bad_record="reject").columns["v"] == [1, 3]
    with pytest.raises(MalformedInput, match="in the header, the formula in C1"):
        extract(tmp_path, "a.xlsx", by_openpyxl(timed(v=[1, 2], **{"=A9": [3, 4]})))
    with pytest.raises(MalformedInput, match="the formula in B3"):
        extract(tmp_path, "a.xls", xls({"S": timed(v=[1, xlwt.Formula("B2*2")])}))
    unsaved = b'table:formula="of:=1+1"'
    book = edited(
        ods({"S": timed(v=[1, 7])}),
        "content.xml",
        lambda xml: re.sub(rb'office:value-type="float" office:value="7"', unsaved, xml),
    )
    with pytest.raises(MalformedInput, match="the formula in B3"):
        extract(tmp_path, "a.ods", book)


@pytest.mark.parametrize("saved", [(0, 0), (5, 0)])
def test_placeholder_zeros_are_not_saved_values(tmp_path, saved):
    with xlsxwriter.Workbook(path := tmp_path / "made.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["time", "v"])
        for row, value in enumerate(saved, 1):
            sheet.write(row, 0, 1715673600 + row)
            sheet.write_formula(row, 1, "=2+3", None, value)
    if any(saved):
        assert extract(tmp_path, "a.xlsx", path.read_bytes()).columns["v"] == [5, 0]
    else:
        with pytest.raises(MalformedInput, match="no saved value"):
            extract(tmp_path, "a.xlsx", path.read_bytes())


@pytest.mark.parametrize("order", [1, -1])
def test_placeholder_zeros_in_an_xls_are_not_saved_values(tmp_path, order):
    def read(results, flags=2, user=b"Test", **settings):
        records = [
            biff(0x203, "3Hd", row, 0, 15, 1715673600 + row) + biff(0x06, "3HdH6x", row, 1, 15, result, flags)
            for row, result in enumerate(results, 2)
        ]
        book = xls_with_records([["time", "v"], [1715673600, 9]], records[::order], user)
        return extract(tmp_path, "a.xls", book, **settings).columns["v"]

    with pytest.raises(MalformedInput, match="the formula in B3 has no saved value"):
        read([0, 0])
    assert read([0, 0], on_bad_record="reject") == [9]
    assert read([0, 5]) == [9, 0, 5]
    assert read([0, 0], flags=0) == read([0, 0], user=b"Calc") == [9, 0, 0]


@pytest.mark.parametrize("name", ["a.xls", "a.xlsb"])
def test_a_bad_record_of_a_binary_workbook_shows_its_cells(name):
    book = WRITERS[name]({"S": [["time", "v", "s"], [1715673600, 1, "a"], [1715673601, 2.5, "b"]]})
    *_, chunk = reader.read(Stream.of_bytes(name, book), FormatOptions())
    assert to_batch(chunk).locate(1) == (f"{name} sheet 'S' row 3", "1715673601,2.5,b")


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: xml.replace(b'<dimension ref="A1:C4"', b'<dimension ref="A1:B2"'),
        lambda xml: xml.replace(b'<dimension ref="A1:C4"', b'<dimension ref="A1:XFD1048576"'),
        lambda xml: re.sub(rb' r="\w+"', b"", xml),
        lambda xml: re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x="),
        lambda xml: xml.replace(b"><", b">\r\n  <").replace(b'"', b"'"),
        lambda xml: xml.replace(b"</sheetData>", b'<row r="1048576"><c r="XFD1048576" s="1"/></row></sheetData>'),
        lambda xml: xml.decode().replace("UTF-8", "UTF-16").encode("utf-16"),
    ],
    ids=["small size", "huge size", "no addresses", "prefixes", "indented", "far styled cell", "utf-16"],
)
@pytest.mark.parametrize("chunk_bytes", [40, 1 << 20])
def test_sheets_as_other_programs_spell_them(tmp_path, monkeypatch, change, chunk_bytes):
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk_bytes)
    book = edited(xlsx({"S": timed(v=[1, 2, 3], s=["a", "b", "c"])}), SHEET, change)
    assert extract(tmp_path, "a.xlsx", book).columns == {"timestamp": TIMES, "v": [1, 2, 3], "s": ["a", "b", "c"]}


def test_rich_text_escapes_and_integers_past_floats(tmp_path):
    rich = b"<r><t>bo</t></r><r><rPr><b/></rPr><t>ld</t></r><rPh><t>guide</t></rPh>"
    book = xlsx({"S": timed(s=["RICH", "a\rb", "_x000D_"], n=[1, 2, 777])})
    book = edited(book, "xl/sharedStrings.xml", lambda xml: xml.replace(b"<t>RICH</t>", rich))
    book = edited(book, SHEET, lambda xml: xml.replace(b">777<", b">9007199254740993<"))
    assert extract(tmp_path, "a.xlsx", book).columns == {
        "timestamp": TIMES,
        "s": ["bold", "a\rb", "_x000D_"],
        "n": [1, 2, 2**53 + 1],
    }


def test_repeats_in_an_open_document_sheet(tmp_path):
    def change(xml):
        xml = xml.replace(b'office:value="7"', b'office:value="7" table:number-columns-repeated="2"')
        filler = b'<table:table-row table:number-rows-repeated="1048000"><table:table-cell table:number-columns-repeated="16384"/></table:table-row>'  # noqa: E501
        return xml.replace(b"</table:table>", filler + b"</table:table>")

    book = edited(ods({"S": timed(a=[7], b=[None])}), "content.xml", change)
    assert extract(tmp_path, "a.ods", book).columns == {"timestamp": [T0], "a": [7], "b": [7]}


def test_content_outranks_the_name(tmp_path):
    rows, expected = {"S": timed(v=[1])}, {"timestamp": [T0], "v": [1]}
    for name, content in {
        "text.xls": "time\tv\n2024-05-14T08:00:00Z\t1\n",
        "new.xls": xlsx(rows),
        "old.xlsx": xls(rows),
        "export.csv": xlsx(rows),
        "download": ods(rows),
        "a.xlsx.gz": gzip.compress(xlsx(rows)),
        "a.zip": zipped({"in/a.xlsx": xlsx(rows)}),
    }.items():
        assert extract(tmp_path, name, content).columns == expected, name
    with pytest.raises(MalformedInput, match="web page"):
        extract(tmp_path, "page.xls", "<html><body><table><tr><td>1</td></tr></table></body></html>")


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_workbook_is_malformed(tmp_path, name):
    book = WRITERS[name]({"S": timed(v=range(300))})
    with pytest.raises(MalformedInput, match=r"damaged|cut"):
        extract(tmp_path, name, book[: len(book) * 2 // 3])


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: xml[: xml.index(b'<row r="3"')],
        lambda xml: xml.replace(b"<v>11</v>", b"<v>1x</v>"),
        lambda xml: xml.replace(b'r="B3"', b'r="A3"'),
        lambda xml: xml.replace(b't="s"><v>1<', b't="s"><v>99<'),
        lambda xml: xml.replace(b't="s"><v>1<', b't="s"><v>-1<'),
        lambda xml: xml.replace(b"<v>11</v>", b"<v>&secret;</v>"),
    ],
)
def test_a_damaged_sheet_is_malformed(tmp_path, change):
    with pytest.raises(MalformedInput, match="damaged"):
        extract(tmp_path, "a.xlsx", edited(xlsx({"S": timed(v=[10, 11, 12])}), SHEET, change))


def test_a_changed_byte_fails_the_checksum(tmp_path):
    book = bytearray(xlsx({"S": timed(v=[1])}))
    book[book.rindex(SHEET.encode()) - 30] ^= 1
    with pytest.raises(MalformedInput, match="checksum"):
        extract(tmp_path, "a.xlsx", bytes(book))


def test_encrypted_workbooks_say_so(tmp_path):
    old = xls({"S": timed(v=[1])})
    marked = b"<manifest><file-entry><encryption-data/></file-entry></manifest>"
    for name, content in {
        "a.xlsx": old.replace("Workbook".encode("utf-16-le") + bytes(16), "EncryptedPackage".encode("utf-16-le")),
        "a.xls": old.replace(b"\xe1\0\2\0\xb0\4", b"\x2f\0\2\0\0\0", 1),
        "a.ods": edited(ods({"S": []}), "META-INF/manifest.xml", lambda _: marked),
    }.items():
        with pytest.raises(MalformedInput, match="is encrypted"):
            extract(tmp_path, name, content)


def test_an_independent_reader_agrees_with_the_binary_workbooks_of_these_tests():
    book = xlsb({"S": timed(n=[-5, 2**40], s=["a", "é"], ok=[True, False])})
    assert fastexcel.read_excel(book).load_sheet("S").to_arrow().to_pydict() == {
        "time": [START, START + timedelta(seconds=1)],
        "n": [-5, 2**40],
        "s": ["a", "é"],
        "ok": [True, False],
    }


def test_each_sheet_is_its_own_table_whose_chunks_pickle(monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 4096)
    book = xlsx({"A": timed(v=range(700)), "Blank": [], "B": timed(v=["x"])})
    found = {
        name: texts(pickle.loads(pickle.dumps(chunk)) for chunk in chunks())["v"]
        for name, chunks in sheets(Stream.of_bytes("a.xlsx", book), FormatOptions())
    }
    assert found == {"A": [str(n) for n in range(700)], "B": ["x"]}


@pytest.mark.parametrize("header_row", [None, 2])
@pytest.mark.parametrize("names", [("P", "T"), ("Pressure", "Speed")])
def test_a_group_merged_over_its_columns_is_part_of_their_names(names, header_row, tmp_path):
    rows = [["Bench"], ["Time", "Pump A", None, "Pump B", None, "Note"], [None, *names, *names]]
    content = by_openpyxl([*rows, [START, 1, 2, 3, 4, "x"]], lambda sheet: sheet.merge_cells("B2:C2"))
    grouped = [f"Pump {pump}.{name}" for pump in "AB" for name in names]
    expected = {"timestamp": [T0], **{name: [n] for n, name in enumerate(grouped, 1)}, "Note": ["x"]}
    assert extract(tmp_path, "a.xlsx", content, header_row=header_row).columns == expected


def test_an_xls_whose_sectors_form_a_loop_is_refused(tmp_path):
    def sector(*numbers):
        return struct.pack(f"<{len(numbers)}i", *numbers).ljust(512, b"\xff")

    def entry(name, kind, child, first, size):
        label = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBBiii36xii4x", label, len(label), kind, 1, -1, -1, child, first, size)

    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16)
    header += struct.pack("<5H10x9i", 62, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, 2, 1, -2, 0, 0)
    directory = entry("Root Entry", 5, 1, 3, 512) + entry("Workbook", 2, -1, 0, 128)
    content = header.ljust(512, b"\xff") + sector(-3, -2, -2, -2) + directory.ljust(512, b"\0") + sector(1, 0)
    with pytest.raises(MalformedInput, match="loop"):
        extract(tmp_path, "a.xls", content + bytes(512))


def test_totals_are_skipped_and_leave_the_types_alone(read):
    rows = [*timed(v=[1, 2, 3]), [], ["Total", 6], ["Average", 2.5], ["Source: rig 4"]]
    assert repr(read(rows).columns) == repr({"timestamp": TIMES, "v": [1, 2, 3]})


def test_the_levels_that_pandas_writes_name_the_columns(read):
    rows = [[None, "p", None], [None, "min", "max"], ["time"], *timed(a=[1, 2, 3], b=[4, 5, 6])[1:]]
    assert read(rows).columns == {"timestamp": TIMES, "p.min": [1, 2, 3], "p.max": [4, 5, 6]}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (biff(0x203, "3Hd", 1, 256, 15, 5), "a cell lies beyond column 256"),
        (biff(0xBD, "2HHIHIH", 1, 4, 15, 6, 15, 10, 3), "a run of numbers does not fit its columns"),
    ],
    ids=["number", "run"],
)
def test_an_xls_cell_whose_column_is_damaged_is_refused(tmp_path, record, cause):
    with pytest.raises(MalformedInput, match=cause):
        extract(tmp_path, "a.xls", xls_with_records([["time", "v"], [1715673600, 9]], [record]))


def test_the_prefix_of_an_ods_attribute_means_what_the_file_declares(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 2000)
    cell = b'office:value-type="float" office:value="25"'
    book = edited(
        ods({"S": timed(v=range(50))}), "content.xml", lambda xml: xml.replace(cell, cell.replace(b"office", b"o"))
    )
    with pytest.raises(MalformedInput, match="prefix o "):
        extract(tmp_path, "a.ods", book)
    declared = b'<table:table xmlns:o="urn:oasis:names:tc:opendocument:xmlns:office:1.0" '
    book = edited(book, "content.xml", lambda xml: xml.replace(b"<table:table ", declared))
    assert extract(tmp_path, "b.ods", book).columns["v"] == list(range(50))

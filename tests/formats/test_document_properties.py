"""Workbooks, XML and YAML read back equal whatever the chunk size, and their fast paths agree with the exact ones."""

import json
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import patch
from xml.sax.saxutils import escape, quoteattr

from hypothesis import given, settings
from hypothesis import strategies as st

from extractors.errors import MalformedInput
from extractors.formats import stream as streams
from extractors.formats.options import FormatOptions
from extractors.formats.stream import Stream
from extractors.formats.workbook import ods_content, scanning, sheet
from extractors.formats.workbook import reader as workbook
from extractors.formats.workbook import xls as xls_reader
from extractors.formats.xml import reader as xml
from extractors.table.flatten import to_batch
from extractors.table.text import as_text
from tests.support.files import T0, extract
from tests.support.workbooks import SHEET, WRITERS, biff, edited, ods, xls_with_records, xlsx

CHUNK_SIZES = st.sampled_from([30, 200, 900, 1 << 20])
KINDS = [
    st.integers(-(10**15) + 1, 10**15 - 1),
    st.integers(-(10**9), 10**9).map(lambda n: (10 * n + 5) / 1000),
    st.text("ab <>&\"'é温😀_x0\n]#:", max_size=8).map(lambda text: f"t{text}t"),
]


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 25))
    kinds = draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=4))
    columns = {
        f"c{index}": [draw(kind), *draw(st.lists(st.none() | kind, min_size=rows - 1, max_size=rows - 1))]
        for index, kind in enumerate(kinds)
    }
    return {"timestamp": [T0 + n * 1_001_000_000 for n in range(rows)], **columns}


def records_of(table):
    for nanoseconds, *values in zip(*table.values(), strict=True):
        moment = datetime(1970, 1, 1) + timedelta(microseconds=nanoseconds // 1000)
        yield moment, dict(zip(list(table)[1:], values, strict=True))


def read_back(name, content, chunk_bytes):
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(streams, "CHUNK_BYTES", chunk_bytes),
        patch.object(sheet, "_SAMPLED_ROWS", 4),
    ):
        return extract(Path(folder), name, content).columns


def outcome(chunks):
    """Each row's values and position, every reject, and the names seen; or that the file was refused."""
    rows, rejects, names = [], [], set()
    try:
        for batch in map(to_batch, chunks):
            columns = {name: as_text(column).to_pylist() for name, column in (batch.columns | batch.extras).items()}
            rejects += [(reject.position, len(rows) + reject.row) for reject in batch.rejects]
            names |= set(columns)
            for row in range(batch.rows):
                values = {name: column[row] for name, column in columns.items() if column[row] is not None}
                rows.append((values, batch.locate(row)[0]))
    except MalformedInput:
        return "refused"
    return rows, rejects, names


@settings(max_examples=60)
@given(tables(), st.sampled_from(list(WRITERS)), st.booleans(), CHUNK_SIZES)
def test_a_workbook_reads_back_equal(table, name, from_1904, chunk_bytes):
    rows = [["time", *list(table)[1:]], *([moment, *values.values()] for moment, values in records_of(table))]
    assert read_back(name, WRITERS[name]({"S": rows}, from_1904), chunk_bytes) == table


@settings(max_examples=60)
@given(tables(), st.sampled_from(["attributes", "children", "cdata"]), st.sampled_from(["", "\r\n  "]), CHUNK_SIZES)
def test_xml_reads_back_equal(table, style, space, chunk_bytes):
    def record(moment, values):
        fields = {"time": moment.isoformat()} | {k: str(v) for k, v in values.items() if v is not None}
        if style == "attributes":
            return f"<r {' '.join(f'{name}={quoteattr(value)}' for name, value in fields.items())}/>"
        spell = escape if style == "children" else lambda v: f"<![CDATA[{v.replace(']]>', ']]]]><![CDATA[>')}]]>"
        return f"<r>{''.join(f'{space}<{name}>{spell(value)}</{name}>' for name, value in fields.items())}</r>"

    content = f"<l>{space.join(record(*found) for found in records_of(table))}</l>"
    assert read_back("a.xml", content, chunk_bytes) == table


@settings(max_examples=30)
@given(tables(), st.booleans(), CHUNK_SIZES)
def test_yaml_reads_back_equal(table, as_documents, chunk_bytes):
    content = "".join(
        ("---\n  " if as_documents else "- ")
        + f"time: {moment.isoformat()}\n"
        + "".join(f"  {name}: {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items())
        for moment, values in records_of(table)
    )
    assert read_back("a.yaml", content, chunk_bytes) == table


XML_SHAPES = [
    '<r a="{}"><b>{}</b></r>',
    "<r><b>{}</b><b u='{}'/></r>",
    '<r xmlns:n="{}"><n:c><d u="1">{}</d></n:c><e/></r>',
    '<r a="{}">{}</r>',
    "<r>{}<r>{}</r></r>",
    '<o a="{}">{}</o>',
    "<!-- <r>{}{}</r> -->",
    '</g><g a="{}{}">',
    '</g><g a="{}"><m u="1"><n>{}</n></m><e/><r><b>1</b></r>',
    "<r><b><![CDATA[{}]]>{}</b></r>",
    "<r><b>{}<!--{}--></b><!-- x --></r>",
    "<r><c/><b>{}</b><c><b>{}</b><b/></c><b_2>1</b_2></r>",
    '<r b="{}"><b>{}</b></r>',
    "<k a='{}' b=''><d>{}</d></k>",
]
XML_VALUES = st.sampled_from(
    ["1", "2.5", "é"] * 30
    + ["", " ", " x ", "&amp;lt;", "&#9;", "&", ">", "<", '"', "'", "\n", "]]>", "/"]
    + ["a\r\n\tb", "\r", "&#x1F600;&#38;", "&#0;", "&am", "--", "<!--", "<![CDATA[", "\x01"]
)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(XML_SHAPES), min_size=1, max_size=4),
    st.data(),
    st.sampled_from([100, 300, 900]),
    st.sampled_from(["g/r", "r,k"]),
)
def test_the_fast_paths_for_xml_agree_with_the_exact_path(shapes, data, chunk_bytes, path):
    parts = data.draw(st.lists(st.tuples(st.sampled_from(shapes), XML_VALUES, XML_VALUES), min_size=5, max_size=40))
    body = "".join(shape.format(a, b) + "\n" for shape, a, b in parts)
    content = f'<l><g>\n<r a="1"/>{body}</g></l>'.encode()
    with patch.object(streams, "CHUNK_BYTES", chunk_bytes):
        fast = outcome(xml.read(Stream.of_bytes("a.xml", content), path))
        with patch.object(xml, "find_run", lambda *_: None):
            assert fast == outcome(xml.read(Stream.of_bytes("a.xml", content), path))


CELLS = [
    "><v>1.5</v></c>",
    ' t="n"><v>12</v></c>',
    ' s="1"><v>45426.25</v></c>',
    ' s="1"/>',
    ' s="" t="s"><v>1</v></c>',
    ' t="b"><v>1</v></c>',
    ' t="e"><f>1/0</f><v>#DIV/0!</v></c>',
    ' t="str"><f>A1&amp;""</f><v></v></c>',
    ' t="str"><f t="shared" si="0"/><v/></c>',
    ' t="str"><f>A1</f></c>',
    "><f>A1</f><v /></c>",
    "><f>A1</f><v>0</v></c>",
    "><v> 3 </v></c>",
    '><v xml:space="preserve">4</v></c>',
    ' t="inlineStr"><is><t xml:space="preserve"> a&lt;_x000A_</t></is></c>',
    ' t="inlineStr"><is><t> </t></is></c>',
    ' t="inlineStr"><is><t>&#233;\r\n</t></is></c>',
    ' t="inlineStr"><is><r><t>a</t></r><r><t>b</t></r></is></c>',
    ' t="d"><v>2024-05-14T08:00:00</v></c>',
]
BLANK = xlsx({"S": [["a", "b", datetime(2024, 1, 1)]]})


@settings(max_examples=150)
@given(st.lists(st.lists(st.none() | st.sampled_from(CELLS), max_size=3), min_size=1, max_size=6), CHUNK_SIZES)
def test_the_fast_path_for_workbooks_agrees_with_the_exact_path(rows, chunk_bytes):
    body = "".join(
        f'<row r="{number}">'
        + "".join(f'<c r="{at}{number}"{cell}' for at, cell in zip(["A", "Z", "AAB"], row, strict=False) if cell)
        + "</row>"
        for number, row in enumerate(rows, 8)
    )
    book = edited(BLANK, SHEET, lambda text: text.replace(b"</sheetData>", f"{body}</sheetData>".encode()))

    def read():
        return outcome(workbook.read(Stream.of_bytes("a.xlsx", book), FormatOptions(header_row=1)))

    with patch.object(streams, "CHUNK_BYTES", chunk_bytes):
        fast = read()
    with patch.object(scanning, "scan_rows", lambda *_: None), patch.object(scanning, "scan_strings", lambda _: None):
        assert fast == read() != "refused"


ODS_CELLS = [
    "/>",
    ' table:number-columns-repeated="3"/>',
    ' office:value-type="float" office:value="1.5"><text:p>1,50</text:p>',
    ' table:number-columns-repeated="2" office:value="7" office:value-type="currency"><text:p>7</text:p>',
    ' office:value-type="date" office:date-value="2024-05-14"><text:p>x</text:p>',
    ' office:value-type="boolean" office:boolean-value="true"/>',
    ' office:value-type="string"><text:p> a &amp; &#233;</text:p>',
    '><text:p>3" of value="x" or ""</text:p>',
    ' table:formula="of:=[.A1]>2" office:value-type="float" office:value="0"><text:p/>',
    ' table:style-name="value=" office:value-type="float" office:value="4" />',
    ' office:value-type="time" office:time-value="PT8H05M00.25S">\n <text:p>8:05</text:p>\n',
    "><text:p> </text:p>",
    "><text:p/>",
] * 4 + [
    ' office:value-type="time" office:time-value="PT08H00M00S"/>',
    ' office:value-type="time" office:time-value="PT25H00M00S"/>',
    ' office:value-type="float"><text:p>1</text:p>',
    ' table:formula="of:=1"/>',
    ' office:value-type="string" office:string-value="d"><text:p>e</text:p>',
    "><text:p>a</text:p><text:p>b</text:p>",
    '><text:p>a<text:s text:c="2"/>b</text:p>',
    "><!-- </table:table-row> -->",
    "><table:table><table:table-row><table:table-cell/></table:table-row></table:table>",
    ' xmlns:office="urn:other" office:value-type="float" office:value="2"><text:p>two</text:p>',
]
ODS_ROWS = st.tuples(
    st.sampled_from([""] * 6 + [' table:number-rows-repeated="2"']), st.lists(st.sampled_from(ODS_CELLS), max_size=4)
)
BLANK_ODS = ods({"S": [["a", "b"], [1, 2], [3, 4]], "T": [["c"], [1], [2]]})


@settings(max_examples=100)
@given(st.lists(ODS_ROWS, min_size=2, max_size=10), st.sampled_from([150, 400, 900, 8000]))
def test_the_fast_path_for_ods_agrees_with_the_exact_path(rows, chunk_bytes):
    def spelled(cell):
        return f"<table:table-cell{cell}" + ("" if cell.endswith("/>") and "<" not in cell else "</table:table-cell>")

    body = "".join(f"<table:table-row{more}>{''.join(map(spelled, cells))}</table:table-row>" for more, cells in rows)
    end = b"</table:table>"
    book = edited(BLANK_ODS, "content.xml", lambda text: text.replace(end, body.encode() + end, 1))

    def read():
        return outcome(workbook.read(Stream.of_bytes("a.ods", book), FormatOptions(header_row=1, sheet="S")))

    with patch.object(streams, "CHUNK_BYTES", chunk_bytes), patch.object(ods_content, "_FEED_BYTES", 64):
        fast = read()
    with patch.object(ods_content, "_parts", lambda block: [(block, False)]):
        assert fast == read() != "refused"


XLS_CELLS = [
    lambda *at: biff(0x203, "3Hd", *at, 15, 0.1),
    lambda *at: biff(0x203, "3Hd", *at, 17, 45426.25),
    lambda *at: biff(0x203, "3H8s", *at, 15, b"\x03\x02\x0e\0\x7e\x02\x0a\0"),  # looks like two records
    lambda *at: biff(0x27E, "3Hi", *at, 15, -1234 << 2 | 3),
    lambda *at: biff(0x27E, "3HI", *at, 15, 0x3FF80000),
    lambda *at: biff(0xBD, "3HiHiH", *at, 15, 7 << 2 | 2, 17, 45426 << 2 | 2, at[1] + 1),
    lambda *at: biff(0xFD, "3Hi", *at, 15, 2),
    lambda *at: biff(0x204, "4HB2s", *at, 15, 2, 0, b"hi"),
    lambda *at: biff(0x205, "3H2B", *at, 15, 1, 0),
    lambda *at: biff(0x205, "3H2B", *at, 15, 7, 1),
    lambda *at: biff(0x201, "3H", *at, 15),
    lambda *at: biff(0x06, "3Hd300x", *at, 15, 2.5),
    lambda *at: biff(0x06, "3H6xH8x", *at, 15, 0xFFFF) + biff(0x207, "HB3s", 3, 0, b"sum"),
]
XLS_CHART = biff(0x809, "2H12x", 0x600, 0x20) + XLS_CELLS[0](40, 0) + biff(0x0A)


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.integers(3, 9), st.integers(0, 3), st.sampled_from(XLS_CELLS)), max_size=20),
    st.sampled_from(["in order"] * 3 + ["as drawn"]),
    st.sampled_from([b"", XLS_CHART]),
    CHUNK_SIZES,
)
def test_the_fast_path_for_xls_agrees_with_xlrd(cells, order, chart, chunk_bytes):
    if order == "in order":
        cells = sorted({cell[:2]: cell for cell in cells}.values())
    book = xls_with_records(
        [["a", "b"], [1, 2], [3, "shared"]], [*(spell(row, 2 * column) for row, column, spell in cells), chart]
    )

    def read():
        return outcome(workbook.read(Stream.of_bytes("a.xls", book), FormatOptions(header_row=1)))

    with patch.object(streams, "CHUNK_BYTES", chunk_bytes):
        fast = read()
    with patch.object(xls_reader, "sift", lambda _: None):
        assert fast == read() != "refused"

import csv
import errno
import io
from functools import partial
from itertools import compress

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extractors.errors import MalformedInput, SourceUnavailable
from extractors.formats.blocks import line_blocks
from extractors.formats.delimited import reader
from extractors.formats.delimited.cells import find_cells
from extractors.formats.delimited.dialect import Dialect
from extractors.formats.delimited.layout import find_layout
from extractors.formats.delimited.quotes import last_record_end
from extractors.formats.options import FormatOptions
from extractors.formats.stream import Stream, open_path
from extractors.table.batch import Syntax
from tests.support.files import extract

PLAIN_CELLS = st.text("a1#é ", max_size=4).map(str.strip) | st.just('5" pipe')
QUOTED_CELLS = st.text('a,"\n\r ', max_size=5).map(lambda text: '"' + text.replace('"', '""') + '"')


@settings(max_examples=400)
@given(
    st.lists(st.lists(PLAIN_CELLS | QUOTED_CELLS, min_size=1, max_size=3), max_size=6),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", " ", "\t" + " " * 40]),
    st.sampled_from([5, 1 << 20]),
)
def test_cells_are_those_that_the_csv_module_finds(records, ending, padding, size):
    def text(padding):
        return "".join(",".join(padding + cell + padding for cell in ["7", *cells]) + ending for cells in records)

    layout = find_layout(Stream.of_bytes("a.csv", b"x,y,z\n1,2,3\n"), FormatOptions())
    stream, find_end = Stream.of_bytes("a.csv", text(padding).encode()), partial(last_record_end, delimiter=ord(","))
    batches = [reader.parse(block, layout) for block in line_blocks(stream, 1, size, find_end)]
    rows = [row for batch in batches for row in zip(*(c.text.to_pylist() for c in batch.columns.values()), strict=True)]
    expected = [[cell or None for cell in row] for row in csv.reader(io.StringIO(text(""), newline=""))]
    fitting = [len(cells) >= 2 and not any(cells[2:]) for cells in records]
    assert rows == [tuple(row[:3]) for row in compress(expected, fitting)]
    assert len(rows) + sum(len(batch.rejects) for batch in batches) == len(records)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("length", [7, 70_000, 250_000])
def test_blocks_of_a_file_are_whole_lines_and_know_their_numbers(length, ending, tmp_path):
    data = (b"x" * length + ending) * (1_000_000 // length) + b"last"
    (tmp_path / "a").write_bytes(data)
    with open_path(tmp_path / "a") as stream:
        stream.peek(1000)
        blocks = list(line_blocks(stream, size=200_000))
    assert b"".join(block.data for block in blocks) == data
    assert all(block.data.endswith(ending) for block in blocks[:-1])
    lines = [block.data.count(ending) for block in blocks]
    assert [block.first_line for block in blocks] == [1 + sum(lines[:n]) for n in range(len(blocks))]


def test_long_padding_beside_quotes_is_jumped_over():
    padding = b" " * 8_000_000
    cells = find_cells(padding + b'"a,b"' + padding + b', "c"', Dialect(","))
    assert [column.text.to_pylist() for column in cells.columns(slice(None), 2, Syntax.CELL)] == [["a,b"], ["c"]]


def test_columns_that_no_record_fills_take_no_memory_each():
    cells = find_cells(b"1,2\n" * 5000 + b"3,,,4" + b"," * 1996, Dialect(","))
    columns = [column.text for column in cells.columns(slice(None), 2000, Syntax.CELL)]
    assert [column[-1].as_py() for column in columns] == ["3", None, None, "4"] + [None] * 1996
    assert [column[0].as_py() for column in columns] == ["1", "2"] + [None] * 1998
    assert pa.table(columns, list(map(str, range(2000)))).get_total_buffer_size() < 1_000_000


def test_a_failing_disk_is_named_when_looking_for_a_line_end():
    class Failing(io.BytesIO):
        def read(self, _):
            raise OSError(errno.EIO, "Input/output error")

    file = Failing()
    with pytest.raises(SourceUnavailable, match=r"Cannot read a\.csv: Input/output error"):
        Stream("a.csv", file.read, file).read_about(1 << 20)


@pytest.mark.parametrize("end", ["\n", ",\n"])
def test_a_row_whose_cells_slipped_is_bad_though_its_last_is_empty(end, tmp_path):
    lines = ['1715673600,"1",""'] * 30 + ['1715673600,1,5,""']
    with pytest.raises(MalformedInput, match="line 32: its number of fields"):
        extract(tmp_path, "a.csv", "time,a,b\n" + end.join([*lines, ""]))


@pytest.mark.parametrize("record_bytes", [4000, 1 << 20])
def test_a_quote_that_never_closes_spoils_one_line_and_makes_no_huge_block(record_bytes, monkeypatch):
    monkeypatch.setattr("extractors.limits.RECORD_BYTES", record_bytes)
    layout = find_layout(Stream.of_bytes("a.csv", b"x,y,z\n1,2,3\n"), FormatOptions())
    stream = Stream.of_bytes("a.csv", b"1,2,3\r\n" * 50 + b'1,"2,3\r\n' + b"1,2,3\r\n" * 2000)
    blocks = list(line_blocks(stream, 1, 100, partial(last_record_end, delimiter=ord(","))))
    batches = [reader.parse(block, layout) for block in blocks]
    assert max(len(block.data) for block in blocks) <= 200
    assert sum(batch.rows for batch in batches) == 2050
    assert [reject.position for batch in batches for reject in batch.rejects] == ["a.csv line 51"]


def test_a_long_quoted_last_record_needs_no_line_break():
    record = b'1,2,"' + b"a\n" * 500 + b'"'
    blocks = line_blocks(Stream.of_bytes("a.csv", record), 1, 100, partial(last_record_end, delimiter=ord(",")))
    assert [block.data for block in blocks] == [record]

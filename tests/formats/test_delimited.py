import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extractors.errors import AmbiguousInput, MalformedInput, NoData
from tests.support.files import SECOND, T0, extract

HEADER = "Time,Thrust,Valve\n"
ROWS = "2024-05-14 08:00:00,1.5,open\n2024-05-14 08:00:01,2.5,shut\n2024-05-14 08:00:02,-3,open\n"
FIRST, SECOND_ROW, THIRD = ROWS.splitlines(keepends=True)
CLEAN = {"timestamp": [T0, T0 + SECOND, T0 + 2 * SECOND], "Thrust": [1.5, 2.5, -3.0], "Valve": ["open", "shut", "open"]}
TABLE = HEADER + ROWS

UNTIDY = {
    "crlf": TABLE.replace("\n", "\r\n"),
    "cr": TABLE.replace("\n", "\r"),
    "cr cr lf": TABLE.replace("\n", "\r\r\n"),
    "mixed endings": HEADER + FIRST.replace("\n", "\r") + SECOND_ROW.replace("\n", "\r\n") + THIRD,
    "no last line end": TABLE.rstrip(),
    "dos end mark": TABLE + "\x1a",
    "comments": '# rig 4, "cold\n' + HEADER + "# start\n" + FIRST + "# a, b, c\n" + SECOND_ROW + THIRD + "// end\n",
    "commented header": "# logger 2\n# " + TABLE,
    "preamble": "Model,DL-9\nSerial,1234\nStart,2024-05-14 07:59:00\nGain,1,1\n\n" + TABLE,
    "long preamble": "".join(f"Key {n},{n}\n" for n in range(60)) + TABLE,
    "padded preamble": "Hot fire report,,\nOperator,shift B,\n2024-05-14,,\n,,\n" + TABLE,
    "wide preamble": "Rig,North,Cell\n" + TABLE,
    "units row": HEADER + ",kN,-\n" + ROWS,
    "units and processing rows": '"TOA5","st","CR1000","1","2"\n' + HEADER + "TS,kN,\n,Avg,Smp\n" + ROWS,
    "no units": HEADER + ",-,\n" + ROWS,
    "ruled off": HEADER + "----,------,-----\n" + ROWS,
    "blank rows": "\n\n" + HEADER + "\n" + FIRST + ",,\n  \n" + SECOND_ROW + THIRD + "\n,,\n",
    "trailing on all": TABLE.replace("\n", ",,\n"),
    "trailing on rows": HEADER + ROWS.replace("\n", ",\n"),
    "trailing on header": HEADER.replace("\n", ",\n") + ROWS,
    "trailing on one": HEADER + FIRST + SECOND_ROW.replace("\n", ",\n") + THIRD,
    "empty first column": "".join("," + line for line in TABLE.splitlines(keepends=True)),
    "repeated header": HEADER + FIRST + HEADER + SECOND_ROW + "\ufeff" + HEADER + THIRD,
    "repeated preamble": "Run 1\n"
    + HEADER
    + "UTC,kN,\n"
    + FIRST
    + "Run 22\n"
    + HEADER
    + "UTC,kN,\n"
    + SECOND_ROW
    + THIRD,
    "semicolons": TABLE.replace(",", ";").replace(".5", ",5"),
    "declared separator": "sep=;\n" + TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "pipes": TABLE.replace(",", " | "),
    "aligned": TABLE.replace(",", "    "),
    "single spaces": TABLE.replace(",", " "),
    "padded": "".join(" " + line for line in TABLE.replace(",", " ,  ").replace("\n", " \n").splitlines(keepends=True)),
    "all quoted": '"' + TABLE.replace(",", '","').replace("\n", '"\n"')[:-1],
    "quoted and padded": TABLE.replace(",open", ', "open" '),
    "totals": TABLE + "-----,---,---\nGrand Total,1,\n\nAverage,0.33,\nMax,2.5,\n",
    "subtotals": HEADER + FIRST + "Subtotal,1.5,\n" + SECOND_ROW + THIRD,
    "signed off": TABLE + "\n*** End of data ***\nReport generated,2024-05-14 09:00:00\n3 rows selected.",
    "padded notes": TABLE + ",,\nSource: rig 4,,\n",
    "types row": HEADER + "DateTime64(3),Nullable(Float64),String\n" + ROWS,
    "psql": HEADER.replace(",", " | ") + "-----+--------+------\n" + ROWS.replace(",", " | ") + "(3 rows)\n\n",
    "boxed": "+---+\n" + "".join(f"| {line.replace(',', ' | ')} |\n+---+\n" for line in TABLE.splitlines()),
    "markdown": "".join(f"|{line.replace(',', '|')}|\n" for line in (HEADER + "---,--:,:--\n" + ROWS).splitlines()),
    "sqlcmd": (HEADER + "----,------,-----\n" + ROWS).replace(",", "  ") + "\n(3 rows affected)\n",
    "utf-16": TABLE.encode("utf-16"),
    "utf-8 bom": TABLE.encode("utf-8-sig"),
}


@pytest.mark.parametrize("size", [40, 1 << 20])
@pytest.mark.parametrize("text", UNTIDY.values(), ids=UNTIDY)
def test_an_untidy_file_reads_as_the_clean_one(text, size, tmp_path, chunk_bytes):
    chunk_bytes(size)
    assert extract(tmp_path, "RUN.CSV", text).columns == CLEAN


@pytest.mark.parametrize("name", ["a.txt", "a.dat", "a"])
def test_a_table_is_known_by_its_content(name, tmp_path):
    assert extract(tmp_path, name, UNTIDY["preamble"]).columns == CLEAN


@pytest.mark.parametrize(
    "lines",
    [
        ["2024-05-14 08:00:00,123 INFO started", "", "2024-05-14 08:00:01,456 WARN hot, very"],
        ["first line", "second, longer line", 'a "quote'],
        ["Hello, world", "Goodbye, moon", "Again, sun"],
        ["2024-05-14 08:00:00|INFO|pump started", "2024-05-14 08:00:01|WARN|too hot"],
        ["1001", "1002", "1003"],
        ["pump 1 on", "pump 2 on", "pump 1 off"],
    ],
)
def test_plain_text_is_a_snapshot_of_lines(lines, tmp_path):
    columns = extract(tmp_path, "a.log", "\r\n".join(lines)).columns
    assert (columns["line"], len(set(columns["timestamp"]))) == (lines, 1)


def test_skipped_lines_are_counted(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    extract(tmp_path, "a.csv", "Title\n\n" + HEADER + FIRST + "# note\n\n" + HEADER + SECOND_ROW + "Total,4,\nEnd\n")
    for count in (
        "2 total and footer lines",
        "2 preamble lines",
        "1 comment lines",
        "1 blank lines",
        "1 repeated header lines",
    ):
        assert count in caplog.text


def test_units_reach_the_field_metadata(tmp_path):
    for text, units in {
        "Time,Thrust,Chamber\nUTC,[kN],bar\n1715673600,1,2\n": {"Thrust": b"kN", "Chamber": b"bar"},
        "Time,Thrust [kN],T (°C),a[0],Load (left)\n1715673600,1,2,3,4\n": {
            "Thrust [kN]": b"kN",
            "T (°C)": "°C".encode(),
        },
    }.items():
        schema = extract(tmp_path, "a.csv", text).table.schema
        assert {field.name: field.metadata[b"unit"] for field in schema if field.metadata} == units


def test_a_file_with_no_header_loses_no_row(tmp_path):
    columns = extract(tmp_path, "a.csv", ROWS).columns
    assert columns == {"timestamp": CLEAN["timestamp"], "column_2": CLEAN["Thrust"], "column_3": CLEAN["Valve"]}


def test_names_may_be_empty_repeated_or_numbers(tmp_path):
    assert list(extract(tmp_path, "a.csv", ",time,a,a,a_2,400\n0,2024-05-14,1,2,3,4\n").columns) == [
        "timestamp", "column_1", "a", "a_3", "a_2", "400",
    ]  # fmt: skip


def test_header_row_overrides_the_search(tmp_path):
    text = "1,2,3\n2020,2021,2022\n4,5,6\n"
    assert extract(tmp_path, "a.csv", text, header_row=2, timestamp_column="@now").columns["2021"] == [5]
    assert extract(tmp_path, "a.csv", "a,b\nc,d\n", header_row=0, timestamp_column="@now").columns["column_1"] == [
        "a",
        "c",
    ]


def test_a_first_row_of_text_is_data_not_a_header_or_units(tmp_path):
    columns = extract(tmp_path, "a.csv", "name,level\npump,ERR\nfan,2\nvalve,3\n", timestamp_column="@now").columns
    assert columns["level"] == ["ERR", "2", "3"]


def test_data_above_the_header_is_never_taken_for_preamble(tmp_path):
    with pytest.raises((AmbiguousInput, MalformedInput)):
        extract(tmp_path, "a.csv", "2024-05-14 07:00:00,9\n" + TABLE)


def test_a_header_that_comes_again_in_another_order_stops_the_run(tmp_path):
    with pytest.raises(MalformedInput, match="another order"):
        extract(tmp_path, "a.csv", TABLE + "Time,Valve,Thrust\n2024-05-14 08:00:03,open,1\n", on_bad_record="reject")


def test_a_hash_may_start_a_text_cell(tmp_path):
    assert extract(tmp_path, "a.csv", "#,time\n#1,1715673600\n# 2,1715673601\n").columns["#"] == ["#1", "# 2"]


def test_inch_marks_are_text_beside_real_quotes(tmp_path):
    text = 'time,part,note\n1715673600,5" pipe,"a,\n""b"""\n1715673601,3" x 4"," c "\n'
    columns = extract(tmp_path, "a.csv", text).columns
    assert (columns["part"], columns["note"]) == (['5" pipe', '3" x 4"'], ['a,\n"b"', " c "])


@pytest.mark.parametrize("size", [40, 1 << 20])
@pytest.mark.parametrize(
    "bad",
    [
        "2024-05-14 08:00:09,1",
        "2024-05-14 08:00:09,1,5,open",
        '2024-05-14 08:00:09,1,"open',
        '2024-05-14 08:00:09,1,"a"b',
    ],
)
def test_a_damaged_line_is_named_and_can_be_set_aside(bad, size, tmp_path, chunk_bytes):
    chunk_bytes(size)
    text = HEADER + FIRST + "\n" + bad + "\n" + SECOND_ROW + THIRD.replace("open", '"open"')
    with pytest.raises(MalformedInput, match=r"a\.csv line 4: "):
        extract(tmp_path, "a.csv", text)
    assert extract(tmp_path, "a.csv", text, on_bad_record="reject").columns == CLEAN


def test_a_last_line_without_its_usual_trailing_delimiter_was_cut(tmp_path):
    with pytest.raises(MalformedInput, match="line 4"):
        extract(tmp_path, "a.csv", TABLE.replace("\n", ",\n")[:-4])


def test_damage_past_max_records_does_not_matter(tmp_path):
    assert extract(tmp_path, "a.csv", TABLE + "2024-05-14 08:00:03,oops,x\ncut", max_records=3).columns == CLEAN


@pytest.mark.parametrize("text", ["", "\n\n", HEADER, "# nothing\n"])
def test_a_file_with_no_rows_is_no_data(text, tmp_path):
    with pytest.raises(NoData):
        extract(tmp_path, "a.csv", text)


def test_windows_1252_needs_no_setting_and_other_bytes_name_it(tmp_path):
    text = "time,µm,note\n1715673600,1,20 °C ± 2 ‰\n"
    assert extract(tmp_path, "a.csv", text.encode("cp1252")).columns == {
        "timestamp": [T0],
        "µm": [1],
        "note": ["20 °C ± 2 ‰"],
    }
    for data in (b"time,a\n" + b"1715673600,b\n" * 100_000 + b"1715673600,\xb5\n", text.encode("utf-16-le")):
        with pytest.raises(MalformedInput, match="ENCODING"):
            extract(tmp_path, "a.csv", data)


WORDS = st.text('ab,;\t|"\n\r#é ', max_size=6).map(lambda text: f"x{text}x")
CELLS = [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), WORDS]


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 12))
    kinds = draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))
    columns = {f"c{n}": draw(st.lists(st.none() | kind, min_size=rows, max_size=rows)) for n, kind in enumerate(kinds)}
    return {"timestamp": [T0 + row for row in range(rows)], **columns}


@settings(max_examples=150)
@given(
    tables(),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
    st.sampled_from([8, 50, 1 << 20]),
)
def test_any_table_reads_back_equal(tmp_path_factory, chunk_bytes, table, delimiter, ending, quote_all, size):
    chunk_bytes(size)

    def cell(value):
        text = "" if value is None else str(value)
        return '"' + text.replace('"', '""') + '"' if quote_all or set(text) & {delimiter, *'"\r\n'} else text

    text = "".join(delimiter.join(map(cell, row)) + ending for row in [list(table), *zip(*table.values(), strict=True)])
    assert repr(extract(tmp_path_factory.mktemp("any"), "a.csv", text).columns) == repr(table)


@pytest.mark.parametrize("note", ["÷", "±§¶²³¼", "→✓😀", "Ω"])
def test_utf_8_is_never_taken_for_windows_1252(note, tmp_path):
    assert extract(tmp_path, "a.csv", f"time,note\n1715673600,{note}\n").columns["note"] == [note]

import math
import uuid
from contextlib import ExitStack
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput
from extractors.table import numbers
from extractors.table.batch import Batch, Table
from extractors.table.replay import Replay
from tests.support.files import T0, extract
from tests.support.memory_source import run_chunks, run_reader

NAN, INF = math.nan, math.inf


def csv_of(*columns, delimiter=","):
    names = ["time", *"abcdef"[: len(columns)]]
    rows = [[str(1715673600 + index), *cells] for index, cells in enumerate(zip(*columns, strict=True))]
    return "".join(delimiter.join(row) + "\n" for row in [names, *rows])


@pytest.mark.parametrize("size", [16, 1 << 20])
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2", "+3"], [1, -2, 3]),
        (["1", "", "2.5"], [1.0, None, 2.5]),
        (["1", "1e3", "-2.5E-01"], [1.0, 1000.0, -0.25]),
        (["1", "NaN", "inf", "-Infinity"], [1.0, NAN, INF, -INF]),
        (["N/A", "#N/A", "NA", "null", "7"], [None, None, None, None, 7]),
        (["NA", "NA"], ["NA", "NA"]),
        (["1", "NA", "EU"], ["1", "NA", "EU"]),
        (["0", "18446744073709551615"], [0, 2**64 - 1]),
        (["-1", "18446744073709551615"], ["-1", "18446744073709551615"]),
        (["1", "18446744073709551616"], ["1", "18446744073709551616"]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["9007199254740993.0", "0.5"], ["9007199254740993.0", "0.5"]),
        (["9007199254740992", "0.5"], [2.0**53, 0.5]),
        (["-9223372036854775808", "0.5"], [-(2.0**63), 0.5]),
        (["12", "007"], ["12", "007"]),
        (["1.50", "-01.5"], ["1.50", "-01.5"]),
        (["1", "0x1F"], ["1", "0x1F"]),
        (["1", "1e999"], ["1", "1e999"]),
        (["1", "1e-999"], ["1", "1e-999"]),
        (["1", "1", "1", "1", "nan(1)"], ["1", "1", "1", "1", "nan(1)"]),
        (["1", "+4915112345678"], ["1", "+4915112345678"]),
        (["true", "false"], ["true", "false"]),
        (["1", "-"], ["1", "-"]),
        (['"1,234.5"', "2"], [1234.5, 2.0]),
        (['"1,234"', '"1,234,567"'], [1234, 1234567]),
        (["1 234", "12 345 678"], [1234, 12345678]),
        (['"1,5"', '"2,25"'], [1.5, 2.25]),
        (["\u22121.5", "2"], [-1.5, 2.0]),
        (["", ""], [None, None]),
    ],
)
def test_a_column_is_typed_by_all_its_values(cells, values, size, tmp_path, chunk_bytes):
    chunk_bytes(size)
    assert repr(extract(tmp_path, "a.csv", csv_of(cells)).columns["a"]) == repr(values)


@pytest.mark.parametrize(
    ("delimiter", "a", "b", "expected"),
    [
        (";", ["1,250", "2,500"], ["1", "2"], [1.25, 2.5]),
        (";", ["1.250", "2.500"], ["0,5", "1.234,5"], [1250, 2500]),
        (";", ["1.250", "2.500"], ["1", "2"], [1.25, 2.5]),
        ("\t", ["1,250", "2,500"], ["0.5", "1"], [1250, 2500]),
        ("\t", ["1,250", "2,500"], ["0,5", "1"], [1.25, 2.5]),
        (",", ['"1,2"', '"3,4"'], ["0.5", "1"], ["1,2", "3,4"]),
    ],
)
def test_a_doubtful_mark_follows_the_rest_of_the_table(delimiter, a, b, expected, tmp_path):
    assert repr(extract(tmp_path, "a.csv", csv_of(a, b, delimiter=delimiter)).columns["a"]) == repr(expected)


def test_a_mark_that_nothing_decides_needs_a_setting(tmp_path):
    text = csv_of(["1,250", "2,500"], delimiter="\t")
    with pytest.raises(AmbiguousInput, match="DECIMAL_MARK"):
        extract(tmp_path, "a.tsv", text)
    assert extract(tmp_path, "a.tsv", text, decimal_mark=",").columns["a"] == [1.25, 2.5]
    assert extract(tmp_path, "a.tsv", text, decimal_mark=".").columns["a"] == [1250, 2500]


def test_one_odd_column_of_a_wide_table_keeps_its_own_type(tmp_path, chunk_bytes):
    chunk_bytes(1000)
    rows = [[str(1715673600 + row), *[str(row)] * 100] for row in range(40)]
    rows[30][50], rows[35][60] = "0.5", "07"
    text = "\n".join(",".join(row) for row in [["time", *(f"c{n}" for n in range(1, 101))], *rows])
    result = extract(tmp_path, "a.csv", text)
    assert {name: kind for name, kind in result.types.items() if kind != "int64"} == {"c50": "double", "c60": "string"}
    assert result.columns["c100"] == list(range(40))


def test_pinned_types_apply_by_name_and_glob(tmp_path):
    text = csv_of(["007", "1.0"], ["1", "2"], ["1.50", "2"])
    columns = extract(tmp_path, "a.csv", text, column_types="a=int,c=text,*=float64").columns
    assert repr([columns[name] for name in "abc"]) == repr([[7, 1], [1.0, 2.0], ["1.50", "2"]])


def test_a_value_that_does_not_fit_its_pinned_type_is_a_bad_record(tmp_path):
    text = csv_of(["1,5", "ERR", "2,250"], ["1", "x", "3"], delimiter=";")
    with pytest.raises(MalformedInput, match=r"a\.csv line 3: 'ERR' in 'a'"):
        extract(tmp_path, "a.csv", text, column_types="a=float")
    columns = extract(tmp_path, "a.csv", text, column_types="a=float", on_bad_record="reject").columns
    assert (columns["a"], columns["b"]) == ([1.5, 2.25], [1, 3])


@pytest.mark.parametrize(
    ("select", "names"), [("b,a", ["a", "b"]), ("-b", ["a", "c"]), ("a=x", ["x", "b", "c"]), ("c,a=x", ["x", "c"])]
)
def test_select_keeps_drops_and_renames(select, names, tmp_path):
    result = extract(tmp_path, "a.csv", csv_of(["1"], ["2"], ["3"]), select_columns=select)
    assert list(result.columns) == ["timestamp", *names]


def test_selecting_an_unknown_column_is_refused(tmp_path):
    with pytest.raises(InvalidConfig, match="Did you mean 'pressure'"):
        extract(tmp_path, "a.csv", "time,pressure\n1715673600,1\n", select_columns="presure")


NATIVE = {
    "flag": (pa.array([True, None]), [1, None]),
    "small": (pa.array([1, 2], pa.uint8()), [1, 2]),
    "single": (pa.array([0.5, 0.1], pa.float32()), [0.5, 0.10000000149011612]),
    "money": (pa.array([Decimal("0.10"), Decimal("12.00")]), [0.1, 12.0]),
    "long": (pa.array([Decimal("0.12345678901234567891"), None]), ["0.12345678901234567891", None]),
    "day": (pa.array([date(2024, 5, 14), None]), ["2024-05-14", None]),
    "zoned": (
        pa.array([T0 + 1, T0], pa.timestamp("ns", "Asia/Tokyo")),
        ["2024-05-14T08:00:00.000000001Z", "2024-05-14T08:00:00Z"],
    ),
    "clock": (pa.array([time(8, 0), time(8, 0, 0, 500000)]), ["08:00:00", "08:00:00.5"]),
    "span": (pa.array([timedelta(seconds=90.5), timedelta(0)]), ["PT90.5S", "PT0S"]),
    "list": (pa.array([[1.5, None], []]), ["[1.5,null]", "[]"]),
    "objects": (pa.array([[{"k": 'a"\n'}], None]), ['[{"k":"a\\"\\n"}]', None]),
    "map": (pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())), ['{"k":1}', "{}"]),
    "bytes": (pa.array([b"\0\xff", None]), ["00ff", None]),
    "digits": (pa.array(["1", "2"]).dictionary_encode(), ["1", "2"]),
    "id": (pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()), [str(uuid.UUID(int=1)), None]),
}


def native_batch():
    columns = {"time": pa.array([T0, T0 + 1], pa.timestamp("ns", "UTC")), "motor": pa.array([{"rpm": 9}, None])}
    return pa.record_batch(columns | {name: array for name, (array, _) in NATIVE.items()})


def test_typed_values_become_what_a_channel_can_hold(tmp_path):
    expected = {"timestamp": [T0, T0 + 1], "motor.rpm": [9, None]} | {
        name: values for name, (_, values) in NATIVE.items()
    }
    assert repr(run_chunks([native_batch()], tmp_path).columns) == repr(expected)


def test_keep_types_keeps_them_native(tmp_path):
    columns = run_chunks([native_batch()], tmp_path, keep_types=True).columns
    for name in ("flag", "money", "day", "list"):
        assert repr(columns[name]) == repr(NATIVE[name][0].to_pylist())


def test_python_records_keep_every_key_and_value(tmp_path, chunk_bytes):
    chunk_bytes(1)
    when = datetime(2024, 5, 14, 8, tzinfo=UTC)
    chunks = [
        [{"time": when, "n": 1, "big": 2**64 - 1, "exact": Decimal("1.5"), "code": "12", "o": None}],
        [{"time": when, "n": 1.5, "big": 1, "exact": Decimal("0.12345678901234567891"), "o": {"x": [1, "a"]}}],
    ]
    assert run_chunks(chunks, tmp_path).columns == {
        "timestamp": [T0, T0],
        "n": [1.0, 1.5],
        "big": [2**64 - 1, 1],
        "exact": ["1.5", "0.12345678901234567891"],
        "code": ["12", None],
        "o.x": [None, '[1,"a"]'],
    }


def test_a_stream_has_floats_and_moves_late_text_aside(tmp_path):
    def read(*_):
        yield Table("rows", [[{"time": T0, "v": 1, "id": 2**53 + 1}]], stream=True)
        yield Table(
            "rows", [[{"time": T0 + 1, "v": "OVER", "id": 1}, {"time": T0 + 2, "v": 2.5, "id": 2}]], stream=True
        )

    assert repr(run_reader(read, tmp_path, consumes=True).columns) == repr(
        {
            "timestamp": [T0, T0 + 1, T0 + 2],
            "v": [1.0, None, 2.5],
            "id": [2**53 + 1, 1, 2],
            "v_text": [None, "OVER", None],
        }
    )


def test_csv_output_keeps_floats_and_empty_text_apart(tmp_path):
    result = run_chunks([[{"time": T0, "v": 1.0, "a": "", "b": None, "c": 'x,"y"'}]], tmp_path, output_format="csv")
    assert result.files[0].read_text() == f'timestamp,v,a,b,c\n{T0},1.0,"",,"x,""y"""\n'


def test_columns_that_share_a_buffer_do_not_shorten_the_look_ahead():
    values = pa.array(range(2000))
    batch = Batch({str(n): values.slice(n, 1) for n in range(2000)}, 1)
    with ExitStack() as cleanup:
        assert len(Replay(Table("rows", [batch] * 5), None, cleanup).head) == 5


@pytest.mark.parametrize(
    ("restartable", "changes", "whole_passes"), [(True, [3], 1), (True, [3, 6], 2), (False, [3], 2)]
)
def test_an_early_change_of_type_starts_the_pass_over(restartable, changes, whole_passes, tmp_path, monkeypatch):
    monkeypatch.setattr("extractors.table.replay._HEAD_ROWS", 1)
    monkeypatch.setattr("extractors.table.replay._HEAD_BYTES", 1)
    values = [dict(zip(changes, [1.5, "x"], strict=False)).get(n, n) for n in range(100)]
    values[6], values[50] = 6, values[6]
    events = []

    def chunks():
        events.append("open")
        try:
            yield from ([{"time": T0 + n, "a": value}] for n, value in enumerate(values))
            events.append("end")
        finally:
            events.append("close")

    result = run_reader(lambda *_: [Table("rows", chunks, restartable=restartable)], tmp_path)
    assert result.columns["a"] == (list(map(str, values)) if "x" in values else values)
    assert events == ["open", "close"] * restartable + ["open", "end", "close"] * whole_passes


@given(st.floats(-1e15, 1e15), st.integers(14, 19), st.sampled_from(["e", "f"]))
def test_a_decimal_counts_as_a_float_only_if_it_comes_back_from_one(number, digits, style):
    exact = Decimal(f"{number:.{digits}e}")
    assume(exact != exact.to_integral_value())
    seen = numbers.read_numbers(pa.array([format(exact, style), None]), exact=True).seen
    assert bool(seen & numbers.ROUNDS) == (Decimal(repr(float(exact))) != exact)

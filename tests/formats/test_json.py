import json
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extractors.errors import AmbiguousInput, InvalidConfig, LimitExceeded, MalformedInput, NoData
from extractors.formats.blocks import Block
from extractors.formats.json import records, uniform
from tests.support.files import T0, extract

RECORDS = [{"time": T0 + n, "note": '}],"{[\\', "motor": {"rpm": n}} for n in range(3)]
FLAT = {"timestamp": [T0, T0 + 1, T0 + 2], "note": ['}],"{[\\'] * 3, "motor.rpm": [0, 1, 2]}
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize("size", [10, 1 << 20])
@pytest.mark.parametrize(
    ("name", "text", "path"),
    [
        ("a.jsonl", LINES, None),
        ("a.json", LINES, None),
        ("a.log", LINES, None),
        ("a.jsonl", "\n" + LINES.replace("\n", "\r\n\r\n"), None),
        ("a.jsonl", json.dumps(RECORDS), None),
        ("a.jsonl", "# export 3\r" + LINES.replace("\n", "\r"), None),
        ("a.json", json.dumps(RECORDS, indent=40), None),
        ("a.json", "".join(json.dumps(record, indent=1) for record in RECORDS), "."),
        ("a.json", json.dumps({"units": ["s"], "page": {"data": RECORDS}, "count": 3}), None),
        ("a.json", json.dumps({"other": [{"x": "]"}], "a.b": {"c": RECORDS}}), "a.b.c"),
        ("a.json", json.dumps({"runs": [{"rows": []}, {"rows": RECORDS}]}), "$.runs[1].rows[*]"),
        ("a.jsonl", json.dumps({"rows": RECORDS[:2]}) + "\n" + json.dumps({"rows": RECORDS[2:]}), "rows"),
        ("a.json", json.dumps(RECORDS).encode("utf-16"), None),
    ],
)
def test_records_are_found_in_any_layout(name, text, path, size, tmp_path, chunk_bytes):
    chunk_bytes(size)
    assert extract(tmp_path, name, text, records_path=path).columns == FLAT


def test_an_object_with_its_own_time_is_one_record(tmp_path):
    columns = extract(tmp_path, "a.json", json.dumps({"time": T0, "faults": [{"code": 1}]}, indent=2)).columns
    assert columns == {"timestamp": [T0], "faults": ['[{"code":1}]']}


def test_several_lists_need_a_path(tmp_path):
    text = json.dumps({"hot": RECORDS, "cold": RECORDS})
    with pytest.raises(AmbiguousInput, match=r"'hot', 'cold'.*RECORDS_PATH"):
        extract(tmp_path, "a.json", text)
    with pytest.raises(InvalidConfig, match="Did you mean 'cold'"):
        extract(tmp_path, "a.json", text, records_path="colt")


@pytest.mark.parametrize("text", ["[]", " [ ] ", '{"data": [], "count": 0}', "\n"])
def test_no_records_is_no_data(text, tmp_path):
    with pytest.raises(NoData):
        extract(tmp_path, "a.json", text)


def test_lists_and_plain_values_are_records_too(tmp_path):
    assert extract(tmp_path, "a.json", "[[1715673600, 1.5], [1715673601, NaN]]", timestamp_column="column_1").types == {
        "timestamp": "int64",
        "column_2": "double",
    }
    assert extract(tmp_path, "a.json", '["a,b", 2]', timestamp_column="@now").columns["value"] == ["a,b", "2"]


@pytest.mark.parametrize("size", [10, 1 << 20])
@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["true", "false", "null"], [1, 0, None]),
        (["true", "1"], ["true", "1"]),
        (['"12"', '"13"'], ["12", "13"]),
        (["1.50", '"x"'], ["1.50", "x"]),
        (["1", '"N/A"', '""'], [1, None, None]),
        (['"N/A"', '""'], ["N/A", ""]),
        (["1", '"NaN"', "-Infinity"], [1.0, float("nan"), float("-inf")]),
        (['"NaN"', '"inf"'], ["NaN", "inf"]),
        (["NaN", '"NaN"'], [float("nan")] * 2),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (['"\\u00e9\\ud83d\\ude00\\n"', '"null"'], ["é😀\n", "null"]),
        (['[1, 2.50, "a b"]', "[ ]"], ['[1,2.50,"a b"]', "[]"]),
    ],
)
def test_values_are_exact(written, values, size, tmp_path, chunk_bytes):
    chunk_bytes(size)
    text = "".join(f'{{"time": {T0}, "v": {value}}}\n' for value in written)
    assert repr(extract(tmp_path, "a.jsonl", text).columns["v"]) == repr(values)


def test_keep_types_keeps_booleans_and_lists(tmp_path):
    text = f'{{"time": {T0}, "on": true, "v": [1], "mixed": [1, "a"]}}\n{{"time": {T0}, "on": false, "v": [0.5]}}\n'
    columns = extract(tmp_path, "a.jsonl", text, keep_types=True).columns
    assert repr([columns["on"], columns["v"], columns["mixed"]]) == repr(
        [[True, False], [[1.0], [0.5]], ['[1,"a"]', None]]
    )


def test_a_name_that_a_record_has_twice_keeps_both_values(tmp_path):
    text = f'{{"time": {T0}, "a": 1, "a": 2, "b.c": 3, "b": {{"c": 4}}}}'
    assert extract(tmp_path, "a.json", text).columns == {
        "timestamp": [T0],
        "a": [1],
        "a_2": [2],
        "b.c": [3],
        "b.c_2": [4],
    }


@pytest.mark.parametrize("bad", ['{"time": 1715673600, "n":', "12", '{"a": 1}{"a": 2}', '{"a": 01}', '{"note": "x"}'])
def test_a_bad_line_is_named_and_can_be_set_aside(bad, tmp_path):
    first, rest = LINES.split("\n", 1)
    with pytest.raises(MalformedInput, match=r"a\.jsonl line 2: "):
        extract(tmp_path, "a.jsonl", f"{first}\n{bad}\n{rest}")
    assert extract(tmp_path, "a.jsonl", f"{first}\n{bad}\n{rest}", on_bad_record="reject").columns == FLAT


@pytest.mark.parametrize("tail", ["", ",", ',\n{"time": 17'])
def test_a_cut_list_fails_and_its_whole_records_can_be_kept(tail, tmp_path):
    text = json.dumps(RECORDS)[:-1] + tail
    with pytest.raises(MalformedInput, match="ends inside a list"):
        extract(tmp_path, "a.json", text)
    assert extract(tmp_path, "a.json", text, on_bad_record="reject").columns == FLAT


def test_one_record_may_be_larger_than_a_chunk(tmp_path):
    text = json.dumps([{"time": T0, "blob": "x" * 5_000_000}])
    assert extract(tmp_path, "a.json", text).columns["blob"] == ["x" * 5_000_000]


VALUES = [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.text(max_size=5).map("x".__add__)]


@settings(max_examples=100)
@given(st.data(), st.sampled_from([None, 0, 2]), st.booleans(), st.sampled_from([8, 200, 1 << 20]))
def test_any_table_reads_back_equal(tmp_path_factory, chunk_bytes, data, indent, ascii_only, size):
    chunk_bytes(size)
    rows = data.draw(st.integers(1, 8))
    table = {
        name: data.draw(st.lists(st.none() | data.draw(st.sampled_from(VALUES)), min_size=rows, max_size=rows))
        for name in "abc"
    }
    nested = [{"time": T0, "a": a, "o": {"b": b, "p": {"c": c}}} for a, b, c in zip(*table.values(), strict=True)]
    lines = "\n".join(json.dumps(record, ensure_ascii=ascii_only) for record in nested)
    name, text = (
        ("a.jsonl", lines) if indent is None else ("a.json", json.dumps(nested, indent=indent, ensure_ascii=ascii_only))
    )
    expected = {"timestamp": [T0] * rows, "a": table["a"], "o.b": table["b"], "o.p.c": table["c"]}
    assert repr(extract(tmp_path_factory.mktemp("any"), name, text).columns) == repr(expected)


PIECES = [
    "1",
    "-0.5",
    "1e5",
    "null",
    "true",
    "NaN",
    "[1, 2]",
    "[]",
    '"x"',
    '""',
    "{}",
    "01",
    "1.",
    "-",
    "+1",
    ".5",
    "",
    "1,2",
    'x"y',
    '1, "a": 2',
    " :",
    "1}\n{",
    '"\t"',
    "nan",
    *["-1.5E+3", "1.e3", "-.5", "1e", "-Infinity", "-inf", "1e999", "nul", "nulll", '"'],
    *[r'"a\"b"', r'"\u00e9\n"', r'"a\\"', r'"a\"', r'"\q"', r'"\ud800"', r'"a\\" "b"', r'"a\": 1"'],
    *[r'"\/\b\f\r\t"', r'"\\\\n"', r'"\\\""', r'"\n\"', "-0", "-01", "00.5", "1.2.3", "1-2", "123456789.012345"],
]


@settings(max_examples=400)
@given(
    st.lists(st.tuples(*[st.sampled_from(PIECES[:3] * 6 + PIECES)] * 2), min_size=2, max_size=4),
    st.booleans(),
    st.booleans(),
)
def test_the_fast_path_agrees_with_the_exact_path(monkeypatch, rows, in_list, quoted):
    monkeypatch.setattr(uniform, "_LEAST_BYTES", 0)
    shape = '{"a": %s, "o": {"b": "%s"}}' if quoted else '{"a": %s, "a": %s}'
    block = Block("a", (",\n" if in_list else "\n").join(shape % row for row in rows).encode())
    fast = records.parse(block, in_list)
    with patch.object(records, "uniform_columns", return_value=None):
        exact = records.parse(block, in_list)
    described = [
        (
            {
                name: (c.text.to_pylist(), np.broadcast_to(c.quoted, batch.rows).tolist())
                for name, c in batch.columns.items()
            },
            batch.rejects,
        )
        for batch in (fast, exact)
    ]
    assert described[0] == described[1]


def test_uniform_records_take_the_fast_path():
    data = b"\n".join(b'{"t": "a,b", "o": {"v": %d.5, "l": [1, 2]}}' % n for n in range(200))
    columns, rows = uniform.uniform_columns(data, in_list=False)
    assert (rows, [column.text[-1].as_py() for column in columns.values()]) == (200, ["a,b", "199.5", "[1,2]"])


@pytest.mark.parametrize(("joint", "tail", "line"), [("", "\n\n", 2), ("\r", "\n", 3)])
def test_a_bad_time_is_located_where_objects_are_not_one_to_a_line(joint, tail, line, tmp_path):
    text = f'{{"time": {T0}}}\n{{"time": {T0}}}{joint}{{"time": "x"}}{tail}'
    with pytest.raises(MalformedInput, match=rf"a\.jsonl line {line}: 'x' in 'time'"):
        extract(tmp_path, "a.jsonl", text, timestamp_column="time")


def test_repeated_keys_are_numbered_in_each_record_and_too_many_are_refused(tmp_path):
    text = f'{{"time": {T0}, "a": 1, "a_2": 2}}\n{{"time": {T0}, "a": 3, "a": null, "a": 4}}\n'
    expected = {"timestamp": [T0, T0], "a": [1, 3], "a_3": [None, None], "a_4": [None, 4], "a_2": [2, None]}
    assert extract(tmp_path, "a.jsonl", text).columns == expected
    with pytest.raises(LimitExceeded, match="columns"):
        records.parse(Block("a", b"{" + b'"a":1,' * 500_000 + b'"a":1}'), in_list=False)


@pytest.mark.parametrize("row", [0, 1, 100, 198, 199])
def test_the_fast_path_notices_any_byte_that_differs_between_the_values(row):
    line = b'{"a": 1, "a_key_of_more_than_thirty_two_bytes": {"b": 2}, "c": 3}\n'
    assert uniform.uniform_columns(line * 200, in_list=False)[1] == 200
    for place in (place for place, byte in enumerate(line[:-1]) if byte not in b"123"):
        changed = line * row + line[:place] + b"X" + line[place + 1 :] + line * (199 - row)
        assert uniform.uniform_columns(changed, in_list=False) is None, place

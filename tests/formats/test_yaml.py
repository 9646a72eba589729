import math

import pytest

from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput, NoData
from tests.support.files import SECOND, T0, extract

A, B = "time: 2024-05-14T08:00:00Z", "time: 2024-05-14T08:00:01Z"
TWO = [T0, T0 + SECOND]


@pytest.fixture
def read(tmp_path):
    return lambda content, **settings: extract(tmp_path, "a.yaml", content, **settings).columns


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("NO", "on", ["NO", "on"]),
        ("0017", "12", ["0017", "12"]),
        ("1:30", "0x1F", ["1:30", "0x1F"]),
        ("'12'", "!!str 13", ["12", "13"]),
        ("1.10", "beta", ["1.10", "beta"]),
        ("1e3", "+.5", [1000.0, 0.5]),
        ("18446744073709551615", "~", [2**64 - 1, None]),
        ("True", "false", [1, 0]),
        ("True", "maybe", ["True", "maybe"]),
        ("-.inf", "1", [-math.inf, 1.0]),
        ("'null'", "", ["null", None]),
        ("[1, 007, '2', {a: ~}]", "[]", ['[1,"007","2",{"a":null}]', "[]"]),
        ("|\n    a\n    b", "!!python/name:os.getcwd x", ["a\nb\n", "x"]),
    ],
)
def test_scalars_are_read_as_written(read, first, second, expected):
    assert read(f"- {A}\n  v: {first}\n- {B}\n  v: {second}\n") == {"timestamp": TWO, "v": expected}


def test_nesting_late_keys_repeated_keys_and_nanoseconds(read):
    assert read("- {time: 1715673600.123456789, a: {b: 1}, k: 1, k: 2}\n- {time: 1715673601, on: x}") == {
        "timestamp": [T0 + 123456789, T0 + SECOND],
        "a.b": [1, None],
        "k": [1, None],
        "k_2": [2, None],
        "on": [None, "x"],
    }


@pytest.mark.parametrize(
    "text",
    [
        f"---\n{A}\nv: 1\n---\n{B}\nv: 2\n---\n",
        f"- {{{A}, v: 1}}\n---\n- {{{B}, v: 2}}\n",
        f"created: 2024-01-01\ntags: [a]\nresult:\n  rows:\n  - {{{A}, v: 1}}\n  - {{{B}, v: 2}}\n",
        f"rows: [{{{A}, v: 1}}]\n---\nrows: [{{{B}, v: 2}}]\n",
        f"\ufeff- {A}\r\n  v: 1\r\n- {B}\r\n  v: 2\r\n",
    ],
)
def test_the_records_are_found(read, text):
    assert read(text) == {"timestamp": TWO, "v": [1, 2]}


def test_a_timed_document_is_one_record(read):
    assert read(f"{A}\nparts: [{{id: 1}}]") == {"timestamp": [T0], "parts": ['[{"id":1}]']}


def test_records_path_decides_between_lists(read):
    text = f"a: [{{{A}}}]\nruns:\n- rows: [{{{B}}}]\n"
    with pytest.raises(AmbiguousInput, match=r"'a', 'runs'\. Set RECORDS_PATH"):
        read(text)
    assert read(text, records_path="runs[0].rows") == {"timestamp": [TWO[1]]}
    with pytest.raises(InvalidConfig, match="Did you mean 'runs'"):
        read(text, records_path="run")


def test_aliases_and_merge_keys(read):
    text = f"""
x: &x {{rig: north, gain: 1}}
y: &y {{gain: 2, lot: &lot '07'}}
rows:
- {{{A}, gain: 5, <<: *x, lot: *lot}}
- {{<<: [*y, *x], {B}}}
"""
    assert read(text) == {"timestamp": TWO, "gain": [5, 2], "lot": ["07", "07"], "rig": ["north", "north"]}


@pytest.mark.parametrize(
    "line", ["- {a: 1", "- *absent", "- &me [*me]", "- {[1]: 2}", "- {<<: 3}", "- \x07", "- {time: x}"]
)
def test_damage_names_its_line(read, line):
    with pytest.raises(MalformedInput, match=r"a\.yaml line [23]"):
        read(f"- {A}\n{line}")


def test_a_stray_item_can_be_set_aside(read):
    assert read(f"- {A}\n- oops\n- {B}\n", on_bad_record="reject") == {"timestamp": TWO}


@pytest.mark.parametrize("text", ["# nothing\n", "[]", "rows: []\ncount: 0"])
def test_no_records(read, text):
    with pytest.raises(NoData):
        read(text)


def test_an_empty_list_does_not_hide_rows_that_are_lists(read):
    found = read("errors: []\nsamples:\n- [2024-05-14T08:00:00Z, [True]]\n- [2024-05-14T08:00:01Z, [NO]]\n")
    assert found == {"timestamp": TWO, "column_2": ["[true]", '["NO"]']}

import json
import pickle
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extractors.formats.blocks import Block
from extractors.formats.delimited.cells import find_cells
from extractors.formats.delimited.dialect import Dialect
from extractors.formats.json import records
from extractors.table.batch import ReadInPlace, Syntax, Written
from extractors.table.evidence import Seen, read_column
from tests.support.files import extract

T0 = 1715673600_000_000_000
DIGITS = st.text("0123456789", min_size=1, max_size=9)
NUMBERS = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "-"]),
    st.integers(0, 999).map(str) | DIGITS,
    st.sampled_from(["", ".000", ".125", ".007"]) | DIGITS.map(".{}".format),
)
CELLS = NUMBERS | NUMBERS | st.text("019-+.,e :/\0é", max_size=17).map(str.strip) | st.just("")


def cell_columns(rows, delimiter=";"):
    data = "".join(delimiter.join(row) + "\n" for row in rows).encode()
    return find_cells(data, Dialect(delimiter)).columns(slice(None), len(rows[0]), Dialect(delimiter).syntax)


def described(column):
    """With `repr`, so that zero differs from minus zero."""
    reading = read_column(column, Seen())
    return reading.seen, [values and repr(values.to_pylist()) for values in (reading.point, reading.comma)]


@settings(max_examples=600)
@given(st.lists(st.tuples(CELLS, CELLS, NUMBERS), min_size=1, max_size=4), st.sampled_from(".,"), st.sampled_from(";|"))
def test_cells_read_in_place_give_what_their_text_gives(rows, mark, delimiter):
    rows = [[cell.replace(".", mark) for cell in row] for row in rows]
    for column, cells in zip(cell_columns(rows, delimiter), zip(*rows, strict=True), strict=True):
        assert column.text.to_pylist() == [cell or None for cell in cells]
        assert described(column) == described(Written(column.text, column.syntax))


@pytest.mark.parametrize("length", range(3, 16))
def test_every_length_and_place_of_the_point_gives_the_nearest_float(length):
    chance = random.Random(length)
    cells = []
    for _ in range(2000):
        sign = chance.choice(["", "-"]) if length > 3 else ""
        digits = str(chance.randrange(10 ** (length - 2 - len(sign)), 10 ** (length - 1 - len(sign))))
        point = chance.randrange(1, len(digits))
        cells.append(f"{sign}{digits[:point]}.{digits[point:]}")
    wholes = [str(chance.randrange(10 ** (length - 1), 10**length)) for _ in cells]
    fractions, integers = cell_columns(list(zip(cells, wholes, strict=True)))
    assert fractions.point.to_pylist() == list(map(float, cells))
    assert integers.point.to_pylist() == list(map(int, wholes))


@pytest.mark.parametrize("odd", ["007", "-01.5", "1e3", "+1", "1.", ".5", "-", "1.2.3", "N/A", "1234567890123456"])
def test_one_other_value_that_the_sample_misses_hands_the_column_over(odd):
    column, plain = cell_columns([("1.5", "2")] * 101 + [(odd, "2")])
    assert (type(column), type(plain)) == (Written, ReadInPlace)
    assert column.text[-1].as_py() == odd


@pytest.mark.parametrize("rows", [3, 400])
@pytest.mark.parametrize("is_uniform", [True, False])
def test_json_numbers_keep_their_nulls_and_their_text(rows, is_uniform):
    objects = [{"a": None if n % 3 == 1 else n - 1.5, "b": -n} for n in range(rows)]
    kept = objects if is_uniform else [{key: v for key, v in row.items() if v is not None} for row in objects]
    columns = records.parse(Block("a", "\n".join(map(json.dumps, kept)).encode()), in_list=False).columns
    for name, column in columns.items():
        assert column.point.to_pylist() == [row[name] for row in objects]
        assert column.text.to_pylist() == [None if row[name] is None else str(row[name]) for row in objects]
        assert described(column) == described(Written(column.text, Syntax.JSON))
        assert pickle.loads(pickle.dumps(column)) == Written(column.text, Syntax.JSON)


def test_numbers_that_late_text_turns_to_text_stay_as_written(tmp_path, chunk_bytes):
    chunk_bytes(64)
    cells = ["1.50", "-0", "", "2.000"] * 20 + ["fault"]
    text = "time,v\n" + "".join(f"{T0 + n},{cell}\n" for n, cell in enumerate(cells))
    assert extract(tmp_path, "a.csv", text).columns["v"] == [cell or None for cell in cells]

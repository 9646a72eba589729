import itertools
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extractors.errors import InvalidConfig, MalformedInput
from extractors.table.batch import Batch, Syntax, Table, Written
from tests.support.files import SECOND, T0
from tests.support.memory_source import run_reader


class Sync:
    """Runs of one job over a list of rows that the source does not filter."""

    def __init__(self, folder, ordered=False):
        self.folder, self.rows, self.asked, self._ordered = folder, [], [], ordered
        self._runs = itertools.count()

    def add(self, *cursors):
        self.rows += [{"time": T0, "id": len(self.rows) + n, "seen": cursor} for n, cursor in enumerate(cursors)]

    def run(self, **changes):
        def read(_, run):
            self.asked.append(run.cursor.since)
            rows = sorted(self.rows, key=lambda row: row["seen"]) if self._ordered else self.rows
            yield Table(
                "rows", [rows[start : start + 2] for start in range(0, len(rows), 2)], ordered_by_cursor=self._ordered
            )

        job = {"state_url": self.folder / "state.json", "cursor_column": "seen"} | changes
        return run_reader(read, self.folder / f"out{next(self._runs)}", **job).columns.get("id", [])


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (9, 10),
        (2**53, 2**53 + 1),
        (0.1, 0.30000000000000004),
        ("2024-05-14T10:00:00.000000001+02:00", "2024-05-14T08:00:00.000000002Z"),
        ("2024-05-14 08:00:00", "2024-05-14 08:00:01"),
        ("a9", "b1"),
    ],
)
def test_ties_are_neither_lost_nor_repeated(low, high, tmp_path):
    sync = Sync(tmp_path)
    sync.add(low, high, high)
    assert sync.run() == [0, 1, 2]
    assert sync.run() == []
    sync.add(high)
    assert sync.run() == [3]
    assert sync.asked == [None, str(high), str(high)]


def test_identical_rows_are_counted(tmp_path):
    sync = Sync(tmp_path)
    sync.add(1)
    assert sync.run() == [0]
    sync.rows *= 3
    assert sync.run() == [0, 0]


def test_a_lookback_catches_late_rows_once(tmp_path):
    sync = Sync(tmp_path)
    sync.add("2024-05-14T08:00:00Z", "2024-05-14T08:01:00Z")
    assert sync.run(lookback=90) == [0, 1]
    sync.add("2024-05-14T08:00:30Z")
    assert (sync.run(lookback=90), sync.run(lookback=90)) == ([2], [])
    assert sync.asked[1] == "2024-05-14T07:59:30Z"


@settings(max_examples=25)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=9), st.integers(1, 3), st.booleans())
def test_max_records_never_moves_the_cursor_past_unread_rows(tmp_path_factory, cursors, limit, ordered):
    sync = Sync(tmp_path_factory.mktemp("sync"), ordered)
    sync.add(*cursors)
    delivered = list(itertools.chain.from_iterable(iter(lambda: sync.run(max_records=limit), [])))
    assert sorted(delivered) == list(range(len(cursors)))


def test_a_backfill_neither_uses_nor_moves_the_state(tmp_path):
    sync = Sync(tmp_path)
    sync.add(1, 2, 3, 4)
    assert sync.run(start=3) == [2, 3]
    assert sync.run(start=1, end=3) == [0, 1]
    assert sync.run() == []


def test_a_window_with_no_cursor_bounds_the_timestamp(tmp_path):
    table = Table("rows", [[{"time": T0 + n * SECOND, "n": n} for n in range(4)]])
    result = run_reader(lambda *_: [table], tmp_path, start="2024-05-14T08:00:01Z", end="2024-05-14T08:00:03Z")
    assert result.columns["n"] == [1, 2]


def test_a_row_with_no_cursor_is_a_bad_record(tmp_path):
    sync = Sync(tmp_path)
    sync.add(1, None)
    with pytest.raises(MalformedInput, match="CURSOR_COLUMN"):
        sync.run()
    assert not (tmp_path / "state.json").exists()


def test_acknowledge_false_leaves_the_state(tmp_path):
    sync = Sync(tmp_path)
    sync.add(1)
    assert [sync.run(acknowledge=False), sync.run(), sync.run()] == [[0], [0], []]


def test_state_that_is_foreign_damaged_or_newer_is_refused(tmp_path):
    sync, state = Sync(tmp_path), tmp_path / "state.json"
    sync.add(5)
    sync.run()
    saved = state.read_text()
    with pytest.raises(InvalidConfig, match="another job"):
        sync.run(place="there")
    for damaged in (saved[:-20], saved.replace('"5"', '"6"'), "", "[]"):
        state.write_text(damaged)
        with pytest.raises(MalformedInput, match="damaged"):
            sync.run()
    state.write_text(json.dumps(json.loads(saved) | {"version": 2}))
    with pytest.raises(InvalidConfig, match="later release"):
        sync.run()


@pytest.mark.parametrize("keep_types", [False, True])
@pytest.mark.parametrize(
    ("syntax", "early", "late"),
    [
        (Syntax.DECIMAL, ["1.50", "2.00", "0.00000010", "-0.0"], "1.12345678901234567891"),
        (Syntax.PLAIN, ["1e23", "1e-7", "0.10000000000000001", "NaN", "-Infinity", "N/A"], "high"),
        (Syntax.PLAIN, [str(2**53 + 1), "+5", "null"], "0.5"),
        (Syntax.JSON, ["true", "false"], "maybe"),
    ],
)
def test_a_tied_row_is_known_after_its_column_turns_to_text(tmp_path, syntax, early, late, keep_types):
    def run(name, values):
        columns = {"seen": pa.array([1] * len(values)), "v": Written(pa.array(values), syntax)}
        table = Table("rows", [Batch(columns, len(values))], live=True)
        job = {"state_url": tmp_path / "state.json", "cursor_column": "seen", "keep_types": keep_types}
        return run_reader(lambda *_: [table], tmp_path / name, timestamp_column="@now", **job).columns.get("v", [])

    assert len(run("first", early)) == len(early)
    assert run("second", [late, *early]) == [late]
    assert run("third", ["007", late, *early]) == ["007"]


def test_spellings_count_in_a_column_that_was_always_text(tmp_path):
    sync = Sync(tmp_path)
    sync.rows = [{"time": T0, "seen": 1, "id": "1.1"}]
    assert sync.run() == ["1.1"]
    sync.rows.insert(0, {"time": T0, "seen": 1, "id": "1.10"})
    assert sync.run() == ["1.10"]

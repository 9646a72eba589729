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

    def __init__(self, folder, ordered=False, trails=False):
        self._trails = trails
        self.folder, self.rows, self.asked, self._ordered = folder, [], [], ordered
        self._runs = itertools.count()

    def add(self, *cursors):
        self.rows += [{"time": T0, "id": len(self.rows) + n, "seen": cursor} for n, cursor in enumerate(cursors)]

    def run(self, **changes):
        def read(_, run):
            if self._trails:
                run.cursor.trail()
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


@pytest.mark.parametrize(
    ("first", "late", "floor"),
    [
        ([1, 2, 4, 5], 3, "2"),
        ([2, 3], 1, None),
        ([1, 2, 3, 3], 2, None),
        ([1715673600, 1715673601], 1715673600, None),
        ([0.5, 0.75], 0.625, None),
        (["a1", "a3"], "a2", None),
        (["2024-05-14", "2024-05-15"], "2024-05-14", "2024-05-14T00:00:00"),
        (["2024-05-14T08:00:00Z", "2024-05-14T09:00:00Z"], "2024-05-14T07:00:00Z", "2024-05-13T09:00:00Z"),
    ],
)
def test_a_trailing_floor_catches_a_late_row_once(tmp_path, first, late, floor):
    sync = Sync(tmp_path, trails=True)
    sync.add(*first)
    assert sync.run() == list(range(len(first)))
    sync.add(late)
    assert (sync.run(), sync.run()) == ([len(first)], [])
    assert sync.asked[1] == floor


def test_the_floor_trails_by_whole_values_and_no_more_rows_than_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("extractors.table.trail.ROWS", 3)
    sync = Sync(tmp_path, trails=True)
    for cursors in ([10, 20, 30, 40], [50], [60, 60, 60, 60], [70], []):
        sync.add(*cursors)
        assert len(sync.run()) == len(cursors)
    assert sync.asked == [None, "20", "30", "60", "70"]


@pytest.mark.parametrize(("most_rows", "floor"), [(9, "08:00:50"), (4, "08:01:20")])
def test_a_busy_tables_times_trail_by_a_minute_if_that_fits(tmp_path, monkeypatch, most_rows, floor):
    monkeypatch.setattr("extractors.table.trail.ROWS", 2)
    monkeypatch.setattr("extractors.table.trail._BUSY_ROWS", most_rows)
    sync = Sync(tmp_path, trails=True)
    sync.add(*(f"2024-05-14T08:0{minute}:{tens}0Z" for minute in range(2) for tens in range(6)))
    assert (sync.run(), sync.run(), sync.asked[1]) == (list(range(12)), [], f"2024-05-14T{floor}Z")


def test_large_rows_shorten_the_trail(tmp_path, monkeypatch):
    monkeypatch.setattr("extractors.table.trail._BYTES", 25_000)
    sync = Sync(tmp_path, trails=True)
    sync.rows = [{"time": T0, "id": n, "seen": 10 * n, "text": "x" * 10_000} for n in range(6)]
    assert (sync.run(), sync.run(), sync.asked[1]) == (list(range(6)), [], "40")


def test_ids_without_a_gap_need_no_trail(tmp_path):
    sync = Sync(tmp_path, trails=True)
    for cursors in ([1, 2, 3], [5, 6], [4, 7], []):
        sync.add(*cursors)
        assert len(sync.run()) == len(cursors)
    assert sync.asked == [None, "3", "3", "7"]


@pytest.mark.parametrize("cursors", [(10, 20, 30), ("a", "b", "c")])
def test_a_row_under_a_delivered_id_is_new_only_if_it_is_a_second_one(tmp_path, cursors):
    sync = Sync(tmp_path, trails=True)
    sync.add(*cursors)
    sync.run()
    sync.rows[0]["id"] = 7
    assert sync.run() == []
    sync.rows[0]["id"] = 0
    sync.rows.insert(0, {"time": T0, "id": 3, "seen": cursors[1]})  # a batch ahead of the row that it ties with
    assert (sync.run(), sync.run()) == ([3], [])


def test_the_trail_stops_at_start_and_leaves_backfills_whole(tmp_path):
    sync = Sync(tmp_path, trails=True)
    sync.add(10, 20, 30, 40)
    assert sync.run(start=15) == [1, 2, 3]
    assert sync.run(start=10, end=35) == [0, 1, 2]
    assert sync.run() == []


def test_a_state_from_before_the_trail_repeats_nothing(tmp_path):
    earlier, sync = Sync(tmp_path), Sync(tmp_path, trails=True)
    earlier.add(10, 20)
    earlier.run()
    sync.rows, sync._runs = earlier.rows, earlier._runs
    sync.add(40)
    assert sync.run() == [2]
    sync.add(30)
    assert sync.run() == [3]


@settings(max_examples=15)
@given(st.lists(st.lists(st.integers(1, 9), max_size=4), min_size=2, max_size=4), st.integers(1, 5), st.booleans())
def test_late_rows_within_the_trail_come_exactly_once_in_pages(tmp_path_factory, commits, limit, ordered):
    sync, delivered = Sync(tmp_path_factory.mktemp("sync"), ordered, trails=True), []
    sync.add(2)
    for cursors in commits:
        sync.add(*(2 * cursor for cursor in cursors))
        delivered += sync.run(max_records=limit)
    delivered += itertools.chain.from_iterable(iter(lambda: sync.run(max_records=limit), []))
    assert sorted(delivered) == list(range(len(sync.rows)))


@pytest.mark.parametrize("limit", [None, 2])
def test_a_change_under_the_highest_id_leaves_the_others_spared(tmp_path, limit):
    sync, paging = Sync(tmp_path, ordered=True, trails=True), {"max_records": limit} if limit else {}
    sync.add(10, 20, 30)
    sync.run()
    sync.rows[2]["valve"] = "shut"
    sync.add(40, 50)
    assert sync.run(**paging) + sync.run(**paging) == [2, 3, 4]
    for row in sync.rows[:4]:
        row["valve"] = "open"
    assert sync.run(**paging) == []


def test_a_row_that_changes_back_is_delivered_as_it_now_is(tmp_path):
    sync = Sync(tmp_path, trails=True)
    sync.add(0.5, 0.5, 1.5)
    sync.run()
    for valve in ("open", "shut", "open"):
        sync.rows[0]["valve"] = valve
        assert (sync.run(), sync.run()) == ([0], [])
    assert [
        len(rows) for rows in json.loads((tmp_path / "state.json").read_text())["cursor"]["delivered"].values()
    ] == [2, 1]


def test_pages_move_on_though_every_row_changes_in_every_run(tmp_path):
    sync, pages = Sync(tmp_path, ordered=True, trails=True), []
    sync.add(*(f"2024-05-14T08:00:0{second}Z" for second in range(7)))
    for now in range(5):
        sync.rows = [row | {"now": now} for row in sync.rows]
        pages.append(sync.run(max_records=3))
    assert pages == [[0, 1, 2], [0, 1, 2], [2, 3, 4], [2, 3, 4], [4, 5, 6]]

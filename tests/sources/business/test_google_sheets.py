import itertools
import signal
import threading

import pytest

from extractors import errors
from extractors.clients.http.pacing import Pacer
from extractors.sources.google_sheets import areas
from extractors.testing import AuthConformance
from tests.support.business import Sheets
from tests.support.files import SECOND, T0
from tests.support.http import server  # noqa: F401

sheets = Sheets.fixture()


def berlin(second):
    """That many seconds after `T0`, as a cell."""
    return 45426 + (36_000 + second) / 86_400, "DATE_TIME"


def log(count=3):
    return [["time", "psi", "note"], *([berlin(second), second] for second in range(count))]


class TestGoogleSheets(AuthConformance):
    @pytest.fixture
    def subject(self, sheets):
        rows = [["Pump test"], [], ["time", "psi", "code"], [berlin(0), 14.5, "007"], [berlin(1)], [berlin(2), 15]]
        sheets.sheets = {"Blank": [], "Log": rows}
        expected = {
            "timestamp": [T0, T0 + SECOND, T0 + 2 * SECOND],
            "psi": [14.5, None, 15.0],
            "code": ["007", None, None],
        }
        return sheets.subject(expected, broken={"sheet": "Lug"}, empty={"sheet": "Blank"}, empty_is_normal=False)


def test_values_are_unformatted_and_serials_follow_their_format(sheets):
    cells = {
        "day": ((45426, "DATE"), "2024-05-14"),
        "clock": ((0.75, "TIME", "h:mm"), "18:00:00"),
        "took": ((1.5, "TIME", "[h]:mm:ss"), "PT129600S"),
        "count": (45426, 45426),
        "share": ((0.125, "PERCENT"), 0.125),
        "price": ((1234.56, "CURRENCY"), 1234.56),
        "open": (False, 0),
        "ratio": ({"errorValue": {"type": "DIVIDE_BY_ZERO"}}, "#DIV/0!"),
    }
    sheets.sheets = {"Log": [["time", *cells], [berlin(0), *(cell for cell, _ in cells.values())]]}
    result = sheets.run(timestamp_column="time")
    assert result.columns == {"timestamp": [T0]} | {name: [value] for name, (_, value) in cells.items()}
    assert result.types["count"] == "int64"


def test_rows_after_an_empty_page_are_read(sheets, monkeypatch):
    monkeypatch.setattr(areas, "_CELLS_PER_PAGE", 26 * 3)
    sheets.sheets = {"Log": [*log(2), *[[]] * 36, [berlin(9), 9, "last"]]}
    assert sheets.run().columns["note"] == [None, None, "last"]


@pytest.mark.parametrize("cells", [26, 26 * 3, 26 * 39])
def test_each_row_comes_once_though_pages_overlap_and_a_formula_keeps_changing(sheets, monkeypatch, cells):
    monkeypatch.setattr(areas, "_CELLS_PER_PAGE", cells)
    header, *rows = log(39)
    sheets.sheets = {"Log": [header, *([*row, itertools.count().__next__] for row in rows)]}
    assert sheets.run().columns["psi"] == list(range(39))


@pytest.mark.parametrize("change", [lambda rows: rows.pop(1), lambda rows: rows.insert(1, [berlin(99), 99])])
def test_rows_that_move_between_two_pages_fail_the_run(sheets, monkeypatch, change):
    monkeypatch.setattr(areas, "_CELLS_PER_PAGE", 26 * 5)
    sheets.sheets, plain = {"Log": log(20)}, sheets.answer

    def answer(seen):
        if seen.query.get("ranges") == "'Log'!A6:Z11":
            change(sheets.sheets["Log"])
        return plain(seen)

    monkeypatch.setattr(sheets, "answer", answer)
    with pytest.raises(errors.SourceUnavailable, match="Row 6 of 'Log' changed while"):
        sheets.run(concurrency=1)


@pytest.mark.parametrize(
    "choice",
    [
        {"range": "'Rig''s log'!B3:C5"},
        {"range": "B3:C5", "sheet": "Rig's log", "header_row": 3},
        {"range": "readings"},
        {"range": "$b$3:c5", "spreadsheet_id": "https://docs.google.com/spreadsheets/d/book-1/edit#gid=1"},
    ],
)
def test_a_range(sheets, choice):
    sheets.sheets = {"Other": log(), "Rig's log": [[1], [2], *(["x", *row, "y"] for row in log())]}
    cells = {"sheetId": 1, "startRowIndex": 2, "endRowIndex": 5, "startColumnIndex": 1, "endColumnIndex": 3}
    sheets.named = [{"name": "readings", "range": cells}]
    assert sheets.run(**choice).columns == {"timestamp": [T0, T0 + SECOND], "psi": [0, 1]}


@pytest.mark.parametrize("cells", ["Log", "A:B", "1:999", "Log!A1:ZZ"])
def test_an_open_range_ends_with_the_grid(sheets, cells):
    sheets.sheets = {"Log": log()}
    assert sheets.run(range=cells).columns["psi"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({}, errors.AmbiguousInput, "'A', 'Log' hold data. Set SHEET"),
        ({"sheet": "Logs"}, errors.SourceNotFound, "Did you mean 'Log'"),
        ({"range": "Lag"}, errors.InvalidConfig, "Did you mean 'Log'"),
        ({"range": "C9:A1"}, errors.InvalidConfig, "top left"),
        ({"range": "Log!A:B", "sheet": "A"}, errors.InvalidConfig, "but SHEET is"),
        ({"spreadsheet_id": "book-2"}, errors.SourceNotFound, "NOT_FOUND"),
        ({"spreadsheet_id": "../book-1"}, errors.InvalidConfig, "SPREADSHEET_ID"),
    ],
)
def test_mistakes_are_named(sheets, settings, kind, words):
    sheets.sheets = {"A": log(), "Log": log()}
    with pytest.raises(kind, match=words):
        sheets.run(**settings)


def test_the_window_is_in_the_spreadsheets_zone_unless_one_is_given(sheets):
    sheets.sheets = {"Log": log(4)}
    window = {"start": "2024-05-14T10:00:01", "end": "2024-05-14T10:00:03"}
    assert sheets.run(**window).columns["timestamp"] == [T0 + SECOND, T0 + 2 * SECOND]
    assert sheets.run(timezone="UTC", **window).columns["timestamp"] == [T0 + 7201 * SECOND, T0 + 7202 * SECOND]


def test_a_run_with_state_gives_only_new_rows(sheets):
    for count, expected in [(2, [0, 1]), (4, [2, 3])]:
        sheets.sheets = {"Log": log(count)}
        assert sheets.poll(cursor_column="time")["psi"] == expected


def test_a_zone_that_google_gives_as_an_offset(sheets):
    sheets.sheets, sheets.zone = {"Log": log(1)}, "GMT+02:00"
    assert sheets.run().columns["timestamp"] == [T0]


def test_a_quota_by_the_minute_gets_the_longest_wait_at_once(sheets, monkeypatch):
    waits = []
    monkeypatch.setattr(Pacer, "note", lambda _, fault: waits.append(fault.wait))
    sheets.sheets, sheets.faults = {"Log": log(1)}, [sheets.error(429, "RESOURCE_EXHAUSTED", "Reads per minute")]
    assert (sheets.run(retry={"initial_delay": 0}).columns["psi"], waits) == ([0], [60])


def test_a_signal_does_not_wait_for_the_pages_that_are_still_out(sheets, monkeypatch):
    monkeypatch.setattr(areas, "_CELLS_PER_PAGE", 26 * 20)
    sheets.sheets, plain = {"Log": log(30)}, sheets.answer
    stopped, answered, both_asked = threading.Event(), [], threading.Barrier(2)

    def answer(seen):
        if "ranges" in seen.query:
            if both_asked.wait(30) == 0:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            stopped.wait(30)
            answered.append(seen)
        return plain(seen)

    monkeypatch.setattr(sheets, "answer", answer)
    with pytest.raises(KeyboardInterrupt):
        sheets.run()
    assert not answered
    stopped.set()

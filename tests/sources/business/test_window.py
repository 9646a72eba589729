"""What the five sources with a window share."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extractors.clients.business import window
from extractors.clients.business.changes import Comparer
from extractors.clients.business.spans import Span, midnight
from extractors.errors import InvalidConfig, SourceUnavailable
from extractors.runtime.run import Shard
from extractors.sources.google_ads.extract import Record
from tests.support.business import DAY, Stripe, days_ago, iso
from tests.support.files import SECOND, T0
from tests.support.http import Reply, server  # noqa: F401

NOON = T0 // SECOND
stripe = Stripe.fixture()


@given(
    st.integers(1_500_000_000, 1_800_000_000),
    st.integers(1, 100 * DAY),
    st.integers(1, 5),
    st.sampled_from(["UTC", "Pacific/Kiritimati", "America/Santiago", "America/Havana", "Europe/London"]),
)
def test_shares_hold_each_day_that_starts_in_the_window_once(start, length, count, zone_name):
    zone, whole = ZoneInfo(zone_name), Span(start, start + length)
    pieces = [piece for index in range(count) for piece in whole.pieces(Shard(index, count))]
    found = [
        days.first + timedelta(n)
        for days in (piece.days(zone) for piece in pieces)
        for n in range((days.last - days.first).days + 1)
    ]
    around = (date(1970, 1, 1) + timedelta(start // DAY + n) for n in range(-2, 104))
    assert sorted(found) == [day for day in around if whole.start <= midnight(day, zone).timestamp() < whole.end]
    assert sum(piece.end - piece.start for piece in pieces) == length
    assert max(piece.end - piece.start for piece in pieces) <= 31 * DAY


def test_a_window_includes_its_start_and_excludes_its_end(stripe):
    for second in range(4):
        stripe.add(NOON + second)
    assert stripe.run(start=iso(NOON + 1), end=iso(NOON + 3)).columns["id"] == ["ch_2", "ch_1"]
    local = {"start": "2024-05-14T10:00:00.5", "end": "2024-05-14T10:00:02.5", "timezone": "Europe/Berlin"}
    assert stripe.run(**local).columns["id"] == ["ch_2", "ch_1"]


@pytest.mark.parametrize("bounds", [{"start": "last week"}, {"start": "2024-06-01"}, {"lookback_days": 0}])
def test_a_wrong_window_is_refused(stripe, bounds):
    with pytest.raises(InvalidConfig, match=next(iter(bounds)).upper()):
        stripe.run(**bounds)


def test_without_start_it_reads_thirty_days_and_says_so(stripe, caplog):
    stripe.add(days_ago(31)), stripe.add(days_ago(29))
    assert stripe.run(start=None, end=None).columns["id"] == ["ch_1"]
    assert "30 days back" in caplog.text


def test_shards_with_state_deliver_each_row_once(stripe):
    for day in range(9):
        stripe.add(days_ago(day + 0.01))
    shares = [stripe.poll(shard=f"{index}/3", start=iso(days_ago(10)))["id"] for index in range(3)]
    assert (sorted(sum(shares, [])), list(map(len, shares))) == ([f"ch_{day}" for day in range(9)], [3, 3, 3])  # noqa: RUF017
    assert [stripe.poll(shard=f"{index}/3")["id"] for index in range(3)] == [[], [], []]


def test_late_and_changed_rows_come_again_even_when_they_change_back(stripe):
    changing, _ = stripe.add(days_ago(0.5)), stripe.add(days_ago(0.4))
    assert len(stripe.poll()["id"]) == 2
    assert stripe.poll()["id"] == []
    stripe.add(days_ago(0.6))
    assert stripe.poll()["id"] == ["ch_2"]
    for status in ("pending", "succeeded"):
        changing["status"] = status
        assert stripe.poll()["status"] == [status]


def test_max_records_works_through_a_backlog(stripe):
    for days in (80, 79, 78, 40, 0.3, 0.2, 0.1):
        stripe.add(days_ago(days))
    start = iso(days_ago(90))
    runs = [stripe.poll(start=start, max_records=2)["id"] for _ in range(5)]
    assert list(map(len, runs)) == [2, 2, 2, 1, 0]
    assert len({name for names in runs for name in names}) == 7


def test_a_failed_or_unacknowledged_run_moves_nothing(stripe):
    stripe.add(days_ago(5))
    stripe.faults = [{"data": stripe.charges, "has_more": False}, *[Reply("", 503)] * 3]
    with pytest.raises(SourceUnavailable):
        stripe.poll()
    assert stripe.poll(acknowledge=False)["id"] == stripe.poll()["id"] == ["ch_0"]


def test_a_backfill_neither_uses_nor_moves_the_state(stripe):
    stripe.add(days_ago(10)), stripe.add(days_ago(60))
    assert stripe.poll()["id"] == ["ch_0"]
    before = (stripe.folder / "state.json").read_bytes()
    assert stripe.poll(start=iso(days_ago(12)), end=iso(days_ago(8)))["id"] == ["ch_0"]
    assert (stripe.folder / "state.json").read_bytes() == before
    assert stripe.poll(start=iso(days_ago(70)))["id"] == ["ch_1", "ch_0"]


def test_rows_past_what_the_state_holds_are_repeated_and_not_lost(stripe, monkeypatch):
    monkeypatch.setattr(window, "_MOST_FINGERPRINTS", 2)
    for days in (0.1, 0.2, 0.3):
        stripe.add(days_ago(days))
    assert [stripe.poll()["id"] for _ in range(2)] == [["ch_0", "ch_1", "ch_2"], ["ch_2"]]


def test_charges_in_one_second_are_spread_on_the_platform(stripe):
    stripe.add(NOON), stripe.add(NOON)
    assert stripe.run(hosted=True).columns["timestamp"] == [T0, T0 + 1]


def test_a_state_of_the_first_release_still_knows_its_rows():
    row = Record(
        datetime(2024, 5, 14, tzinfo=UTC), date(2024, 5, 14), "1", "7", "Été", "JPY", 3, 9, Decimal("1.50"), 0.0
    )
    (group,) = Comparer(Record, ["campaign_id"], True, ZoneInfo("UTC"), []).groups([row], Span(0, 1))
    assert group[:2] == ('[1715644800,"7"]', "8445af8b4130e6350673")

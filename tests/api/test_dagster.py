import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import dagster as dg
import pytest

from extractors.dagster import Credentials, daily_asset
from extractors.errors import InvalidConfig
from extractors.testing import Result
from tests.support.business import GoogleAds
from tests.support.http import server  # noqa: F401
from tests.support.manual import example
from tests.support.sql import SqliteFile

ads = GoogleAds.fixture()


@pytest.fixture(autouse=True)
def _sigterm_restored():
    """Dagster gives it SIGINT's handler. In a background job that ignores it, and so would each later server."""
    before = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, before)


def materialize(asset, day, resources):
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
        return dg.materialize([asset], partition_key=day, resources=resources, instance=instance, raise_on_error=False)


def test_the_manual_example_materialises_one_day(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        times = ["2024-05-13T23:59:59Z", "2024-05-14T00:00:00Z", "2024-05-14T23:59:59Z", "2024-05-15T00:00:00Z"]
        connection.execute("create table readings (time text, n integer)")
        connection.executemany("insert into readings values (?, ?)", zip(times, range(4), strict=True))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("READINGS_URL", f"sqlite:///{tmp_path}/a.db")
    ran = example("docs/python-api.md", "daily_asset").module()
    result = materialize(ran.readings, "2024-05-14", ran.definitions.resources)
    assert result.asset_materializations_for_node("readings")[0].metadata["dagster/row_count"].value == 2
    assert Result(tmp_path / "lake/readings/2024-05-14").columns["n"] == [1, 2]


def test_a_file_job_names_its_day_and_a_missing_day_fails(tmp_path):
    (tmp_path / "2024-05-14.csv").write_text("time,n\n2024-05-14T08:00:00Z,7\n")
    options, resources = {"start_date": "2024-05-01", "output_dir": tmp_path}, {"credentials": Credentials(values={})}
    asset = daily_asset("logs", {"type": "file", "path": f"{tmp_path}/${{DAY}}.csv"}, **options)
    assert [materialize(asset, day, resources).success for day in ("2024-05-14", "2024-05-15")] == [True, False]
    assert Result(tmp_path / "logs/2024-05-14").columns["n"] == [7]
    with pytest.raises(InvalidConfig, match="same rows"):
        daily_asset("logs", {"type": "file", "path": "a.csv"}, **options)


def test_a_day_is_that_of_the_account(ads, tmp_path):
    for day in ("2024-05-13", "2024-05-14", "2024-05-15"):
        ads.add(day)  # in Tokyo, where the 15th begins on the 14th of UTC
    asset = daily_asset("ads", {"type": "google-ads", **ads.job}, start_date="2024-05-01", output_dir=tmp_path)
    assert materialize(asset, "2024-05-14", {"credentials": Credentials(values={})}).success
    assert Result(tmp_path / "ads/2024-05-14").columns["date"] == ["2024-05-14"]


def test_a_job_with_no_days_can_be_a_snapshot(tmp_path):
    job = {"type": "ttl", "graph_object_type": "NODE", "configurations": [{"object_type": "Pump"}]}
    asset = daily_asset("plan", job, start_date="2024-05-01", output_dir=tmp_path, snapshot=True)
    assert materialize(asset, "2024-05-14", {"credentials": Credentials(values={})}).success
    assert Result(tmp_path / "plan/2024-05-14").columns["object_type"] == ["Pump"]


@pytest.mark.parametrize(("zone", "has_ended"), [("Asia/Tokyo", True), ("UTC", True), ("America/Denver", False)])
def test_a_day_that_has_not_ended_in_the_jobs_zone_is_not_read_in_part(zone, has_ended, tmp_path, monkeypatch):
    monkeypatch.setattr("extractors.dagster._now", lambda: datetime(2024, 5, 15, 1, tzinfo=UTC))
    SqliteFile(tmp_path / "a.db").execute("create table readings (time text)")
    job = {"type": "database", "url": f"sqlite:///{tmp_path}/a.db", "table": "readings", "timezone": zone}
    asset = daily_asset("readings", job, start_date="2024-05-01", output_dir=tmp_path)
    assert materialize(asset, "2024-05-14", {"credentials": Credentials(values={})}).success == has_ended


@pytest.mark.parametrize(("zone", "has_ended"), [(None, False), ("Asia/Tokyo", True)])
def test_an_accounts_day_needs_its_zone_until_it_has_ended_everywhere(ads, zone, has_ended, tmp_path, monkeypatch):
    monkeypatch.setattr("extractors.dagster._now", lambda: datetime(2024, 5, 15, 1, tzinfo=UTC))
    job = {"type": "google-ads", **ads.job}
    asset = daily_asset("ads", job, start_date="2024-05-01", output_dir=tmp_path, timezone=zone)
    assert materialize(asset, "2024-05-14", {"credentials": Credentials(values={})}).success == has_ended

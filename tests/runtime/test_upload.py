# ruff: noqa: F811
import json
import os
import random
import re
import signal
import threading
import traceback
from contextlib import nullcontext

import pyarrow as pa
import pytest

from extractors.errors import AccessDenied, InvalidConfig, OutputFailed
from extractors.runtime import ingest, platform, upload
from extractors.runtime.settings import StopSettings
from extractors.runtime.source import Checkpoint
from extractors.table.batch import Table
from tests.support import memory_source
from tests.support.files import SECOND, T0, cli, extract
from tests.support.memory_source import run_chunks, run_reader
from tests.support.platform import serving_platform, tenant  # noqa: F401
from tests.support.platform.tenant import DATASET, TOKEN, WORKSPACE

ROWS = [
    {"time": "2024-05-14T08:00:00.000000001Z", "pump": "a", "flow": 1.5},
    {"time": "2024-05-14T08:00:01Z", "pump": "b", "flow": 2.5},
]
COLUMNS = {"timestamp": [T0 + 1, T0 + SECOND], "pump": ["a", "b"], "flow": [1.5, 2.5]}
CSV = "time,flow\n2024-05-14T08:00:00Z,1.5\n"


def queue(events):
    def read(_settings, _run):
        yield Table("rows", [ROWS])
        yield Checkpoint(lambda: events.append("acknowledged"), lambda: events.append("released"))

    return read


@pytest.mark.parametrize("output_format", ["parquet", "csv"])
def test_an_output_arrives_with_its_timestamp_tags_and_units(tenant, tmp_path, output_format):
    settings = {"tag_columns": "unit=pump", "units": "flow=kg/s", "output_format": output_format}
    run_chunks([ROWS], tmp_path, **settings, **tenant.settings, upload_workspace=WORKSPACE)
    [file] = tenant.files
    assert (file.name, file.timestamp) == (f"rows.{output_format}", ("timestamp", "NANOSECONDS"))
    assert (file.table.to_pydict(), file.tags, tenant.units) == (COLUMNS, {"unit": "pump"}, {"flow": "kg/s"})


def test_rejects_arrive_as_a_log(tenant, tmp_path):
    run_chunks([[*ROWS, {"time": "never", "flow": 3.5}]], tmp_path, on_bad_record="reject", **tenant.settings)
    assert [(file.is_log, file.table.num_rows) for file in tenant.files] == [(False, 2), (True, 1)]
    assert tenant.files[1].timestamp == ("timestamp", "NANOSECONDS")


def test_nothing_is_acknowledged_or_remembered_until_the_file_is_ingested(tenant, tmp_path):
    events, state = [], tmp_path / "state.json"
    tenant.on_poll = lambda: events.append("remembered" if state.exists() else "polled")
    settings = {"state_url": state, "cursor_column": "time", **tenant.settings}
    run_reader(queue(events), tmp_path / "out", consumes=True, **settings)
    assert events == ["polled", "polled", "polled", "acknowledged"]
    assert json.loads(state.read_text())["cursor"]


@pytest.mark.parametrize(("status", "reason"), [("error", "the file was refused"), ("deleted", "DELETED")])
def test_a_file_that_is_not_ingested_leaves_the_source_and_the_state_alone(tenant, tmp_path, status, reason):
    events, state = [], tmp_path / "state.json"
    tenant.statuses_of = lambda _: ["queued", status]
    settings = {"state_url": state, "cursor_column": "time", **tenant.settings}
    with pytest.raises(OutputFailed, match=reason):
        run_reader(queue(events), tmp_path / "out", consumes=True, **settings)
    assert (events, state.exists()) == (["released"], False)


def test_one_failed_file_among_good_ones_fails_the_run(tenant, tmp_path):
    tenant.statuses_of = lambda name: ["queued", "error" if name == "second.parquet" else "success"]
    tables = [Table(name, [ROWS]) for name in ("first", "second", "third")]
    with pytest.raises(OutputFailed, match=r"second\.parquet"):
        run_reader(lambda *_: tables, tmp_path, **tenant.settings)


def test_an_ingest_that_never_ends_fails_the_run(tenant, tmp_path, monkeypatch):
    monkeypatch.setattr(upload, "LONGEST_INGEST", upload.timedelta(seconds=0.1))
    tenant.statuses_of = lambda _: ["queued"]
    with pytest.raises(OutputFailed, match="QUEUED"):
        run_chunks([ROWS], tmp_path, **tenant.settings)


@pytest.mark.parametrize(
    "faults", [{"multipart-upload": [502]}, {"/parts/": [500] * 3}, {"v1/ingest": [504]}, {"batchGet": [502, 500]}]
)
def test_a_passing_fault_is_ridden_out(tenant, tmp_path, monkeypatch, faults):
    monkeypatch.setattr(platform, "RETRY_PAUSES", (0, 0))
    events, tenant.faults = [], faults
    run_reader(queue(events), tmp_path, consumes=True, **tenant.settings)
    assert [file.table.to_pydict() for file in tenant.files] == [COLUMNS]
    assert (events, list(faults.values())) == (["acknowledged"], [[]])


def test_a_lasting_fault_acknowledges_nothing_and_shows_no_signed_address(tenant, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(platform, "RETRY_PAUSES", (0,))
    events, tenant.faults = [], {"/parts/": [500] * 6}
    with pytest.raises(OutputFailed, match=r"storage failed \(status 500\)") as raised:
        run_reader(queue(events), tmp_path, consumes=True, **tenant.settings)
    assert (events, tenant.files, tenant.uploads) == (["released"], [], {})
    assert "signature=" not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_a_part_that_stalls_is_given_up_and_nothing_is_acknowledged(tenant, tmp_path, monkeypatch):
    monkeypatch.setattr(ingest, "STALL_SECONDS", 0.2)
    monkeypatch.setattr(platform, "RETRY_PAUSES", (0,))
    events, tenant.stalled_parts = [], 100
    with pytest.raises(OutputFailed, match=r"storage failed \(\w+Timeout\)"):
        run_reader(queue(events), tmp_path, consumes=True, **tenant.settings)
    assert (events, tenant.files, tenant.uploads) == (["released"], [], {})


@pytest.mark.parametrize("output_format", ["parquet", "csv"])
def test_ingests_are_asked_for_as_the_sdk_asks_for_them(tenant, tmp_path, output_format):
    settings = {"tag_columns": "unit=pump", "on_bad_record": "reject", "output_format": output_format}
    table, rejects = run_chunks([[*ROWS, {"time": "never"}]], tmp_path, **settings, **tenant.settings).files
    dataset = tenant.client().get_dataset(DATASET)
    dataset.add_tabular_data(table, "timestamp", "epoch_nanoseconds", tag_columns={"unit": "pump"})
    dataset.add_journal_json(rejects, timestamp_column="timestamp", timestamp_type="epoch_nanoseconds")
    requests = [re.sub(r"s3://\w+", "", request) for request in tenant.ingest_requests]
    assert requests[:2] == requests[2:]


def test_a_refusal_is_not_tried_again(tenant, tmp_path):
    tenant.faults = {"v1/ingest": [403]}
    with pytest.raises(AccessDenied):
        run_chunks([ROWS], tmp_path, **tenant.settings)


class EndlessSettings(memory_source.MemorySettings, StopSettings):
    pass


@pytest.mark.parametrize(("signals", "outcome"), [(1, "acknowledged"), (2, "released")])
def test_one_stop_signal_lets_an_ingest_finish_and_a_second_gives_the_rows_back(
    tenant, tmp_path, monkeypatch, signals, outcome
):
    monkeypatch.setattr(memory_source, "MemorySettings", EndlessSettings)
    # Sent to the process, a signal may wait on an idle thread, and merge with the next. So each poll sends another.
    events, unsent = [], [signal.SIGTERM] * (1 if signals == 1 else 100)
    tenant.statuses_of = lambda _: ["queued"] * 3 + ["success" if signals == 1 else "queued"]
    tenant.on_poll = lambda: unsent and signal.pthread_kill(threading.main_thread().ident, unsent.pop())
    with pytest.raises(SystemExit) if signals == 2 else nullcontext():
        run_reader(queue(events), tmp_path, consumes=True, **tenant.settings)
    assert events == [outcome]


def test_a_unit_is_set_once_its_channel_has_had_a_value(tenant, tmp_path, caplog):
    def read(_settings, _run):
        for second, flow in enumerate([None, 1.5]):
            yield Table(
                "rows", [pa.record_batch({"time": [f"2024-05-14T08:00:0{second}Z"], "flow": pa.array([flow], "f8")})]
            )
            yield Checkpoint()

    run_reader(read, tmp_path, consumes=True, units="flow=kg/s", **tenant.settings)
    assert tenant.units == {"flow": "kg/s"}
    assert "no channel 'flow' yet" in caplog.text


def test_a_large_file_goes_in_small_parts(tenant, tmp_path, monkeypatch):
    monkeypatch.setattr(ingest, "PART_BYTES", 10_000)
    numbers = random.Random(1)
    rows = "".join(f"{1715673600 + second},{numbers.random()}\n" for second in range(5000))
    result = extract(tmp_path, "run.csv", f"time,flow\n{rows}", **tenant.settings)
    assert tenant.files[0].table == result.table
    assert len(tenant.part_sizes) > 3
    assert set(tenant.part_sizes[:-1]) == {10_000}


def test_a_name_that_the_platform_refuses_is_mended(tenant, tmp_path):
    extract(tmp_path, "Ann's {50%} run.csv", CSV, **tenant.settings)
    assert [file.name for file in tenant.files] == ["Ann_s _50__ run.parquet"]


def test_an_empty_poll_uploads_nothing(tenant, tmp_path):
    run_chunks([], tmp_path, **tenant.settings)
    assert tenant.uploads == {}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"upload": "ri.catalog.test.dataset.2"}, InvalidConfig, "not the RID of a dataset"),
        ({"upload_token": "another-dummy-token"}, AccessDenied, r"bad token Bearer \*\*\*"),
        ({"upload_token": "dummy\ntoken"}, InvalidConfig, "a line break"),
        ({"upload_token": None}, InvalidConfig, "need UPLOAD_TOKEN"),
        ({"upload_profile": "default"}, InvalidConfig, "not both"),
        ({"upload_workspace": "ri.security.test.workspace.2"}, InvalidConfig, "no such workspace"),
        ({"upload_url": "nowhere"}, InvalidConfig, "UPLOAD_URL"),
        ({"hosted": True}, InvalidConfig, "hosted run"),
    ],
)
def test_wrong_settings_fail_before_anything_is_read(tenant, tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        run_reader(lambda *_: pytest.fail("read"), tmp_path, **tenant.settings | changes)


def test_a_platform_that_is_down_is_a_retryable_failure(tmp_path):
    with serving_platform(tmp_path) as stopped:
        pass
    with pytest.raises(OutputFailed, match="UNAVAILABLE"):
        run_chunks([ROWS], tmp_path / "out", **stopped.settings)


def upload_with_cli(tmp_path, home, *options):
    (tmp_path / "run.csv").write_text(CSV)
    arguments = ["run", "file", "--source=run.csv", f"--upload={DATASET}", "--verbose", *options]
    return cli(*arguments, cwd=tmp_path, env=os.environ | {"HOME": home})


@pytest.mark.parametrize(("profile", "options"), [("default", []), ("lab", ["--upload-profile=lab"])])
def test_the_command_uploads_with_a_profile(tenant, tmp_path, profile, options):
    done = upload_with_cli(tmp_path, tenant.home(profile), *options)
    assert done.returncode == 0, done.stderr
    assert tenant.files[0].table.to_pydict() == {"timestamp": [T0], "flow": [1.5]}
    assert "1 files ingested" in done.stderr


def test_a_missing_profile_is_named(tenant, tmp_path):
    done = upload_with_cli(tmp_path, tenant.home("lab"), "--upload-profile=labs")
    assert done.returncode == 78
    assert "no Nominal profile 'labs'. Did you mean 'lab'?" in done.stderr


def test_a_profiles_token_is_never_shown(tenant, tmp_path):
    refused = upload_with_cli(tmp_path, tenant.home(token="another-dummy-token"))
    (tenant.folder / "home/.config/nominal/config.yml").write_text(f"profiles: [token: {TOKEN}: :")
    damaged = upload_with_cli(tmp_path, str(tenant.folder / "home"))
    assert (refused.returncode, damaged.returncode) == (77, 78)
    assert "dummy" not in refused.stderr + damaged.stderr

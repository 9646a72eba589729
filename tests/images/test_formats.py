"""Each kind of file is read inside a container, where libraries lack the parts that no source uses."""

import gzip
import io
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import zstandard

from extractors.catalog.discovery import load
from extractors.testing import run
from tests.support import recordings, workbooks
from tests.support.files import SECOND, T0
from tests.support.images import run_image

pytestmark = pytest.mark.images

TIMES = ["2024-05-14T08:00:00Z", "2024-05-14T08:00:01Z"]
FLOWS = np.array([1.5, 2.5])
CSV = f"time,flow\n{TIMES[0]},1.5\n{TIMES[1]},2.5\n".encode()
SHEET = {"Run": [["time", "flow"], [datetime(2024, 5, 14, 8), 1.5], [datetime(2024, 5, 14, 8, 0, 1), 2.5]]}


def parquet():
    times = pa.array([T0, T0 + SECOND], pa.timestamp("ns", "Europe/Oslo"))
    pq.write_table(pa.table({"time": times, "flow": FLOWS, "started": times}), out := io.BytesIO())
    return out.getvalue()


FILES = {
    "run.csv.gz": lambda: gzip.compress(CSV),
    "run.csv.zst": lambda: zstandard.compress(CSV),
    "run.parquet": parquet,
    "run.xlsx": lambda: workbooks.xlsx(SHEET),
    "run.ods": lambda: workbooks.ods(SHEET),
    "run.xml": lambda: f'<run><row time="{TIMES[0]}" flow="1.5"/><row time="{TIMES[1]}" flow="2.5"/></run>',
    "run.yaml": lambda: f"- {{time: '{TIMES[0]}', flow: 1.5}}\n- {{time: '{TIMES[1]}', flow: 2.5}}\n",
    "run.jsonl": lambda: f'{{"time": "{TIMES[0]}", "flow": 1.5}}\n{{"time": "{TIMES[1]}", "flow": 2.5}}\n',
}


def assert_read_alike(source_id, path, folder, **settings):
    """The container's table is the local one, and holds the two rows."""
    table = run_image(source_id, folder / "contained", hosted=True, source=path, **settings).result.table
    assert table == run(load(source_id).convert, folder / "local", source=path, **settings).table
    assert table["timestamp"].to_pylist() == [T0, T0 + SECOND]
    assert [1.5, 2.5] in table.to_pydict().values()


@pytest.mark.parametrize(("source_id", "name"), [*(("file", name) for name in FILES), ("file-to-csv", "run.csv.gz")])
def test_a_file_is_read(tmp_path, source_id, name):
    assert_read_alike(source_id, recordings.written(tmp_path / name, FILES[name]()), tmp_path)


def test_a_repeated_daylight_saving_hour_is_inferred(tmp_path):
    text = "time,n\n" + "".join(f"2024-11-03 {time}:00,1\n" for time in ("00:30", "01:30", "01:00", "01:30", "02:00"))
    path = recordings.written(tmp_path / "run.csv", text)
    times = run_image("file", tmp_path / "out", source=path, timezone="America/Denver").result.columns["timestamp"]
    assert [(time - times[0]) // (60 * SECOND) for time in times] == [0, 60, 90, 120, 150]


def tdms(folder):
    return recordings.write_tdms(folder / "run.tdms", {"rig/flow": (FLOWS, recordings.waveform(1.0))}), {}


def mdf(folder):
    from asammdf import Signal

    return recordings.write_mdf(folder / "run.mf4", {"rig": [Signal(FLOWS, np.array([0.0, 1.0]), name="flow")]}), {}


def can(folder):
    database = recordings.dbc("BO_ 1 Pump: 1 ECU", ' SG_ flow : 0|8@1+ (0.5,0) [0|100] "" ECU')
    path = recordings.write_can(folder / "run.blf", [(0, 1, "03"), (1, 1, "05")])
    return path, {"dbc": recordings.written(folder / "pump.dbc", database)}


def ulog(folder):
    parts = [recordings.ULOG_HEADER, recordings.ulog_message("F", "pump:uint64_t timestamp;double flow;")]
    parts.append(recordings.ulog_subscription(0, "pump"))
    parts += [recordings.ulog_sample(0, "Qd", second * 10**6, flow) for second, flow in enumerate(FLOWS)]
    return recordings.written(folder / "run.ulg", b"".join(parts)), {"time_origin": TIMES[0]}


def hdf5(folder):
    return recordings.write_hdf5(folder / "run.h5", {"time": [T0, T0 + SECOND], "flow": FLOWS}), {}


def mat(folder):
    scipy.io.savemat(folder / "run.mat", {"time": [T0, T0 + SECOND], "flow": FLOWS}, do_compression=True)
    return folder / "run.mat", {}


@pytest.mark.parametrize("write", [tdms, mdf, can, ulog, hdf5, mat])
@pytest.mark.parametrize("in_a_set", [False, True])
def test_a_recording_is_read(tmp_path, write, in_a_set):
    path, settings = write(tmp_path)
    assert_read_alike("file-set" if in_a_set else write.__name__, path, tmp_path, **settings)

"""What holds for all six formats."""

import json
import shutil
import subprocess
import sys
import zipfile
from decimal import Decimal

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.io
from asammdf import Signal
from hypothesis import given
from hypothesis import strategies as st

from extractors.clients import recordings
from extractors.errors import ExtractionError, InvalidConfig, MalformedInput
from extractors.formats.stream import Stream
from extractors.table.float_times import scale_floats
from extractors.testing import Conformance, Subject, run
from tests.support import recordings as write
from tests.support.files import ROOT, SECOND, T0
from tests.support.manual import example
from tests.support.recordings import cut, every, extract, extractor, written

NAMES = {"tdms": "a.tdms", "mdf": "a.mf4", "can": "a.blf", "ulog": "a.ulg", "hdf5": "a.h5", "mat": "a.mat"}
PSI = [14.5, 15.0, 15.5]
DATABASE = write.dbc("BO_ 1 Tank: 8 ECU", ' SG_ psi : 0|8@1+ (0.5,0) [0|0] "" ECU')


def make(kind, path, psi):
    """A recording of `psi`, once a second from `T0`, and the settings that read it."""
    psi, seconds = np.array(psi, float), np.arange(float(len(psi)))
    if kind == "tdms":
        write.write_tdms(path, {"rig/psi": (psi, write.waveform(1.0))})
    elif kind == "mdf":
        write.write_mdf(path, {"rig": [Signal(psi, seconds, name="psi")]})
    elif kind == "can":
        write.write_can(path, [(n, 1, f"{int(value * 2):02x}".ljust(16, "0")) for n, value in enumerate(psi)])
        return {"source": path, "dbc": written(path.with_name("tank.dbc"), DATABASE)}
    elif kind == "ulog":
        key = b"\x19uint64_t boot_time_utc_us" + (T0 // 1000).to_bytes(8, "little")
        head = [write.ulog_message("I", key), write.ulog_message("F", "rig:uint64_t timestamp;double psi;")]
        samples = [write.ulog_sample(0, "Qd", n * 10**6, value) for n, value in enumerate(psi)]
        written(path, b"".join([write.ULOG_HEADER, *head, write.ulog_subscription(0, "rig"), *samples]))
    elif kind == "hdf5":
        write.write_hdf5(path, {"time": T0 // SECOND + seconds, "psi": psi})
    else:
        scipy.io.savemat(path, {"time": T0 // SECOND + seconds, "psi": psi}, do_compression=True)
    return {"source": path}


class TestRecordings(Conformance):
    @pytest.fixture(params=NAMES)
    def subject(self, request, tmp_path):
        kind, name = request.param, NAMES[request.param]
        return Subject(
            extractor(kind),
            make(kind, tmp_path / name, PSI),
            {"timestamp": every(SECOND, 3), "psi": PSI},
            empty=make(kind, tmp_path / f"empty-{name}", []),
            broken={"source": cut(tmp_path / name, -11)},
            empty_is_normal=False,
        )


@pytest.mark.parametrize("kind", NAMES)
def test_a_cut_anywhere_never_changes_a_value(tmp_path, kind):
    settings = make(kind, tmp_path / NAMES[kind], PSI)
    path = settings.pop("source")
    size, rows = path.stat().st_size, set(zip(every(SECOND, 3), PSI, strict=True))
    for length in range(size - 5, 0, -max(size // 40, 1) | 1):
        with pytest.raises(ExtractionError):  # a cut between two records can leave a valid file with no rows
            extract(kind, cut(path, length), **settings)
        try:
            columns = extract(kind, cut(path, length), on_bad_record="reject", **settings).columns
        except ExtractionError:
            continue
        assert set(zip(columns["timestamp"], columns["psi"], strict=True)) <= rows, length


@pytest.mark.parametrize("kind", NAMES)
def test_another_format_is_malformed(tmp_path, kind):
    with pytest.raises(MalformedInput, match=NAMES[kind]):
        extract(kind, written(tmp_path / NAMES[kind], "time,psi\n" * 40))


@pytest.mark.parametrize("kind", NAMES)
def test_the_shared_settings_apply(tmp_path, kind):
    settings = make(kind, tmp_path / NAMES[kind], PSI)
    result = run(
        extractor(kind),
        tmp_path / "out",
        **settings,
        select_columns="psi=tank",
        channel_prefix="rig.",
        units="psi=bar",
        output_format="csv",
    )
    assert (result.columns["rig.tank"], result.manifest[0]["units"]) == (PSI, {"rig.tank": "bar"})


@pytest.mark.parametrize("key", ["path", "file_path"])
def test_a_job_file_may_spell_the_source_otherwise(tmp_path, key):
    job = written(tmp_path / "job.json", json.dumps({key: str(make("hdf5", tmp_path / "a.h5", PSI)["source"])}))
    assert run(extractor("hdf5"), tmp_path / "out", config=job).columns["psi"] == PSI


def test_file_set_reads_them_inside_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "campaign.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for kind, name in NAMES.items():
            for path in make(kind, tmp_path / f"{kind}-{name}", PSI).values():
                archive.write(path, path.name)
    found = write.tables(extract("file_set", tmp_path / "campaign.zip"))
    assert [(table["timestamp"], table["psi"]) for table in found.values()] == [(every(SECOND, 3), PSI)] * 6


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    settings = make("tdms", tmp_path / "a.tdms", PSI)
    monkeypatch.setitem(sys.modules, "nptdms", None)
    with pytest.raises(InvalidConfig, match="needs the extra 'tdms'"):
        run(extractor("tdms"), tmp_path / "out", **settings)


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [
        ("a.log", b"(1715673600.0) can0 123#00\n", "can"),
        ("a.log", b"2024-05-14 pump started\n", None),
        ("a.asc", b"date Tue May 14\nbase hex\n", "can"),
        ("a.asc", b"-----BEGIN PGP SIGNATURE-----\n", None),
        ("a.dat", b"MDF     3.30", "mdf"),
        ("a.dat", b"1 2 3\n", None),
        ("A.TDMS.gz", b"", "tdms"),
    ],
)
def test_a_suffix_that_other_programs_use_counts_only_with_the_right_start(name, start, kind):
    assert recordings.kind_of(Stream.of_bytes(name, start)) == kind


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    result = run(extractor("can"), tmp_path, config="docs/examples/can.yaml")
    assert write.tables(result) == {
        "Pump": {
            "timestamp": every(SECOND // 10, 3),
            "speed": [0, 1500, 3000],
            "state": [0, 1, 1],
            "state_text": ["off", "running", "running"],
            "bus": ["can0"] * 3,
        }
    }


def test_the_commands_of_the_manual(tmp_path):
    channels = {f"rig/{name}": (np.array(PSI), write.waveform(1.0)) for name in ("thrust", "PT1", "TC1")}
    write.write_tdms(tmp_path / "hotfire.tdms", channels)
    example("docs/recordings.md", "run tdms").shell(tmp_path)
    rig, pump = (pq.read_table(tmp_path / "out" / f"{name}.parquet").to_pydict() for name in ("rig", "Pump"))
    assert (rig, pump["speed"]) == ({"timestamp": every(SECOND, 3), "thrust": PSI, "PT1": PSI}, [0, 1500, 3000])


@given(st.integers(-(2**32) * 10**6, 2**32 * 10**6), st.integers(0, 6))
def test_a_float_time_is_the_decimal_that_it_was_written_as(micros, dropped_digits):
    written_as = Decimal(micros // 10**dropped_digits * 10**dropped_digits) / 10**6
    counted, valid = scale_floats(np.array([float(written_as), np.nan, 1e10]), SECOND)
    assert (counted[0], valid.tolist()) == (written_as * SECOND, [True, False, False])


_PEAK = """
import importlib, pathlib, sys
convert = importlib.import_module(f"extractors.sources.{sys.argv[1]}").convert
convert.run(env={"SOURCE": sys.argv[2], "OUTPUT_DIR": sys.argv[3]}, exit=False)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.parametrize("kind", ["tdms", "mdf", "hdf5", "mat"])
def test_a_file_larger_than_the_memory_bound_converts_within_it(tmp_path, kind):
    rows, path = 7_000_000, tmp_path / NAMES[kind]
    values, names = np.arange(float(rows)), [f"sensor{index}" for index in range(8)]
    if kind == "tdms":  # in one segment, as in a defragmented file
        write.write_tdms(path, {f"rig/{name}": (values, write.waveform(1.0)) for name in names})
    elif kind == "mdf":
        write.write_mdf(path, {"rig": [Signal(values, values, name=name) for name in names]})
    else:
        save = write.write_hdf5 if kind == "hdf5" else scipy.io.savemat
        save(path, {"time": T0 // SECOND + values, **dict.fromkeys(names, values)})
    try:
        assert path.stat().st_size > 400e6
        done = subprocess.run([sys.executable, "-c", _PEAK, kind, path, tmp_path], capture_output=True, check=True)
        assert int(done.stdout) * 1024 < 400e6
        last = pq.read_table(next(tmp_path.glob("*.parquet")), columns=["timestamp", "sensor7"]).slice(rows - 1)
        assert last.to_pylist() == [{"timestamp": T0 + (rows - 1) * SECOND, "sensor7": rows - 1}]
    finally:
        shutil.rmtree(tmp_path)

import struct

import matio
import numpy as np
import pandas as pd
import pytest
import scipy.io
from matio.utils.matclass import MatlabOpaque

from extractors.errors import AmbiguousInput, MalformedInput
from tests.support.files import SECOND, T0
from tests.support.recordings import MILLISECOND, ORIGIN, every, extract, tables, written

pytestmark = pytest.mark.filterwarnings("ignore")
DATES = np.array(every(500 * MILLISECOND, 3), "M8[ns]")


@pytest.fixture(params=["v7", "v7.3"])
def save(request, tmp_path):
    def save(**variables):
        matio.save_to_mat(str(tmp_path / "run.mat"), variables, version=request.param)
        return tmp_path / "run.mat"

    return save


def test_a_datetime_vector_is_a_wall_clock_time_whatever_its_name(save):
    path = save(when=DATES, started=DATES[:1], stopped=DATES[2:], psi=np.arange(3.0))
    assert extract("mat", path).columns == {"timestamp": every(500 * MILLISECOND, 3), "psi": [0, 1, 2]}
    assert extract("mat", path, timezone="Europe/Berlin").columns["timestamp"][0] == T0 - 7200 * SECOND
    assert extract("mat", path, time_origin="2024-05-14T09:00:00Z").columns["timestamp"][0] == T0 + 3600 * SECOND


def test_a_datetime_with_a_zone_is_an_instant_to_the_nanosecond(save):
    data = np.array([[T0 // MILLISECOND + 0.5 + 0.000007j, T0 // MILLISECOND + 1, np.nan]])
    when = MatlabOpaque(properties={"data": data, "tz": np.array(["Asia/Tokyo"])}, classname="datetime")
    result = extract("mat", save(when=when, psi=np.arange(3.0)), timezone="Europe/Berlin", on_bad_record="reject")
    assert result.columns["timestamp"] == [T0 + 500_007, T0 + MILLISECOND]
    assert len(result.rejects) == 1


def test_a_duration_vector_needs_an_origin(save):
    path = save(rig={"since": np.array([0, 1500], "m8[ms]"), "psi": np.arange(2.0)})
    with pytest.raises(AmbiguousInput, match="TIME_ORIGIN"):
        extract("mat", path)
    assert extract("mat", path, time_origin=ORIGIN).columns["timestamp"] == every(1500 * MILLISECOND, 2)


def test_timetables_and_tables(save):
    columns = {"t": [7.5, 8.5, 9.5], "valve": pd.Categorical(["open", None, "shut"])}
    timetable = pd.DataFrame(columns, pd.DatetimeIndex(DATES, name="Stamp"))
    table = pd.DataFrame({"at": DATES[:2], "note": pd.array(["go", "höld"], "string")})
    assert tables(extract("mat", save(rig=timetable, notes=table))) == {
        "rig": {"timestamp": every(500 * MILLISECOND, 3), "t": [7.5, 8.5, 9.5], "valve": ["open", None, "shut"]},
        "notes": {"timestamp": every(500 * MILLISECOND, 2), "note": ["go", "höld"]},
    }


def test_a_long_timetable_is_read_in_slices(save, chunk_bytes):
    chunk_bytes(20_000)
    times, notes = every(MILLISECOND, 5000), ["é" * (number % 7) for number in range(5000)]
    columns = {"psi": np.arange(5000.0), "note": pd.array(notes, "string"), "valve": pd.Categorical(notes)}
    timetable = pd.DataFrame(columns, pd.DatetimeIndex(np.array(times, "M8[ns]").astype("M8[ms]"), name="Time"))
    found = extract("mat", save(rig=timetable)).columns
    assert found == {"timestamp": times, "psi": list(range(5000)), "note": notes, "valve": notes}


def test_a_timetable_with_a_sample_rate_and_units(save):
    def cell(value):
        cells = np.empty((1, 1), object)
        cells[0, 0] = np.array([value]) if isinstance(value, str) else value
        return cells

    def structure(**fields):
        return np.array([[tuple(fields.values())]], [(name, object) for name in fields])

    start = MatlabOpaque(properties={"data": np.array([[float(T0 // MILLISECOND)]])}, classname="datetime")
    three = np.array([[3.0]])
    fields = structure(
        data=cell(np.arange(3.0)[:, None]),
        numRows=three,
        dimNames=cell("Time"),
        varNames=cell("thrust"),
        varUnits=cell("kN"),
        rowTimes=structure(origin=start, specifiedAsRate=np.array([[True]]), sampleRate=three),
    )
    result = extract("mat", save(rig=MatlabOpaque(properties={"any": fields}, classname="timetable")))
    assert result.columns == {"timestamp": [T0, T0 + 333_333_333, T0 + 666_666_667], "thrust": [0, 1, 2]}
    assert '"kN"' in (result.directory / "manifest.json").read_text()


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [((9, 24), (200, 24)), ((9, 24), (14, 24)), ((6, 8, 6), (6, 8, 0x806)), ((5, 8, 1, 1), (5, 8, 1, 2**30))],
)
def test_parts_that_do_not_fit_together_are_malformed(tmp_path, sound, damaged):
    path = tmp_path / "run.mat"
    scipy.io.savemat(path, {"rig": {"time": np.arange(3.0), "psi": np.arange(3.0)}})
    old, new = (struct.pack(f"<{len(words)}I", *words) for words in (sound, damaged))
    with pytest.raises(MalformedInput, match="do not fit together"):
        extract("mat", written(path, path.read_bytes().replace(old, new, 1)), time_origin=ORIGIN)

import io
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from extractors.errors import MalformedInput
from tests.support.files import T0, extract

INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}
FOREVER = datetime.fromisoformat("9999-12-31")


def parquet(time=T0, options=None, **columns):
    file = io.BytesIO()
    times = {} if time is None else {"time": pa.array([time], pa.timestamp("ns"))}
    pq.write_table(pa.table(times | columns), file, **(options or {}))
    return file.getvalue()


def test_int96_keeps_nanoseconds(tmp_path):
    assert extract(tmp_path, "a.parquet", parquet(T0 + 1, INT96)).columns == {"timestamp": [T0 + 1]}


def test_far_int96_times_do_not_wrap_around(tmp_path):
    data = parquet(T0, INT96, end=[FOREVER], nested=[{"ends": [FOREVER]}])
    assert extract(tmp_path, "a.parquet", data).columns == {
        "timestamp": [T0],
        "end": ["9999-12-31T00:00:00"],
        "nested.ends": ['["9999-12-31T00:00:00"]'],
    }
    with pytest.raises(MalformedInput, match="INT96"):
        extract(tmp_path, "a.parquet", parquet(T0 + 1, INT96, end=[FOREVER]))


def test_dates_past_any_calendar_are_still_dates(tmp_path):
    data = parquet(end=pa.array([2**31 - 1], pa.date32()))
    assert extract(tmp_path, "a.parquet", data).columns["end"] == ["5881580-07-11"]


def test_text_that_is_not_utf_8_is_damage(tmp_path):
    with pytest.raises(MalformedInput, match="UTF8"):
        extract(tmp_path, "a.parquet", parquet(note=pa.array([b"\xff"]).view(pa.string())))


def test_a_pandas_index_of_durations_is_elapsed_time(tmp_path):
    data = parquet(None, a=[1], __index_level_0__=pa.array([5], pa.duration("ns")))
    columns = extract(tmp_path, "a.parquet", data, time_origin="2024-05-14T08:00:00Z").columns
    assert columns == {"timestamp": [T0 + 5], "a": [1]}

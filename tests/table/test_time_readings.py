"""Times that could be read wrongly without anything looking amiss."""

import io
import zipfile

import pytest

from extractors.errors import AmbiguousInput, MalformedInput
from tests.support.files import SECOND, T0, at, extract

ORIGIN = {"time_origin": "2024-05-14T08:00:00Z"}
HOUR = 3600 * SECOND


@pytest.mark.parametrize(
    ("text", "settings", "offsets"),
    [
        ("Date,Time,Half,a\n5/14/2024,8:00:00,PM,1\n", {}, [12 * HOUR]),
        ("date time zone a\n2024-05-14 10:00:00 +0200 1\n", {}, [0]),
        ("Datum;Uhrzeit (lokal);a\n14.05.2024;8:00:00;1\n", {}, [0]),
        ("Date,Log Time,Lap Time\n14/05/2024,8:00:00,0:01:10\n", {}, [0]),
        ("time,a\n14-MAY-24 08.00.00.000001 AM,1\n", {}, [1000]),
        ("time,a\n2024年5月14日 8:00:00,1\n", {}, [0]),
        ("Time (UTC+05:30),a\n2024-05-14 13:30:00,1\n2024-05-14 08:00:01Z,1\n", {}, [0, SECOND]),
        ("Time (UTC+1),a\n2024-05-14 10:00:00,1\n", {"timezone": "Europe/Berlin"}, [0]),
        ("Time (hour),a\n0,1\n0.5,2\n", ORIGIN, [0, HOUR // 2]),
        ("Time [d],a\n0,1\n0.5,2\n", ORIGIN, [0, 12 * HOUR]),
        ('Time (ms),a\n"1,000",1\n"2,000",2\n', ORIGIN, [SECOND, 2 * SECOND]),
        ("Time (ms);a\n0;1,5\n1.000;2,5\n", ORIGIN, [0, SECOND]),
        ("Time (s);a\n0;1,5\n1,125;2,5\n", ORIGIN, [0, 1125 * 10**6]),
        ("time,a\n23:59:58,1\n00:00:00,2\n23:59:59,3\n00:00:01,4\n", {"time_origin": "2024-05-14"},
         [16 * HOUR + seconds * SECOND for seconds in (-2, 0, -1, 1)]),
    ],
)  # fmt: skip
def test_the_time_is_read_whole(text, settings, offsets, tmp_path):
    assert extract(tmp_path, "a.csv", text, **settings).columns["timestamp"] == [T0 + offset for offset in offsets]


@pytest.mark.parametrize(
    ("text", "settings", "setting"),
    [
        ("Time (ps),a\n0,1\n0.5,2\n", ORIGIN, "TIMESTAMP_FORMAT"),
        ("time,a\n1000,1\n1005,2\n", ORIGIN, "TIMESTAMP_FORMAT"),
        ("time,a\n2024051408,1\n2024051409,1\n", {}, "%Y%m%d%H"),
        ("time,a\n3798518400.5,1\n", {}, "1904"),
        ("date,duration\n2024-05-14,01:30:00\n", {}, "TIMESTAMP_COLUMN"),
        ("n,firmware\n1,1.13.10\n", {}, "TIMESTAMP_COLUMN"),
        ("time_CET,a\n2024-05-14 08:00:00,1\n", {}, "TIMEZONE"),
        ("Time (UTC+01:00) Amsterdam,a\n2024-05-14 08:00:00,1\n", {}, "TIMEZONE"),
        ("(PDH-CSV 4.0) (Pacific Daylight Time)(420),a\n05/14/2024 08:00:00,1\n", {}, "TIMEZONE"),
        ("time,tz,a\n2024-05-14 08:00:00,EDT,1\n", {}, "'tz'.*TIMEZONE"),
        ("Time zone,UTC+02:00\n\ntime,a\n2024-05-14 08:00:00,1\n", {}, "UTC.02:00.*TIMEZONE"),
        ("UTC offset,+02:00\n\ntime,a\n2024-05-14 08:00:00,1\n", {}, "02:00.*TIMEZONE"),
        ("date,hour\n2024-05-14,8-9\n2024-05-14,9\n", {}, "TIMESTAMP_COLUMN to 'date,hour'"),
        ("Time (Europe/Berlin),a\n2024-05-14 08:00:00,1\n", {}, "TIMEZONE"),
    ],
)
def test_a_doubtful_time_names_the_setting_that_decides(text, settings, setting, tmp_path):
    with pytest.raises(AmbiguousInput, match=setting):
        extract(tmp_path, "a.csv", text, **settings)


@pytest.mark.parametrize("size", [8, 1 << 20])
@pytest.mark.parametrize("lost", ["2", ",", '"",""', "x,2"])
def test_a_lost_sample_does_not_move_the_later_ones(lost, size, tmp_path, chunk_bytes):
    chunk_bytes(size)
    settings = {"sample_rate": 1, "on_bad_record": "reject", "column_types": "a=int64", **ORIGIN}
    columns = extract(tmp_path, "a.csv", f"a,b\n1,1\n{lost}\n\n3,3\n4,4\n", **settings).columns
    assert (columns["timestamp"], columns["a"]) == ([T0, T0 + 2 * SECOND, T0 + 3 * SECOND], [1, 3, 4])


@pytest.mark.parametrize("text", ["a\n1\n\n3\n", 'a\r\n1\r\n""\r\n3\r\n\r\n', 'a\r\r\n1\r\r\n""\r\r\n3\r\r\n'])
def test_an_empty_cell_of_the_only_column_is_a_sample(text, tmp_path):
    columns = extract(tmp_path, "a.csv", text, sample_rate=1, **ORIGIN).columns
    assert columns == {"timestamp": [T0, T0 + 2 * SECOND], "a": [1, 3]}


def test_days_of_the_year_pass_new_year(tmp_path):
    text, pattern = "time,a\n365:23:59:59,1\n001:00:00:01,2\n", "%j:%H:%M:%S"
    columns = extract(tmp_path, "a.csv", text, timestamp_format=pattern, time_origin="2023-12-31").columns
    assert columns["timestamp"] == [at(2023, 12, 31, 23, 59, 59), at(2024, 1, 1, 0, 0, 1)]
    with pytest.raises(AmbiguousInput, match="New Year"):
        extract(tmp_path, "a.csv", text, timestamp_format=pattern, time_origin="2023-01-01")


@pytest.mark.parametrize("size", [8, 1 << 20])
def test_a_date_in_the_other_order_is_a_bad_record(size, tmp_path, chunk_bytes):
    chunk_bytes(size)
    text = "time,a\n13/05/2024,1\n05/14/2024,2\n05/15/2024,3\n"
    assert extract(tmp_path, "a.csv", text, on_bad_record="reject").columns["a"] == [2, 3]
    with pytest.raises(MalformedInput, match=r"line \d"):
        extract(tmp_path, "a.csv", text)


def test_a_huge_exponent_is_a_bad_record(tmp_path):
    for row, settings in (("1e99999999999,1", {}), ("1715673601,1e" + "9" * 20, {"column_types": "a=int64"})):
        with pytest.raises(MalformedInput, match="line 3"):
            extract(tmp_path, "a.csv", f"time,a\n1715673600,1\n{row}\n", **settings)


def test_one_files_decimal_commas_do_not_make_thousands_of_anothers_fractions(tmp_path):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("a.csv", "time,a\n2024-05-14,1.234\n")
        archive.writestr(".a.csv.crc", b"crc\0\0\0\2\0")
        archive.writestr("b.csv", "time;a\n2024-05-15;2,5\n")
    assert extract(tmp_path, "a.zip", data.getvalue()).columns["a"] == ["1.234", "2,5"]

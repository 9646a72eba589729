"""Times that are spread over several columns."""

from datetime import date, datetime

import pytest

from extractors.errors import AmbiguousInput, MalformedInput
from tests.support.files import SECOND, T0, extract
from tests.support.workbooks import xlsx

MS, MINUTE, HOUR = SECOND // 1000, 60 * SECOND, 3600 * SECOND
ONE, TWO = "2024-05-14 08:00:00", "2024-05-14 08:00:01"


@pytest.mark.parametrize("size", [16, 1 << 20])
@pytest.mark.parametrize(
    ("text", "settings", "offsets"),
    [
        ("Date,v,Hour\n2024-05-14,1,08\n2024-05-14,2,09\n", {}, [0, HOUR]),
        ("Date,Hour,v\n2024-05-14,08,1\n2024-05-15,08,2\n", {}, [0, 24 * HOUR]),
        ("Year,Month,Day,Hour,v\n2024,5,14,8,1\n2024,5,15,8,2\n", {}, [0, 24 * HOUR]),
        ("Date,Hour Ending,v\n14.05.2024,8,1\n14.05.2024,24,2\n", {}, [0, 16 * HOUR]),
        ("Date,Hour local,v\n2024-05-14,10,1\n2024-05-14,14,2\n", {"timezone": "Europe/Berlin"}, [0, 4 * HOUR]),
        ("Date,Hour,v\n135/2024,08,1\n135/2024,09,2\n", {"timestamp_format": "%j/%Y"}, [0, HOUR]),
        (
            "d,hr,v\n2024-05-14,8,1\n2024-05-14,9,2\n",
            {"timestamp_column": "d,hr", "timestamp_format": "%F %H"},
            [0, HOUR],
        ),
        ("order_date,order_hour,min,sec,v\n2024-05-14,8,0,1.5,1\n2024-05-14,8,1,0,2\n", {}, [1500 * MS, MINUTE]),
        ("Date,Hour,v\n2024-05-14,800,1\n2024-05-14,1030,2\n", {}, [0, 150 * MINUTE]),
        ("Date,Time,v\n20240514,080000,1\n20240514,100102,2\n", {}, [0, 121 * MINUTE + 2 * SECOND]),
        ("Date,Time,Millitm,v\n5/14/2024,08:00:00,5,1\n5/14/2024,08:00:01,50,2\n", {}, [5 * MS, 1050 * MS]),
        (f"Time,ms,v\n{ONE},12,1\n{TWO},14,2\n", {"timestamp_column": "Time,ms"}, [12 * MS, 1014 * MS]),
        ("Time,Millisecond,v\n08:00:00,1,1\n08:00:00,2,2\n", {"time_origin": "2024-05-14"}, [MS, 2 * MS]),
        ("stamp.sec,stamp.nanosec,v\n1715673600,5,1\n1715673601,,2\n", {}, [5, SECOND]),
        ("ts_sec,ts_usec,v\n1715673600,0,1\n1715673601,7,2\n", {}, [0, SECOND + 7000]),
        ("#YY MM DD hh mm v\n2024 05 14 08 00 1\n2024 05 14 08 10 2\n", {}, [0, 10 * MINUTE]),
        ("day,month,year,time,v\n14,5,2024,08:00,1\n14,5,2024,08:30,2\n", {}, [0, 30 * MINUTE]),
        ("Year,DOY,Time,v\n2024,135,8:00:00,1\n2024,135,8:00:01,2\n", {}, [0, SECOND]),
        ("Year,DOY,HrMn,v\n2024,135,800,1\n2024,135,801,2\n", {}, [0, MINUTE]),
    ],
)
def test_the_parts_make_one_time(text, settings, offsets, size, tmp_path, chunk_bytes):
    chunk_bytes(size)
    columns = extract(tmp_path, "a.csv", text, **settings).columns
    assert columns == {"timestamp": [T0 + offset for offset in offsets], "v": [1, 2]}


@pytest.mark.parametrize("parts", [range(0, 100, 10), range(900, -1, -100)])
def test_ms_is_a_fraction_where_it_steps_evenly(parts, tmp_path):
    text = "Time,ms\n" + "".join(f"{ONE},{part}\n" for part in parts)
    assert extract(tmp_path, "a.csv", text).columns == {"timestamp": [T0 + part * MS for part in parts]}


@pytest.mark.parametrize("hours", [[8, 9, 10, 11], [*range(23, -1, -1)], [*range(24)] * 3, [6, 6, 7, 11, 11, 19]])
def test_a_bare_hour_is_joined_where_it_passes_through_the_day(hours, tmp_path):
    text = "date,hour\n" + "".join(f"2024-05-14,{hour}\n" for hour in hours)
    assert extract(tmp_path, "a.csv", text).columns == {"timestamp": [T0 + (hour - 8) * HOUR for hour in hours]}


@pytest.mark.parametrize("day", [date(2024, 5, 14), datetime(2024, 5, 14)])
def test_a_workbooks_date_takes_its_hour(day, tmp_path):
    book = xlsx({"S": [["Date", "Hour of day", "v"], [day, 8, 1], [day, 9, 2]]})
    assert extract(tmp_path, "a.xlsx", book).columns == {"timestamp": [T0, T0 + HOUR], "v": [1, 2]}


@pytest.mark.parametrize(
    ("text", "settings", "kept"),
    [
        (f"time,ms\n{ONE},12\n{TWO},14\n", {}, ["ms"]),
        (f"time,ms\n{ONE},12\n{ONE},640\n{ONE},9\n", {}, ["ms"]),
        (f"time,ms\n{ONE},12\n{ONE},640\n" + "".join(f"2024-05-14 08:01:0{n},9\n" for n in range(5)), {}, ["ms"]),
        (f"time,millis\n{ONE},5000\n{ONE},5500\n", {}, ["millis"]),
        (f"time,millisecond\n{ONE}.250,250\n{ONE}.500,500\n", {}, ["millisecond"]),
        (f"time,hour,minute\n{ONE},8,0\n{TWO},8,0\n", {}, ["hour", "minute"]),
        ("time,hour\n2024-05-14 00:00:00,0\n", {}, ["hour"]),
        ("date,hours,hr\n2024-05-14,7,61\n2024-05-14,8,72\n", {}, ["hours", "hr"]),
        ("date,hour,min,max\n2024-05-14,8,3,9\n2024-05-14,14,4,9\n", {}, ["min", "max"]),
        ("date,hour,mm\n2024-05-14,8,3\n2024-05-14,14,4\n", {}, ["mm"]),
        ("date,hour\n2024-05-14,8\n2024-05-14,9\n", {"timestamp_column": "date"}, ["hour"]),
        ("time,ms,host\n" + f"{ONE},9,lan\n{ONE},58,wan\n{TWO},14,lan\n{TWO},65,wan\n" * 9, {}, ["ms", "host"]),
        ("date,who,hr\n" + "".join(f"2024-05-1{n},a,4\n2024-05-1{n},b,8\n" for n in range(9)), {}, ["who", "hr"]),
        ("date,hour\n2024-05-14,7.5\n2024-05-15,6.25\n", {}, ["hour"]),
        ("date,hh,people\n2024-05-14,12,40\n2024-05-15,7,20\n", {}, ["hh", "people"]),
        ("date,hour,min,mean\n2024-05-14,8,3.5,5\n2024-05-14,14,4.1,6\n", {}, ["min", "mean"]),
        ("time,second,third\n2024-05-14 08:00,4,5\n2024-05-14 08:01,7,1\n", {}, ["second", "third"]),
        (f"time,change\n{ONE},-1000\n{TWO},-1200\n", {}, ["change"]),
        (f"time,surface\n{ONE},WET\n{TWO},WET\n", {}, ["surface"]),
        (f"time_utc,tz\n{ONE},Europe/Paris\n", {}, ["tz"]),
        (f"Time zone,Europe/Paris\n\nTime (UTC),v\n{ONE},1\n", {}, ["v"]),
    ],
)
def test_a_measurement_or_a_copy_stays_a_column(text, settings, kept, tmp_path):
    assert list(extract(tmp_path, "a.csv", text, **settings).columns)[1:] == kept


@pytest.mark.parametrize(
    ("text", "joined"),
    [
        ("time,ms,rank\n" + f"{ONE},23,p50\n{ONE},704,p99\n{TWO},20,p50\n{TWO},711,p99\n" * 9, "time,ms"),
        (f"time,ms\n{ONE},0\n{ONE},500\n", "time,ms"),
        ("date,hour,minutes\n2024-05-14,8,45\n2024-05-14,14,12\n", "date,hour,minutes"),
        ("date,hour,minutes\n" + "".join(f"2024-05-14,{n},0\n" for n in range(20)), "date,hour,minutes"),
        ("year,month,day,hour,minute,S\n2024,5,14,2,0,35.1\n2024,5,14,2,10,35.2\n", "year,month,day,hour,minute,S"),
        ("date,hour\n2024-05-14,8\n2024-05-15,7\n2024-05-16,9\n", "date,hour"),
        ("date,hour,who\n" + "".join(f"2024-05-1{n},7,a\n2024-05-1{n},8,b\n" for n in range(9)), "date,hour"),
        ("date,hour,pump\n" + "".join(f"2024-05-14,{n * 11 % 24},p{n}\n" for n in range(20)), "date,hour"),
        ("date,hour,hour_local\n2024-05-14,3,22\n2024-05-14,4,23\n", "date,hour"),
    ],
)
def test_what_may_be_a_part_or_a_measurement_must_be_named(text, joined, tmp_path):
    with pytest.raises(AmbiguousInput, match=f"TIMESTAMP_COLUMN to '{joined}' to join"):
        extract(tmp_path, "a.csv", text)


@pytest.mark.parametrize("hour", ["25", "", "-1"])
def test_a_part_out_of_its_range_is_a_bad_record(hour, tmp_path):
    text = "date,hour\n" + "2024-05-14,08\n" * 9 + f"2024-05-14,{hour}\n"
    with pytest.raises(MalformedInput, match=r"line 11: .*'date', 'hour'"):
        extract(tmp_path, "a.csv", text)

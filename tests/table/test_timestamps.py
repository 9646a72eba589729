import re
from fractions import Fraction

import pytest

from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput
from extractors.table.timestamps import sample_times
from tests.support.files import SECOND, T0, at, extract

HOUR = 3600 * SECOND


def times(folder, values, name="time", **settings):
    text = f"{name}\tn\n" + "".join(f"{value}\t{index}\n" for index, value in enumerate(values))
    return extract(folder, "a.tsv", text, **settings).columns["timestamp"]


@pytest.mark.parametrize(
    ("text", "offset"),
    [
        *((text, 0) for text in [
            "2024-05-14T08:00:00Z", "2024-05-14 08:00", "2024-05-14t08:00:00z", "2024-05-14T10:00:00+02",
            "20240514T080000Z", "2024-05-14 03:00:00 -0500", "2024-05-14 08:00:00 UTC", "2024/05/14 8:00:00",
            "14.05.2024 08:00", "14/5/2024 8:00", "5/14/2024 8:00:00 AM", "5/14/2024 8:00\u202fAM", "05/14/24 08:00",
            "14.05.24 08:00", "14-May-2024 08:00:00", "14 May 2024, 8:00 a.m.", "May 14, 2024 8:00 AM",
            "Tue, 14 May 2024 08:00:00 GMT", "Tue May 14 08:00:00 2024", "14/May/2024:10:00:00 +0200",
            "14. Mai 2024 08:00", "14MAY2024:08:00:00", "20240514080000", "2024-05-14_08-00-00",
            "2024-05-14T10:00:00+02:00[Europe/Berlin]", "1715673600", "1715673600000", "1715673600000000",
            "1.7156736e9",
        ]),
        ("2024-05-14 08:00:00,5", SECOND // 2),
        ("2024-05-14T08:00:00.123456789000Z", 123456789),
        ("5/14/2024 12:00 AM", -8 * HOUR),
        ("5/14/2024 12:00 PM", 4 * HOUR),
        ("2024-05-14", -8 * HOUR),
        ("2024-05-14T24:00:00", 16 * HOUR),
        ("1715673600,123456789", 123456789),
        ("1715673600000.000001", 1),
        ("1715673600000000001", 1),
    ],
)  # fmt: skip
def test_a_common_spelling_needs_no_setting(text, offset, tmp_path):
    assert times(tmp_path, [text, text]) == [T0 + offset] * 2


@pytest.mark.parametrize(
    ("text", "settings", "offset"),
    [
        ("2024:135:08:00:00.25", {"timestamp_format": "%Y:%j:%H:%M:%S.%f"}, SECOND // 4),
        ("135 08:00:00", {"timestamp_format": "%j %H:%M:%S", "time_origin": "2024-01-01"}, 0),
        ("24/05/14 08h00", {"timestamp_format": "%y/%m/%d %Hh%M"}, 0),
        ("45426.333333333328", {"timestamp_format": "excel_1900"}, 0),
        ("43964.333333333336", {"timestamp_format": "excel_1904"}, 0),
        ("1399708818", {"timestamp_format": "relative_seconds", "time_origin": "1980-01-05T23:59:42Z"}, 0),
        ("-1", {"timestamp_format": "epoch_seconds"}, -T0 - SECOND),
        ("0.30000000000000004", {"time_origin": "2024-05-14T08:00:00Z"}, 300_000_000),
        ("-1e-05", {"time_origin": "2024-05-14T10:00:00", "timezone": "Europe/Berlin"}, -10_000),
        ("250", {"time_origin": "2024-05-14T08:00:00Z", "timestamp_format": "relative_microseconds"}, 250_000),
        ("00:01:00.5", {"time_origin": "2024-05-14T08:00:00Z"}, 60_500_000_000),
        ("2024-05-14 02:00:00", {"timezone": "America/Denver"}, 0),
    ],
)
def test_settings_give_the_reading(text, settings, offset, tmp_path):
    assert times(tmp_path, [text], **settings) == [T0 + offset]


@pytest.mark.parametrize("name", ["Time [ms]", "time_ms", "elapsedMillis", "t (ms)"])
def test_elapsed_time_takes_its_unit_from_its_name(name, tmp_path):
    assert times(tmp_path, [0, 1], name, time_origin="2024-05-14T08:00:00Z") == [T0, T0 + 10**6]


def test_times_of_day_pass_midnight(tmp_path):
    found = times(tmp_path, ["23:59:59", "00:00:01"], time_origin="2024-05-14T00:00:00+02:00")
    assert found == [at(2024, 5, 14, 21, 59, 59), at(2024, 5, 14, 22, 0, 1)]


@pytest.mark.parametrize(
    ("values", "settings", "mention"),
    [
        (["0.0", "0.1"], {}, "TIME_ORIGIN"),
        (["08:00:00"], {}, "TIME_ORIGIN"),
        (["0", "100"], {"time_origin": "2024-05-14"}, "TIMESTAMP_FORMAT"),
        (["03.04.2024 09:00"], {}, "TIMESTAMP_FORMAT"),
        (["24/05/14 09:00"], {}, "TIMESTAMP_FORMAT"),
        (["2024-05-14 08:00"], {"name": "Time (CET)"}, "TIMEZONE"),
        (["1399708818"], {"name": "gps_time"}, "GPS seconds"),
        (["5"], {"name": "level"}, "TIMESTAMP_COLUMN"),
    ],
)
def test_an_open_reading_names_the_setting_that_decides(values, settings, mention, tmp_path):
    with pytest.raises(AmbiguousInput, match=mention):
        times(tmp_path, values, **settings)


def test_a_late_date_settles_the_order_of_day_and_month(tmp_path, chunk_bytes):
    chunk_bytes(64)
    found = times(tmp_path, ["03/04/2024 09:00"] * 50 + ["03/13/2024 09:00"])
    assert found == [at(2024, 3, 4, 9)] * 50 + [at(2024, 3, 13, 9)]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        *(
            ("2024-05-14T08:00:00Z", bad)
            for bad in ["", "N/A", "2024-02-30T00:00:00Z", "9999-01-01T00:00:00Z", "0000-00-00"]
        ),
        ("2024-05-14T08:00:00Z", "2024-05-14T08:00:00.1234567891Z"),
        ("1715673600", "0"),
        ("1715673600", "1715673600000"),
        ("1715673600", "99999999999999999999999"),
    ],
)
def test_a_missing_or_impossible_time_is_a_bad_record(good, bad, tmp_path):
    with pytest.raises(MalformedInput, match="line 4"):
        times(tmp_path, [good, good, bad, good])
    assert times(tmp_path, [good, good, bad, good], on_bad_record="reject") == [T0] * 3


def test_the_skipped_hour_is_a_bad_record_and_its_neighbours_are_right(tmp_path):
    values = ["2024-03-31 01:59:00", "2024-03-31 02:30:00", "2024-03-31 03:00:00"]
    with pytest.raises(MalformedInput, match="does not exist in Europe/Berlin"):
        times(tmp_path, values, timezone="Europe/Berlin")
    found = times(tmp_path, values, timezone="Europe/Berlin", on_bad_record="reject")
    assert found == [at(2024, 3, 31, 0, 59), at(2024, 3, 31, 1)]


@pytest.mark.parametrize("size", [30, 100, 1 << 20])
@pytest.mark.parametrize("minutes", [10, 30, 60])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_steady_log_passes_through_the_repeated_hour(size, minutes, direction, tmp_path, chunk_bytes):
    chunk_bytes(size)
    steps = range(0, 240, minutes)[::direction]
    walls = [f"2024-10-27 {1 + step // 60 - (step >= 120):02}:{step % 60:02}:00" for step in steps]
    assert times(tmp_path, walls, timezone="Europe/Berlin") == [
        at(2024, 10, 26, 23) + step * 60 * SECOND for step in steps
    ]


def test_jitter_inside_the_repeated_hour_is_not_taken_for_its_end(tmp_path):
    with pytest.raises(AmbiguousInput, match="came twice"):
        times(tmp_path, ["2024-10-27 02:10:01", "2024-10-27 02:10:00"], timezone="Europe/Berlin")


@pytest.mark.parametrize(
    ("header", "row", "left"),
    [
        ("id,created", "7,2024-05-14T08:00:00Z", ["id"]),
        ("due,Timestamp", "2030-01-01,2024-05-14T08:00:00Z", ["due"]),
        ("response_time,logged_at", "0.25,1715673600", ["response_time"]),
        ("T,Datum,Uhrzeit", "21.5,14.05.2024,08:00:00", ["T"]),
        ("time,part", "1715673600,20240101", ["part"]),
    ],
)
def test_the_time_column_is_found(header, row, left, tmp_path):
    columns = extract(tmp_path, "a.csv", f"{header}\n{row}\n").columns
    assert (columns.pop("timestamp"), list(columns)) == ([T0], left)


def test_equal_candidates_need_a_choice_and_the_other_is_kept(tmp_path):
    text = "opened,closed,timestamp\n2024-05-14T08:00:00Z,2024-05-15T08:00:00Z,x\n"
    with pytest.raises(AmbiguousInput, match="'opened', 'closed'"):
        extract(tmp_path, "a.csv", text.replace("timestamp", "note"))
    assert extract(tmp_path, "a.csv", text, timestamp_column="opened").columns == {
        "timestamp": [T0],
        "closed": ["2024-05-15T08:00:00Z"],
        "timestamp_2": ["x"],
    }


def test_a_sample_rate_times_rows_without_drift(tmp_path):
    columns = extract(tmp_path, "a.csv", "v\n1\n2\n3\n", sample_rate=3, time_origin="2024-05-14T08:00:00Z").columns
    assert columns == {"timestamp": [T0, T0 + 333_333_333, T0 + 666_666_667], "v": [1, 2, 3]}
    assert sample_times(T0, Fraction(3), 3 * 10**9, 2).tolist() == [T0 + 10**18, T0 + 10**18 + 333_333_333]


@pytest.mark.parametrize("settings", [{"timezone": "Mars/Base"}, {"timestamp_format": "%Q"}, {"time_origin": "noon"}])
def test_a_wrong_time_setting_is_named(settings, tmp_path):
    with pytest.raises(InvalidConfig, match=next(iter(settings)).upper()):
        times(tmp_path, ["1715673600"], **settings)


@pytest.mark.parametrize(
    "value", ["03.04.2024 10:00:00,5", "3/4/24 10:00:00.5 AM", "Wed, 03-04-2024T12:00:00.500+02:00"]
)
def test_the_pattern_that_the_error_suggests_works(value, tmp_path):
    with pytest.raises(AmbiguousInput) as failure:
        times(tmp_path, [value])
    day_first, month_first = re.findall("'([^']*%[^']*)'", str(failure.value))
    assert times(tmp_path, [value], timestamp_format=day_first) == [at(2024, 4, 3, 10) + SECOND // 2]
    assert times(tmp_path, [value], timestamp_format=month_first) == [at(2024, 3, 4, 10) + SECOND // 2]

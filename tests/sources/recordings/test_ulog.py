import json
import struct

import numpy as np
import pytest
from pyulog import ULog

from extractors.clients.recordings import ulog
from extractors.errors import AmbiguousInput, LimitExceeded, MalformedInput
from tests.support.files import SECOND, T0
from tests.support.recordings import GPS_FORMAT, ORIGIN, ULOG_HEADER, cut, every, extract, tables, written
from tests.support.recordings import ulog_message as message
from tests.support.recordings import ulog_sample as sample
from tests.support.recordings import ulog_subscription as subscription

BARO = [message("F", "baro:uint64_t timestamp;float pressure;uint8_t[4] _padding0;"), subscription(1, "baro")]
SYNC = message("S", ULog.SYNC_BYTES)


def baro(seconds, pressure, message_id=1):
    return sample(message_id, "Qf", seconds * 10**6, pressure)


def flight(folder, *messages):
    return written(folder / "flight.ulg", b"".join([ULOG_HEADER, *messages]))


def test_topics_are_tables_anchored_to_gps_time_with_the_instance_as_a_tag(tmp_path):
    utc = T0 // 1000
    path = flight(
        tmp_path,
        message("F", GPS_FORMAT),
        *BARO,
        subscription(2, "baro", instance=1),
        subscription(3, "sensor_gps"),
        baro(1, 1.5),
        baro(1, 2.5, message_id=2),
        sample(3, "QQiB", 2_000_000, utc - 10**12, 0, 0),  # a date from before the fix
        sample(3, "QQiB", 5_000_000, utc + 4_999_000, -1000, 3),
    )
    result = extract("ulog", path, hosted=True)
    assert tables(result)["baro"] == {"timestamp": [T0 + SECOND] * 2, "pressure": [1.5, 2.5], "instance": ["0", "1"]}
    assert tables(result)["sensor_gps"]["timestamp"] == [T0 + 2 * SECOND, T0 + 5 * SECOND]
    assert result.manifest[0]["tagColumns"] == {"instance": "instance"}
    corrected = extract("ulog", path, time_origin="2024-05-14T08:00:10Z", select_columns="pressure")
    assert tables(corrected).keys() == {"baro"}
    assert corrected.columns["timestamp"] == [T0 + 11 * SECOND] * 2


def test_a_flight_with_no_gps_needs_an_origin_or_a_stated_boot_time(tmp_path):
    with pytest.raises(AmbiguousInput, match="TIME_ORIGIN"):
        extract("ulog", flight(tmp_path, *BARO, baro(1, 0)))
    key = b"uint64_t boot_time_utc_us"
    stated = message("I", bytes([len(key)]) + key + struct.pack("<Q", T0 // 1000))
    assert extract("ulog", flight(tmp_path, stated, *BARO, baro(1, 0))).columns["timestamp"] == [T0 + SECOND]


def test_nested_types_arrays_and_text_read_as_pyulog_reads_them(tmp_path, chunk_bytes):
    chunk_bytes(50)
    formats = [
        message("F", "motor:int16_t rpm;bool armed;uint8_t[1] _padding0;"),
        message("F", "esc:uint64_t timestamp;motor[2] motors;double[2] q;uint64_t count;char[4] mode;"),
    ]
    samples = [sample(0, "Qh?xh?x2dQ4s", n, -n, True, n, False, n / 3, -0.5, 2**64 - 1 - n, b"ok") for n in range(30)]
    path = flight(tmp_path, *formats, subscription(0, "esc"), *samples)
    columns, theirs = extract("ulog", path, time_origin=ORIGIN).columns, ULog(str(path)).get_dataset("esc").data
    numbers = {
        name: values.tolist() for name, values in theirs.items() if "_padding" not in name and "mode" not in name
    }
    assert columns == numbers | {"timestamp": every(1000, 30), "mode": ["ok"] * 30, "instance": ["0"] * 30}
    assert "motors[1].rpm" in columns


def test_topics_that_share_a_field_name_are_told_apart_by_a_tag(tmp_path):
    other = [message("F", "pitot:uint64_t timestamp;float pressure;"), subscription(2, "pitot"), baro(1, 9, 2)]
    result = extract("ulog", flight(tmp_path, *BARO, baro(1, 1), *other), time_origin=ORIGIN)
    assert (result.columns["topic"], result.columns["pressure"]) == (["baro", "pitot"], [1, 9])


def test_log_messages_become_a_journal_and_the_rest_is_listed(tmp_path, caplog):
    caplog.set_level("INFO")
    lines = [
        message("L", b"4" + struct.pack("<Q", 1_000_000) + b"Low battery \xff"),
        message("C", b"6" + struct.pack("<HQ", 7, 2_000_000) + "Höhe ok".encode()),
    ]
    others = [message("P", b"\x0bfloat MC_XY" + struct.pack("<f", 1)), message("O", struct.pack("<H", 40))]
    result = extract("ulog", flight(tmp_path, *BARO, baro(1, 0), *lines, *others), time_origin=ORIGIN)
    assert [json.loads(line) for line in (result.directory / "log.jsonl").read_text().splitlines()] == [
        {"timestamp": T0 + SECOND, "MESSAGE": "Low battery \\xff", "level": "WARNING", "tag": None},
        {"timestamp": T0 + 2 * SECOND, "MESSAGE": "Höhe ok", "level": "INFO", "tag": "7"},
    ]
    assert result.manifest[-1]["ingestType"] != result.manifest[0]["ingestType"]
    assert "'parameters', because they are not samples" in caplog.text
    assert "40 ms lost by the logger" in caplog.text


def test_data_appended_after_a_broken_off_message_is_read(tmp_path):
    body = b"".join([*BARO, baro(1, 1), baro(2, 2)[:7]])
    flags = message("B", struct.pack("<QQ3Q", 0, 1, 16 + 43 + len(body), 0, 0))
    assert extract("ulog", flight(tmp_path, flags, body, baro(3, 3)), time_origin=ORIGIN).columns["pressure"] == [1, 3]


def test_a_cut_log_fails_or_is_salvaged(tmp_path):
    path = cut(flight(tmp_path, *BARO, baro(1, 1), baro(2, 2)), -3)
    with pytest.raises(MalformedInput, match=r"cut short.*ON_BAD_RECORD=reject"):
        extract("ulog", path, time_origin=ORIGIN)
    result = extract("ulog", path, time_origin=ORIGIN, on_bad_record="reject")
    assert (result.columns["pressure"], [reject["raw"] for reject in result.rejects]) == ([1], [baro(2, 2)[:-3].hex()])


@pytest.mark.parametrize("size", [16, 1 << 20])
def test_damage_is_skipped_up_to_the_next_sync_mark(tmp_path, chunk_bytes, size):
    chunk_bytes(size)
    damaged = [sample(1, "Q", 5), baro(2, 2, message_id=9), bytes(np.zeros(45, np.uint8)), baro(3, 3), SYNC]
    path = flight(tmp_path, *BARO, baro(1, 1), *damaged, baro(4, 4))
    result = extract("ulog", path, time_origin=ORIGIN, on_bad_record="reject")
    assert (result.columns["pressure"], len(result.rejects)) == ([1, 4], 3)


def test_a_long_topic_is_read_in_small_batches(tmp_path, monkeypatch):
    sizes, batch = [], ulog._batch
    monkeypatch.setattr(ulog, "_batch", lambda records, *rest: sizes.append(len(records)) or batch(records, *rest))
    path = flight(tmp_path, *BARO, *(baro(second, second) for second in range(30_000)))
    assert extract("ulog", path, time_origin=ORIGIN).columns["pressure"] == list(range(30_000))
    assert sizes == [12_288, 12_288, 5424]


def test_a_type_that_contains_itself_is_refused(tmp_path):
    with pytest.raises(LimitExceeded, match="nested"):
        extract("ulog", flight(tmp_path, message("F", "loop:loop inner;"), subscription(0, "loop")))

import re
import struct
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from asammdf import MDF, Signal

from extractors.errors import AmbiguousInput, MalformedInput
from tests.support.files import SECOND, T0
from tests.support.recordings import (
    MILLISECOND,
    ORIGIN,
    START,
    cut,
    dbc,
    every,
    extract,
    tables,
    write_can,
    write_mdf,
    written,
)


def signal(name, values, step=1.0, **more):
    return Signal(np.asarray(values), np.arange(len(values)) * step, name=name, **more)


def converted(folder, values, conversion, version="4.10"):
    path = write_mdf(folder / "a.mf4", {"rig": [signal("x", values, conversion=conversion)]}, version)
    columns = extract("mdf", path).columns
    del columns["timestamp"]
    return columns


def patched(path, offset, data):
    content = bytearray(path.read_bytes())
    content[offset : offset + len(data)] = data
    return written(path, content)


@pytest.mark.parametrize("version", ["3.30", "4.10", "4.20"])
def test_each_group_is_a_table_with_units(tmp_path, version):
    groups = {
        "fast": [
            signal("thrust", [1.5, 2.5, 3.5], 0.001, unit="kN"),
            signal("count", np.array([1, 2, 255], "u1"), 0.001),
        ],
        "slow": [signal("state", np.array([b"fill", b"hold on"]), 0.1, encoding="latin-1")],
    }
    result = extract("mdf", write_mdf(tmp_path / "a.mf4", groups, version))
    assert list(tables(result).values()) == [
        {"timestamp": every(MILLISECOND, 3), "thrust": [1.5, 2.5, 3.5], "count": [1, 2, 255]},
        {"timestamp": every(100 * MILLISECOND, 2), "state": ["fill", "hold on"]},
    ]
    assert list(result.tables) == (["fast", "slow"] if version >= "4" else ["group_0", "group_1"])
    assert result.manifest[0]["units"] == {"thrust": "kN"}


@pytest.mark.parametrize("compression", [0, 2])
def test_invalid_samples_are_null_across_blocks_and_batches(tmp_path, chunk_bytes, compression):
    chunk_bytes(200)
    values = np.arange(500)
    signals = [
        signal("x", values, invalidation_bits=values % 7 == 0),
        signal("y", values / 2, invalidation_bits=values > 450),
        signal("text", np.array([b"n" * (n % 5) for n in values]), encoding="utf-8"),
    ]
    path = write_mdf(tmp_path / "a.mf4", {"rig": signals}, compression=compression, block_bytes=999)
    assert extract("mdf", path).columns == {
        "timestamp": every(SECOND, 500),
        "x": [n if n % 7 else None for n in range(500)],
        "y": [n / 2 if n <= 450 else None for n in range(500)],
        "text": ["n" * (n % 5) for n in range(500)],
    }


def test_version_3_is_read_in_batches(tmp_path, chunk_bytes):
    chunk_bytes(100)
    path = write_mdf(tmp_path / "a.mdf", {"rig": [signal("x", np.arange(100, dtype="i2"))]}, "3.30")
    assert extract("mdf", path).columns == {"timestamp": every(SECOND, 100), "x": list(range(100))}


def test_channels_stored_as_columns_share_their_master(tmp_path, chunk_bytes, monkeypatch):
    for name in ("axes", "conversions", "units"):  # asammdf's column writer asks for these, and its signals lack them
        monkeypatch.setattr(Signal, name, None, raising=False)
    chunk_bytes(64)
    with MDF(version="4.20") as mdf:
        mdf._mdf._column_storage = True
        mdf.header.start_time = START
        mdf.append([signal("x", np.arange(20)), signal("y", np.arange(20) / 2)], common_timebase=True)
        assert len(mdf.groups) == 3
        path = mdf.save(tmp_path / "a.mf4")
    with pytest.raises(MalformedInput, match="column lists"):
        extract("mdf", path)
    content = path.read_bytes()
    for group in (found.start() for found in re.finditer(b"##DG", content)):  # link past each list, to its one block
        [listing] = struct.unpack_from("<Q", content, group + 40)
        if content[listing : listing + 4] == b"##LD":
            patched(path, group + 40, content[listing + 32 : listing + 40])
    [table] = tables(extract("mdf", path)).values()
    assert table == {"timestamp": every(SECOND, 20), "x": list(range(20)), "y": [n / 2 for n in range(20)]}


@pytest.mark.parametrize(
    ("conversion", "expected"),
    [
        ({"a": 0.5, "b": -40}, [-40, -37.5, 60]),
        ({"P1": 1, "P2": 0, "P3": 0, "P4": 0, "P5": 0, "P6": 2}, [0, 12.5, 20_000]),
        ({"formula": "X^2 / 4 + 1e-1"}, [0.1, 6.35, 10_000.1]),
        ({"raw_0": 0, "phys_0": 0, "raw_1": 10, "phys_1": 100, "interpolation": True}, [0, 50, 100]),
        ({"lower_0": 0, "upper_0": 5, "phys_0": 1, "lower_1": 6, "upper_1": 9, "phys_1": 2, "default": -1}, [1, 1, -1]),
    ],
    ids=["linear", "rational", "formula", "interpolated", "ranges"],
)
def test_conversions(tmp_path, conversion, expected):
    assert converted(tmp_path, np.array([0, 5, 200], "u1"), conversion) == {"x": expected}


@pytest.mark.parametrize("version", ["3.30", "4.10"])
@pytest.mark.parametrize(
    "table",
    [
        {"val_0": 2, "text_0": b"run", "val_1": 0, "text_1": b"idle"},
        {"lower_0": 0, "upper_0": 1, "text_0": b"idle", "lower_1": 2, "upper_1": 4, "text_1": b"run", "default": b""},
    ],
    ids=["values", "ranges"],
)
def test_a_value_table_gives_its_words_and_keeps_the_numbers(tmp_path, table, version):
    columns = converted(tmp_path, np.array([0, 2, 9], "u1"), table, version)
    assert columns == {"x": ["idle", "run", None], "x_raw": [0, 2, 9]}


def test_a_scale_with_words_for_special_values_keeps_both(tmp_path):
    conversion = {"val_0": 255, "text_0": b"no signal", "default_addr": {"a": 0.5, "b": 0}}
    assert converted(tmp_path, np.array([3, 255], "u1"), conversion) == {
        "x": [1.5, None],
        "x_text": [None, "no signal"],
    }


def test_a_formula_that_is_not_arithmetic_is_left_out(tmp_path, caplog):
    signals = [signal("x", [1, 2], conversion={"formula": "X.real + len(X)"}), signal("y", [1, 2])]
    assert list(extract("mdf", write_mdf(tmp_path / "a.mf4", {"rig": signals})).columns) == ["timestamp", "y"]
    assert "'x', because its formula is not plain arithmetic" in caplog.text


def test_arrays_structures_and_bytes(tmp_path):
    signals = [
        signal("grid", np.array([([1, 2],), ([3, 4],)], [("grid", "i2", 2)])),
        signal("pose", np.array([(1.5, 7), (2.5, 8)], [("pose.x", "f8"), ("pose.n", "u1")])),
        signal("blob", np.array([[0xAB, 0], [1, 2]], "u1")),
    ]
    assert extract("mdf", write_mdf(tmp_path / "a.mf4", {"rig": signals}), select_columns="-pose.n").columns == {
        "timestamp": every(SECOND, 2),
        "grid[0]": [1, 3],
        "grid[1]": [2, 4],
        "pose.x": [1.5, 2.5],
        "blob": ["ab00", "0102"],
    }


def test_the_start_keeps_its_nanoseconds_and_a_local_one_takes_the_zone(tmp_path):
    path = write_mdf(tmp_path / "a.mf4", {"rig": [signal("x", [1])]}, start=START.replace(tzinfo=None))
    patched(path, 64 + 72, struct.pack("<Q", T0 + 123_456_789))
    assert extract("mdf", path).columns["timestamp"] == [T0 + 123_456_789]
    assert extract("mdf", path, timezone="Europe/Berlin").columns["timestamp"] == [T0 + 123_456_789 - 7200 * SECOND]


def test_version_3_stores_local_standard_time_unless_asammdf_wrote_it(tmp_path):
    start = START.astimezone(timezone(timedelta(hours=1)))
    path = write_mdf(tmp_path / "a.mdf", {"rig": [signal("x", [1])]}, "3.30", start)
    assert extract("mdf", path).columns["timestamp"] == [T0]
    assert extract("mdf", patched(path, 16, b"Logger 1")).columns["timestamp"] == [T0 - 3600 * SECOND]


def test_a_start_in_1970_needs_an_origin_which_also_corrects_a_wrong_one(tmp_path):
    groups = {"rig": [signal("x", [1, 2])]}
    unset = write_mdf(tmp_path / "a.mf4", groups, start=datetime(1970, 1, 1, 0, 5, tzinfo=UTC))
    with pytest.raises(AmbiguousInput, match="TIME_ORIGIN"):
        extract("mdf", unset)
    for path in (unset, write_mdf(tmp_path / "b.mf4", groups, start=datetime(2011, 1, 1, tzinfo=UTC))):
        assert extract("mdf", path, time_origin=ORIGIN).columns["timestamp"] == every(SECOND, 2)


def test_a_group_sampled_by_angle_is_not_taken_for_time(tmp_path, caplog):
    groups = {"rig": [signal("x", [1])], "crank": [signal("p", [5, 6], 90, master_metadata=("angle", 2))]}
    path = write_mdf(tmp_path / "a.mf4", groups)
    assert list(extract("mdf", path).tables) == ["rig"]
    assert "'crank', because the group's master channel is not time" in caplog.text
    timed = tables(extract("mdf", path, sample_rate=2))["crank"]
    assert timed == {"timestamp": every(SECOND // 2, 2), "angle": [0, 90], "p": [5, 6]}


def test_a_bus_log_is_decoded_with_a_dbc_or_given_as_raw_frames(tmp_path):
    frames = [(0, 0x100, "0a00", {"channel": 1}), (0.5, 0x1234, "ff" * 12, {"channel": 2, "is_fd": True})]
    path = write_can(tmp_path / "a.mf4", frames)
    with MDF(path) as mdf:  # python-can dates the file by the clock, and counts back from there
        origin = mdf.header.abs_time + round(mdf.get_master(0)[0] * SECOND)
    database = dbc(
        "BO_ 256 Engine: 2 ECU",
        ' SG_ speed : 0|16@1+ (0.5,0) [0|0] "rpm" ECU',
        f"BO_ {0x8000_1234} Long: 12 ECU",
        ' SG_ last : 88|8@1- (1,0) [0|0] "" ECU',
    )
    decoded = tables(extract("mdf", path, dbc=written(tmp_path / "a.dbc", database)))
    assert [table.pop("timestamp")[0] - origin for table in decoded.values()] == pytest.approx(
        [0, SECOND // 2], abs=1000
    )
    assert decoded == {"Engine": {"speed": [5], "bus": ["1"]}, "Long": {"last": [-1], "bus": ["2"]}}
    raw = extract("mdf", path).columns
    assert (raw["arbitration_id"], raw["data"], raw["fd"]) == ([0x100, 0x1234], ["0a00", "ff" * 12], [0, 1])


def with_samples_last(path):
    """Loggers write the samples after their description, whereas asammdf writes them first."""
    content = bytearray(path.read_bytes())
    if content[8:9] == b"3":
        with MDF(path) as mdf:
            [block], link = mdf.groups[0].data_blocks, mdf.groups[0].data_group.address + 16
        struct.pack_into("<I", content, link, len(content))
        return written(path, content + content[block.address : block.address + block.original_size])
    moved = b""
    for start in (n for n in range(0, len(content), 8) if content[n : n + 4] == b"##DT"):
        [size] = struct.unpack_from("<Q", content, start + 8)
        link = content.rindex(struct.pack("<Q", start))
        struct.pack_into("<Q", content, link, len(content) + len(moved))
        moved += content[start : start + size]
    return written(path, content + moved)


@pytest.mark.parametrize(
    ("version", "block_bytes", "whole"), [("3.30", None, 74), ("4.10", None, 74), ("4.10", 320, 75)]
)
def test_a_cut_file_fails_or_is_salvaged(tmp_path, version, block_bytes, whole):
    path = write_mdf(tmp_path / "a.mf4", {"rig": [signal("x", np.arange(100.0))]}, version, block_bytes=block_bytes)
    path = cut(with_samples_last(path), -410)
    with pytest.raises(MalformedInput, match=r"cut short.*ON_BAD_RECORD=reject"):
        extract("mdf", path)
    result = extract("mdf", path, on_bad_record="reject")
    assert (result.columns, len(result.rejects)) == ({"timestamp": every(SECOND, whole), "x": list(range(whole))}, 1)


def test_a_file_that_its_logger_never_finalized_is_read_and_left_as_it_is(tmp_path):
    path = with_samples_last(write_mdf(tmp_path / "a.mf4", {"rig": [signal("x", np.arange(5.0))]}))
    content = path.read_bytes()
    patched(path, content.rindex(b"##DT") + 8, struct.pack("<Q", 24))
    patched(path, content.index(b"##CG") + 24 + 48 + 8, bytes(8))
    before = patched(patched(path, 0, b"UnFinMF "), 60, struct.pack("<H", 0b101)).read_bytes()
    assert extract("mdf", path).columns == {"timestamp": every(SECOND, 5), "x": [0, 1, 2, 3, 4]}
    assert path.read_bytes() == before


@pytest.mark.parametrize("version", ["3.30", "4.10"])
def test_channels_that_link_in_a_circle_are_refused(tmp_path, version):
    path = write_mdf(tmp_path / "a.mf4", {"rig": [signal("x", [1])]}, version)
    with MDF(path) as mdf:
        first, last = (channel.address for channel in mdf.groups[0].channels)
    patched(path, *((last + 24, struct.pack("<Q", first)) if version >= "4" else (last + 4, struct.pack("<I", first))))
    with pytest.raises(MalformedInput, match="circle"):
        extract("mdf", path)


def logger_file(frames):
    """As CAN loggers write MDF: never finalized, with frames and their data bytes as records of two mixed groups."""
    content = bytearray(b"UnFinMF 4.11    Logger  " + struct.pack("<4xH30xHH", 411, 0b100101, 0) + bytes(104))

    def block(kind, links, body):
        address = len(content)
        body = struct.pack(f"<{len(links)}Q", *links) + body + bytes(-len(body) % 8)
        content.extend(struct.pack("<4s4xQQ", b"##" + kind, 24 + len(body), len(links)) + body)
        return address

    def channel(name, following, data_type, byte, bit, bits, kind=0, parts=0, data=0):
        links = [following, parts, block(b"TX", [], name.encode() + b"\0"), 0, 0, data, 0, 0]
        return block(b"CN", links, struct.pack("<4B3I56x", kind, kind == 2, data_type, bit, byte, bits, 0))

    payloads = block(b"CG", [0] * 6, struct.pack("<QQH6xII", 2, 0, 1, 0, 0))
    part = channel("CAN_DataFrame.DataBytes", 0, 10, 13, 0, 64, kind=1, data=payloads)
    for name, *place in [("DataLength", 12, 0, 7), ("ID", 8, 3, 29), ("BusChannel", 8, 1, 2), ("IDE", 8, 0, 1)]:
        part = channel(f"CAN_DataFrame.{name}", part, 0, *place)
    time = channel("Timestamp", channel("CAN_DataFrame", 0, 10, 8, 0, 104, parts=part), 4, 0, 0, 64, kind=2)
    group = block(b"CG", [payloads, time, 0, 0, 0, 0], struct.pack("<QQH6xII", 1, 0, 6, 21, 0))
    data_group = block(b"DG", [0, group, len(content) + 64, 0], b"\1")
    content[64:168] = struct.pack("<4s4xQQQ40xQ24x", b"##HD", 104, 6, data_group, T0)
    block(b"DT", [], b"")
    offset = 0
    for seconds, frame_id, data in frames:
        content += struct.pack("<BdIBQ", 1, seconds, frame_id << 3 | 2 << 1 | (frame_id > 0x7FF), len(data), offset)
        content += struct.pack("<BI", 2, len(data)) + data
        offset += 4 + len(data)
    return content


def test_a_can_logger_s_unsorted_file(tmp_path):
    frames = [(n / 4, [0x123, 0x18FEF100][n % 2], bytes(range(n % 9))) for n in range(1, 40)]
    columns = extract("mdf", written(tmp_path / "a.mf4", logger_file(frames))).columns
    assert columns["timestamp"] == every(SECOND // 4, 39, T0 + SECOND // 4)
    assert list(zip(columns["arbitration_id"], columns["extended"], columns["data"], columns["bus"], strict=True)) == [
        (frame_id, frame_id > 0x7FF, data.hex(), "2") for _, frame_id, data in frames
    ]


FRAMES = [(n, 0x123, bytes([n, n])) for n in range(1, 9)]
FRAME_BYTES = 22 + 7


@pytest.mark.parametrize("size", [20, 1 << 20])
@pytest.mark.parametrize(("missing", "zeros", "whole"), [(0, 5000, 8), (1, 0, 7), (7, 0, 7), (12, 0, 7)])
def test_a_logger_that_lost_power_keeps_its_whole_frames(tmp_path, chunk_bytes, size, missing, zeros, whole):
    chunk_bytes(size)
    content = logger_file(FRAMES)
    columns = extract("mdf", written(tmp_path / "a.mf4", content[: len(content) - missing] + bytes(zeros))).columns
    assert columns["data"] == [data.hex() for *_, data in FRAMES[:whole]]


def test_damage_among_unsorted_records_does_not_silently_end_them(tmp_path):
    content = logger_file(FRAMES)
    content[-3 * FRAME_BYTES] = 99
    path = written(tmp_path / "a.mf4", content)
    with pytest.raises(MalformedInput, match=f"no record starts {5 * FRAME_BYTES} bytes into"):
        extract("mdf", path)
    result = extract("mdf", path, on_bad_record="reject")
    assert (result.columns["timestamp"], len(result.rejects)) == (every(SECOND, 5, T0 + SECOND), 1)


def test_offsets_that_a_logger_left_unset_are_refused(tmp_path):
    content = logger_file(FRAMES)
    content[60] |= 0x40
    assert len(extract("mdf", written(tmp_path / "a.mf4", content)).columns["data"]) == 8
    for start in range(len(content) - 8 * FRAME_BYTES, len(content), FRAME_BYTES):
        content[start + 14 : start + 22] = bytes(8)
    with pytest.raises(MalformedInput, match="Finalize"):
        extract("mdf", written(tmp_path / "a.mf4", content))


@pytest.mark.parametrize("id_bytes", [1, 2])
def test_unsorted_records_of_version_3(tmp_path, chunk_bytes, id_bytes):
    chunk_bytes(16)
    path = write_mdf(tmp_path / "a.mdf", {"rig": [signal("x", np.zeros(9))]}, "3.30")
    with MDF(path) as mdf:
        data_group, group = mdf.groups[0].data_group.address, mdf.groups[0].channel_group.address
    end = path.stat().st_size
    patched(path, end, b"".join(struct.pack("<Bdd", 7, n, n / 2) + b"\7" * (id_bytes - 1) for n in range(9)))
    patched(patched(path, data_group + 16, struct.pack("<IHH", end, 1, id_bytes)), group + 16, b"\7\0")
    assert extract("mdf", path).columns == {"timestamp": every(SECOND, 9), "x": [n / 2 for n in range(9)]}


def test_a_list_of_blocks_that_its_logger_never_completed(tmp_path):
    path = write_mdf(tmp_path / "a.mf4", {"rig": [signal("x", np.zeros(1))]})
    content = path.read_bytes()
    first = len(content) + -len(content) % 8

    def records(length, *numbers):
        return struct.pack("<4s4xQQ", b"##DT", length, 0) + np.repeat(np.array(numbers, float), 2).tobytes()

    def listing(following, *blocks):
        return struct.pack("<4s4xQQ4QIIQ", b"##DL", 72, 4, following, *blocks, 1, 1, 32)

    chain = listing(first + 128, first + 72, 0, 0) + records(56, 0, 1)
    chain += listing(0, first + 200, 0, 0) + records(56, 2, 3) + records(24, 4)
    patched(written(path, content.ljust(first, b"\0") + chain), content.index(b"##DG") + 40, struct.pack("<Q", first))
    patched(patched(path, 0, b"UnFinMF "), 60, struct.pack("<H", 0b10101))
    assert extract("mdf", path).columns == {"timestamp": every(SECOND, 5), "x": [0, 1, 2, 3, 4]}


def test_text_with_a_numeric_conversion_stays_text(tmp_path):
    identity = {"P1": 0, "P2": 1, "P3": 0, "P4": 0, "P5": 0, "P6": 1}
    path = write_mdf(
        tmp_path / "a.mf4",
        {"rig": [signal("log", [b"go", b""], encoding="latin-1"), signal("x", [1, 2], conversion=identity)]},
    )
    with MDF(path) as mdf:
        _, log, number = mdf.groups[0].channels
    path = patched(path, log.address + 24 + 4 * 8, struct.pack("<Q", number.conversion_addr))
    assert extract("mdf", path).columns == {"timestamp": every(SECOND, 2), "log": ["go", ""], "x": [1, 2]}


@pytest.mark.parametrize("version", ["3.30", "4.10"])
def test_a_master_that_holds_dates_is_not_added_to_the_start(tmp_path, version):
    dates = T0 // SECOND + 60 + np.arange(2.0)
    groups = {"late": [Signal(np.arange(2), dates + 5, name="a")], "early": [Signal(np.arange(2), dates, name="b")]}
    path = write_mdf(tmp_path / "a.mf4", groups, version)
    for settings, start in [({}, T0 + 60 * SECOND), ({"time_origin": ORIGIN}, T0)]:
        times = extract("mdf", path, **settings).columns["timestamp"]
        assert times == every(SECOND, 2, start + 5 * SECOND) + every(SECOND, 2, start)


def test_a_formula_may_use_the_standard_s_function_names(tmp_path):
    assert converted(tmp_path, [1, 3], {"formula": "pow((X+1)/2,2)+ln(1)+asin(0)"}) == {"x": [1, 4]}


def test_a_table_of_bits_keeps_the_number(tmp_path):
    table = {"mask_0": 1, "text_0": b"armed", "lower_0": 1, "upper_0": 1}
    assert converted(tmp_path, np.array([1, 5], "u1"), table) == {"x": ["armed", "armed"], "x_raw": [1, 5]}


def test_bytes_of_varying_length_are_not_padded(tmp_path):
    content = logger_file([(n, 1, bytes(range(1, n))) for n in range(1, 5)]).replace(b"CAN_DataFrame", b"Bus_DataFrame")
    columns = extract("mdf", written(tmp_path / "a.mf4", content)).columns
    assert columns["Bus_DataFrame.DataBytes"] == ["", "01", "0102", "010203"]


@pytest.mark.parametrize("compression", [0, 1, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16-le"])
def test_text_of_varying_length_is_read_in_pieces(tmp_path, chunk_bytes, encoding, compression):
    chunk_bytes(300)
    texts = [f"Öl {'x' * (n % 11)}" for n in range(200)]
    stored = np.array([text.encode(encoding) for text in texts], "S40")
    notes = signal("note", stored, encoding=encoding, invalidation_bits=np.arange(200) % 9 == 0)
    path = write_mdf(tmp_path / "a.mf4", {"rig": [notes]}, compression=compression, block_bytes=500)
    assert extract("mdf", path).columns["note"] == [text if n % 9 else None for n, text in enumerate(texts)]


def test_a_damaged_length_of_a_text_is_malformed(tmp_path):
    path = write_mdf(tmp_path / "a.mf4", {"rig": [signal("note", [b"fill", b"hold"], encoding="utf-8")]})
    for text in (b"fill", b"hold"):
        damaged = patched(written(tmp_path / "b.mf4", path.read_bytes()), path.read_bytes().index(text) - 1, b"\x7f")
        with pytest.raises(MalformedInput, match="varying length"):
            extract("mdf", damaged)


def test_a_channel_outside_its_records_is_not_read_as_zeros(tmp_path, caplog):
    path = write_mdf(tmp_path / "a.mf4", {"rig": [signal("x", [1.5]), signal("y", [2.5])]})
    with MDF(path) as mdf:
        address = mdf.groups[0].channels[2].address
    assert extract("mdf", patched(path, address + 92, b"\xf0")).columns == {"timestamp": [T0], "x": [1.5]}
    assert "'y', because it lies outside" in caplog.text


def test_reading_does_not_import_polars_and_leaves_asammdf_whole(tmp_path):
    path = write_mdf(tmp_path / "a.mf4", {"rig": [signal("x", [1.5])]})
    script = (
        "import sys; from extractors.sources.mdf import convert\n"
        f"convert.run(env={ {'SOURCE': str(path), 'OUTPUT_DIR': str(tmp_path)}!r}, exit=False)\n"
        "print('polars' in sys.modules); import asammdf, canmatrix\n"
        f"print(asammdf.MDF({str(path)!r}).to_dataframe(use_polars=True)['x'][0], canmatrix.formats.loads.__name__)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "1.5", "loads"]

import gzip
import math
import struct
import subprocess
import sys
import time
import zlib

import can
import cantools
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extractors.clients.recordings import shelves
from extractors.clients.recordings.can.signals import Decoder
from extractors.errors import AccessDenied, AmbiguousInput, MalformedInput
from extractors.table.batch import Written
from tests.support.files import SECOND, T0
from tests.support.recordings import MILLISECOND, ORIGIN, cut, dbc, every, extract, tables, write_can, written

VEHICLE = dbc(
    "BO_ 256 Engine: 8 ECU",
    ' SG_ speed : 0|16@1+ (0.25,0) [0|0] "rpm" ECU',
    ' SG_ torque : 23|12@0- (2,-10) [0|0] "N·m" ECU',
    ' SG_ gear : 32|3@1+ (1,0) [0|0] "" ECU',
    f"BO_ {0x8000_0100} Cells: 8 ECU",
    ' SG_ page M : 0|8@1+ (1,0) [0|0] "" ECU',
    ' SG_ volts m0 : 8|32@1- (1,0) [0|0] "V" ECU',
    ' SG_ amps m1 : 8|8@1- (1,0) [0|0] "A" ECU',
    'VAL_ 256 gear 0 "neutral" 1 "first" ;',
    f"SIG_VALTYPE_ {0x8000_0100} volts : 1;",
)
ASC_HEADER = "date Tue May 14 08:00:00.000 am 2024\nbase hex  timestamps absolute\ninternal events logged\n"
SUFFIXES = ["blf", "asc", "log", "trc"]


@pytest.fixture(autouse=True)
def writers_use_utc(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def vehicle(tmp_path):
    return written(tmp_path / "vehicle.dbc", VEHICLE)


def pick(result, *names):
    return list(zip(*(result.columns[name] for name in names), strict=True))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_signals_are_decoded_by_message(tmp_path, vehicle, caplog, suffix):
    caplog.set_level("INFO")
    extended = {"is_extended_id": True}
    frames = [
        (0, 0x100, "a10fffe001000000"),
        (0.25, 0x100, "000000c03f000000", extended),
        (0.5, 0x7FF, "00"),
        (0.75, 0x100, "01fb000000000000", extended),
        (1, 0x100, "0400001005000000", {"channel": 1}),
    ]
    result = extract("can", write_can(tmp_path / f"drive.{suffix}", frames), dbc=vehicle)
    one, two = ("can0", "can1") if suffix == "log" else ("1", "2")
    assert tables(result) == {
        "Engine": {
            "timestamp": [T0, T0 + SECOND],
            "speed": [1000.25, 1.0],
            "torque": [-14, -8],
            "gear": [1, 5],
            "gear_text": ["first", None],
            "bus": [one, two],
        },
        "Cells": {
            "timestamp": [T0 + SECOND // 4, T0 + 3 * SECOND // 4],
            "page": [0, 1],
            "volts": [1.5, None],
            "amps": [None, -5],
            "bus": [one, one],
        },
    }
    assert (result.manifest[0]["units"], result.manifest[0]["tagColumns"]) == (
        {"speed": "rpm", "torque": "N·m"},
        {"bus": "bus"},
    )
    assert "1 frames with unknown ids" in caplog.text
    assert f"'0x7FF on bus {one} (1 frames)', because the DBC does not describe the id" in caplog.text


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_raw_frames_are_those_that_python_can_reads(tmp_path, chunk_bytes, monkeypatch, suffix):
    chunk_bytes(700)
    monkeypatch.setattr(can.BLFWriter, "max_container_size", 333)
    random, frames = np.random.default_rng(3), []
    for number in range(150):
        kind = "classic" if suffix == "trc" else random.choice(["classic", "classic", "fd", "remote"])
        length = {"classic": random.integers(0, 9), "fd": random.choice([1, 8, 12, 48, 64]), "remote": 0}[kind]
        data = b"LOBJ0\0\0\0" if length == 8 else random.bytes(length)  # BLF's own mark, as data
        fields = {"is_fd": kind == "fd", "is_remote_frame": kind == "remote", "is_rx": bool(number % 3)}
        frames.append((number / 8, int(random.integers(0, random.choice([2**11, 2**29]))), data.hex(), fields))
    path = write_can(tmp_path / f"drive.{suffix}", frames)
    result = extract("can", path)
    assert result.columns["timestamp"] == every(SECOND // 8, 150)
    with can.LogReader(path) as reader:
        assert pick(result, "arbitration_id", "extended", "fd", "kind", "direction", "data") == [
            (
                f.arbitration_id,
                f.is_extended_id,
                f.is_fd,
                "remote" if f.is_remote_frame else "data",
                "rx" if f.is_rx else "tx",
                f.data.hex(),
            )
            for f in reader
        ]


@pytest.mark.parametrize("suffix", ["blf", "asc", "log"])
def test_error_and_remote_frames_are_never_decoded(tmp_path, vehicle, caplog, suffix):
    caplog.set_level("INFO")
    frames = [(0, 0x100, "00" * 8), (1, 0x100, "", {"is_remote_frame": True}), (2, 0x100, "", {"is_error_frame": True})]
    path = write_can(tmp_path / f"drive.{suffix}", frames)
    assert extract("can", path).columns["kind"] == ["data", "remote", "error"]
    assert extract("can", path, dbc=vehicle).columns["timestamp"] == [T0]
    assert "1 error frames, 1 remote frames" in caplog.text


@st.composite
def messages(draw):
    """A DBC with one message, whose signals lie in fields that do not overlap, and some frames of it."""
    size = draw(st.sampled_from([1, 3, 8, 12, 64]))
    is_big, position, lines, extras = draw(st.booleans()), 0, [], []
    is_multiplexed = size > 1 and draw(st.booleans())
    while position < size * 8 and len(lines) < 10:
        name, left = f"s{len(lines)}", size * 8 - position
        is_selector = is_multiplexed and not lines
        is_float = not is_selector and left >= 64 and draw(st.integers(0, 3)) == 0
        length = 1 if is_selector else draw(st.sampled_from([32, 64]) if is_float else st.integers(1, min(64, left)))
        start = position - position % 8 + 7 - position % 8 if is_big else position
        scale = "1,0" if is_selector else draw(st.sampled_from(["1,0", "0.1,-40.5", "3,7", "-2,0", "1e-3,0"]))
        sign = "+" if is_selector else draw(st.sampled_from("+-"))
        role = "M" if is_selector else (f"m{len(lines) - 1}" if is_multiplexed and len(lines) < 3 else "")
        lines.append(f' SG_ {name} {role} : {start}|{length}@{int(not is_big)}{sign} ({scale}) [0|0] "" ECU')
        extras += [f"SIG_VALTYPE_ 1 {name} : {length // 32};"] if is_float else []
        position += length + draw(st.integers(0, 9))
    extras += ['VAL_ 1 s0 0 "even" 1 "odd" ;'] if is_multiplexed else []
    frames = st.binary(min_size=size, max_size=size) | st.binary(max_size=size)
    return dbc(f"BO_ 1 Any: {size} ECU", *lines, *extras), size, draw(st.lists(frames, min_size=1, max_size=6))


@settings(max_examples=250)
@given(messages())
def test_every_frame_decodes_as_cantools_decodes_it(case):
    text, size, frames = case
    [message] = cantools.database.load_string(text, "dbc").messages
    data = np.array([list(frame.ljust(size, b"\xa5")) for frame in frames], np.uint8)
    names = [signal.name for signal in message.signals]
    columns = Decoder(message).decode(data, np.array([len(frame) for frame in frames]), names)
    for name, column in columns.items():
        ours = (
            [text and int(text) for text in column.text.to_pylist()]
            if isinstance(column, Written)
            else column.to_pylist()
        )
        theirs = [message.decode(frame, decode_choices=False, allow_truncated=True).get(name) for frame in frames]
        assert all(a == b or (math.isnan(a) and math.isnan(b)) for a, b in zip(ours, theirs, strict=True)), name


def test_nested_multiplexers_and_signals_in_a_long_frame(tmp_path):
    database = dbc(
        "BO_ 1 Deep: 64 ECU",
        ' SG_ outer M : 0|8@1+ (1,0) [0|0] "" ECU',
        ' SG_ inner m1M : 8|8@1+ (1,0) [0|0] "" ECU',
        ' SG_ leaf m2 : 448|64@1+ (1,0) [0|0] "" ECU',
        "SG_MUL_VAL_ 1 inner outer 1-1;",
        "SG_MUL_VAL_ 1 leaf inner 2-3;",
    )
    log = "".join(f"(171567360{n}.0) can0 001##1{head}{'ff' * 62}\n" for n, head in enumerate(["0103", "0002", "0104"]))
    result = extract("can", written(tmp_path / "a.log", log), dbc=written(tmp_path / "a.dbc", database))
    assert pick(result, "inner", "leaf") == [(3, 2**64 - 1), (None, None), (4, None)]


def test_a_long_log_passes_through_scratch_space_in_order(tmp_path, vehicle, chunk_bytes, monkeypatch):
    chunk_bytes(256)
    monkeypatch.setattr(shelves, "HELD_BYTES", 1000)
    frames = [(n, 0x100, struct.pack("<Q", n * 4).hex(), {"is_extended_id": n % 2 == 1}) for n in range(200)]
    result = extract("can", write_can(tmp_path / "a.log", frames), dbc=vehicle, select_columns="speed")
    assert tables(result) == {
        "Engine": {"timestamp": every(2 * SECOND, 100), "speed": list(range(0, 200, 2)), "bus": ["can0"] * 100}
    }


def test_each_bus_may_have_its_own_dbc(tmp_path, vehicle):
    other = written(tmp_path / "body.dbc", dbc("BO_ 256 Door: 1 ECU", ' SG_ speed : 0|8@1+ (1,0) [0|0] "" ECU'))
    path = write_can(tmp_path / "a.log", [(0, 0x100, "08" + "00" * 7), (1, 0x100, "09", {"channel": "body"})])
    with pytest.raises(AmbiguousInput, match=r"0x100 is defined twice.*dbc_by_bus"):
        extract("can", path, config=written(tmp_path / "job.yaml", f"dbc: [{vehicle}, {other}]"))
    result = extract("can", path, dbc=vehicle, dbc_by_bus={"body": other})
    found = [(table["message"], table["bus"], table["speed"]) for table in tables(result).values()]
    assert found == [(["Engine"], ["can0"], [2]), (["Door"], ["body"], [9])]
    with pytest.raises(AccessDenied):
        extract("can", path, hosted=True, dbc_by_bus={"body": other})


def test_a_dbc_in_a_windows_encoding_and_a_broken_one(tmp_path):
    path = write_can(tmp_path / "a.log", [(0, 1, "14")])
    database = dbc("BO_ 1 Oil: 1 ECU", ' SG_ oil : 0|8@1+ (1,0) [0|0] "°C" ECU').encode("cp1252")
    assert extract("can", path, dbc=written(tmp_path / "a.dbc", database)).manifest[0]["units"] == {"oil": "°C"}
    with pytest.raises(MalformedInput, match=r"b\.dbc is not a valid DBC file"):
        extract("can", path, dbc=written(tmp_path / "b.dbc", "BO_ what"))


def test_decoding_does_not_import_python_can_and_leaves_cantools_whole(tmp_path, vehicle):
    variables = {"SOURCE": str(write_can(tmp_path / "a.log", [(0, 0x100, "00" * 8)])), "DBC": str(vehicle)}
    script = (
        "import sys; from extractors.sources.can import convert\n"
        f"convert.run(env={variables | {'OUTPUT_DIR': str(tmp_path)}!r}, exit=False)\n"
        "print('can' in sys.modules); import cantools; print(cantools.tester.Tester.__name__)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "Tester"]


def test_candump_keeps_nanoseconds_in_either_form_and_may_be_compressed(tmp_path):
    log = "(1715673600.123456789) can0 123#AB\n (1715673601.000001)  a_long_bus_name  1ABCDEF0  [12]  " + "0F " * 12
    log += "\n(1715673602.5) can0 7DF [2] remote request\n(1715673603.0) can0 001#0102030405060708_E\n"
    result = extract("can", written(tmp_path / "a.log.gz", gzip.compress(log.encode())))
    assert pick(result, "timestamp", "bus", "arbitration_id", "kind", "data") == [
        (T0 + 123_456_789, "can0", 0x123, "data", "ab"),
        (T0 + SECOND + 1000, "a_long_bus_name", 0x1ABCDEF0, "data", "0f" * 12),
        (T0 + 2_500_000_000, "can0", 0x7DF, "remote", ""),
        (T0 + 3 * SECOND, "can0", 1, "data", "0102030405060708"),
    ]


def test_asc_in_decimal_with_relative_times_names_and_a_local_date(tmp_path, chunk_bytes):
    chunk_bytes(64)
    log = (
        "date Die Mär 12 21:30:00.250 2024\r\nbase dec  timestamps relative\r\n"
        "0.100000 1 256 Rx d 2 255 7\r\n0.200000 CAN 1 Status:chip status error active\r\n"
        "0.300000 2 Face Tx d 1 16  Length = 1 BitCount = 2 ID = 5000x\r\n"
    )
    result = extract("can", written(tmp_path / "a.asc", log.encode("cp1252")), timezone="Europe/Berlin")
    start = 1_710_275_400_250 * MILLISECOND
    assert pick(result, "timestamp", "bus", "arbitration_id", "extended", "data") == [
        (start + 100 * MILLISECOND, "1", 256, 0, "ff07"),
        (start + 600 * MILLISECOND, "2", 5000, 1, "10"),
    ]


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("1.1", "1)  12.5  Rx  0300  2  0A FF"),
        ("1.2", "1)  12.500 1 Rx  0300  2  0A FF"),
        ("1.3", "1)  12.500 1 Rx  0300 -  2  0A FF"),
        ("2.0\n;$COLUMNS=N,O,T,I,d,l,D", "1  12.500 DT 0300 Rx 2  0A FF\n2  13.000 ST Rx 00 00 00 08"),
        ("2.1\n;$COLUMNS=O,T,B,I,d,R,L,D", "12.500 FD 1 0300 Rx - 2  0A FF"),
    ],
)
def test_trc_versions(tmp_path, header, line):
    path = written(tmp_path / "a.trc", f";$FILEVERSION={header}\n;$STARTTIME=45426.3333333333\n;\n  {line}\n")
    assert pick(extract("can", path), "timestamp", "arbitration_id", "data") == [(T0 + 12_500_000, 0x300, "0aff")]


def test_blf_keeps_nanoseconds_and_reads_both_units_and_short_fd_objects(tmp_path):
    def item(kind, unit, ticks, body):
        return (
            struct.pack("<4sHHLLL4xQ", b"LOBJ", 32, 1, 32 + len(body), kind, unit, ticks) + body + bytes(len(body) % 4)
        )

    content = item(1, 1, 3, struct.pack("<HBBL8s", 1, 0, 1, 5, b"\x07")) + item(65, 2, 0, b"a comment")
    content += item(101, 2, 123_456_789, struct.pack("<BBBxL4xL24x", 2, 9, 12, 6, 0x1000) + b"\xaa" * 8)
    content += item(1, 2, SECOND, struct.pack("<HBBL8s", 1, 0, 0, 7, b""))
    packed = zlib.compress(content)
    container = struct.pack("<4sHHLLH6xL4x", b"LOBJ", 16, 1, 32 + len(packed), 10, 2, len(content)) + packed
    header = struct.pack("<4sL32x8H", b"LOGG", 144, 2024, 5, 2, 14, 8, 0, 0, 0).ljust(144, b"\0")
    assert pick(extract("can", written(tmp_path / "a.blf", header + container)), "timestamp", "bus", "data") == [
        (T0 + 30_000, "1", "07"),
        (T0 + 123_456_789, "2", "aa" * 8 + "00" * 4),
        (T0 + SECOND, "1", ""),
    ]


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("a.log", "(000.250000) can0 123#AB\n"),
        ("a.asc", "base hex  timestamps absolute\n0.25 1 123 Rx d 1 AB\n"),
        ("a.trc", ";#####\n 1)  250  0123  1  AB\n"),
    ],
)
def test_a_log_with_no_date_needs_an_origin(tmp_path, name, log):
    with pytest.raises(AmbiguousInput, match="TIME_ORIGIN"):
        extract("can", written(tmp_path / name, log))
    assert extract("can", tmp_path / name, time_origin=ORIGIN).columns["timestamp"] == [T0 + SECOND // 4]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_origin_corrects_a_wrong_date(tmp_path, suffix):
    path = write_can(tmp_path / f"a.{suffix}", [(-86_400 * 400, 1, "00"), (-86_400 * 400 + 2, 1, "01")])
    assert extract("can", path, time_origin=ORIGIN).columns["timestamp"] == every(2 * SECOND, 2)


@pytest.mark.parametrize(("suffix", "lost"), [("blf", 40), ("asc", 21), ("log", 7), ("trc", 6)])
def test_a_cut_log_fails_or_is_salvaged(tmp_path, monkeypatch, suffix, lost):
    monkeypatch.setattr(can.BLFWriter, "max_container_size", 96)
    path = cut(write_can(tmp_path / f"a.{suffix}", [(n, 1, f"{n:02x}" * 8) for n in range(5)]), -lost)
    with pytest.raises(MalformedInput, match=r"cut short.*ON_BAD_RECORD=reject"):
        extract("can", path)
    result = extract("can", path, on_bad_record="reject")
    assert (result.columns["data"], len(result.rejects)) == ([f"{n:02x}" * 8 for n in range(4)], 1)


def test_a_damaged_blf_container_costs_only_its_own_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(can.BLFWriter, "max_container_size", 120)
    content = bytearray(write_can(tmp_path / "a.blf", [(n, n, "00") for n in range(10)]).read_bytes())
    content[content.index(b"LOBJ", 150) + 40] ^= 0xFF
    result = extract("can", written(tmp_path / "b.blf", content), on_bad_record="reject")
    assert result.columns["arbitration_id"] == [0, 1, 5, 6, 7, 8, 9]
    assert [reject["MESSAGE"] for reject in result.rejects] == ["a container does not unpack"]


def test_a_bad_line_is_named(tmp_path):
    path = written(tmp_path / "a.asc", ASC_HEADER + "0.1 1 1 Rx d 1 00\n0.2 1 1 Rx d 2 00 GG\n0.3 1 1 Rx d 1 02\n")
    with pytest.raises(MalformedInput, match=r"a\.asc line 5"):
        extract("can", path)
    result = extract("can", path, on_bad_record="reject")
    assert (result.columns["data"], result.rejects[0]["raw"]) == (["00", "02"], "0.2 1 1 Rx d 2 00 GG")


def test_measurements_joined_end_to_end_are_refused(tmp_path):
    with pytest.raises(MalformedInput, match="several measurements"):
        extract("can", written(tmp_path / "a.asc", (ASC_HEADER + "0.0 Start of measurement\n0.1 1 1 Rx d 1 00\n") * 2))


@pytest.mark.parametrize(
    "line", ["0.2 1 123 R", "0.2 1 123 Rz d 1 00", "0.z 1 123 Rx d 1 00", "z.2 1 123 Rx d 1 00", "01 02 03"]
)
def test_a_damaged_asc_line_is_not_passed_over(tmp_path, line):
    frame = "0.1 1 123 Rx d 1 00\n0.1 1 Statistic: D 1 R 0\n0.1 1 123 TxRq d 1 00\n"
    path = written(tmp_path / "a.asc", f"{ASC_HEADER}{frame}{line}\n{frame}")
    with pytest.raises(MalformedInput, match="line 7"):
        extract("can", path)
    result = extract("can", path, on_bad_record="reject")
    assert (result.columns["arbitration_id"], len(result.rejects)) == ([0x123] * 2, 1)


def test_an_asc_log_cut_between_lines_lacks_the_end_of_its_trigger_block(tmp_path):
    path = write_can(tmp_path / "a.asc", [(0, 1, "01"), (1, 1, "02")])
    path = cut(path, path.read_bytes().index(b"End TriggerBlock"))
    with pytest.raises(MalformedInput, match="cut short"):
        extract("can", path)
    assert extract("can", path, on_bad_record="reject").columns["data"] == ["01", "02"]


@pytest.mark.parametrize(
    ("seconds", "settings"), [((T0 // SECOND, 12), {}), ((0, T0 // SECOND), {"time_origin": ORIGIN})]
)
def test_candump_frames_past_a_jump_of_the_clock_are_bad_records(tmp_path, seconds, settings):
    path = written(tmp_path / "a.log", "".join(f"({time}.0) can0 123#00\n" for time in seconds))
    with pytest.raises(MalformedInput, match="line 2: the clock was set or reset"):
        extract("can", path, **settings)
    assert extract("can", path, on_bad_record="reject", **settings).columns["timestamp"] == [T0]


def test_candump_s_times_since_the_last_frame_are_refused(tmp_path):
    path = written(tmp_path / "a.log", "".join(f" (000.{step}) can0 123 [1] 00\n" for step in (0, 3, 1, 2, 1)))
    with pytest.raises(MalformedInput, match="-td"):
        extract("can", path, time_origin=ORIGIN)


@pytest.mark.parametrize(
    "declaration",
    [
        ['BA_DEF_ "ProtocolType" STRING;', 'BA_ "ProtocolType" "J1939";'],
        [
            'BA_DEF_ BO_ "VFrameFormat" ENUM "StandardCAN","ExtendedCAN","reserved","J1939PG";',
            'BA_DEF_DEF_ "VFrameFormat" "J1939PG";',
        ],
        [],
    ],
)
def test_j1939_messages_match_by_group_with_their_addresses_as_tags(tmp_path, declaration):
    ids = {"engine": 0x0CF004FE, "request": 0x0C00FEFE, "left": 0x18FEF101, "right": 0x18FEF102, "own": 0x18FF0005}
    messages = [f'BO_ {2**31 + n} {name}: 8 ECU\n SG_ {name} : 0|8@1+ (1,0) [0|0] "" ECU' for name, n in ids.items()]
    sent = [0x0CF00400, 0x18F00401, 0x0C000311, 0x0CFEF102, 0x18FEF103, 0x18FF0005, 0x18FF0006, 0x0DF00400]
    path = write_can(tmp_path / "a.blf", [(n, frame_id, f"0{n}") for n, frame_id in enumerate(sent)])
    found = tables(extract("can", path, dbc=written(tmp_path / "a.dbc", dbc(*messages, *declaration))))
    for table in found.values():
        del table["timestamp"], table["bus"]
    by_group = {
        "engine": {"engine": [0, 1], "source_address": ["0", "1"]},
        "request": {"request": [2], "source_address": ["17"], "destination_address": ["3"]},
        "right": {"right": [3], "source_address": ["2"]},
        "own": {"own": [5], "source_address": ["5"]},
    }
    assert found == (by_group if declaration else {"own": {"own": [5]}})

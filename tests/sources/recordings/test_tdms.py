import struct
from fractions import Fraction

import numpy as np
import pytest
from nptdms import TdmsFile

from extractors.clients.recordings import shelves
from extractors.clients.recordings.tdms import lanes, timing
from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput
from tests.support.files import SECOND, T0, at
from tests.support.recordings import MILLISECOND, ORIGIN, cut, every, extract, tables, waveform, write_tdms, written

NEW_LIST, INTERLEAVED, BIG_ENDIAN, DAQMX = 1 << 2, 1 << 5, 1 << 6, 1 << 7


def segment(channels, data, flags=0, order="<"):
    """`channels` maps a name to its raw data index. Each is timed at 1 kHz from `T0`."""

    def text(value):
        return struct.pack(f"{order}I", len(value)) + value.encode()

    start = (T0 // SECOND + 2_082_844_800, 0)
    stamp = struct.pack(">qQ", *start) if order == ">" else struct.pack("<Qq", *start[::-1])
    timing = text("wf_increment") + struct.pack(f"{order}Id", 10, 0.001)
    timing += text("wf_start_time") + struct.pack(f"{order}I", 0x44) + stamp
    scales = text("NI_Number_Of_Scales") + struct.pack(f"{order}II", 7, 1) if flags & DAQMX else b""
    properties = struct.pack(f"{order}I", 2 + bool(scales)) + timing + scales
    objects = b"".join(text(f"/'rig'/'{name}'") + index + properties for name, index in channels.items())
    metadata = struct.pack(f"{order}I", len(channels)) + objects if channels else b""
    lead_in = b"TDSm" + struct.pack("<I", flags | (14 if channels else 8))
    return lead_in + struct.pack(f"{order}IQQ", 4713, len(metadata) + len(data), len(metadata)) + metadata + data


def index(type_code, count, order="<"):
    return struct.pack(f"{order}IIIQ", 20, type_code, 1, count)


def test_channels_that_share_a_clock_make_one_table_with_units(tmp_path):
    fast = {"engine/thrust": (np.array([1.5, 2.5, 3.5, 4.5]), waveform(0.001, unit_string="kN"))}
    fast["engine/valve"] = (np.array([True, False, True]), waveform(0.001))
    slow = {"engine/wall": (np.array([290, 291], "i2"), waveform(0.5)), "tank/state": (["fill", "höld"], waveform(2.0))}
    result = extract("tdms", write_tdms(tmp_path / "a.tdms", fast | slow))
    assert tables(result) == {
        "engine": {"timestamp": every(MILLISECOND, 4), "thrust": [1.5, 2.5, 3.5, 4.5], "valve": [1, 0, 1, None]},
        "engine_2": {"timestamp": every(SECOND // 2, 2), "wall": [290, 291]},
        "tank": {"timestamp": every(2 * SECOND, 2), "state": ["fill", "höld"]},
    }
    assert result.manifest[0]["units"] == {"thrust": "kN"}


def test_groups_with_the_same_channel_names_are_told_apart_by_a_tag(tmp_path):
    channels = {f"{group}/psi": (np.array([value]), waveform(1.0)) for group, value in [("lox", 1.0), ("fuel", 2.0)]}
    result = extract("tdms", write_tdms(tmp_path / "a.tdms", channels))
    assert result.columns == {"timestamp": [T0, T0], "psi": [1.0, 2.0], "group": ["lox", "fuel"]}
    assert [output["tagColumns"] for output in result.manifest] == [{"group": "group"}] * 2


def test_the_start_keeps_its_nanoseconds_and_its_offset(tmp_path):
    timing = waveform(1 / 3000, T0 + 123_456_789, wf_start_offset=0.25)
    result = extract("tdms", write_tdms(tmp_path / "a.tdms", {"rig/x": (np.zeros(4), timing)}))
    assert [time - T0 - 373_456_789 for time in result.columns["timestamp"]] == [0, 333_333, 666_667, MILLISECOND]


@pytest.mark.parametrize("increment", [Fraction(1, 10), Fraction(1, 3000), Fraction(1, 51_200), Fraction(31, 10**6)])
def test_the_billionth_sample_has_not_drifted(increment):
    timings = [(0, ((T0 // SECOND + 2_082_844_800, 0), 0.0, float(increment)))]
    times = timing.times(timing.waveform_of(timings, Fraction(1)), lambda _: 0, 10**9, 1)
    assert times.tolist() == [T0 + round(10**9 * increment * SECOND)]


def test_records_appended_with_their_own_start_keep_it(tmp_path):
    bursts = [{"rig/x": (np.array([n, n + 0.5]), waveform(0.001, T0 + n * 60 * SECOND))} for n in range(3)]
    result = extract("tdms", write_tdms(tmp_path / "a.tdms", *bursts))
    assert result.columns["timestamp"] == [
        time for n in range(3) for time in every(MILLISECOND, 2, T0 + n * 60 * SECOND)
    ]


def test_scaling_is_applied_and_unknown_scaling_is_left_out(tmp_path, caplog):
    scale = {"NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": "Linear"}
    scale |= {"NI_Scale[0]_Linear_Slope": 0.5, "NI_Scale[0]_Linear_Y_Intercept": 10.0}
    raw = np.array([-32768, 3], "i2")
    channels = {
        "rig/psi": (raw, waveform(1.0, **scale)),
        "rig/odd": (raw, waveform(1.0, **scale | {"NI_Scale[0]_Scale_Type": "Novel"})),
        "rig/spectrum": (raw, waveform(1.0, wf_xunit_string="Hz")),
    }
    result = extract("tdms", write_tdms(tmp_path / "a.tdms", channels))
    assert result.columns == {"timestamp": every(SECOND, 2), "psi": [-16374.0, 11.5]}
    assert "'rig.odd', because its scaling is of an unknown type" in caplog.text
    assert "'rig.spectrum', because its axis is not time" in caplog.text


def test_a_channel_of_timestamps_times_its_group(tmp_path):
    stamps = np.array(["2024-05-14T08:00:00", "2024-05-14T08:00:02.25"], "M8[us]")
    path = write_tdms(tmp_path / "a.tdms", {"log/Logged at": stamps, "log/z": np.array([1 + 2j, 3 - 4j])})
    expected = {"timestamp": [T0, T0 + 2_250_000_000], "z.real": [1.0, 3.0], "z.imag": [2.0, -4.0]}
    assert extract("tdms", path).columns == expected
    moved = extract("tdms", path, time_origin="2025-01-01T00:00:00Z")
    assert moved.columns["timestamp"] == [at(2025, 1, 1), at(2025, 1, 1, 0, 0, 2, nanoseconds=250_000_000)]


def test_an_elapsed_time_channel_outranks_placeholder_timing_and_needs_an_origin(tmp_path):
    placeholder = {"wf_increment": 1.0, "wf_start_offset": 0.0}
    channels = {"log/Time": (np.array([0.0, 2.5]), {"unit_string": "ms"}), "log/x": (np.array([7, 8]), placeholder)}
    path = write_tdms(tmp_path / "a.tdms", channels)
    with pytest.raises(AmbiguousInput, match="TIME_ORIGIN"):
        extract("tdms", path)
    assert extract("tdms", path, time_origin=ORIGIN).columns == {"timestamp": [T0, T0 + 2_500_000], "x": [7, 8]}


@pytest.mark.parametrize("start", [0, -2_082_844_800 * SECOND], ids=["1970", "1904"])
def test_an_unset_clock_needs_an_origin(tmp_path, start):
    path = write_tdms(tmp_path / "a.tdms", {"rig/x": (np.zeros(2), waveform(0.5, start))})
    with pytest.raises(AmbiguousInput, match="TIME_ORIGIN"):
        extract("tdms", path)
    assert extract("tdms", path, time_origin=ORIGIN).columns["timestamp"] == every(SECOND // 2, 2)


def test_an_origin_corrects_the_header_and_keeps_groups_apart(tmp_path):
    wrong = at(2003, 1, 1)
    channels = {"a/x": (np.zeros(1), waveform(1.0, wrong + 5 * SECOND)), "b/y": (np.zeros(1), waveform(1.0, wrong))}
    result = extract("tdms", write_tdms(tmp_path / "a.tdms", channels), time_origin=ORIGIN)
    assert result.columns["timestamp"] == [T0 + 5 * SECOND, T0]


def test_a_real_rate_outranks_a_channel_that_is_named_like_a_time(tmp_path):
    channels = {f"rig/{name}": (np.array([0.0, 60.0]), waveform(0.5, 0)) for name in ("Run time", "x")}
    columns = extract("tdms", write_tdms(tmp_path / "a.tdms", channels), time_origin=ORIGIN).columns
    assert columns == {"timestamp": every(SECOND // 2, 2), "Run time": [0, 60], "x": [0, 60]}


def test_only_a_selected_clock_needs_a_date(tmp_path):
    channels = {"a/x": (np.ones(1), waveform(0.5)), "b/y": (np.ones(1), waveform(0.5, 0))}
    result = extract("tdms", write_tdms(tmp_path / "a.tdms", channels), select_columns="x")
    assert result.columns == {"timestamp": [T0], "x": [1]}


def test_channels_with_no_timing_need_a_rate_or_a_named_time(tmp_path):
    path = write_tdms(tmp_path / "a.tdms", {"rig/tick": np.array([0.0, 1.5]), "rig/x": np.array([4, 5])})
    with pytest.raises(AmbiguousInput, match="SAMPLE_RATE"):
        extract("tdms", path)
    with pytest.raises(InvalidConfig, match="Did you mean"):
        extract("tdms", path, timestamp_column="rig.tik")
    assert extract("tdms", path, sample_rate=4, time_origin=ORIGIN).columns["timestamp"] == every(SECOND // 4, 2)
    named = extract("tdms", path, timestamp_column="tick", time_origin=ORIGIN)
    assert named.columns == {"timestamp": [T0, T0 + 1_500_000_000], "x": [4, 5]}


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("interleaved", [False, True])
def test_either_byte_order_and_layout(tmp_path, chunk_bytes, order, interleaved):
    chunk_bytes(16)
    a, b = np.arange(-6, 6, dtype=f"{order}i2"), (np.arange(12) / 4).astype(f"{order}f8")
    parts = [(a[n : n + 3], b[n : n + 3]) for n in range(0, 12, 3)]
    chunks = [
        np.rec.fromarrays(part).tobytes() if interleaved else b"".join(map(np.ndarray.tobytes, part)) for part in parts
    ]
    flags = INTERLEAVED * interleaved | BIG_ENDIAN * (order == ">")
    content = segment({"a": index(2, 3, order), "b": index(10, 3, order)}, chunks[0] + chunks[1], flags, order)
    content += segment({}, chunks[2], flags, order) + segment({}, chunks[3], flags, order)
    result = extract("tdms", written(tmp_path / "a.tdms", content))
    assert result.columns == {"timestamp": every(MILLISECOND, 12), "a": a.tolist(), "b": b.tolist()}


def test_daqmx_scalers(tmp_path):
    def scaler(offset):
        return struct.pack("<IIIQI5III", 0x1269, 0xFFFFFFFF, 1, 3, 1, 3, 0, offset, 0, 0, 1, 4)

    data = np.array([[1, -1], [2, -2], [3, -3]] * 2, "<i2").tobytes()
    path = written(tmp_path / "a.tdms", segment({"a": scaler(0), "b": scaler(2)}, data, DAQMX))
    assert TdmsFile.read(path)["rig"]["b"][:].tolist() == [-1, -2, -3] * 2
    assert extract("tdms", path).columns == {
        "timestamp": every(MILLISECOND, 6),
        "a": [1, 2, 3] * 2,
        "b": [-1, -2, -3] * 2,
    }


@pytest.mark.parametrize("seed", range(6))
def test_irregular_segments_read_as_nptdms_reads_them(tmp_path, chunk_bytes, monkeypatch, seed):
    chunk_bytes(24)
    for name, value in {
        "_MAPPED_BYTES": 64,
        "_PENDING_PIECES": 20,
        "_BLOCK_PIECES": 3,
        "_SHORT_PIECE": seed % 2 * 99,
    }.items():
        monkeypatch.setattr(lanes, name, value)
    monkeypatch.setattr(shelves, "HELD_BYTES", 3000)
    random, segments = np.random.default_rng(seed), []
    for _ in range(25):
        counts = {name: random.choice([2, 2, 2, 9]) for name in ("f4", "u8", "i1", "U3") if random.random() < 0.8}
        values = {name: random.integers(0, 99, count).astype(name) for name, count in (counts or {"i1": 1}).items()}
        segments += [{f"rig/{n}": (v.tolist() if n == "U3" else v, waveform(1.0)) for n, v in values.items()}] * 2
    path = write_tdms(tmp_path / "a.tdms", *segments)
    columns = extract("tdms", path).columns
    for channel in TdmsFile.read(path)["rig"].channels():
        assert [value for value in columns[channel.name] if value is not None] == channel[:].tolist()


def test_groups_written_in_turn(tmp_path, chunk_bytes):
    chunk_bytes(40)
    turns = [{f"{group}/x": (np.arange(n, n + 3), waveform(1.0))} for n in range(0, 30, 3) for group in ("a", "b")]
    for table in tables(extract("tdms", write_tdms(tmp_path / "a.tdms", *turns))).values():
        assert (table["timestamp"], table["x"]) == (every(SECOND, 30), list(range(30)))


def test_a_header_changes_only_the_channels_that_it_names(tmp_path):
    def amended(channels, *values):
        content = bytearray(segment(channels, bytes(values)))
        content[4] &= ~NEW_LIST
        return content

    as_before, no_values = struct.pack("<I", 0), struct.pack("<i", -1)
    content = segment({"a": index(5, 1), "b": index(5, 1)}, bytes([1, 11]))
    for first in (2, 6):  # the second time, every header is a known one
        content += amended({"a": no_values}, first + 10)
        content += amended({"a": as_before, "b": index(5, 2)}, first, first + 11, first + 12)
        content += amended({"b": index(5, 1)}, first + 1, first + 13)
    path = written(tmp_path / "a.tdms", content)
    columns = extract("tdms", path).columns
    assert (columns["a"], columns["b"]) == ([1, 2, 3, 6, 7, *[None] * 4], list(range(11, 20)))
    assert TdmsFile.read(path)["rig"]["a"][:].tolist() == [1, 2, 3, 6, 7]


def test_only_selected_channels_are_read(tmp_path, monkeypatch):
    channels = {f"{name[0]}/{name}": (np.arange(2.0), waveform(1.0)) for name in ("a1", "a2", "b1")}
    path, read, original = write_tdms(tmp_path / "a.tdms", channels), set(), lanes.Reader.values
    monkeypatch.setattr(lanes.Reader, "values", lambda *given: read.add(given[0]) or original(*given))
    assert tables(extract("tdms", path, select_columns="a*,-a2")) == {
        "a": {"timestamp": every(SECOND, 2), "a1": [0, 1]}
    }
    assert len(read) == 1
    with pytest.raises(InvalidConfig, match="Did you mean 'b1'"):
        extract("tdms", path, select_columns="b11")


def test_a_cut_file_fails_or_is_salvaged(tmp_path):
    channels = {"rig/a": (np.arange(4.0), waveform(1.0)), "rig/b": (np.arange(4.0), waveform(1.0))}
    path = cut(write_tdms(tmp_path / "a.tdms", channels, channels), -20)
    with pytest.raises(MalformedInput, match=r"cut short.*ON_BAD_RECORD=reject"):
        extract("tdms", path)
    result = extract("tdms", path, on_bad_record="reject")
    assert result.columns == {
        "timestamp": every(SECOND, 8),
        "a": [0, 1, 2, 3] * 2,
        "b": [0, 1, 2, 3, 0, None, None, None],
    }
    assert [reject["MESSAGE"] for reject in result.rejects] == ["the file is cut short"]


@pytest.mark.parametrize("starts", [(T0, -2_082_844_800 * SECOND), (0, T0 + 2 * SECOND)])
def test_records_with_no_date_adjoin_those_that_have_one(tmp_path, starts):
    path = write_tdms(tmp_path / "a.tdms", *({"rig/psi": (np.arange(2.0), waveform(1.0, start))} for start in starts))
    assert extract("tdms", path).columns["timestamp"] == every(SECOND, 4)


def test_a_float32_time_channel_is_the_decimal_that_it_stands_for(tmp_path):
    path = write_tdms(tmp_path / "a.tdms", {"rig/time": np.array([0, 0.1], "f4"), "rig/psi": np.arange(2.0)})
    assert extract("tdms", path, time_origin=ORIGIN).columns["timestamp"] == every(100 * MILLISECOND, 2)


def test_scaled_whole_numbers_do_not_wrap_around(tmp_path):
    scale = {"Scale_Type": "Linear", "Linear_Slope": 2, "Linear_Y_Intercept": 0}
    properties = waveform(1.0, NI_Number_Of_Scales=1, **{f"NI_Scale[0]_{key}": value for key, value in scale.items()})
    path = write_tdms(tmp_path / "a.tdms", {"rig/psi": (np.array([30_000, -30_000], "i2"), properties)})
    assert extract("tdms", path).columns["psi"] == [60_000, -60_000]


def test_an_offset_may_hold_the_date_and_a_spectrum_has_no_time(tmp_path, caplog):
    timing = waveform(1.0, -2_082_844_800 * SECOND, wf_start_offset=float(T0 // SECOND + 2_082_844_800))
    channels = {"rig/psi": (np.arange(2.0), timing), "rig/fft": (np.arange(2.0), waveform(1.0, wf_xname="Frequency"))}
    path = write_tdms(tmp_path / "a.tdms", channels)
    for settings in ({}, {"time_origin": ORIGIN}):
        assert extract("tdms", path, **settings).columns == {"timestamp": every(SECOND, 2), "psi": [0, 1]}
    assert "'rig.fft', because its axis is not time" in caplog.text

import io
import re
import struct

import h5py
import numpy as np
import pytest

from extractors.clients.recordings.hdf5.guard import Guarded
from extractors.clients.recordings.hdf5.slices import Slices
from extractors.errors import AmbiguousInput, LimitExceeded, MalformedInput
from extractors.formats import stream as streams
from tests.support.files import SECOND, T0
from tests.support.recordings import MILLISECOND, ORIGIN, cut, every, extract, tables, write_hdf5

EPOCH = T0 // SECOND + np.arange(3.0)


def test_datasets_join_the_time_vector_of_their_length(tmp_path, caplog):
    datasets = {
        "rig/time": EPOCH + 0.1,
        "rig/thrust": (np.array([1.5, np.inf, 3], ">f4"), {"units": "kN"}),
        "rig/tank/level": (np.array([1, 2, 2**64 - 1], "u8"), {"Unit": np.bytes_(b"mm")}),
        "rig/gains": np.zeros(5),
        "rig/serial": 7,
        "rig/video": np.zeros((3, 4, 4)),
        "slow/time_ms": np.array([T0 // MILLISECOND, T0 // MILLISECOND + 7]),
        "slow/state": np.array(["fill", "höld"], h5py.string_dtype()),
        "slow/code": np.array([b"007", b"a"]),
    }
    result = extract("hdf5", write_hdf5(tmp_path / "a.h5", datasets))
    assert tables(result) == {
        "rig": {
            "timestamp": every(SECOND, 3, T0 + SECOND // 10),
            "tank.level": [1, 2, 2**64 - 1],
            "thrust": [1.5, np.inf, 3],
        },
        "slow": {"timestamp": every(7 * MILLISECOND, 2), "code": ["007", "a"], "state": ["fill", "höld"]},
    }
    assert result.manifest[0]["units"] == {"thrust": "kN", "tank.level": "mm"}
    for listing in (
        "'rig.gains', because no time vector",
        "'rig.serial', because it is a single",
        "'rig.video', because it has more",
    ):
        assert listing in caplog.text


def test_matrices_are_numbered_columns_whichever_way_they_lie(tmp_path):
    datasets = {"t": EPOCH[None, :], "tall": np.arange(12).reshape(3, 4), "wide": np.arange(6).reshape(2, 3)}
    columns = extract("hdf5", write_hdf5(tmp_path / "a.h5", datasets), select_columns="tall[3],wide*").columns
    assert columns == {"timestamp": every(SECOND, 3), "tall[3]": [3, 7, 11], "wide[0]": [0, 1, 2], "wide[1]": [3, 4, 5]}


def test_a_matrix_may_hold_its_own_time(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"data": np.column_stack([EPOCH, [4, 5, 6]])})
    assert extract("hdf5", path, timestamp_column="data[0]").columns == {
        "timestamp": every(SECOND, 3),
        "data[1]": [4, 5, 6],
    }


def test_compound_types(tmp_path):
    mode = h5py.enum_dtype({"idle": 0, "run": 1}, "u1")
    dtype = [("time", "f8"), ("accel", "f4", 2), ("gps", [("lat", ">f8")]), ("mode", mode), ("z", "c16"), ("ok", "?")]
    rows = np.array([(0.5, (1, 2), (48.5,), 1, 1 - 2j, True), (1.5, (3, 4), (48.25,), 9, 0, False)], dtype)
    attributes = {"units": ["s", "g", "", "", "", ""], "z_units": "V"}
    result = extract("hdf5", write_hdf5(tmp_path / "a.h5", {"imu": (rows, attributes)}), time_origin=ORIGIN)
    assert tables(result)["imu"] == {
        "timestamp": every(SECOND, 2, T0 + SECOND // 2),
        "accel[0]": [1, 3],
        "accel[1]": [2, 4],
        "gps.lat": [48.5, 48.25],
        "mode": [1, 9],
        "mode_text": ["run", None],
        "z.real": [1, 0],
        "z.imag": [-2, 0],
        "ok": [1, 0],
    }
    assert result.manifest[0]["units"] == {"accel[0]": "g", "accel[1]": "g", "z.real": "V", "z.imag": "V"}


def test_elapsed_time_needs_an_origin_and_takes_its_unit_from_an_attribute(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"time": (np.array([0, 250], "u4"), {"units": "us"}), "x": [1, 2]})
    with pytest.raises(AmbiguousInput, match="TIME_ORIGIN"):
        extract("hdf5", path)
    assert extract("hdf5", path, time_origin=ORIGIN).columns["timestamp"] == [T0, T0 + 250_000]


def test_netcdf_conventions_for_time_packing_and_gaps(tmp_path):
    packed = {"scale_factor": 0.5, "add_offset": 100.0, "_FillValue": np.int16(-999)}
    datasets = {
        "obs": ([0, 2], {"units": "minutes since 2024-05-14 08:00:00"}),
        "x": (np.array([4, -999], "i2"), packed),
    }
    path = write_hdf5(tmp_path / "a.h5", datasets)
    assert extract("hdf5", path).columns == {"timestamp": every(120 * SECOND, 2), "x": [102.0, None]}
    assert extract("hdf5", path, time_origin="2024-05-14T08:00:01Z").columns["timestamp"][0] == T0 + SECOND


def test_a_sample_rate_times_datasets_with_no_time_vector(tmp_path):
    path = write_hdf5(
        tmp_path / "a.h5", {"x": np.arange(4), "response_time": [0.3, 0.1, 0.4, 0.2], "T": np.arange(4.0)}
    )
    with pytest.raises(AmbiguousInput, match="SAMPLE_RATE"):
        extract("hdf5", path)
    with pytest.raises(AmbiguousInput, match="TIME_ORIGIN"):
        extract("hdf5", path, sample_rate=3)
    columns = extract("hdf5", path, sample_rate=3, time_origin=ORIGIN).columns
    assert [time - T0 for time in columns.pop("timestamp")] == [0, 333_333_333, 666_666_667, SECOND]
    assert columns.keys() == {"x", "response_time", "T"}


def test_two_equal_candidates_need_a_choice(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"gps_time": EPOCH, "imu_time": EPOCH + 1, "x": [1, 2, 3]})
    with pytest.raises(AmbiguousInput, match="TIMESTAMP_COLUMN"):
        extract("hdf5", path)
    assert extract("hdf5", path, timestamp_column="/imu_time").columns["timestamp"] == every(SECOND, 3, T0 + SECOND)


def test_one_run_never_lends_its_time_to_another(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"run1/time": EPOCH, "run1/x": [1, 2, 3], "run2/x": [4, 5, 6]})
    assert tables(extract("hdf5", path)) == {"run1": {"timestamp": every(SECOND, 3), "x": [1, 2, 3]}}
    path = write_hdf5(tmp_path / "b.h5", {"clock/time": EPOCH, "data/x": [1, 2, 3]})
    assert extract("hdf5", path).columns == {"timestamp": every(SECOND, 3), "data.x": [1, 2, 3]}


@pytest.mark.parametrize("hosted", [False, True])
def test_no_other_file_is_reached(tmp_path, caplog, hosted):
    other = write_hdf5(tmp_path / "other.h5", {"private": [7.0, 8.0, 9.0]})
    (tmp_path / "other.bin").write_bytes(bytes(24))
    path = write_hdf5(tmp_path / "a.h5", {"time": EPOCH, "x": [1, 2, 3]})
    with h5py.File(path, "a") as file:
        file["link"], file["alias"] = h5py.ExternalLink(other, "private"), h5py.SoftLink("/link")
        file.create_dataset("stored", (3,), "f8", external=[(tmp_path / "other.bin", 0, 24)])
        layout = h5py.VirtualLayout((3,), "f8")
        layout[:] = h5py.VirtualSource(other, "private", (3,))
        file.create_virtual_dataset("virtual", layout)
        file.create_group("loop")["back"] = file["/"]
        file.create_dataset("unwritten", (3,), "f8")
    assert extract("hdf5", path, hosted=hosted).columns == {"timestamp": every(SECOND, 3), "x": [1, 2, 3]}
    assert "'link', because it links to another file" in caplog.text
    assert "'stored', 'virtual', because its values are stored elsewhere" in caplog.text
    assert "'unwritten', because it was never written" in caplog.text


def test_a_small_file_that_declares_a_vast_dataset_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10**14,), "f8", chunks=(8,))[0] = 1
    with pytest.raises(LimitExceeded):
        extract("hdf5", tmp_path / "a.h5", sample_rate=1, time_origin=ORIGIN)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}], ids=str
)
def test_slices_are_what_h5py_reads(tmp_path, options, axis):
    guard = Guarded(io.BytesIO())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", (200, 150), ">i4", chunks=(70, 64), fillvalue=-1, **options)
        dataset[:140] = np.arange(140 * 150).reshape(140, 150)  # the last chunks stay absent
        read, length = Slices(guard, dataset, axis), dataset.shape[axis]
        read(0, 5)
        pieces = [read(start, min(start + 33, length)) for start in range(0, length, 33)]
        assert np.array_equal(np.concatenate(pieces, axis), dataset[:])


@pytest.mark.parametrize(("options", "whole"), [({}, 3500), ({"chunks": (1000,)}, 3000)])
def test_a_cut_file_fails_or_is_salvaged(tmp_path, chunk_bytes, options, whole):
    chunk_bytes(4096)
    path = write_hdf5(tmp_path / "a.h5", {"time": np.arange(4000.0), "x": np.arange(4000) + 1}, **options)
    path = cut(path, -3999)
    with pytest.raises(MalformedInput, match=r"cut short.*ON_BAD_RECORD=reject"):
        extract("hdf5", path, time_origin=ORIGIN)
    result = extract("hdf5", path, time_origin=ORIGIN, on_bad_record="reject")
    assert result.columns == {"timestamp": every(SECOND, whole), "x": list(range(1, whole + 1))}
    assert len(result.rejects) == 1


def times_of(folder, values, unit=None, name="time", **settings):
    vector = (np.asarray(values), {"units": unit} if unit else {})
    path = write_hdf5(folder / "a.h5", {name: vector, "psi": np.arange(len(values))})
    return extract("hdf5", path, **settings).columns["timestamp"]


@pytest.mark.parametrize(
    ("unit", "step"),
    [("ms since 2024-05-14 08:00:00", MILLISECOND), ("hours since 2024-5-14 8:0:0", 3600 * SECOND)],
)
def test_spellings_of_a_unit_with_a_date(tmp_path, unit, step):
    assert times_of(tmp_path, [0, 1], unit) == every(step, 2)
    assert times_of(tmp_path, [1, 2], unit, time_origin="2024-05-14T08:00:01Z") == every(step, 2, T0 + SECOND + step)


@pytest.mark.parametrize(
    ("values", "more"),
    [
        (EPOCH - 86_400, {"unit": "seconds since 1970-01-01"}),
        (EPOCH - 86_400, {"timestamp_format": "epoch_seconds"}),
        (739_000 + np.arange(3) / 86_400, {"name": "datenum"}),
    ],
)
def test_an_origin_moves_a_vector_of_dates_to_start_there(tmp_path, values, more):
    assert times_of(tmp_path, values, time_origin=ORIGIN, **more) == every(SECOND, 3)


def test_no_time_lands_in_1970(tmp_path):
    unit = "seconds since 1970-01-01"
    with pytest.raises(MalformedInput, match="record 4"):
        times_of(tmp_path, [*EPOCH, 0], unit)
    assert times_of(tmp_path, [0, *EPOCH], unit, on_bad_record="reject", timezone="Asia/Tokyo") == every(SECOND, 3)
    with pytest.raises(AmbiguousInput, match="TIME_ORIGIN"):
        times_of(tmp_path, [719_529.0, 719_529.5], name="datenum")


def test_a_float32_time_is_the_decimal_that_it_stands_for(tmp_path):
    times = times_of(tmp_path, np.array([0, 0.1, 1000.001], "f4"), time_origin=ORIGIN)
    assert times == [T0, T0 + 100 * MILLISECOND, T0 + 1_000_001 * MILLISECOND]


def test_a_matrix_lies_along_the_nearest_time_vector(tmp_path):
    datasets = {"a/time": EPOCH, "a/x": np.arange(3), "b/time": EPOCH[:2], "b/m": np.arange(6).reshape(3, 2)}
    found = tables(extract("hdf5", write_hdf5(tmp_path / "a.h5", datasets)))["b"]
    assert found == {"timestamp": every(SECOND, 2), "m[0]": [0, 1], "m[1]": [2, 3], "m[2]": [4, 5]}


def test_missing_values_are_null_and_a_model_calendar_is_not_read_as_ours(tmp_path, caplog):
    psi = (np.array([1, -9.9, -1], "f4"), {"missing_value": [-9.9, -1]})
    day = (np.arange(3), {"units": "days since 2024-01-01", "calendar": "360_day"})
    path = write_hdf5(tmp_path / "a.h5", {"time": EPOCH, "psi": psi, "timestamp": day})
    assert extract("hdf5", path).columns == {"timestamp": every(SECOND, 3), "psi": [1, None, None]}
    assert "its calendar is not the Gregorian one" in caplog.text


def test_a_damaged_heap_of_text_does_not_hang(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"time": EPOCH, "psi": (np.arange(3), {"units": "V"})})
    content = bytearray(path.read_bytes())
    content[content.index(b"GCOL") + 24] = 100
    path.write_bytes(content)
    with pytest.raises(MalformedInput, match="heap of text"):
        extract("hdf5", path)


TEXTS = np.array(["fill", "höld", "x" * 77], h5py.string_dtype())
RECORDS = np.array([(1, text) for text in TEXTS], [("code", "u1"), ("note", TEXTS.dtype)])
POINTER = struct.pack("<I", 77)
GARBAGE = b"\xee" * 16


@pytest.mark.parametrize(
    "options", [{}, {"chunks": (2,)}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}], ids=str
)
@pytest.mark.parametrize("values", [TEXTS, RECORDS], ids=["text", "compound"])
def test_a_damaged_length_of_a_text_is_refused_before_memory_is_taken_for_it(tmp_path, values, options):
    path = write_hdf5(tmp_path / "a.h5", {"time": EPOCH, "x": values}, **options)
    assert list(extract("hdf5", path).columns.values())[-1] == TEXTS.tolist()
    heap = struct.pack("<Q", path.read_bytes().index(b"GCOL"))
    if "compression" in options:
        pointer = GARBAGE
        with h5py.File(path, "a") as file:
            twin = file.create_dataset(
                None,
                data=np.array([b"\1" * (values is RECORDS) + pointer] * 3, "S" + str(16 + (values is RECORDS))),
                **options,
            )
            skipped_filters, packed = twin.id.read_direct_chunk((0,))
            file["x"].id.write_direct_chunk((0,), packed, skipped_filters)
    else:
        path.write_bytes(path.read_bytes().replace(POINTER + heap, GARBAGE[:12]))
    with pytest.raises(MalformedInput, match="longer than the heap"):
        extract("hdf5", path)


@pytest.mark.parametrize("options", [{}, {"chunks": (2,)}, {"compression": "gzip"}], ids=str)
def test_sound_text_beside_other_members_passes_that_check(tmp_path, options):
    members = [
        ("a", "f8"),
        ("ragged", h5py.vlen_dtype("i4")),
        ("pair", TEXTS.dtype, 2),
        ("b", "f8"),
        ("c", TEXTS.dtype),
    ]
    rows = np.array([(-0.1, np.arange(2, dtype="i4"), (text, "z"), -0.1, text) for text in TEXTS], members)
    columns = extract("hdf5", write_hdf5(tmp_path / "a.h5", {"time": EPOCH, "x": rows}, **options)).columns
    assert columns["x.pair[0]"] == columns["x.c"] == TEXTS.tolist()


@pytest.mark.parametrize("written", ["at once", "in turn with another", "in part", "twice"])
def test_texts_are_read_as_h5py_reads_them(tmp_path, monkeypatch, written):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 8192)
    texts = np.array([f"é{n}" * (n % 9) for n in range(3000)], TEXTS.dtype)
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=512) as file:
        file["time"] = EPOCH[0] + np.arange(len(texts))
        note, other = (file.create_dataset(name, texts.shape, texts.dtype) for name in ("note", "other"))
        step = 10 if written == "in turn with another" else len(texts) // 2
        for start in range(0, step if written == "in part" else len(texts), step):
            note[start : start + step] = other[start : start + step] = texts[start : start + step]
        if written == "twice":
            note[1000:1002] = ["new", "newer"]
        expected = note.asstr()[:].tolist()
    assert [text or "" for text in extract("hdf5", path).columns["note"]] == expected


def compact():
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_layout(h5py.h5d.COMPACT)
    return layout


def named_type(file):
    file["text"] = TEXTS.dtype
    return file["text"]


HOLDERS = {
    "attribute": lambda file: file["psi"].attrs.create("units", TEXTS[2]),
    "list": lambda file: file["psi"].attrs.create("units", np.array(["V"] * 900 + [TEXTS[2]], TEXTS.dtype)),
    "array type": lambda file: file["psi"].attrs.create("units", TEXTS, dtype=(TEXTS.dtype, 3)),
    "compound": lambda file: file["psi"].attrs.create(
        "units", np.array((1.5, TEXTS[2]), [("a", "f8"), ("b", TEXTS.dtype)])
    ),
    "named type": lambda file: file["psi"].attrs.create("units", TEXTS, dtype=named_type(file)),
    "UTF-8 name": lambda file: file.create_dataset("x", data=np.zeros(3, [("ü", "f8")])).attrs.create("ü_units", TEXTS),
    "compact dataset": lambda file: file.create_dataset("x", data=TEXTS, dcpl=compact()),
    "fill value": lambda file: file.create_dataset("x", data=TEXTS[[0, 1, 0]], fillvalue=TEXTS[2]),
}


@pytest.mark.parametrize("user_block", [0, 512])
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_damaged_length_within_a_description_is_refused_too(tmp_path, holder, user_block):
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=user_block) as file:
        file.update(time=EPOCH, psi=np.arange(3))
        HOLDERS[holder](file)
    assert extract("hdf5", path).columns["psi"] == [0, 1, 2]
    data = path.read_bytes()
    heaps = (struct.pack("<Q", found.start() - user_block) for found in re.finditer(b"GCOL", data))
    for pointer in [POINTER + heap for heap in heaps]:
        data = data.replace(pointer, GARBAGE[: len(pointer)])
    path.write_bytes(data)
    with pytest.raises(MalformedInput, match="longer than the heap"):
        extract("hdf5", path)


def test_a_compound_attribute_that_ends_in_text_is_not_taken_for_damage(tmp_path):
    calibration = np.array((0.1, 0.2, "V"), [("gain", "f8"), ("offset", "f8"), ("unit", TEXTS.dtype)])
    path = write_hdf5(tmp_path / "a.h5", {"time": EPOCH, "psi": (np.arange(3), {"calibration": calibration})})
    assert extract("hdf5", path).columns["psi"] == [0, 1, 2]


def test_a_damaged_size_of_a_chunk_is_refused_before_memory_is_taken_for_it(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"time": EPOCH, "x": [1, 2, 3]}, compression="gzip")
    content = bytearray(path.read_bytes())
    content[content.index(b"TREE\1") + 27] = 0x7F
    path.write_bytes(content)
    with pytest.raises(MalformedInput, match="more bytes than the file has"):
        extract("hdf5", path)


@pytest.mark.parametrize("options", [{"compression": "gzip", "shuffle": True}, {"compression": "lzf"}], ids=str)
def test_text_in_many_chunks(tmp_path, chunk_bytes, options):
    chunk_bytes(2000)
    texts = ["é" * (number * number % 50) for number in range(999)]
    datasets = {"time": np.arange(999.0), "note": np.array(texts, TEXTS.dtype)}
    path = write_hdf5(tmp_path / "a.h5", datasets, chunks=(37,), **options)
    assert extract("hdf5", path, time_origin=ORIGIN).columns["note"] == texts


def test_a_dataset_of_a_type_that_numpy_lacks_costs_only_itself(tmp_path, caplog):
    path = write_hdf5(tmp_path / "a.h5", {"time": EPOCH, "v": [1, 2, 3]})
    with h5py.File(path, "a") as file:
        h5py.h5d.create(file.id, b"clock", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple((3,)))
    assert list(tables(extract("hdf5", path)).values()) == [{"timestamp": every(SECOND, 3), "v": [1, 2, 3]}]
    assert "a column cannot hold its type" in caplog.text


@pytest.mark.parametrize(
    "entry",
    [(np.arange(3), {"units": "V"}), np.array([(1, "a")] * 3, [("n", "i4"), ("s", h5py.string_dtype())])],
    ids=["attribute", "compound"],
)
def test_a_damaged_type_of_text_is_refused_before_hdf5_crashes_on_it(tmp_path, entry):
    path = write_hdf5(tmp_path / "a.h5", {"time": EPOCH, "v": entry})
    path.write_bytes(path.read_bytes().replace(b"\x19\x01\x01\0\x10\0", b"\x19\x7f\x01\0\x10\0"))
    with pytest.raises(MalformedInput, match="the type of a dataset or attribute is damaged"):
        extract("hdf5", path)

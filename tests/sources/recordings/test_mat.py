import struct
import warnings
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from extractors.clients.recordings.mat import contents, elements, version5
from extractors.errors import AmbiguousInput, LimitExceeded, MalformedInput
from tests.support.files import SECOND, T0
from tests.support.recordings import MILLISECOND, ORIGIN, cut, every, extract, tables, written

DATENUM = 739_386 + 8 / 24
"""2024-05-14 08:00"""


def write_73(path, variables):
    """As MATLAB lays out a -v7.3 file."""

    def store(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for field, member in value.items():
                store(item, field, member)
        elif isinstance(value, str):
            item, kind = group.create_dataset(name, data=np.array([list(map(ord, value))], "u2").T), "char"
        elif value.dtype.names:
            item, kind = group.create_group(name), "struct"
            for field in value.dtype.names:
                item[field] = references(value[field])
        elif value.dtype == object:
            item, kind = group.create_dataset(name, data=references(value)), "cell"
        else:
            data = np.rec.fromarrays([value.real, value.imag], names="real,imag") if value.dtype.kind == "c" else value
            item = group.create_dataset(name, data=np.atleast_2d(data).T, compression="gzip")
            kind = "double" if value.dtype.kind in "fc" else value.dtype.name
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    def references(cells):
        heap = file.require_group("#refs#")
        items = [store(heap, f"r{len(heap)}", cell if isinstance(cell, str) else np.array(cell)) for cell in cells]
        return np.array([[item.ref] for item in items], h5py.ref_dtype)

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            store(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def save(folder, version, variables):
    path = folder / "run.mat"
    if version == "7.3":
        write_73(path, variables)
    else:
        scipy.io.savemat(path, variables, format="4" if version == "4" else "5", do_compression=version == "7")
    return path


@pytest.mark.parametrize("version", ["4", "5", "7", "7.3"])
def test_vectors_and_matrices_in_every_version(tmp_path, caplog, version):
    variables = {
        "t": np.array([0, 0.1, 0.2]),
        "m": np.arange(9.0).reshape(3, 3),
        "z": np.array([1j, 2, 3]),
        "note": "hi",
    }
    result = extract("mat", save(tmp_path, version, variables), time_origin=ORIGIN)
    assert tables(result)["run"] == {
        "timestamp": every(100 * MILLISECOND, 3),
        **{f"m[{column}]": [column, column + 3, column + 6] for column in range(3)},
        "z.real": [0, 2, 3],
        "z.imag": [1, 0, 0],
    }
    assert "'note', because it is a single value" in caplog.text


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_structs_struct_arrays_and_cells(tmp_path, version):
    variables = {
        "rig": {
            "time": np.arange(2.0),
            "tank": {"psi": np.array([5, 6], "i2")},
            "state": np.array(["fill", "höld"], object),
        },
        "events": np.array([(0.5, 7.0), (1.5, 8.0), (2.5, 9.0)], [("t", object), ("code", object)]),
    }
    assert tables(extract("mat", save(tmp_path, version, variables), time_origin=ORIGIN)) == {
        "rig": {"timestamp": every(SECOND, 2), "tank.psi": [5, 6], "state": ["fill", "höld"]},
        "events": {"timestamp": every(SECOND, 3, T0 + SECOND // 2), "code": [7, 8, 9]},
    }


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_datenums_are_wall_clock_times_without_their_rounding_noise(tmp_path, version):
    path = save(tmp_path, version, {"time": DATENUM + np.arange(2000) * 0.001 / 86_400, "x": np.zeros(2000)})
    assert extract("mat", path).columns["timestamp"] == every(MILLISECOND, 2000)
    assert extract("mat", path, timezone="Europe/Berlin").columns["timestamp"][0] == T0 - 7200 * SECOND


def test_an_origin_beside_what_may_be_datenums_needs_a_format(tmp_path):
    path = save(tmp_path, "5", {"time": np.array([739_386.0, 739_387.0]), "x": np.zeros(2)})
    with pytest.raises(AmbiguousInput, match="datenums"):
        extract("mat", path, time_origin=ORIGIN)
    result = extract("mat", path, time_origin=ORIGIN, timestamp_format="relative_seconds")
    assert result.columns["timestamp"] == every(SECOND, 2, T0 + 739_386 * SECOND)


def test_what_no_column_can_hold_is_listed(tmp_path, caplog):
    shape = scipy.io.matlab.MatlabObject(np.array([(1.0,)], [("side", object)]), "square")
    variables = {"x": np.arange(2.0), "grid": scipy.sparse.eye(2, format="csc"), "shape": shape, "none": np.zeros(0)}
    result = extract("mat", save(tmp_path, "7", variables), sample_rate=1, time_origin=ORIGIN)
    assert result.columns == {"timestamp": every(SECOND, 2), "x": [0, 1]}
    for listing in (
        "'grid', because it is sparse",
        "'shape', because it is a kind of MATLAB object",
        "'none', because it is empty",
    ):
        assert listing in caplog.text


def test_an_object_that_cannot_be_read_is_listed_by_name(tmp_path, caplog):
    def element(kind, *parts):
        body = b"".join(parts)
        return struct.pack("<II", kind, len(body)) + body + bytes(-len(body) % 8)

    def flags(matlab_class):
        return element(6, struct.pack("<II", matlab_class, 0))

    handle = element(14, flags(13), element(5, struct.pack("<ii", 6, 1)), element(1), element(6, bytes(24)))
    opaque = element(14, flags(17), element(1, b"when"), element(1, b"MCOS"), element(1, b"datetime"), handle)
    path = save(tmp_path, "5", {"x": np.arange(2.0)})
    path.write_bytes(path.read_bytes() + opaque)
    assert extract("mat", path, sample_rate=1, time_origin=ORIGIN).columns["x"] == [0, 1]
    assert "'when', because it is a kind of MATLAB object" in caplog.text


def test_only_selected_vectors_are_unpacked(tmp_path):
    path = save(tmp_path, "7", {"t": np.arange(9000.0), "b": np.ones(9000), "a": np.arange(9000.0)})
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))  # the last variable's checksum
    whole = {"timestamp": every(SECOND, 9000), "b": [1] * 9000}
    assert extract("mat", path, time_origin=ORIGIN, select_columns="-a").columns == whole
    with pytest.raises(MalformedInput, match="does not unpack"):
        extract("mat", path, time_origin=ORIGIN)
    result = extract("mat", path, time_origin=ORIGIN, on_bad_record="reject")
    assert (result.columns, len(result.rejects)) == (whole, 1)


@pytest.mark.parametrize("version", ["4", "5", "7", "7.3"])
def test_large_arrays_are_read_in_slices(tmp_path, chunk_bytes, monkeypatch, version):
    chunk_bytes(5000)
    monkeypatch.setattr(version5, "_PIECE_BYTES", 100)
    t = np.arange(700.0)
    z = t.astype(complex)
    z.imag = np.inf
    path = save(tmp_path, version, {"t": t, "tall": np.stack([t, -t], 1), "wide": np.stack([t * 2, t * 3]), "z": z})
    expected = {"tall[0]": t, "tall[1]": -t, "wide[0]": t * 2, "wide[1]": t * 3, "z.real": t, "z.imag": z.imag}
    assert extract("mat", path, time_origin=ORIGIN).columns == {
        "timestamp": every(SECOND, 700),
        **{name: values.tolist() for name, values in expected.items()},
    }


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("positions_held", [0, 1 << 18])
def test_a_long_struct_array_is_a_table(tmp_path, chunk_bytes, monkeypatch, fast, positions_held):
    chunk_bytes(20_000)
    monkeypatch.setattr(elements, "_POSITIONS_HELD", positions_held)
    if not fast:
        monkeypatch.setattr(elements, "_GATHERED_BYTES", 0)
    numbers = range(contents.BLOCK_ROWS + 500)
    notes = [["", "go", "höld on 🚀"][number % 3] for number in numbers]
    rows = [(float(number), np.int16(-number), note) for number, note in zip(numbers, notes, strict=True)]
    events = np.array(rows, [("t", object), ("code", object), ("note", object)])
    assert extract("mat", save(tmp_path, "7", {"events": events}), time_origin=ORIGIN).columns == {
        "timestamp": every(SECOND, len(numbers)),
        "code": [-number for number in numbers],
        "note": notes,
    }


def test_a_char_matrix_is_a_text_for_each_row(tmp_path):
    path = save(tmp_path, "5", {"t": np.arange(2.0), "plain": np.array(["go", "hold"]), "wide": np.array(["Δp", "µ"])})
    columns = extract("mat", path, time_origin=ORIGIN).columns
    assert (columns["plain"], columns["wide"]) == (["go", "hold"], ["Δp", "µ"])


@pytest.mark.parametrize("version", ["5", "7"])
def test_a_matrix_of_texts_reads_as_scipy_wrote_it(tmp_path, chunk_bytes, version):
    chunk_bytes(64)
    words = np.array([[f"go {row}", "Δ" * (row % 3)] for row in range(20)])
    variables = {"t": np.arange(20.0), "pair": words, "column": words[:, :1].copy(), "row": words.T[:1].copy()}
    columns = extract("mat", save(tmp_path, version, variables), time_origin=ORIGIN).columns
    first, second = words.T.tolist()
    assert [columns[name] for name in ("pair[0]", "pair[1]", "column", "row")] == [first, second, first, first]


def test_each_row_of_a_char_array_with_pages_is_one_text_in_version_73(tmp_path):
    path = save(tmp_path, "7.3", {"t": np.arange(2.0)})
    with h5py.File(path, "a") as file:
        file["code"] = np.frombuffer(b"abcdefgh", "u1").astype("u2").reshape(2, 2, 2).T
        file["code"].attrs["MATLAB_class"] = np.bytes_("char")
    assert extract("mat", path, time_origin=ORIGIN).columns["code"] == ["abcd", "efgh"]


def test_a_struct_may_have_very_many_fields(tmp_path):
    fields = {f"p{number}".ljust(63, "_"): 0 for number in range(17_000)}
    scipy.io.savemat(tmp_path / "a.mat", {"s": {"t": [0.0, 1], "x": [5, 6], **fields}}, long_field_names=True)
    assert extract("mat", tmp_path / "a.mat", time_origin=ORIGIN).columns["x"] == [5, 6]


def _numbers(path, value):
    """The real vectors and matrices within a value as SciPy gives it."""
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _numbers(f"{path}.{field}", value[field].item())
    elif type(value) is np.ndarray and value.dtype.kind in "iuf" and value.ndim == 2 and min(value.shape) >= 1:
        columns = value.T if len(value) >= value.shape[1] else value
        yield from (column.tolist() for column in columns if len(column) > 1)


def test_files_from_matlab_read_as_scipy_reads_them(tmp_path):
    samples = sorted((Path(scipy.io.matlab.__file__).parent / "tests/data").glob("test*_[4-7].*.mat"))
    compared = 0
    for sample in samples:
        with warnings.catch_warnings(action="ignore"):
            loaded = scipy.io.loadmat(sample) if "hdf5" not in sample.name else {}
        if expected := [column for name, value in loaded.items() for column in _numbers(name, value)]:
            path = written(tmp_path / sample.name, sample.read_bytes())
            found = tables(extract("mat", path, sample_rate=1, time_origin=ORIGIN)).values()
            assert all(any(column in table.values() for table in found) for column in expected), sample.name
            compared += 1
    assert compared > 15


def test_a_variable_that_claims_a_vast_size_is_refused(tmp_path):
    packed = zlib.compress(struct.pack("<II", 14, 2**32 - 8))
    path = save(tmp_path, "7", {"t": np.arange(3.0)})
    with pytest.raises(LimitExceeded, match="times its size"):
        extract("mat", written(path, path.read_bytes() + struct.pack("<II", 15, len(packed)) + packed))


def test_too_many_separate_arrays_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("extractors.clients.recordings.mat.variables.MOST_ARRAYS", 2)
    bursts = np.array([np.arange(size) for size in (2, 3, 4)], object)
    with pytest.raises(LimitExceeded, match=r"'bursts'.*separate arrays"):
        extract("mat", save(tmp_path, "5", {"bursts": bursts}))


def test_cells_that_contain_themselves_are_refused(tmp_path):
    path = save(tmp_path, "7.3", {"loop": np.array([1.0, 2.0], object)})
    with h5py.File(path, "a") as file:
        file["loop"][0, 0] = file["loop"].ref
    with pytest.raises(LimitExceeded, match="contain each other"):
        extract("mat", path)


@pytest.mark.parametrize("version", ["4", "5", "7"])
def test_a_cut_file_fails_or_keeps_its_whole_variables(tmp_path, version):
    path = cut(save(tmp_path, version, {"t": np.arange(3.0), "a": np.ones(3), "b": np.ones(3)}), -9)
    with pytest.raises(MalformedInput, match=r"cut short.*ON_BAD_RECORD=reject"):
        extract("mat", path, time_origin=ORIGIN)
    result = extract("mat", path, time_origin=ORIGIN, on_bad_record="reject")
    assert (result.columns, len(result.rejects)) == ({"timestamp": every(SECOND, 3), "a": [1, 1, 1]}, 1)

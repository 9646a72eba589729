import bz2
import gzip
import io
import logging
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from extractors.errors import AmbiguousInput, MalformedInput
from tests.support.files import T0, extract

HEAD, TAIL = f"time,n\n{T0},1\n".encode(), f"{T0 + 1},2\n".encode()
BOTH = {"timestamp": [T0, T0 + 1], "n": [1, 2]}
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def parquet(columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), write_page_checksum=True)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_member_of_a_compressed_file_is_read(suffix, tmp_path):
    compress = COMPRESSORS[suffix]
    result = extract(tmp_path, f"run.CSV.{suffix.upper()}", compress(HEAD) + compress(TAIL))
    assert (result.columns, result.files[0].name) == (BOTH, "run.parquet")


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: b"??" + data[2:]], ids=["cut", "spoiled"])
def test_a_damaged_later_member_is_never_dropped(suffix, damage, tmp_path):
    compress = COMPRESSORS[suffix]
    with pytest.raises(MalformedInput, match="damaged or cut"):
        extract(tmp_path, f"a.csv.{suffix}", compress(HEAD) + damage(compress(TAIL)))


@pytest.mark.parametrize(
    ("name", "pack"), [("a.zip", zipped), ("a.tar", tarred), ("a.tgz", lambda f: gzip.compress(tarred(f)))]
)
def test_members_make_one_table_and_litter_is_ignored(name, pack, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    files = {
        "__MACOSX/._1.csv": b"\0\5\26\7",
        "../../1.csv.gz": gzip.compress(HEAD),
        "logs/.DS_Store": b"\0\0\0\1Bud1",
        "README.txt": b"About these logs",
        "logs/2.parquet": parquet({"time": [T0 + 1], "n": [2]}),
        "logs/empty.csv": b"",
        "Thumbs.db": b"\xd0\xcf\x11\xe0",
    }
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    assert extract(folder, name, pack(files)).columns == BOTH
    assert "README.txt" in caplog.text
    assert not list(tmp_path.rglob("1.csv*"))


@pytest.mark.parametrize(
    ("name", "pack", "kept"), [("a.zip", zipped, -10), *(("a.tar", tarred, n) for n in (520, 1024, 1100))]
)
def test_a_cut_archive_fails(name, pack, kept, tmp_path):
    with pytest.raises(MalformedInput, match="damaged or cut"):
        extract(tmp_path, name, pack({"1.csv": HEAD, "2.csv": HEAD})[:kept])


def test_a_bad_line_is_named_with_its_member(tmp_path):
    with pytest.raises(MalformedInput, match=r"a\.zip/2\.csv line 3"):
        extract(tmp_path, "a.zip", zipped({"1.csv": HEAD, "2.csv": HEAD + b"17"}))


def test_members_in_different_units_do_not_share_a_column(tmp_path):
    files = {f"{unit}.csv": f"time,thrust\nns,{unit}\n{T0},1\n".encode() for unit in ("kN", "lbf")}
    with pytest.raises(AmbiguousInput, match=r"'kN'.*'lbf'"):
        extract(tmp_path, "a.zip", zipped(files))


def test_damaged_parquet_fails(tmp_path):
    data = parquet({"time": [T0 + n for n in range(99)]})
    for damaged in (data[:-9], data[:200] + bytes([data[200] ^ 1]) + data[201:]):
        with pytest.raises(MalformedInput, match="Parquet"):
            extract(tmp_path, "a.parquet", damaged)

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from extractors.table import parquet_file


@pytest.mark.parametrize(("groups", "chunks_per_writer"), [(2, 1), (14, 9), (15, 9), (130, 60), (3, 1000)])
def test_a_file_from_many_writers_equals_that_from_one(groups, chunks_per_writer, tmp_path, monkeypatch):
    schema = pa.schema([("timestamp", pa.int64()), ("a", pa.float64()), ("b", pa.string())], {"note": "kept"})
    tables = [pa.table([range(n, n + 70), [n / 7, None] * 35, [f"x{n}"] * 70], schema=schema) for n in range(groups)]
    for name, limit in (("one", 10**9), ("many", chunks_per_writer)):
        monkeypatch.setattr(parquet_file, "_COLUMN_CHUNKS_PER_WRITER", limit)
        file = parquet_file.ParquetFile(tmp_path / name, schema)
        for table in tables:
            file.write(table)
        file.close()
    assert (tmp_path / "many").read_bytes() == (tmp_path / "one").read_bytes()
    assert pq.read_table(tmp_path / "many").equals(pa.concat_tables(tables), check_metadata=True)
    assert pl.read_parquet(tmp_path / "many").equals(pl.DataFrame(pa.concat_tables(tables)))

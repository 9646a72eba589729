"""Delimited text, JSON and Parquet: the plain shapes first, then those that stress something."""

import shutil

import numpy as np
import polars as pl
from isal import igzip

from tests.benchmarks import scripts
from tests.benchmarks.data import made, telemetry, with_text_time
from tests.benchmarks.harness import Case, workload


def rows_of(count, scale):
    return with_text_time(telemetry(int(count * scale)))


def csv_peers(path, duckdb="", polars="try_parse_dates=True", everyone=False):
    peers = {
        "DuckDB": scripts.duckdb(f"read_csv('{path}'{duckdb})"),
        "Polars": scripts.polars(f"pl.scan_csv('{path}', {polars})"),
    }
    if everyone:
        stream = f"pyarrow.csv.open_csv('{path}', pyarrow.csv.ReadOptions(block_size=1 << 24))"
        peers |= {
            "pandas": scripts.pandas(f"pd.read_csv('{path}')"),
            "dlt": scripts.dlt(f"(batch for batch in {stream})", "import pyarrow.csv"),
            "PyCharter": scripts.pycharter(f"x.FileExtractor(path='{path}', file_format='csv')"),
        }
    return peers


def json_peers(path, lines=True, everyone=False, all_rows=False):
    schema = ", infer_schema_length=None" * all_rows
    frame = f"pl.scan_ndjson('{path}'{schema})" if lines else f"pl.read_json('{path}').lazy()"
    peers = {
        "DuckDB": scripts.duckdb(f"read_json('{path}'{', sample_size=-1' * all_rows})"),
        "Polars": scripts.polars(frame),
    }
    if everyone:
        peers["pandas"] = scripts.pandas(f"pd.read_json('{path}', lines={lines}, precise_float=True)")
        peers["PyCharter"] = scripts.pycharter(f"x.FileExtractor(path='{path}', file_format='json{'l' * lines}')")
    if everyone and lines:
        stream = f"pyarrow.json.open_json('{path}', pyarrow.json.ReadOptions(block_size=1 << 24))"
        peers["dlt"] = scripts.dlt(f"(batch for batch in {stream})", "import pyarrow.json")
    return peers


@workload("csv-10-rows")
def _(folder, scale):
    path = made(folder / "a.csv", rows_of(10, 1).write_csv)
    yield Case("file", {"source": path}, csv_peers(path))


@workload("csv")
def _(folder, scale):
    path = made(folder / "a.csv", lambda path: rows_of(12e6, scale).write_csv(path))
    yield Case("file", {"source": path}, csv_peers(path, everyone=True))


@workload("csv-gzip")
def _(folder, scale):
    def write(path):
        rows_of(7e6, scale).write_csv(plain := folder / "plain.csv")
        with plain.open("rb") as source, igzip.open(path, "wb") as target:
            shutil.copyfileobj(source, target)
        plain.unlink()

    path = made(folder / "a.csv.gz", write)
    peers = csv_peers(path, everyone=True)
    del peers["PyCharter"]
    yield Case("file", {"source": path}, peers)


@workload("csv-untidy")
def _(folder, scale):
    """The rows of `csv` with a preamble, semicolons, decimal commas, day-first times and quoted text."""

    def write(path):
        with path.open("wb") as file:
            file.write(b"Logger: DL-900\nStand;Cell 2\n\n")
            frame = with_text_time(telemetry(int(12e6 * scale)), "%d.%m.%Y %H:%M:%S%.3f")
            frame.write_csv(file, separator=";", decimal_comma=True, quote_style="non_numeric")

    path = made(folder / "a.csv", write)
    duckdb = ", skip=3, delim=';', decimal_separator=',', timestampformat='%d.%m.%Y %H:%M:%S.%g'"
    frame = f"pl.scan_csv('{path}', skip_lines=3, separator=';', decimal_comma=True)"
    polars = scripts.polars(frame + ".with_columns(pl.col('time').str.to_datetime('%d.%m.%Y %H:%M:%S%.3f'))")
    yield Case("file", {"source": path}, csv_peers(path, duckdb) | {"Polars": polars})


def cells_in_columns(columns):
    def make(folder, scale):
        def write(path):
            rows = int(12e7 * scale) // columns
            values = np.round(np.random.default_rng(1).normal(100, 50, (columns - 1, rows)), 3)
            frame = with_text_time(telemetry(rows).select("time"))
            frame.hstack(pl.DataFrame({f"ch{n}": column for n, column in enumerate(values)})).write_csv(path)

        path = made(folder / "a.csv", write)
        yield Case("file", {"source": path}, csv_peers(path))

    return make


workload("csv-2000-columns")(cells_in_columns(2000))
workload("csv-10-columns")(cells_in_columns(10))


@workload("csv-text-heavy")
def _(folder, scale):
    def write(path):
        words = pl.Series([f"word{n}" + ',"'[n % 2] * (n % 7 == 0) for n in range(5000)])
        frame, random = rows_of(7e6, scale).select("time", "seq"), np.random.default_rng(2)

        def sentence():
            return pl.concat_str(
                [pl.lit(words.gather(random.integers(0, 5000, len(frame)))) for _ in range(8)], separator=" "
            )

        frame.with_columns(note=sentence(), detail=sentence()).write_csv(path)

    path = made(folder / "a.csv", write)
    yield Case("file", {"source": path}, csv_peers(path))


@workload("csv-late-type")
def _(folder, scale):
    """The last row turns a column of whole numbers into text, so the peers too must look at all rows."""

    def write(path):
        rows_of(6e6, scale).write_csv(path)
        with path.open("a") as file:
            file.write("2024-06-01T00:00:00.000Z,alpha,run,1,1,1,1,1,1,0,E17\n")

    path = made(folder / "a.csv", write)
    yield Case("file", {"source": path}, csv_peers(path, ", sample_size=-1", "infer_schema_length=None"))


@workload("csv-local-times")
def _(folder, scale):
    path = made(
        folder / "a.csv", lambda p: with_text_time(telemetry(int(8e6 * scale)), "%Y-%m-%d %H:%M:%S%.3f").write_csv(p)
    )
    zoned = ".with_columns(pl.col('time').dt.replace_time_zone('Europe/Berlin'))"
    peers = {"Polars": scripts.polars(f"pl.scan_csv('{path}', try_parse_dates=True){zoned}")}
    yield Case("file", {"source": path, "timezone": "Europe/Berlin"}, peers)


@workload("csv-rejects")
def _(folder, scale):
    """One line in a thousand has a field too many."""

    def write(path):
        spoiled = pl.when(pl.col("seq") % 1000 == 999).then(pl.lit("run,x")).otherwise("state")
        rows_of(10e6, scale).with_columns(state=spoiled).write_csv(path, quote_style="never")

    path = made(folder / "a.csv", write)
    peers = {"DuckDB": scripts.duckdb(f"read_csv('{path}', ignore_errors=true)")}
    yield Case("file", {"source": path, "on_bad_record": "reject"}, peers)


@workload("csv-to-csv")
def _(folder, scale):
    path = made(folder / "a.csv", lambda path: rows_of(7e6, scale).write_csv(path))
    script = f"import polars as pl\npl.scan_csv('{path}', try_parse_dates=True)"
    script += ".with_columns(pl.col('time').dt.epoch('ns')).sink_csv(OUT + '/out.csv')"
    query = f"select * replace (epoch_ns(time) as time) from '{path}'"
    duckdb = f"import duckdb\nduckdb.sql({query!r}).write_csv(OUT + '/out.csv')"
    yield Case("file-to-csv", {"source": path}, {"DuckDB": duckdb, "Polars": script})


@workload("jsonl")
def _(folder, scale):
    path = made(folder / "a.jsonl", lambda path: rows_of(9e6, scale).write_ndjson(path))
    yield Case("file", {"source": path}, json_peers(path, everyone=True))


@workload("json-array")
def _(folder, scale):
    path = made(folder / "a.json", lambda path: rows_of(5e6, scale).write_json(path))
    yield Case("file", {"source": path}, json_peers(path, lines=False, everyone=True))


@workload("jsonl-nested")
def _(folder, scale):
    def write(path):
        inner = pl.struct("sensor2", deep=pl.struct("sensor3", deeper=pl.struct("sensor4", "sensor5")))
        rows_of(8e6, scale).select(
            "time", "seq", rig=pl.struct("stand", "sensor0", "sensor1", inner=inner)
        ).write_ndjson(path)

    path = made(folder / "a.jsonl", write)
    yield Case("file", {"source": path}, json_peers(path))


@workload("jsonl-sparse")
def _(folder, scale):
    """Each record has four of forty keys."""

    def write(path):
        frame, random = rows_of(6e6, scale), np.random.default_rng(3)
        keys = (pl.lit(pl.Series(random.integers(0, 10, len(frame)) + 10 * n)) for n in range(4))
        members = [pl.format(',"k{}":{}', key, f"sensor{n}") for n, key in enumerate(keys)]
        lines = frame.select(pl.concat_str(pl.lit('{"time":"'), "time", pl.lit('"'), *members, pl.lit("}")))
        lines.write_csv(path, include_header=False, quote_style="never")

    path = made(folder / "a.jsonl", write)
    yield Case("file", {"source": path}, json_peers(path))


def with_gaps(frame, share, columns):
    random = np.random.default_rng(4)
    return frame.with_columns(
        pl.when(pl.Series(random.random(len(frame)) > share)).then(name).alias(name) for name in columns
    )


@workload("csv-sparse")
def _(folder, scale):
    """Nine in ten cells of forty columns are empty."""

    def write(path):
        names = [f"ch{n}" for n in range(40)]
        frame = rows_of(5e6, scale).select("time", *(pl.col("sensor0").alias(name) for name in names))
        with_gaps(frame, 0.9, names).write_csv(path)

    path = made(folder / "a.csv", write)
    yield Case("file", {"source": path}, csv_peers(path))


@workload("jsonl-untidy")
def _(folder, scale):
    """Nulls among text and numbers, escapes in text, and floats of seventeen digits, some with exponents."""

    def write(path):
        frame = rows_of(7e6, scale).with_columns(pl.col("sensor0", "sensor1") / 7e6, state='"' + pl.col("state") + '"')
        with_gaps(frame, 0.1, ["stand", "sensor2", "sensor3"]).write_ndjson(path)

    path = made(folder / "a.jsonl", write)
    yield Case("file", {"source": path}, json_peers(path))


@workload("jsonl-rejects")
def _(folder, scale):
    """One line in a thousand is cut short."""

    def write(path):
        line = pl.struct(pl.all()).struct.json_encode()
        cut = pl.when(pl.col("seq") % 1000 == 999).then(line.str.head(50)).otherwise(line)
        rows_of(8e6, scale).select(cut).write_csv(path, include_header=False, quote_style="never")

    path = made(folder / "a.jsonl", write)
    duckdb = scripts.duckdb(f"read_json('{path}', ignore_errors=true) where time is not null")
    yield Case("file", {"source": path, "on_bad_record": "reject"}, {"DuckDB": duckdb})


@workload("parquet")
def _(folder, scale):
    path = made(folder / "a.parquet", lambda path: telemetry(int(32e6 * scale)).write_parquet(path))
    peers = {"DuckDB": scripts.duckdb(f"'{path}'"), "Polars": scripts.polars(f"pl.scan_parquet('{path}')")}
    yield Case("file", {"source": path}, peers | {"pandas": scripts.pandas(f"pd.read_parquet('{path}')")})

"""Workbooks and XML. DuckDB reads neither without downloading an extension, and Polars does not read XML."""

import polars as pl

from tests.benchmarks import scripts
from tests.benchmarks.data import made, telemetry, with_text_time
from tests.benchmarks.harness import Case, workload


@workload("xlsx")
def xlsx(folder, scale):
    path = made(folder / "rows.xlsx", lambda path: telemetry(int(800_000 * scale)).write_excel(path))
    yield Case(
        "file",
        {"source": path},
        {
            "Polars": scripts.polars(f"pl.read_excel({str(path)!r}, infer_schema_length=None).lazy()"),
            "pandas": scripts.pandas(f"pd.read_excel({str(path)!r})"),
            "PyCharter": _pycharter(path, "excel"),
        },
    )


@workload("xml")
def xml(folder, scale):
    yield _xml_case(made(folder / "rows.xml", lambda path: _write_xml(path, telemetry(int(300_000 * scale)))))


@workload("xml-irregular")
def irregular_xml(folder, scale):
    """One record in ten lacks a child, so that no run of records is uniform."""
    rows = telemetry(int(300_000 * scale)).with_columns(pl.when(pl.col("code") % 10 != 3).then(pl.col("sensor2")))
    yield _xml_case(made(folder / "irregular.xml", lambda path: _write_xml(path, rows)))


def _xml_case(path):
    peers = {"pandas": scripts.pandas(f"pd.read_xml({str(path)!r})"), "PyCharter": _pycharter(path, "xml")}
    return Case("file", {"source": path}, peers)


def _pycharter(path, file_format):
    return scripts.pycharter(f"x.FileExtractor(path={str(path)!r}, file_format={file_format!r}, batch_size=50_000)")


def _write_xml(path, rows):
    children = [pl.format(f"<{name}>{{}}</{name}>", name).fill_null("") for name in rows.columns]
    lines = with_text_time(rows).select(pl.concat_str(pl.lit("  <row>"), *children, pl.lit("</row>")))
    with path.open("wb") as file:
        file.write(b'<?xml version="1.0" encoding="UTF-8"?>\n<rows>\n')
        file.flush()
        lines.write_csv(file, include_header=False, quote_style="never")
        file.write(b"</rows>\n")

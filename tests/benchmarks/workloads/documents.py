"""Workbooks, XML and YAML. DuckDB reads none without downloading an extension, and Polars only workbooks."""

import itertools
import re
from datetime import datetime

import numpy as np
import polars as pl

from tests.benchmarks import scripts
from tests.benchmarks.data import made, telemetry, with_text_time
from tests.benchmarks.harness import Case, workload
from tests.support import workbooks


@workload("xlsx")
def xlsx(folder, scale):
    path = made(folder / "rows.xlsx", lambda path: telemetry(int(800_000 * scale)).write_excel(path))
    yield Case(
        "file",
        {"source": path},
        {
            "Polars": _polars(path),
            "pandas": scripts.pandas(f"pd.read_excel({str(path)!r})"),
            "PyCharter": _pycharter(path, "excel"),
        },
    )


@workload("xml")
def xml(folder, scale):
    yield _xml_case(made(folder / "rows.xml", lambda path: _write_xml(path, telemetry(int(300_000 * scale)))))


@workload("xml-irregular")
def irregular_xml(folder, scale):
    """Each sensor is left out of one record in three, so that neighbours seldom have the same shape."""
    rows = telemetry(int(300_000 * scale))
    is_kept = np.random.default_rng(2).random((6, len(rows))) > 1 / 3
    is_kept[:, 0] = True
    rows = rows.with_columns(pl.when(pl.Series(kept)).then(pl.col(f"sensor{n}")) for n, kept in enumerate(is_kept))
    yield _xml_case(made(folder / "sparse.xml", lambda path: _write_xml(path, rows)))


@workload("xml-cdata")
def xml_with_cdata(folder, scale):
    """Text in CDATA, with line breaks, and with character references."""
    rows = telemetry(int(300_000 * scale)).with_columns(
        stand=pl.format("<![CDATA[{} <left> &\n right]]>", "stand"), state=pl.format("{} &#176;C", "state")
    )
    yield _xml_case(made(folder / "cdata.xml", lambda path: _write_xml(path, rows)))


@workload("xml-groups")
def grouped_xml(folder, scale):
    """Ten records to each enclosing element, whose attribute only we carry into the rows."""
    path = made(folder / "groups.xml", lambda path: _write_xml(path, telemetry(int(300_000 * scale)), group_size=10))
    yield Case("file", {"source": path}, {"pandas": scripts.pandas(f"pd.read_xml({str(path)!r}, xpath='*/row')")})


@workload("yaml")
def yaml(folder, scale):
    path = made(folder / "rows.yaml", lambda path: _write_yaml(path, telemetry(int(50_000 * scale))))
    frame = f"pd.DataFrame(yaml.load(open({str(path)!r}), yaml.CSafeLoader))"
    yield Case("file", {"source": path}, {"pandas": "import yaml\n" + scripts.pandas(frame)})


@workload("xls")
def xls(folder, scale):
    """A sheet of this format ends at row 65,536 and column 256."""
    yield _workbook_case(folder / "rows.xls", workbooks.xls, int(65_000 * min(scale, 1)), 245)


@workload("xlsb")
def xlsb(folder, scale):
    """A sheet of this format ends at row 1,048,576, so it has 22 columns."""
    yield _workbook_case(folder / "rows.xlsb", workbooks.xlsb, int(1_000_000 * min(scale, 1)), 11)


@workload("ods")
def ods(folder, scale):
    yield _workbook_case(folder / "rows.ods", _ods, int(700_000 * scale))


def _workbook_case(path, spell, count, more_sensors=0):
    def write(path):
        more = np.round(np.random.default_rng(2).normal(100, 50, (more_sensors, count)), 4)
        rows = telemetry(count).with_columns(pl.Series(f"sensor{n}", values) for n, values in enumerate(more, 6))
        path.write_bytes(spell({"rows": itertools.chain([rows.columns], rows.iter_rows())}))

    made(path, write)
    return Case("file", {"source": path}, {"Polars": _polars(path)})


def _polars(path):
    return scripts.polars(f"pl.read_excel({str(path)!r}, infer_schema_length=None).lazy()")


def _ods(sheets):
    """With its cells as LibreOffice spells them. odfpy would take minutes and gigabytes."""

    def cell(value):
        if isinstance(value, str):
            typed = '"string"'
        elif isinstance(value, datetime):
            typed = f'"date" office:date-value="{value.isoformat()}"'
        else:
            typed = f'"float" office:value="{value}"'
        return f"<table:table-cell office:value-type={typed}><text:p>{value}</text:p></table:table-cell>"

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in sheets["rows"])
    row = re.compile(rb"(?s)<table:table-row>.*</table:table-row>")
    return workbooks.edited(
        workbooks.ods({"rows": [["a"]]}), "content.xml", lambda xml: row.sub(lambda _: body.encode(), xml)
    )


def _write_yaml(path, rows):
    pairs = [pl.format(f"{name}: {{}}", name) for name in rows.columns]
    lines = with_text_time(rows).select(pl.lit("- ") + pl.concat_str(pairs, separator="\n  "))
    lines.write_csv(path, include_header=False, quote_style="never")


def _xml_case(path):
    peers = {"pandas": scripts.pandas(f"pd.read_xml({str(path)!r})"), "PyCharter": _pycharter(path, "xml")}
    return Case("file", {"source": path}, peers)


def _pycharter(path, file_format):
    return scripts.pycharter(f"x.FileExtractor(path={str(path)!r}, file_format={file_format!r}, batch_size=50_000)")


def _write_xml(path, rows, group_size=None):
    children = [pl.format(f"<{name}>{{}}</{name}>", name).fill_null("") for name in rows.columns]
    line = pl.concat_str(pl.lit("  <row>"), *children, pl.lit("</row>"))
    if group_size:
        opening = pl.when(pl.col("seq") % group_size == 0).then(pl.format('<run id="{}">\n', "seq"))
        closing = pl.when((pl.col("seq") % group_size == group_size - 1) | (pl.col("seq") == len(rows) - 1)).then(
            pl.lit("</run>")
        )
        line = pl.concat_str(opening, line, closing, ignore_nulls=True)
    lines = with_text_time(rows).select(line)
    with path.open("wb") as file:
        file.write(b'<?xml version="1.0" encoding="UTF-8"?>\n<rows>\n')
        file.flush()
        lines.write_csv(file, include_header=False, quote_style="never")
        file.write(b"</rows>\n")

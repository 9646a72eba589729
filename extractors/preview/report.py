"""A previewed table, on a terminal."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from rich.console import Console
from rich.table import Table
from rich.text import Text

from extractors.errors import shown
from extractors.preview import statistics
from extractors.preview.statistics import ColumnFigures, Timing
from extractors.preview.tables import Previewed
from extractors.table.datetimes import SECOND, format_instant

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 24
_LONGEST_VALUE = 16


def show(table: Previewed, console: Console) -> None:
    rows, outcome = table.rows(), table.outcome
    timing, columns = table.timing, statistics.column_figures(rows)
    count = rows.select(pl.len()).collect().item()
    console.print(_plain(f"{table.name}: {count:,} rows, {len(columns)} channels"), style="bold")
    first, last = format_instant(timing.first), format_instant(timing.last)
    facts = {
        "Layout": outcome.source_layout,
        "Time": f"from {outcome.reading}",
        "Range": f"{first} to {last} ({_span(timing.last - timing.first)})",
        "Rate": _rate(timing),
        "Equal times": _equal_times(rows, list(outcome.layout.tags.values()), columns),
        "Text": "; ".join(
            f"{shown(name)} holds numbers, but also {shown(word, _LONGEST_VALUE)}"
            for name, word in statistics.words_among_numbers(rows, columns).items()
        ),
    }
    for label, fact in facts.items():
        if fact:
            console.print(_plain(f"{label:12}{fact}"))
    numeric = [column.name for column in columns if column.kind.is_numeric()]
    bins = min(_SPARK_WIDTH, count)
    envelope = statistics.envelope(rows, numeric, timing, bins)
    sparks = {name: _sparkline(envelope, index, bins) for index, name in enumerate(numeric)}
    grid = Table("Column", "Type", "Unit", "Nulls", "Min", "Max", "Over time", box=None, pad_edge=False)
    for column in columns:
        kind = "text" if column.kind == pl.String else str(column.kind).lower()
        unit = "(tag)" if column.name in outcome.layout.tags.values() else outcome.layout.units.get(column.name, "")
        cells = column.name, kind, unit, f"{column.nulls:,}", _value(column.low), _value(column.high)
        grid.add_row(*map(_plain, cells), sparks.get(column.name, ""))
    console.print("", grid, "", sep="\n")


def _plain(text: str) -> Text:
    """Data is never markup, and never a control sequence."""
    return Text("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text))


def _value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = "" if value is None else str(value)
    return text if isinstance(value, int) or len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"


def _span(nanoseconds: int) -> str:
    units = {"d": 86_400 * SECOND, "h": 3600 * SECOND, "min": 60 * SECOND, "s": SECOND, "ms": 10**6, "µs": 10**3}
    return next(
        (f"{nanoseconds / size:.4g} {unit}" for unit, size in units.items() if nanoseconds >= size), f"{nanoseconds} ns"
    )


def _rate(timing: Timing) -> str | None:
    if timing.usual_step is None:
        return None
    rate = (
        f"{SECOND / timing.usual_step:.6g} Hz" if timing.usual_step <= SECOND else f"every {_span(timing.usual_step)}"
    )
    gaps = "no gaps"
    if timing.longest_gap:
        start, length = timing.longest_gap
        gaps = f"gaps: {timing.gaps:,}, the longest {_span(length)} from {format_instant(start)}"
    return f"{rate}; {gaps}" + (f"; rows out of order: {timing.out_of_order:,}" if timing.out_of_order else "")


def _equal_times(rows: pl.LazyFrame, tags: Sequence[str], columns: Sequence[ColumnFigures]) -> str:
    sharing = statistics.rows_sharing_a_time(rows, tags)
    if not sharing:
        return "none"
    further = statistics.suggested_tags(rows, tags, columns, sharing)
    advice = f"TAG_COLUMNS={','.join([*tags, *further])}" if further else "ON_EQUAL_TIME=spread"
    return f"{sharing:,} rows repeat an earlier row's timestamp{' and tags' * bool(tags)}; suggested: {advice}"


def _sparkline(envelope: pl.DataFrame, index: int, bins: int) -> str:
    low, high = (envelope[f"{edge}{index}"].to_numpy() for edge in ("low", "high"))
    present = ~np.isnan(low)
    if not present.any():
        return ""
    low, high = low[present] / 2, high[present] / 2  # halved, so that no difference overflows
    middle = np.median(low / 2 + high / 2)
    extreme = np.where(high - middle >= middle - low, high, low)
    levels = ((extreme - low.min()) / ((high.max() - low.min()) or 1) * (len(_BARS) - 1)).round().astype(int)
    bars = dict(zip(envelope["bin"].to_numpy()[present].tolist(), levels.tolist(), strict=True))
    return "".join(_BARS[bars[number]] if number in bars else " " for number in range(bins)).rstrip()

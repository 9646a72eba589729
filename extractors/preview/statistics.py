"""Figures about a previewed table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from extractors.table.layout import TIMESTAMP

GAP_STEPS = 5
"""A step this many times the usual one is a gap."""

_MOST_TAG_VALUES = 200
_MOST_TAGS = 3
_MOST_TAG_CANDIDATES = 12
_BIN = "\0bin"


@dataclass(frozen=True)
class Timing:
    first: int
    last: int
    usual_step: int | None
    gaps: int
    longest_gap: tuple[int, int] | None
    """Its start and length."""
    out_of_order: int


@dataclass(frozen=True)
class ColumnFigures:
    name: str
    kind: pl.DataType
    nulls: int
    distinct: int
    """Approximate, and only for columns that could be tags."""
    low: Any
    high: Any


def timing(rows: pl.LazyFrame) -> Timing:
    times = rows.select(TIMESTAMP).collect().to_series().to_numpy()
    out_of_order = int(np.count_nonzero(times[1:] < times[:-1]))
    times = np.sort(times) if out_of_order else times
    steps = np.diff(times)
    usual = int(np.median(steps[steps > 0])) if steps.any() else None
    gaps = int(np.count_nonzero(steps >= GAP_STEPS * usual)) if usual else 0
    longest = (int(times[steps.argmax()]), int(steps.max())) if gaps else None
    return Timing(int(times[0]), int(times[-1]), usual, gaps, longest, out_of_order)


def column_figures(rows: pl.LazyFrame) -> list[ColumnFigures]:
    kinds = {name: kind for name, kind in rows.collect_schema().items() if name != TIMESTAMP}
    figures = []
    for index, kind in enumerate(kinds.values(), 1):
        column, none = pl.nth(index), pl.lit(None)
        distinct = column.approx_n_unique() if kind == pl.String or kind.is_integer() else pl.lit(0)
        low, high = (none, none) if kind.is_nested() else (column.min(), column.max())
        figures += [figure.alias(f"{index}.{n}") for n, figure in enumerate((column.null_count(), distinct, low, high))]
    found = rows.select(figures).collect(engine="streaming").row(0) if figures else ()
    return [ColumnFigures(name, kind, *found[4 * n : 4 * n + 4]) for n, (name, kind) in enumerate(kinds.items())]


def words_among_numbers(rows: pl.LazyFrame, columns: Sequence[ColumnFigures]) -> dict[str, str]:
    """For each text column that mostly holds numbers, the first value that is none."""
    names = [column.name for column in columns if column.kind == pl.String]
    figures = []
    for index, column in enumerate(_columns(rows, names)):
        is_word = column.cast(pl.Float64, strict=False).is_null() & column.is_not_null()
        figures.append(
            pl.when(2 * is_word.sum() < column.count()).then(column.filter(is_word).first()).alias(str(index))
        )
    found = rows.select(figures).collect(engine="streaming").row(0) if figures else ()
    return {name: word for name, word in zip(names, found, strict=True) if word is not None}


def rows_sharing_a_time(rows: pl.LazyFrame, tags: Sequence[str]) -> int:
    """How many rows have the timestamp and tags of an earlier one."""
    keys = pl.struct(_columns(rows, [TIMESTAMP, *tags])).hash()
    return int(rows.select(pl.len() - keys.n_unique()).collect().item())


def suggested_tags(
    rows: pl.LazyFrame, tags: Sequence[str], columns: Sequence[ColumnFigures], sharing: int
) -> list[str]:
    """The fewest further columns of few values that tell all such rows apart; none if there are no such columns."""
    few_valued = [c for c in columns if 1 < c.distinct <= _MOST_TAG_VALUES and c.name not in tags]
    candidates = [c.name for c in sorted(few_valued, key=lambda c: (c.kind != pl.String, c.distinct))]
    chosen: list[str] = []
    while sharing and candidates and len(chosen) < _MOST_TAGS:
        left = {name: rows_sharing_a_time(rows, [*tags, *chosen, name]) for name in candidates[:_MOST_TAG_CANDIDATES]}
        chosen.append(best := min(left, key=left.__getitem__))
        candidates.remove(best)
        sharing = left[best]
    return [] if sharing else chosen


def envelope(
    rows: pl.LazyFrame, names: Sequence[str], span: Timing, bins: int, tags: Sequence[str] = ()
) -> pl.DataFrame:
    """The rows thinned to at most `bins` for each series. Each keeps its lowest and highest value, so no spike is lost.

    The columns are `bin`, `time`, `series`, and `low0`, `high0` and so on for `names`.
    """
    time = pl.col(TIMESTAMP)
    bin_number = ((time - span.first) // ((span.last - span.first) // bins + 1)).alias(_BIN)
    labels = [column.cast(pl.String).fill_null("") for column in _columns(rows, tags)]
    series = pl.concat_str(labels, separator=", ") if tags else pl.lit("")
    values = [column.cast(pl.Float64) for column in _columns(rows, names)]
    finite = [pl.when(value.is_finite()).then(value).alias(str(n)) for n, value in enumerate(values)]
    extremes = [pl.col(str(n)).min().alias(f"low{n}") for n in range(len(names))]
    extremes += [pl.col(str(n)).max().alias(f"high{n}") for n in range(len(names))]
    binned = rows.select(time, bin_number, series.alias("series"), *finite).group_by("series", _BIN)
    return (
        binned.agg(time.min().alias("time"), *extremes)
        .rename({_BIN: "bin"})
        .sort("series", "bin")
        .collect(engine="streaming")
    )


def _columns(rows: pl.LazyFrame, names: Sequence[str]) -> list[pl.Expr]:
    """By position, because Polars reads some names, such as `*`, as patterns."""
    known = rows.collect_schema().names()
    return [pl.nth(known.index(name)) for name in names]

"""The channels of previewed tables against time, as a picture."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib import dates, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from extractors.errors import NoData
from extractors.preview import statistics
from extractors.preview.tables import Previewed
from extractors.runtime.run import log
from extractors.scratch import writing
from extractors.table.layout import TIMESTAMP

MOST_CHANNELS = 16
_MOST_SERIES = 10
_BINS = 1200


def draw(tables: Sequence[Previewed], path: Path) -> Figure:
    channels = list(islice(_channels(tables), MOST_CHANNELS + 1))
    if not channels:
        raise NoData("No column holds numbers, so there is nothing to plot.")
    if len(channels) > MOST_CHANNELS:
        log.warning("The plot shows the first %d channels. Choose others with SELECT_COLUMNS.", MOST_CHANNELS)
    with rc_context({"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}):
        rows = min(len(channels), MOST_CHANNELS)
        figure = Figure(figsize=(10, 0.5 + 1.35 * rows), dpi=120, layout="constrained")
        panels = figure.subplots(rows, sharex=True, squeeze=False)[:, 0]
        for panel, (table, name) in zip(panels, channels, strict=False):
            unit = table.outcome.layout.units.get(name)
            title = (
                (f"{table.name}: " if len(tables) > 1 else "")
                + name
                + (f" [{unit}]" if unit and unit not in name else "")
            )
            panel.set_title(title, loc="left", fontsize=9)
            _draw_channel(panel, table, name)
        locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
        panels[-1].xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        panels[-1].set_xlabel("UTC")
        with writing(path):
            figure.savefig(path, format="png", metadata={"Software": None})
    return figure


def _channels(tables: Sequence[Previewed]) -> Iterator[tuple[Previewed, str]]:
    for table in tables:
        for name, kind in table.rows().collect_schema().items():
            if kind.is_numeric() and name != TIMESTAMP and name not in table.outcome.layout.tags.values():
                yield table, name


def _draw_channel(panel: Axes, table: Previewed, name: str) -> None:
    rows, tags = table.rows(), list(table.outcome.layout.tags.values())
    envelope = statistics.envelope(rows, [name], table.timing, _BINS, tags)
    if envelope["series"].n_unique() > _MOST_SERIES:
        envelope = statistics.envelope(rows, [name], table.timing, _BINS)
    for (label,), series in envelope.filter(pl.col("low0").is_not_null()).group_by("series", maintain_order=True):
        times = np.repeat(series["time"].to_numpy(), 2)
        values = np.column_stack([series["low0"], series["high0"]]).ravel()
        steps = np.diff(series["time"].to_numpy())
        gaps = 2 * (np.flatnonzero(steps >= statistics.GAP_STEPS * np.median(steps)) + 1) if len(steps) else steps
        times, values = np.insert(times, gaps, times[gaps]), np.insert(values, gaps, np.nan)  # no line across a gap
        alone = bool(len(gaps)) or len(series) < 2
        panel.plot(times.astype("datetime64[ns]"), values, linewidth=0.9, marker="." * alone, markersize=2, label=label)
    if any(envelope["series"]):
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=7, frameon=False, ncols=2)
    panel.grid(alpha=0.25)

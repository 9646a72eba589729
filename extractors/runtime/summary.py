"""What a run did, in one line."""

import time
from collections import Counter
from dataclasses import dataclass, field

from extractors.runtime.run import Run
from extractors.table.datetimes import format_instant
from extractors.table.pipeline import Outcome
from extractors.table.rejects import FIRST_FEW


@dataclass
class Summary:
    rows: int = 0
    rejects: int = 0
    first_rejects: list[str] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)
    source_names: set[str] = field(default_factory=set)
    time_range: tuple[int, int] | None = None
    time_readings: dict[str, None] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, outcome: Outcome) -> None:
        self.rows += outcome.rows
        self.rejects += outcome.rejects.count
        self.first_rejects = [*self.first_rejects, *outcome.rejects.first][:FIRST_FEW]
        self.columns.update(outcome.layout.schema.names)
        self.source_names |= outcome.source_names
        self.counts += outcome.counts
        if outcome.time_range:
            times = [*outcome.time_range, *(self.time_range or ())]
            self.time_range = min(times), max(times)
            self.time_readings[str(outcome.reading)] = None

    def line(self, run: Run) -> str:
        parts = [f"{self.rows:,} rows", f"{len(self.columns):,} columns"]
        if self.time_range:
            reading = f" (from {next(iter(self.time_readings))})" if len(self.time_readings) == 1 else ""
            parts.append(" to ".join(map(format_instant, self.time_range)) + reading)
        parts.append(f"{self.rejects:,} rejects")
        parts += [f"{count:,} {what}" for what, count in (self.counts + run.counts).items()]
        parts += [f"stopped by {run.stopped_by}"] if run.stopped_by else []
        return ", ".join([*parts, f"{(time.time_ns() - run.started) / 1e9:.2f} s"])

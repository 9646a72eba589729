"""A source with its settings, ready to read and write its tables."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from extractors.errors import (
    ExtractionError,
    InvalidConfig,
    MalformedInput,
    NoData,
    OutputFailed,
    listed,
    shown,
    suggestion,
)
from extractors.memory import lean_allocation
from extractors.parallel import close_iterator
from extractors.runtime.delivery import Resumable, Tentative
from extractors.runtime.destinations import open_location
from extractors.runtime.environment import Environment
from extractors.runtime.redaction import scrubbed_error
from extractors.runtime.run import Run, Shard, log
from extractors.runtime.settings import ConsumingSettings, CursorSettings, StateSettings, StopSettings, WindowSettings
from extractors.runtime.source import Checkpoint, S, Source
from extractors.runtime.state import State
from extractors.runtime.summary import Summary
from extractors.table.batch import Table
from extractors.table.cursor import Cursor
from extractors.table.equal_times import ENTRY
from extractors.table.names import Selection, glob_matches
from extractors.table.options import ChannelOptions
from extractors.table.pipeline import Conditions, Outcome, write_table
from extractors.table.sinks import Target
from extractors.table.sorting import Entries
from extractors.table.time_choice import TimeReading

T = TypeVar("T")


def guarded(work: Callable[[], T]) -> T:
    """Runs `work`. Whatever it raises comes out with no secret in it, or in anything chained to it."""
    try:
        with lean_allocation():
            return work()
    except Exception as error:
        safe = scrubbed_error(error)
    raise safe


def empty_table(name: str) -> Table:
    return Table(name, [], overrides={"timestamp_column": "@now"})


class Job(Generic[S]):
    def __init__(
        self,
        source: Source[S],
        job: Path | Mapping[str, Any] | None,
        given: Mapping[str, Any],
        environment: Environment,
        dry: bool = False,
    ) -> None:
        """A dry job leaves its source and its state as they were."""
        self.source = source
        settings = self.settings = source.settings.load(source.id, job, given, environment)
        inputs = [value for value in (job, *given.values()) if isinstance(value, Path)]
        run = self.run = Run(environment, inputs, Shard.parse(settings.shard))
        if run.shard.count > 1 and not source.splittable:
            raise InvalidConfig(f"{source.id} cannot be split, so it does not take SHARD.")
        run.acknowledges = not dry and (not isinstance(settings, ConsumingSettings) or settings.acknowledge)
        state_url = settings.state_url if isinstance(settings, StateSettings) else None
        self.writes_parts = bool(state_url) or source.consumes(settings) or isinstance(settings, StopSettings)
        consumes = run.acknowledges and (state_url or source.consumes(settings))
        if run.hosted and consumes and not getattr(settings, "copy_to", None):
            raise InvalidConfig(
                "A hosted run's output is uploaded only after it ends, so acknowledging the source or moving the state "
                "could lose rows. Set COPY_TO to an object-store URL, or ACKNOWLEDGE=false."
            )
        if state_url:
            own_url = re.sub(r"(\.json)?(\?.*)?$", rf"{run.shard.suffix}\1\2", state_url, count=1)
            identity = {
                name: value
                for name in (*settings.identity, "cursor_column")
                if (value := getattr(settings, name, None))
            }
            run.state = State(open_location(own_url, run, settings), source.id, identity)
        run.cursor = self._cursor()
        self.summary = Summary()
        self.may_save_state = True
        """False once a table is cut whose source's own state may already count the rest of it."""
        self._carried_times: dict[str, Entries] = {}
        self._readings: dict[str, TimeReading] = {}

    @contextmanager
    def reading(self) -> Iterator[Iterator[Table | Checkpoint]]:
        """What the source yields. The source is closed afterwards, however far it got."""
        items = iter(self.source.read(self.settings, self.run))
        try:
            yield items
        finally:
            close_iterator(items)

    def write(self, table: Table, target: Target, file_format: str = "parquet", keeps_rejects: bool = False) -> Outcome:
        """Writes one table, and notes in the run what that changes. The caller closes the outcome's rejects."""
        settings, run = self.settings, self.run
        channels = settings if isinstance(settings, ChannelOptions) else ChannelOptions.model_construct()
        if table.kind == "log":  # a journal has no channels for settings to choose among
            channels, file_format = ChannelOptions.model_construct(), "jsonl"
            table = replace(table, overrides={**table.overrides, "select_columns": (), "column_types": {}})
        limit = None if table.stream or not settings.max_records else settings.max_records - run.rows
        conditions = Conditions(
            settings,
            channels.model_copy(update={"output_format": file_format}),
            time.time_ns() if table.stream else run.started,
            bound_for_platform=run.hosted or settings.upload is not None,
            keeps_rejects=keeps_rejects,
            row_limit=limit,
            remembered_types=run.state.types.get(table.name, {}),
            cursor=run.cursor,
            carried_times=self._carried_times.get(table.name, np.empty(0, ENTRY)) if table.stream else None,
            rejects_before=self.summary.rejects,
            earlier_reading=self._readings.get(table.name),
            on_rows=lambda rows: setattr(run.progress, "rows", run.rows + rows),
        )
        try:
            outcome = write_table(table, target, conditions)
        except ExtractionError as error:
            if isinstance(error, OutputFailed) or not isinstance(table, Tentative):
                raise
            table.on_failure()
            return self.write(empty_table(table.name), target, file_format)
        run.rows += outcome.rows
        self.summary.add(outcome)
        if table.stream or self.writes_parts:
            run.state.types[table.name] = {**conditions.remembered_types, **outcome.types_to_remember()}
        if outcome.carried_times is not None:
            self._carried_times[table.name] = outcome.carried_times
        # A source that names each part's time column, as a watcher does, has parts that stand on their own.
        if table.stream and outcome.rows and outcome.reading.columns and not table.time_column:
            self._readings[table.name] = outcome.reading
        if run.cursor and run.cursor.remembering:
            run.state.cursor = run.cursor.mark
        if outcome.was_cut:
            run.stopped_by = "MAX_RECORDS"
            self.may_save_state = isinstance(table, Resumable) or bool(run.cursor and run.cursor.remembering)
        if isinstance(table, Resumable):
            table.on_written(outcome.rows)
        return outcome

    def report_rejects(self) -> None:
        for reject in self.summary.first_rejects:
            log.warning("Rejected %s", reject)

    def _cursor(self) -> Cursor | None:
        settings, state = self.settings, self.run.state
        if not isinstance(settings, WindowSettings):
            return None
        window = settings.start, settings.end
        column, lookback = (
            (settings.cursor_column, settings.lookback) if isinstance(settings, CursorSettings) else (None, 0)
        )
        if column is None and window == (None, None):
            return None
        return Cursor(column, state.cursor, window, Decimal(lookback), settings.timezone, remembering=state.is_kept)

    def require_a_result(self, table: Table | None) -> None:
        """Called after the last table, to fail a run that read nothing or whose settings name unknown columns."""
        self.require_named_columns()
        if self.summary.rows:
            return
        if self.summary.rejects and not self.run.rejects_are_normal:
            raise MalformedInput(
                f"None of the {self.summary.rejects:,} records could be read. {self.summary.first_rejects[0]}."
            )
        if not (self.source.empty_is_normal or self.writes_parts or self.run.shard.count > 1):
            raise NoData(f"{shown(table.name) if table else 'The source'} holds no rows.")

    def require_named_columns(self) -> None:
        """A misspelled name would otherwise drop a column, or leave rows untagged, without a word."""
        settings, found = self.settings, self.summary.source_names | self.summary.columns | self.run.unread_columns
        selection = Selection(settings.select_columns)
        found |= {new for old, new in selection.renamed.items() if old in found}
        named = {
            "SELECT_COLUMNS": selection.patterns(),
            "COLUMN_TYPES": list(settings.column_types),
        }
        if isinstance(settings, ChannelOptions):
            named |= {"TAG_COLUMNS": list(settings.tag_columns.values()), "UNITS": list(settings.units)}
        for setting, patterns in named.items() if self.summary.rows or self.run.unread_columns else ():
            for pattern in patterns:
                if pattern in found or any(glob_matches(pattern, name) for name in found):
                    continue
                problem = f"{setting} names {shown(pattern)}, which is not among {listed(sorted(found))}."
                problem += suggestion(pattern, found)
                if not self.writes_parts and self.run.shard.count == 1:
                    raise InvalidConfig(problem)
                # This part or share may simply not have met the column yet. But what a typo drops is gone for good.
                dropped = [name for name in found - self.summary.columns if not selection.keeps(name)]
                is_plain_name = setting == "SELECT_COLUMNS" and pattern in selection.kept and not set(pattern) & {*"*?"}
                if is_plain_name and self.run.acknowledges and suggestion(pattern, dropped):
                    raise InvalidConfig(
                        f"{problem} If it only comes later, write it as the glob {shown(pattern + '*')}."
                    )
                self.run.note(problem)

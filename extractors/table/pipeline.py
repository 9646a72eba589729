"""A table to one finished file, with every column's type decided by all of its values, in flat memory.

The first few chunks suggest the types, and the file is written on that guess. Should a later value prove it wrong,
the pass goes on without writing, to learn the rest, and a second pass writes the file. Where that happens early
and the source allows, the first pass starts over instead.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from extractors.errors import AmbiguousInput, SourceUnavailable, shown
from extractors.parallel import ordered_map
from extractors.table import arrays
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch, Chunk, Table
from extractors.table.cursor import Cursor
from extractors.table.equal_times import EqualTimes, Policy
from extractors.table.layout import TIMESTAMP, Layout
from extractors.table.options import ChannelOptions, TableOptions
from extractors.table.rejects import Rejects
from extractors.table.replay import Replay
from extractors.table.shaping import Knowledge, Shaped, Shaper
from extractors.table.sinks import Sink, Target
from extractors.table.sorting import Entries
from extractors.table.time_choice import TimeReading, choose_time
from extractors.table.timestamps import Clock, best_order
from extractors.table.types import TYPES, TypeRules, require_plain_marks

_MOST_PASSES = 7
_EARLY_CHUNKS = 32


@dataclass(frozen=True)
class Conditions:
    """What the run, rather than the table, decides."""

    options: TableOptions
    channels: ChannelOptions
    now: int
    bound_for_platform: bool = False
    keeps_rejects: bool = False
    row_limit: int | None = None
    remembered_types: Mapping[str, str] = field(default_factory=dict)
    cursor: Cursor | None = None
    carried_times: Entries | None = None
    rejects_before: int = 0
    earlier_reading: TimeReading | None = None
    """How a stream's earlier parts were timed. A part too small to show it must not choose otherwise."""
    on_rows: Callable[[int], None] = lambda _: None
    """Told how many rows the current pass has read."""


@dataclass
class Outcome:
    """What a pass over a table found."""

    layout: Layout
    reading: TimeReading
    rejects: Rejects
    knowledge: Knowledge
    rows: int = 0
    time_range: tuple[int, int] | None = None
    was_cut: bool = False
    """More rows were to be had than `row_limit`."""
    counts: Counter[str] = field(default_factory=Counter)
    source_layout: str | None = None
    source_names: set[str] = field(default_factory=set)
    carried_times: Entries | None = None

    def types_to_remember(self) -> dict[str, str]:
        names = {kind: name for name, kind in TYPES.items()}
        filled = {name for name, seen in self.knowledge.evidence.items() if seen.point}
        return {
            name: names[kind.arrow]
            for name, kind in self.layout.types.items()
            if name in filled and kind.arrow in names
        }


def write_table(table: Table, target: Target, conditions: Conditions) -> Outcome:
    """The caller closes the outcome's rejects, and removes the file on failure."""
    with ExitStack() as cleanup:
        chunks = Replay(table, conditions.row_limit, cleanup)
        writer = _TableWriter(table, chunks.head, target, conditions, cleanup)
        for _ in range(_MOST_PASSES):
            if outcome := writer.run_pass(chunks.read()):
                return outcome
    raise SourceUnavailable(f"{table.name} kept changing while it was being read.")


class _TableWriter:
    def __init__(
        self, table: Table, head: list[Batch], target: Target, conditions: Conditions, cleanup: ExitStack
    ) -> None:
        self._table, self._target, self._conditions = table, target, conditions
        self._cursor, channels = conditions.cursor, conditions.channels
        options = self._options = conditions.options.model_copy(update=table.overrides)
        cursor_column = self._cursor.column if self._cursor else None
        reading = conditions.earlier_reading or choose_time(table, head, options, cursor_column)
        self._clock = Clock(reading, options, conditions.now)
        if self._cursor:
            self._cursor.prepare(head)
        keep_types = options.keep_types and channels.output_format == "parquet"
        self._rules = TypeRules(options.decimal_mark, keep_types, table.stream, conditions.remembered_types)
        old_names = {
            new.strip(): old.strip() for old, _, new in (entry.partition("=") for entry in options.select_columns)
        }
        self._tags = {tag: tag for tag in table.tags if tag not in channels.tag_columns.values()}
        self._tags |= {tag: old_names.get(column, column) for tag, column in channels.tag_columns.items()}
        self._shaper = Shaper(options, self._rules, self._clock, self._cursor, list(self._tags.values()))
        by_nature = table.kind != "samples" or reading.kind == "snapshot"
        on_platform: Policy = "spread" if by_nature else "fail"
        self._policy = options.on_equal_time or (on_platform if conditions.bound_for_platform else "keep")
        self._equal_times: EqualTimes | None = None
        cleanup.callback(self._forget_equal_times)
        self._units = dict(table.units)
        self._may_restart = table.restartable and callable(table.chunks)
        self._known = Knowledge()
        self._shaped_head: dict[int, Shaped] = {}
        rows = 0
        for batch in head:
            allowed = None if conditions.row_limit is None else max(conditions.row_limit - rows, 0)
            shaped = self._shaper.shape(
                batch, self._known, None if allowed is None or allowed >= batch.rows else allowed
            )
            self._learn(shaped, self._known.date_orders + shaped.stamps.order_evidence)
            rows += batch.rows
            if allowed is None and not self._known.date_orders:
                self._shaped_head[id(batch)] = shaped

    def run_pass(self, chunks: Iterator[Chunk]) -> Outcome | None:
        """None where the file is not right yet."""
        conditions, known = self._conditions, self._known
        spreads = self._policy == "spread"
        units = dict(self._units)
        layout = Layout(known, units, self._tags, self._shaper.selection, conditions.channels, spreads)
        allowed = (self._options.on_bad_record or ("reject" if self._table.stream else "fail")) == "reject"
        rejects = Rejects(allowed, conditions.keeps_rejects, first_time=conditions.now + conditions.rejects_before)
        outcome = Outcome(layout, self._clock.reading, rejects, known)
        equal_times = self._equal_times or EqualTimes(
            self._policy, list(layout.tags.values()), conditions.carried_times
        )
        self._equal_times = equal_times
        equal_times.start_pass()
        self._clock.start_pass()
        if self._cursor:
            self._cursor.start_pass(may_be_cut=conditions.row_limit is not None and not self._table.ordered_by_cursor)
        with ExitStack() as unfinished:
            unfinished.callback(outcome.rejects.close)
            target, file_format = self._target, conditions.channels.output_format
            sink = Sink(target, file_format, layout.schema) if isinstance(target, Path) else target(layout.schema)
            unfinished.callback(sink.abandon)
            order, orders, right = best_order(known.date_orders), Counter[str](), True
            results = unfinished.enter_context(closing(ordered_map(self._shape, chunks)))
            for count, (shaped, times, taken) in enumerate(self._selected(results, outcome)):
                conditions.on_rows(outcome.rows)
                orders += shaped.stamps.order_evidence
                self._learn(shaped, None)
                fits = shaped.knowledge.types is layout.types or shaped.knowledge.types == layout.types
                if not fits and self._may_restart and count < _EARLY_CHUNKS:
                    self._may_restart = False  # the rest may hold more surprises, which one pass finds together
                    self._forget_equal_times()
                    return None
                right = right and fits and (shaped.stamps.order == order or not shaped.stamps.order_evidence)
                if right and taken.any():
                    batch = layout.assemble(shaped, times)
                    sink.write(equal_times.apply(batch if taken.all() else batch.filter(arrays.from_numpy(taken))))
            results.close()
            self._clock.repeated_hours.finish()
            self._clock.settle_order(orders)
            require_plain_marks(self._known.evidence, self._rules)
            self._known = outcome.knowledge = replace(self._known, date_orders=orders)
            right = right and self._known.types == layout.types and self._units == units
            right = right and self._known.null_objects() == layout.left_out
            right = right and not (self._cursor and self._cursor.misjudged)
            if not right or best_order(orders) != order or self._clock.repeated_hours.revised:
                self._forget_equal_times()
                return None
            if equal_times.needs_another_pass():
                return None
            sink.finish()
            unfinished.pop_all()
        if self._cursor:
            self._cursor.finish(outcome.was_cut)
        outcome.carried_times = equal_times.carried
        return outcome

    def _shape(self, chunk: Chunk) -> Shaped:
        known, earlier = self._known, self._shaped_head.pop(id(chunk), None)
        still_holds = earlier and earlier.knowledge.types == known.types and not known.date_orders
        return earlier if earlier and still_holds else self._shaper.shape(chunk, known)

    def _forget_equal_times(self) -> None:
        if self._equal_times:
            self._equal_times.close()
        self._equal_times = None

    def _learn(self, shaped: Shaped, date_orders: Counter[str] | None) -> None:
        known = self._shaper.learn(self._known, shaped.knowledge.evidence)
        self._known = known if date_orders is None else replace(known, date_orders=date_orders)
        for name, unit in shaped.units.items():
            if (earlier := self._units.setdefault(name, unit)) != unit and name not in self._table.units:
                raise AmbiguousInput(
                    f"{shown(name)} is in {shown(earlier)} in one part of {self._table.name} and in {shown(unit)} in "
                    "another, so they cannot share a column. Read the parts separately, as file-set does."
                )

    def _selected(self, results: Iterator[Shaped], outcome: Outcome) -> Iterator[tuple[Shaped, Ints, Mask]]:
        """Each batch with its final times and the rows to take from it, up to the limit."""
        limit, cursor, records = self._conditions.row_limit, self._cursor, 0
        to_skip = self._table.rows_done
        for shaped in _until_failure_past_limit(results, outcome, limit):
            times = self._clock.place(shaped.stamps)
            taken = np.ones(len(times), np.bool_)
            if cursor:
                taken = cursor.select(shaped.cursor_keys, times, self._identity(shaped, times))
            if skipped := min(to_skip, len(times)):
                to_skip, taken[:skipped] = to_skip - skipped, False
            count = int(np.count_nonzero(taken))
            if limit is not None and outcome.rows + count >= limit:
                end = int(np.flatnonzero(taken)[limit - outcome.rows - 1]) + 1 if limit > outcome.rows else 0
                last_source_row = int(shaped.source_rows[end - 1]) + 1 if end else 0
                outcome.was_cut = outcome.rows + count > limit or any(r.row >= last_source_row for r in shaped.rejects)
                if outcome.was_cut:
                    shaped = self._shaper.shape(shaped.chunk, self._known, before_row=last_source_row)
                    times, taken, count = times[:end], taken[:end], limit - outcome.rows
            for reject in shaped.rejects:
                outcome.rejects.add(reject, reject.position or f"{self._table.name} record {records + reject.row + 1}")
            records += len(times) + len(shaped.rejects)
            if cursor and shaped.cursor_keys is not None:
                cursor.advance(shaped.cursor_values, shaped.cursor_keys, self._identity(shaped, times), taken)
            _count(outcome, shaped, times if count == len(times) else times[taken])
            if count or not outcome.was_cut:
                yield shaped, times, taken
            if outcome.was_cut:
                return

    def _identity(self, shaped: Shaped, times: Ints) -> dict[str, pa.Array]:
        """The values that make a row the same row in another run."""
        own_time = {f"\0{TIMESTAMP}": arrays.from_numpy(times)} if self._clock.reading.columns else {}
        return shaped.columns | own_time


def _until_failure_past_limit(results: Iterator[Shaped], outcome: Outcome, limit: int | None) -> Iterator[Shaped]:
    """Reading goes on past the limit only to learn whether there is more, so damage out there is no failure."""
    try:
        yield from results
    except Exception:
        if limit is None or outcome.rows < limit:
            raise
        outcome.was_cut = True


def _count(outcome: Outcome, shaped: Shaped, times: Ints) -> None:
    outcome.rows += len(times)
    outcome.counts += shaped.counts
    outcome.source_layout = outcome.source_layout or shaped.layout
    outcome.source_names.update(shaped.names)
    if len(times):
        low, high = outcome.time_range or (int(times[0]), int(times[0]))
        outcome.time_range = min(low, int(times.min())), max(high, int(times.max()))

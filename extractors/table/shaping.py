"""One chunk to typed columns with timestamps. This is the work that runs on all cores."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pyarrow as pa

from extractors.errors import shown
from extractors.table import arrays, types
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch, Chunk, Column, Reject
from extractors.table.cursor import Cursor
from extractors.table.evidence import Seen, read_columns
from extractors.table.flatten import to_batch
from extractors.table.names import Selection, check_column_count, look_up, unique_names
from extractors.table.options import TableOptions
from extractors.table.text import as_text
from extractors.table.timestamps import Clock, Stamps
from extractors.table.types import ColumnType, TypeRules


@dataclass(frozen=True)
class Knowledge:
    """What the values so far have shown, and the types that follow from it."""

    evidence: Mapping[str, Seen] = field(default_factory=dict)
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    date_orders: Counter[str] = field(default_factory=Counter)

    def null_objects(self) -> set[str]:
        """Fields that are an object in some records and null in all others. Their columns are `a.b`; `a` is none."""
        parents = {name[:end] for name in self.evidence for end, letter in enumerate(name) if letter == "."}
        return {name for name in parents if self.evidence.get(name) == Seen()}


@dataclass
class Shaped:
    chunk: Chunk
    columns: dict[str, pa.Array]
    split_off: dict[str, pa.Array]
    """Text that turned up in a stream's number columns."""
    knowledge: Knowledge
    stamps: Stamps
    cursor_values: pa.Array | None
    cursor_keys: pa.Array | None
    source_rows: Ints
    """Each row's number in the chunk, before bad records were taken out."""
    rejects: list[Reject]
    names: list[str]
    units: Mapping[str, str]
    counts: Counter[str]
    layout: str | None


class Shaper:
    def __init__(
        self, options: TableOptions, rules: TypeRules, clock: Clock, cursor: Cursor | None, tags: Sequence[str]
    ) -> None:
        self._pinned = {**dict.fromkeys(tags, "text"), **options.column_types}
        self._pins: dict[str, pa.DataType | None] = {}
        self._rules, self._clock, self._cursor = rules, clock, cursor
        self.selection = Selection(options.select_columns)
        self._is_output = cache(partial(_is_output, clock.reading.columns, self.selection, tags))

    def learn(self, known: Knowledge, evidence: Mapping[str, Seen]) -> Knowledge:
        """`known` itself where the evidence is nothing new."""
        if evidence is known.evidence or evidence.items() <= known.evidence.items():
            return known
        old = known.evidence
        merged = {**old, **{name: old[name].merge(seen) if name in old else seen for name, seen in evidence.items()}}
        if merged == old:
            return known
        check_column_count(len(merged))
        decided = types.decide_types(merged, self._rules)
        pinned = {name: ColumnType(pin, decided[name].mark) for name in merged if (pin := self._pin(name)) is not None}
        return Knowledge(merged, decided | pinned, known.date_orders)

    def shape(self, chunk: Chunk, known: Knowledge, before_row: int | None = None) -> Shaped:
        batch = to_batch(chunk)
        if before_row is not None:
            earlier = [reject for reject in batch.rejects if reject.row < before_row]
            batch = batch.filter(np.arange(batch.rows) < before_row)
            batch.rejects = earlier
        rows = _GoodRows(batch, self._clock.read(batch, known.date_orders))
        if not rows.stamps.valid.all():
            rows.drop(~rows.stamps.valid, self._clock.complaint(batch, rows.stamps, np.flatnonzero(~rows.stamps.valid)))
        while True:
            if shaped := self._typed(chunk, rows, known):
                return shaped

    def _typed(self, chunk: Chunk, rows: "_GoodRows", known: Knowledge) -> Shaped | None:
        """None after dropping bad rows, whose other values must not count as evidence."""
        everything = _with_extras(rows.batch)
        values = keys = None
        if self._cursor and self._cursor.column:
            values, keys = self._cursor.read(everything, rows.batch.rows)
            if keys.null_count:
                reason = f"its CURSOR_COLUMN, {shown(self._cursor.column)}, is empty or is not like the others"
                rows.drop(~arrays.validity(keys), [reason] * keys.null_count)
                return None
        columns = {name: column for name, column in everything.items() if self._is_output(name)}
        pinned = {name: pin for name in columns if (pin := self._pin(name)) is not None} if self._pinned else {}
        stand_ins = {
            name: pa.nulls(rows.batch.rows) if pin == pa.string() else types.number_like(columns[name])
            for name, pin in pinned.items()
        }
        readings = read_columns(columns | stand_ins, known.evidence, self._rules.keep_types)
        knowledge = self.learn(known, {name: reading.seen for name, reading in readings.items()})
        typed, split_off = {}, {}
        for name, column in columns.items():
            target = knowledge.types[name]
            if name in pinned:
                typed[name], misfits = types.fit(column, target.arrow, target.mark)
                if misfits.any():
                    texts = arrays.keep(as_text(column), misfits).to_pylist()
                    rule = f"in {shown(name)} is not {target.arrow}, as COLUMN_TYPES asks"
                    rows.drop(misfits, [f"{shown(text)} {rule}" for text in texts])
                    return None
            elif target.split:
                typed[name], split_off[name] = types.split_off_text(column, target)
            else:
                typed[name] = types.convert(column, readings[name], target)
        rejects = sorted(rows.rejects, key=lambda reject: reject.row)
        found = rows.source_rows, rejects, list(everything), rows.batch.units, rows.batch.counts, rows.batch.layout
        return Shaped(chunk, typed, split_off, knowledge, rows.stamps, values, keys, *found)

    def _pin(self, name: str) -> pa.DataType | None:
        if name not in self._pins:
            pin = look_up(self._pinned, name) or look_up(self._pinned, self.selection.renamed.get(name, name))
            self._pins[name] = types.TYPES[pin] if pin else None
        return self._pins[name]


def _is_output(time_columns: Sequence[str], selection: Selection, tags: Sequence[str], name: str) -> bool:
    return name not in time_columns and (selection.keeps(name) or name in tags)


def _with_extras(batch: Batch) -> dict[str, Column]:
    columns = dict(batch.columns)
    for name, column in batch.extras.items():
        if name in columns:  # a tag must mean the same in every batch, so the record's own field gives way
            [displaced] = unique_names([name], taken=columns)
            columns[displaced] = columns.pop(name)
        columns[name] = column
    return columns


class _GoodRows:
    """A batch from which bad records are being taken out."""

    def __init__(self, batch: Batch, stamps: Stamps) -> None:
        self.batch, self.stamps = batch, stamps
        self.source_rows = np.arange(batch.rows)
        self.rejects = list(batch.rejects)

    def drop(self, bad: Mask, reasons: Sequence[str]) -> None:
        columns = self.batch.filter(bad).columns
        texts = {name: as_text(column).to_pylist() for name, column in columns.items()}
        for index, (row, reason) in enumerate(zip(np.flatnonzero(bad).tolist(), reasons, strict=True)):
            position, raw = self.batch.locate(row) if self.batch.locate else ("", None)
            raw = raw or json.dumps({name: values[index] for name, values in texts.items()}, ensure_ascii=False)
            self.rejects.append(Reject(reason, position, raw, int(self.source_rows[row])))
        self.batch, self.stamps = self.batch.filter(~bad), self.stamps.filter(~bad)
        self.source_rows = self.source_rows[~bad]

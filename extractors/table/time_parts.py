"""A time that is spread over several columns, such as `Date`, `Hour` and `Minute`, put together again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.table import arrays, epochs
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch, Column
from extractors.table.datetimes import DAY, SECOND, Times, form_of
from extractors.table.text import as_text

MINUTE, HOUR = 60 * SECOND, 3600 * SECOND


class Part(NamedTuple):
    """What a column of numbers adds to a coarser time, in nanoseconds."""

    unit: int
    span: int
    """The unit of the time that it is added to."""
    packed: bool = False
    """Its digits are a clock's, so that 830 is 8:30."""

    def read(self, column: Column) -> tuple[Ints, Mask]:
        counted, valid = epochs.scale_numbers(column, self.unit)
        if self.packed:
            hours, rest = np.divmod(counted, (100 if self.unit == MINUTE else 10_000) * self.unit)
            minutes, seconds = np.divmod(rest, 100 * SECOND if self.unit == SECOND else MINUTE)
            valid = valid & (minutes < 60) & (seconds < MINUTE)
            counted = hours * HOUR + minutes * MINUTE + seconds
        if self.span == SECOND:  # writers leave out a fraction of zero
            absent = ~arrays.validity(as_text(column))
            counted, valid = np.where(absent, 0, counted), (valid & (counted % self.unit == 0)) | absent
        return counted, valid & (counted >= 0) & (counted < self.span + (self.span == DAY))  # hour 24 ends the day


PARTS = {
    "hour": Part(HOUR, DAY),
    "hhmm": Part(MINUTE, DAY, packed=True),
    "hhmmss": Part(SECOND, DAY, packed=True),
    "minute": Part(MINUTE, HOUR),
    "second": Part(SECOND, MINUTE),
    "millisecond": Part(10**6, SECOND),
    "microsecond": Part(10**3, SECOND),
    "nanosecond": Part(1, SECOND),
}


class Spread(NamedTuple):
    """What a time's columns are, where they are more than text to join with spaces."""

    calendar: int = 1
    """How many of the first columns spell the date, as a year, a month and a day do."""
    parts: tuple[Part, ...] = ()
    """What each of the last columns adds."""

    def main_column(self, names: Sequence[str], batch: Batch) -> Column:
        """The time without its parts."""
        columns = _columns(names[: len(names) - len(self.parts)], batch)
        if len(columns) == 1:
            return columns[0]
        date = _joined(columns[: self.calendar], "-")
        if (sample := date.drop_null()[:1].to_pylist()) and (form := form_of(sample[0])) and form.has_clock:
            date = pc.replace_substring_regex(date, r"[T ]00:00(?::00(?:\.0*)?)?$", "")
        return _joined([date, *columns[self.calendar :]], " ")

    def with_parts(self, times: Times, names: Sequence[str], batch: Batch) -> Times:
        if not self.parts:
            return times
        added, fits = np.zeros(batch.rows, np.int64), np.ones(batch.rows, np.bool_)
        for part, column in zip(self.parts, _columns(names[-len(self.parts) :], batch), strict=True):
            counted, valid = part.read(column)
            added, fits = added + counted, fits & valid
        span = min(self.parts[0].span, MINUTE)  # offsets from UTC are whole minutes

        def moved(nanoseconds: Ints, valid: Mask) -> tuple[Ints, Mask]:
            return nanoseconds + added, valid & fits & (nanoseconds % span == 0)  # or it has that part already

        nanoseconds, valid = moved(times.nanoseconds, times.valid)
        by_order = {order: moved(*found) for order, found in times.by_order.items()}
        return replace(times, nanoseconds=nanoseconds, valid=valid, by_order=by_order)

    def as_written(self, names: Sequence[str], batch: Batch) -> pa.Array:
        """For a message."""
        return _joined(_columns(names, batch), " ") if self.parts else as_text(self.main_column(names, batch))


def _columns(names: Sequence[str], batch: Batch) -> list[Column]:
    absent = pa.nulls(batch.rows, pa.string())
    return [batch.columns.get(name, batch.extras.get(name, absent)) for name in names]


def _joined(columns: Sequence[Column], separator: str) -> pa.Array:
    texts = [as_text(column) for column in columns]
    return pc.binary_join_element_wise(*texts, arrays.text_scalar(separator)) if texts[1:] else texts[0]

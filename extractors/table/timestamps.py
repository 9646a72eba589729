"""Each row's timestamp, under the reading chosen for its table."""

from collections import Counter
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.errors import AmbiguousInput, LimitExceeded, listed, shown
from extractors.table import arrays, epochs, numbers
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch, Column, Written
from extractors.table.datetimes import DAY, ORDERS, SECOND, Times, parse_times, patterns_of, wall_clock
from extractors.table.options import TableOptions
from extractors.table.text import DIGITS_OF_UNIT, as_text
from extractors.table.time_choice import TimeReading
from extractors.table.zones import RepeatedHours, instant_of, to_instants

_MILLISECOND = 10**6
_MOST_OF_A_YEAR = 300 * DAY
_MOST_OF_A_DAY = DAY - 60 * SECOND


@dataclass
class Stamps:
    nanoseconds: Ints
    valid: Mask
    repeats: Ints | None = None
    """How much later each local time came again, where daylight saving ended."""
    skipped: Mask | None = None
    """Local times that the start of daylight saving left out."""
    order: str = ORDERS[0]
    order_evidence: Counter[str] = field(default_factory=Counter)
    """How many dates each order of day and month cannot read; and under `a/b`, how many two orders differ on."""
    samples: int = 0
    """With `SAMPLE_RATE`, the batch's records, good or not. `nanoseconds` is then each row's place among them."""

    def filter(self, mask: Mask) -> "Stamps":
        repeats = None if self.repeats is None else self.repeats[mask]
        return replace(self, nanoseconds=self.nanoseconds[mask], valid=self.valid[mask], repeats=repeats, skipped=None)


def best_order(evidence: Counter[str]) -> str:
    return min(ORDERS, key=evidence.__getitem__)


def sample_times(origin: int, rate: Fraction, first: int, count: int) -> Ints:
    """The times of `count` samples from number `first` on, each to the nearest nanosecond, so that nothing drifts."""
    period = SECOND / rate
    whole, part = divmod(period.numerator, period.denominator)
    base, carried = divmod(first * period.numerator + period.denominator // 2, period.denominator)
    if origin + base + count * (whole + 1) >= 2**63:
        raise LimitExceeded("At this sample rate the times run past the year 2261.")
    steps = np.arange(count, dtype=np.int64)
    wide = steps if (count + 1) * period.denominator < 2**63 else steps.astype(object)
    return origin + base + steps * whole + ((wide * part + carried) // period.denominator).astype(np.int64)


def native_times(array: pa.Array) -> Times:
    """An Arrow date or timestamp column."""
    if pa.types.is_date32(array.type):
        ticks, scale = array.view(pa.int32()), DAY
    else:
        ticks, scale = array.view(pa.int64()), 10 ** (9 - DIGITS_OF_UNIT[getattr(array.type, "unit", "ms")])
    nanoseconds, valid = epochs.scale_numbers(ticks, scale)
    return Times(nanoseconds, valid, np.full(len(array), not getattr(array.type, "tz", None)))


def is_native_time(column: Column) -> bool:
    return not isinstance(column, Written) and (pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))


class Clock:
    """`read` may run on any thread; `place` sees the batches of a pass in order."""

    def __init__(self, reading: TimeReading, options: TableOptions, now: int) -> None:
        self.reading, self._options, self._now = reading, options, now
        self._zone = None if options.timezone == "UTC" else options.timezone
        self._origin = instant_of(options.time_origin, self._zone, "TIME_ORIGIN") if options.time_origin else 0
        self._origin_wall = wall_clock(options.time_origin or "")
        self._year = int(str(np.datetime64(self._origin_wall, "ns"))[:4]) if options.time_origin else None
        self._settled_order: str | None = None
        self._patterns: list[str] = []
        self.repeated_hours = RepeatedHours(self._zone)
        self.start_pass()

    def start_pass(self) -> None:
        self.repeated_hours.start_pass()
        self._rows = self._days_passed = 0
        self._last: int | None = None

    def read(self, batch: Batch, known: Counter[str]) -> Stamps:
        if batch.stamps and batch.stamps[0] == self.reading:
            stamps: Stamps = replace(batch.stamps[1], order=self._settled_order or best_order(known))
            return stamps
        reading, everywhere = self.reading, np.ones(batch.rows, np.bool_)
        if reading.kind == "rate":  # a record that is bad or empty took its time too
            lost = np.sort([*(reject.row for reject in batch.rejects), *batch.empty_records])
            places = np.arange(batch.rows) + np.searchsorted(lost, np.arange(batch.rows), side="right")
            return Stamps(places, everywhere, order=best_order(known), samples=batch.rows + len(lost))
        if not reading.columns or not batch.rows:
            if batch.fallback_time is not None and self._options.timestamp_column != "@now":
                return Stamps(arrays.to_numpy(batch.fallback_time), everywhere, order=best_order(known))
            return Stamps(np.full(batch.rows, self._now), everywhere, order=best_order(known))
        column = reading.spread.main_column(reading.columns, batch)
        times = self._numbers(column) if reading.kind == "number" else self._dates(column)
        times = reading.spread.with_parts(times, reading.columns, batch)
        stamps = Stamps(times.nanoseconds, times.valid, order_evidence=_order_evidence(times))
        stamps.order = self._settled_order or best_order(known + stamps.order_evidence)
        if times.by_order:
            stamps.nanoseconds, stamps.valid = times.by_order[stamps.order]
            self._patterns = self._patterns or patterns_of(as_text(column)[int(stamps.valid.argmax())].as_py() or "")
        if reading.kind != "clock":
            self._localize(stamps, times.local)
        elif not times.local.all():
            stamps.valid &= times.local  # a bare clock time with an offset names no day
        if batch.fallback_time is not None and (absent := ~arrays.validity(as_text(column))).any():
            stamps.nanoseconds = np.where(absent, arrays.to_numpy(batch.fallback_time), stamps.nanoseconds)
            stamps.valid = stamps.valid | absent
        return stamps

    def complaint(self, batch: Batch, stamps: Stamps, rows: Ints) -> list[str]:
        """Why each of these rows has no time."""
        names, expected = listed(self.reading.columns), self.reading.format or "a date and time from 1678 to 2261"
        written = self.reading.spread.as_written(self.reading.columns, batch)
        values = written.take(arrays.from_numpy(rows)).to_pylist()
        return [
            f"the time in {names} is missing"
            if not value
            else f"the local time {shown(value)} does not exist in {self._zone}; check TIMEZONE"
            if stamps.skipped is not None and stamps.skipped[row]
            else f"{shown(value)} in {names} is out of range or does not read as {expected}; check TIMESTAMP_FORMAT"
            for row, value in zip(rows, values, strict=True)
        ]

    def place(self, stamps: Stamps) -> Ints:
        count = len(stamps.nanoseconds)
        if self.reading.kind == "rate":
            first, self._rows = self._rows, self._rows + stamps.samples
            times = sample_times(self._origin, Fraction(self._options.sample_rate or 1), first, stamps.samples)
            return times if count == stamps.samples else times[stamps.nanoseconds]
        if count and self.reading.yearless:
            self._require_one_year(stamps.nanoseconds)
        if count and self.reading.kind == "clock":
            stamps = self._on_their_days(stamps.nanoseconds)
        return self.repeated_hours.place(stamps.nanoseconds, stamps.repeats)

    def settle_order(self, evidence: Counter[str]) -> None:
        """`evidence` is that of the whole table. In later passes, no batch's own dates can outvote it."""
        self.require_one_order(evidence)
        self._settled_order = best_order(evidence)

    def require_one_order(self, evidence: Counter[str]) -> None:
        best = best_order(evidence)
        for other in ORDERS:
            if evidence[other] == evidence[best] and evidence[f"{best}/{other}"]:
                patterns = " or ".join(map(shown, self._patterns or ["%d/%m/%Y %H:%M:%S"]))
                raise AmbiguousInput(
                    f"The dates in {listed(self.reading.columns)} do not show the order of day, month and year. Set "
                    f"TIMESTAMP_FORMAT to their pattern, such as {patterns}."
                )

    def _dates(self, column: Column) -> Times:
        if is_native_time(column):
            return native_times(column)
        text, pattern = as_text(column), self.reading.format
        times = parse_times(text, pattern, self._year, dated=self.reading.kind == "dates")
        if not times.by_order and not times.valid.all() and (trimmed := pc.utf8_trim_whitespace(text)) != text:
            return self._dates(trimmed)
        if self.reading.yearless and self._year:
            after_new_year = times.valid & (times.nanoseconds < self._origin_wall - _MOST_OF_A_YEAR)
            if after_new_year.any():
                later = parse_times(text, pattern, self._year + 1)
                times.nanoseconds[after_new_year] = later.nanoseconds[after_new_year]
                times.valid[after_new_year] = later.valid[after_new_year]
        return times

    def _require_one_year(self, times: Ints) -> None:
        steps = np.diff(times, prepend=times[0] if self._last is None else self._last)
        self._last = int(times[-1])
        if (steps < -_MOST_OF_A_YEAR).any():
            raise AmbiguousInput(
                f"The dates in {listed(self.reading.columns)} have no year, and seem to pass New Year. Set TIME_ORIGIN "
                "to the date of the first row; if that is before November, split the file at New Year."
            )

    def _numbers(self, column: Column) -> Times:
        name = self.reading.format or ""
        if is_native_time(column):
            return native_times(column)
        if not isinstance(column, Written) and pa.types.is_duration(column.type):
            counted, valid = epochs.scale_numbers(column.view(pa.int64()), 10 ** (9 - DIGITS_OF_UNIT[column.type.unit]))
        else:
            if isinstance(column, Written) and self.reading.decimal_mark:
                column = Written(numbers.ungrouped(column.text, self.reading.decimal_mark))
            counted, valid = epochs.scale_numbers(column, epochs.NUMERIC_FORMATS[name])
        zero = epochs.EXCEL_ZERO.get(name, self._origin if name.startswith("relative") else 0)
        valid = valid & (counted <= 2**63 - 1 - zero if zero > 0 else counted >= -(2**63) - zero)
        if name in epochs.EXCEL_ZERO:  # Excel shows milliseconds, and its serials fall a hair to either side
            counted = (counted + _MILLISECOND // 2) // _MILLISECOND * _MILLISECOND
            valid &= counted >= (61 * DAY if name == "excel_1900" else DAY)  # earlier serials are times of day
        if self.reading.guessed:
            valid &= (counted >= epochs.PLAUSIBLE.start) & (counted < epochs.PLAUSIBLE.stop)
        return Times(counted + zero, valid, np.full(len(valid), name in epochs.EXCEL_ZERO))

    def _localize(self, stamps: Stamps, local: Mask) -> None:
        rows = local & stamps.valid
        if self.reading.offset:
            stamps.nanoseconds = stamps.nanoseconds - rows * (self.reading.offset * 60 * SECOND)
        if not self._zone or not rows.any():
            return
        instants, repeats, exists = to_instants(stamps.nanoseconds[rows], self._zone)
        stamps.nanoseconds = stamps.nanoseconds.copy()
        stamps.nanoseconds[rows] = instants
        if repeats is not None:
            stamps.repeats = np.zeros(len(rows), np.int64)
            stamps.repeats[rows] = repeats
        if not exists.all():
            stamps.skipped = np.zeros(len(rows), np.bool_)
            stamps.skipped[rows] = ~exists
            stamps.valid = stamps.valid & ~stamps.skipped

    def _on_their_days(self, clock: Ints) -> Stamps:
        """Times of day start on the day of `TIME_ORIGIN`, and move to the next whenever they pass midnight."""
        steps = np.diff(clock, prepend=clock[0] if self._last is None else self._last)
        days = self._days_passed + np.cumsum(steps < -DAY // 2)
        days -= np.cumsum((steps > _MOST_OF_A_DAY) & (days > 0))  # a late row from just before midnight
        self._last, self._days_passed = int(clock[-1]), int(days[-1])
        stamps = Stamps((self._origin_wall // DAY + days) * DAY + clock, np.ones(len(clock), np.bool_))
        if not self._zone:
            stamps.nanoseconds += self._origin - self._origin_wall
        self._localize(stamps, stamps.valid)
        if not stamps.valid.all():
            raise AmbiguousInput(f"A time of day falls in an hour that {self._zone} skipped. Check TIME_ORIGIN.")
        return stamps


def _order_evidence(times: Times) -> Counter[str]:
    evidence = Counter({order: int(np.count_nonzero(~valid)) for order, (_, valid) in times.by_order.items()})
    for order, (nanoseconds, valid) in times.by_order.items():
        for other, (other_nanoseconds, other_valid) in times.by_order.items():
            if order < other:
                differ = (valid != other_valid) | (valid & (nanoseconds != other_nanoseconds))
                evidence[f"{order}/{other}"] = evidence[f"{other}/{order}"] = int(np.count_nonzero(differ))
    return evidence

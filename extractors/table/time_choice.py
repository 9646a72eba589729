"""Choosing the time column and its reading from the first rows of a table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise
from typing import Literal

import pyarrow as pa

from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput, listed, shown, suggestion
from extractors.table import arrays, epochs, numbers, time_names
from extractors.table.batch import CELL_SYNTAXES, Batch, Syntax, Table, Written
from extractors.table.datetimes import DAY, Form, parse_times, wall_clock
from extractors.table.options import TableOptions
from extractors.table.time_candidates import Names, candidates, spread_of, with_parts
from extractors.table.time_parts import Spread
from extractors.table.time_samples import Samples

_COLUMNS_THAT_SHOW_THE_MARK = 20
_ZONES_OF_ONE_PLACE = 2
_YEAR_2033, _YEAR_2074 = 1_990_000_000, 3_300_000_000


@dataclass(frozen=True)
class TimeReading:
    """Where a table's time comes from."""

    kind: Literal["dates", "clock", "number", "rate", "snapshot"]
    columns: tuple[str, ...] = ()
    format: str | None = None
    guessed: bool = False
    """The unit of an epoch was told from its size, so a value far from that size is a bad record."""
    decimal_mark: str | None = None
    """Where the table shows it, so that the other mark groups digits."""
    yearless: bool = False
    offset: int = 0
    """The minutes that local times are ahead of UTC, where the header says so and `TIMEZONE` is not set."""
    spread: Spread = Spread()  # noqa: RUF009

    def __str__(self) -> str:
        if not self.columns:
            return "SAMPLE_RATE" if self.kind == "rate" else "the time of arrival"
        return (
            f"{listed(self.columns)} as {self.format or ('times of day' if self.kind == 'clock' else 'date and time')}"
        )


def choose_time(table: Table, head: Sequence[Batch], options: TableOptions, cursor: str | None) -> TimeReading:
    samples = _Reader(head, options)
    wanted = options.timestamp_column or (None if options.sample_rate else table.time_column)
    if wanted == "@now":
        return TimeReading("snapshot")
    if wanted is None and options.sample_rate:
        if options.time_origin is None:
            raise AmbiguousInput("SAMPLE_RATE gives elapsed time. Set TIME_ORIGIN to the time of the first row.")
        return TimeReading("rate")
    has_rows = any(batch.rows for batch in head)
    if wanted is not None:
        names = (wanted,) if wanted in samples.names else tuple(name.strip() for name in wanted.split(","))
        for name in names:
            if name not in samples.names and has_rows:
                raise InvalidConfig(
                    f"TIMESTAMP_COLUMN names {shown(name)}, but the columns of {table.name} are "
                    f"{listed(samples.names)}.{suggestion(name, samples.names)}"
                )
        return samples.reading(names)
    is_live = table.live or all(batch.live for batch in head)
    found = _preferred(samples, candidates(samples, is_live), cursor)
    if len(found) == 1:
        return samples.reading(with_parts(samples, found[0]))
    if not has_rows or (not found and is_live):
        return TimeReading("snapshot")
    if found:
        raise AmbiguousInput(
            f"{listed(','.join(names) for names in found)} could each be the time of {table.name}. "
            "Set TIMESTAMP_COLUMN to one of them."
        )
    raise AmbiguousInput(
        f"No column of {table.name} looks like a time; it has {listed(samples.names)}. Set TIMESTAMP_COLUMN to the "
        "time column (with TIMESTAMP_FORMAT if it is spelled oddly) or to @now, or set SAMPLE_RATE and TIME_ORIGIN."
    )


def _preferred(samples: Samples, found: list[Names], cursor: str | None) -> list[Names]:
    if len(found) > 1:  # `ts_usec` is no rival to the `ts_sec` that it belongs to
        parts = set[str]()
        for names in found:
            with suppress(AmbiguousInput):
                parts.update(with_parts(samples, names)[len(names) :])
        found = [names for names in found if names[0] not in parts]
    plain = [[names for names in found if time_names.plainness(" ".join(names[:2])) == rank] for rank in (0, 1)]
    return next(filter(None, [*plain, [names for names in found if names == (cursor,)]]), found)


class _Reader(Samples):
    """How the chosen columns are to be read."""

    def __init__(self, head: Sequence[Batch], options: TableOptions) -> None:
        super().__init__(head, options.timestamp_format)
        self._options = options

    def reading(self, names: Names) -> TimeReading:
        if len(names) == 1 and not self._options.timestamp_format and self._holds_instants(names[0]):
            return TimeReading("dates", names)
        spread = spread_of(self, names)
        main = names[: len(names) - len(spread.parts)]
        if spread.calendar == 1:
            return replace(self._main_reading(main), columns=names, spread=spread)
        pattern = None
        if spread.calendar == 2:  # no common spelling has the day of the year
            clocks = (value for name in main[2:] for value in self.values(name, 1))
            pattern = "%Y-%j" + "".join(" %H:%M" if clock.count(":") == 1 else " %T.%f" for clock in clocks)
        return self._with_zone(TimeReading("dates", names, pattern, spread=spread))

    def _holds_instants(self, name: str) -> bool:
        columns = self.columns(name)
        return bool(columns) and all(not isinstance(c, Written) and getattr(c.type, "tz", None) for c in columns)

    def _main_reading(self, names: Names) -> TimeReading:
        options, name = self._options, names[0]
        given, values = options.timestamp_format, self.values(name)
        if given in epochs.NUMERIC_FORMATS:
            return self._with_origin(TimeReading("number", names, given, decimal_mark=self._decimal_mark(name)))
        form = self.form(name, by_name=True)
        if len(names) > 1 or form or given or not values:
            return self._text_reading(TimeReading("dates", names, given), form if len(names) == 1 else None, values)
        if self.is_native(name, pa.types.is_duration):
            return self._with_origin(TimeReading("number", names, "relative_nanoseconds"))
        numeric = self.numbers(name)
        if not numeric:
            raise MalformedInput(
                f"The time column {shown(name)} holds values such as {shown(values[0])}, which are in no known "
                "spelling. Set TIMESTAMP_FORMAT to their strftime pattern, or TIMESTAMP_COLUMN to another column."
            )
        reading = TimeReading("number", names, decimal_mark=self._decimal_mark(name))
        if (unit := self.epoch_unit(name)) and not options.time_origin:
            if unit == "seconds":
                _refuse_other_counts(name, values, min(numeric))
            return replace(reading, format=f"epoch_{unit}", guessed=True)
        steps = [later - earlier for earlier, later in pairwise(numeric) if later > earlier]
        like_seconds = any(value != value.to_integral_value() for value in numeric) or min(steps, default=0) <= 1
        elapsed_unit = time_names.stated_unit(name, self.unit(name))
        if like_seconds and not elapsed_unit and not self.unit(name):
            elapsed_unit = "seconds"
        if options.time_origin and (unit or not elapsed_unit):
            raise AmbiguousInput(
                f"Nothing says what unit the times in {shown(name)} count in, or from when. Set TIMESTAMP_FORMAT, "
                "for example to relative_seconds, relative_milliseconds or epoch_seconds."
            )
        return self._with_origin(replace(reading, format=f"relative_{elapsed_unit}"))

    def _decimal_mark(self, name: str) -> str | None:
        first = next(iter(self.columns(name)), None)
        if not isinstance(first, Written) or not self._is_cells(name):
            return None
        others = (value for other in self.own[:_COLUMNS_THAT_SHOW_THE_MARK] for value in self.values(other))
        mark = numbers.proven_mark(self.values(name)) or self._options.decimal_mark
        if mark or first.syntax is Syntax.COMMA_SEPARATED:
            return mark or ("." if "," not in "".join(self.values(name)) else numbers.proven_mark(others) or ".")
        return numbers.proven_mark(others)

    def _text_reading(self, reading: TimeReading, form: Form | None, values: list[str]) -> TimeReading:
        if parse_times(arrays.strings(values), self.pattern).local.any():
            reading = self._with_zone(reading, has_dates=form is None or form.has_year)
        if form is None or form.has_year:
            return reading
        reading = self._with_origin(
            replace(reading, yearless=True) if form.has_day else replace(reading, kind="clock"), elapsed=True
        )
        origin_of_day = wall_clock(self._options.time_origin or "") % DAY
        if reading.kind == "dates" or reading.format or not origin_of_day:
            return reading
        first = parse_times(arrays.strings(values[:1]), dated=False).nanoseconds[0]
        if first >= origin_of_day or values[0].count(":") < 2:
            raise AmbiguousInput(
                f"{shown(values[0])} may be a time of day or the time since TIME_ORIGIN. Set TIMESTAMP_FORMAT to "
                "%H:%M:%S.%f for the first, or to relative_seconds for the second."
            )
        return replace(reading, kind="number", format="relative_seconds")

    def _with_zone(self, reading: TimeReading, has_dates: bool = True) -> TimeReading:
        """Local times are not taken for UTC where the file speaks of another zone."""
        if self._options.timezone:
            return reading
        header = " ".join(f"{name} {self.unit(name)}" for name in reading.columns).strip()
        if has_dates and (offset := time_names.stated_offset(header)):
            return replace(reading, offset=offset)
        places = [f"The header {shown(header)}"] if time_names.names_a_zone(header) else []
        if not time_names.says_utc(header):
            places += [f"The line {shown(batch.zone)}" for batch in self.head if batch.zone]
            for name in filter(time_names.may_name_a_zone_column, self.following(reading.columns[-1])):
                zones = sorted(set(self.values(name))) if self._is_cells(name) else []
                if 0 < len(zones) <= _ZONES_OF_ONE_PLACE and all(map(time_names.is_zone, zones)):
                    places.append(f"The column {shown(name)}, with {shown(zones[0])},")
        if places:
            raise AmbiguousInput(f"{places[0]} names a time zone. Set TIMEZONE to its IANA name.")
        return reading

    def _is_cells(self, name: str) -> bool:
        return any(isinstance(column, Written) and column.syntax in CELL_SYNTAXES for column in self.columns(name)[:1])

    def _with_origin(self, reading: TimeReading, elapsed: bool = False) -> TimeReading:
        if (elapsed or str(reading.format).startswith("relative_")) and not self._options.time_origin:
            example = "".join(f", such as {shown(value)}" for value in self.values(reading.columns[0])[:1])
            raise AmbiguousInput(
                f"The values of {listed(reading.columns)}{example}, do not say when they were recorded. Set "
                "TIME_ORIGIN to the start of the recording or, if they count from an epoch, TIMESTAMP_FORMAT to one "
                "such as epoch_seconds or excel_1900."
            )
        return reading


def _refuse_other_counts(name: str, values: list[str], least: Decimal) -> None:
    """Stops at numbers that could be epoch seconds but, by their size or name, may well be something else."""
    if least < _YEAR_2033 and "gps" not in name.lower():
        return
    patterns = (p for p in ("%Y%m%d%H", "%y%m%d%H%M") if parse_times(arrays.strings(values), p).valid.all())
    if pattern := next(patterns, None):
        other = f"dates without separators. Set TIMESTAMP_FORMAT to epoch_seconds or {pattern}"
    elif "gps" in name.lower():
        other = (
            "GPS seconds. Set TIMESTAMP_FORMAT to epoch_seconds, or to relative_seconds with "
            "TIME_ORIGIN=1980-01-05T23:59:42Z, which allows for the 18 leap seconds up to 2017"
        )
    elif least >= _YEAR_2074:
        other = (
            "seconds since 1904, as LabVIEW counts. Set TIMESTAMP_FORMAT to epoch_seconds, or to relative_seconds "
            "with TIME_ORIGIN=1904-01-01T00:00:00Z"
        )
    else:
        return
    raise AmbiguousInput(f"The times in {shown(name)}, such as {shown(values[0])}, may be epoch seconds or {other}.")

"""Choosing the time column and its reading from the first rows of a table."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise
from typing import Literal

import pyarrow as pa

from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput, listed, shown, suggestion
from extractors.table import arrays, epochs, numbers, time_names
from extractors.table.batch import CELL_SYNTAXES, Batch, Column, Syntax, Table, Written
from extractors.table.datetimes import DAY, Form, form_of, parse_times, wall_clock
from extractors.table.numbers import MISSING_WORDS
from extractors.table.options import TableOptions
from extractors.table.text import as_text
from extractors.table.time_names import is_time_name
from extractors.table.time_parts import Spread
from extractors.table.units import split_unit

SAMPLED_VALUES = 50

_COLUMNS_THAT_SHOW_THE_MARK = 20
_CLOCK_ENDING = re.compile(r"(?i)[ap]\.?m\.?|[+-](?:0[0-9]|1[0-4]):?(?:00|30|45)")
_VERSION = re.compile(r"[0-9]\.[0-9]+\.[0-9]{2}|[0-9]+\.[0-9]\.[0-9]{2}")
_HUGE_EXPONENT = re.compile(r"[eE][+-]?[0-9]{4}")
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
    spread: Spread = Spread()  # noqa: RUF009

    def __str__(self) -> str:
        if not self.columns:
            return "SAMPLE_RATE" if self.kind == "rate" else "the time of arrival"
        return (
            f"{listed(self.columns)} as {self.format or ('times of day' if self.kind == 'clock' else 'date and time')}"
        )


def choose_time(table: Table, head: Sequence[Batch], options: TableOptions, cursor: str | None) -> TimeReading:
    samples = _Samples(head, options)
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
    candidates = samples.candidates()
    if len(candidates) > 1:
        plain = [
            [names for names in candidates if time_names.plainness(" ".join(names[:2])) == rank] for rank in (0, 1)
        ]
        candidates = next(filter(None, [*plain, [names for names in candidates if names == (cursor,)], candidates]))
    if len(candidates) == 1:
        return samples.reading(candidates[0])
    if not has_rows or (not candidates and (table.live or all(batch.live for batch in head))):
        return TimeReading("snapshot")
    if candidates:
        raise AmbiguousInput(
            f"{listed(','.join(names) for names in candidates)} could each be the time of {table.name}. "
            "Set TIMESTAMP_COLUMN to one of them."
        )
    raise AmbiguousInput(
        f"No column of {table.name} looks like a time; it has {listed(samples.names)}. Set TIMESTAMP_COLUMN to the "
        "time column (with TIMESTAMP_FORMAT if it is spelled oddly) or to @now, or set SAMPLE_RATE and TIME_ORIGIN."
    )


class _Samples:
    """The first values of each column."""

    def __init__(self, head: Sequence[Batch], options: TableOptions) -> None:
        self._head, self._options = head, options
        self._pattern = None if options.timestamp_format in epochs.NUMERIC_FORMATS else options.timestamp_format
        self._units: Mapping[str, str] = {name: unit for batch in head for name, unit in batch.units.items()}
        self._own = list(dict.fromkeys(name for batch in head for name in batch.columns))
        self.names = [*self._own, *dict.fromkeys(name for batch in head for name in batch.extras)]

    def candidates(self) -> list[tuple[str, ...]]:
        forms = {name: form for name in self._own if (form := self._form(name))}
        dates = [name for name, form in forms.items() if form.has_day and not form.has_clock]
        clocks = [name for name, form in forms.items() if not form.has_day]
        found: list[tuple[str, ...]] = [(name,) for name, form in forms.items() if form.has_day]
        if len(clocks) > 1:
            plain = [name for name in clocks if time_names.plainness(name) is not None]
            clocks = plain or [name for name in clocks if time_names.names_time_of_day(name)] or clocks
        if not dates and len(clocks) == 1:  # a workbook keeps a date as its midnight
            dates = [name for (name,) in found if all("00:00:00" in value for value in self._values(name))]
        pairs = [(date, clock) for date in dates for clock in clocks]
        joined = {date for date, clock in pairs if time_names.names_time_of_day(clock, date)}
        found = [(*names, *self._ending(names)) for names in found + pairs if len(names) > 1 or names[0] not in joined]
        used = {name for names in found for name in names}
        return found + [(name,) for name in self._own if name not in used and self._named_as_time(name)]

    def reading(self, names: tuple[str, ...]) -> TimeReading:
        options, name = self._options, names[0]
        given, values = options.timestamp_format, self._values(name)
        if given in epochs.NUMERIC_FORMATS:
            return self._with_origin(TimeReading("number", names, given, decimal_mark=self._decimal_mark(name)))
        form = self._form(name, by_name=True)
        if len(names) > 1 or form or given or not values:
            return self._text_reading(TimeReading("dates", names, given), form if len(names) == 1 else None, values)
        if _is_native(self._columns(name)[0], pa.types.is_duration):
            return self._with_origin(TimeReading("number", names, "relative_nanoseconds"))
        numeric = _numbers_among(values)
        if not numeric:
            raise MalformedInput(
                f"The time column {shown(name)} holds values such as {shown(values[0])}, which are in no known "
                "spelling. Set TIMESTAMP_FORMAT to their strftime pattern, or TIMESTAMP_COLUMN to another column."
            )
        reading = TimeReading("number", names, decimal_mark=self._decimal_mark(name))
        if (unit := self._epoch_unit(name)) and not options.time_origin:
            if unit == "seconds":
                _refuse_other_counts(name, values, min(numeric))
            return replace(reading, format=f"epoch_{unit}", guessed=True)
        steps = [later - earlier for earlier, later in pairwise(numeric) if later > earlier]
        like_seconds = any(value != value.to_integral_value() for value in numeric) or min(steps, default=0) <= 1
        elapsed_unit = time_names.stated_unit(name, self._unit(name))
        if like_seconds and not elapsed_unit and not self._unit(name):
            elapsed_unit = "seconds"
        if options.time_origin and (unit or not elapsed_unit):
            raise AmbiguousInput(
                f"Nothing says what unit the times in {shown(name)} count in, or from when. Set TIMESTAMP_FORMAT, "
                "for example to relative_seconds, relative_milliseconds or epoch_seconds."
            )
        return self._with_origin(replace(reading, format=f"relative_{elapsed_unit}"))

    def _ending(self, names: tuple[str, ...]) -> list[str]:
        """The next column, if it holds the AM and PM or the offset of these times."""
        following = self._own[self._own.index(names[-1]) + 1 :][:1]
        endings = [value for name in following for value in self._values(name)]
        if not endings or not all(map(_CLOCK_ENDING.fullmatch, endings)):
            return []
        return following if form_of(f"{self._values(names[-1])[0]} {endings[0]}") else []

    def _decimal_mark(self, name: str) -> str | None:
        first = next(iter(self._columns(name)), None)
        if not isinstance(first, Written) or first.syntax not in CELL_SYNTAXES:
            return None
        others = (value for other in self._own[:_COLUMNS_THAT_SHOW_THE_MARK] for value in self._values(other))
        mark = numbers.proven_mark(self._values(name)) or self._options.decimal_mark
        if mark or first.syntax is Syntax.COMMA_SEPARATED:
            return mark or ("." if "," not in "".join(self._values(name)) else numbers.proven_mark(others) or ".")
        return numbers.proven_mark(others)

    def _text_reading(self, reading: TimeReading, form: Form | None, values: list[str]) -> TimeReading:
        header = " ".join(f"{name} {self._unit(name)}" for name in reading.columns)
        zone = time_names.names_a_zone(header)
        if zone and not self._options.timezone and parse_times(arrays.strings(values), self._pattern).local.any():
            raise AmbiguousInput(
                f"The header {shown(header.strip())} names a time zone. Set TIMEZONE to its IANA name."
            )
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

    def _with_origin(self, reading: TimeReading, elapsed: bool = False) -> TimeReading:
        if (elapsed or str(reading.format).startswith("relative_")) and not self._options.time_origin:
            example = "".join(f", such as {shown(value)}" for value in self._values(reading.columns[0])[:1])
            raise AmbiguousInput(
                f"The values of {listed(reading.columns)}{example}, do not say when they were recorded. Set "
                "TIME_ORIGIN to the start of the recording or, if they count from an epoch, TIMESTAMP_FORMAT to one "
                "such as epoch_seconds or excel_1900."
            )
        return reading

    def _columns(self, name: str) -> list[Column]:
        found = (batch.columns.get(name, batch.extras.get(name)) for batch in self._head)
        return [column for column in found if column is not None]

    def _values(self, name: str, most: int = SAMPLED_VALUES) -> list[str]:
        values: list[str] = []
        for column in self._columns(name):
            array = column.text if isinstance(column, Written) else column
            first = (array.drop_null() if array.null_count else array)[: most - len(values)]
            values += [value.strip() for value in as_text(first).to_pylist() if value not in MISSING_WORDS]
            if len(values) >= most:
                break
        return values

    def _unit(self, name: str) -> str:
        return self._units.get(name) or split_unit(name)[1] or ""

    def _form(self, name: str, by_name: bool = False) -> Form | None:
        """What most of a column's values say, if they are dates or times."""
        named = by_name or is_time_name(name)
        if not named and all(epochs.is_number(value) for value in self._values(name, 2)):
            return None  # 20240514 is a date only under a name that says so
        values = self._values(name)
        if not named and all(map(_VERSION.fullmatch, values)):
            return None
        pattern = (
            None if any(_is_native(column, pa.types.is_temporal) for column in self._columns(name)) else self._pattern
        )
        numeric = any(map(epochs.is_number, values[:1]))
        if numeric and parse_times(arrays.strings(values), pattern, year=2000).valid.mean() < 0.9:
            return None
        forms = Counter(form_of(value, pattern) or form_of(value) for value in values)
        del forms[None]
        return forms.most_common(1)[0][0] if forms.total() > (0 if named else len(values) / 2) else None

    def _epoch_unit(self, name: str) -> str | None:
        numeric = _numbers_among(self._values(name))
        span = epochs.PLAUSIBLE
        units = Counter(
            unit for value in numeric for unit, scale in epochs.UNITS.items() if span.start <= value * scale < span.stop
        )
        return units.most_common(1)[0][0] if units else None

    def _named_as_time(self, name: str) -> bool:
        """Whether a column of something other than dates is, by its name, the time."""
        if time_names.plainness(name) is not None or (time_names.may_name_epoch(name) and self._epoch_unit(name)):
            return True
        if name == "__index_level_0__":  # as pandas saves an index that has no name
            return _is_native(self._columns(name)[0], pa.types.is_duration)
        return time_names.names_a_clock(name) and bool(self._values(name, 1))


def _numbers_among(values: list[str]) -> list[Decimal]:
    return [
        epochs.to_decimal(value) for value in values if epochs.is_number(value) and not _HUGE_EXPONENT.search(value)
    ]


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


def _is_native(column: Column, test: Callable[[pa.DataType], bool]) -> bool:
    return not isinstance(column, Written) and test(column.type)

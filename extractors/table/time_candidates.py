"""The columns, and groups of columns, that could be a table's time."""

import re
from itertools import pairwise

import numpy as np
import pyarrow as pa

from extractors.errors import AmbiguousInput, shown
from extractors.table import arrays, epochs, time_names
from extractors.table.datetimes import DAY, SECOND, form_of, parse_times
from extractors.table.text import as_text
from extractors.table.time_parts import MINUTE, PARTS, Part, Spread
from extractors.table.time_samples import Samples

Names = tuple[str, ...]

_CLOCK_ENDING = re.compile(r"(?i)[ap]\.?m\.?|[+-](?:0[0-9]|1[0-4]):?(?:00|30|45)")
_PACKED_CLOCKS = {4: "hhmm", 6: "hhmmss"}
_ROWS_COMPARED = 500
_STEPS_THAT_SHOW_A_CLOCK = 8


def candidates(samples: Samples, may_be_snapshot: bool) -> list[Names]:
    """Each without the parts that `with_parts` adds."""
    forms = {name: form for name in samples.own if (form := samples.form(name))}
    dates: list[Names] = [(name,) for name, form in forms.items() if form.has_day and not form.has_clock]
    clocks = [name for name, form in forms.items() if not form.has_day]
    found: list[Names] = [(name,) for name, form in forms.items() if form.has_day]
    if not found and not may_be_snapshot and not samples.pattern:
        found = dates = _calendars(samples)
    if len(clocks) > 1:
        plain = [name for name in clocks if time_names.plainness(name) is not None]
        clocks = plain or [name for name in clocks if time_names.names_time_of_day(name)] or clocks
    if not dates and len(clocks) == 1:  # a workbook keeps a date as its midnight
        dates = [(name,) for (name,) in found if all("00:00:00" in value for value in samples.values(name))]
    pairs = [(*date, clock) for date in dates for clock in clocks]
    joined = {names[:-1] for names in pairs if time_names.names_time_of_day(names[-1], names[0])}
    found = [(*names, *_ending(samples, names)) for names in found + pairs if names not in joined]
    used = {name for names in found for name in names}
    return found + [(name,) for name in samples.own if name not in used and _named_as_time(samples, name)]


def with_parts(samples: Samples, time: Names) -> Names:
    """The time's columns, and those that hold its hour, minute, second or fraction."""
    names, span = time, None
    hours = [name for name in samples.own if time_names.part_named(name, time[0]) in ("hour", "hhmm", "hhmmss")]
    while True:
        for name in [*samples.following(names[-1]), *(hours if span is None else ())]:
            part = None if name in names else _part(samples, name, time[0])
            if part and span in (None, part.span) and _belongs(samples, names, name, part, is_first=span is None):
                names, span = (*names, name), part.unit
                break
        else:
            return names


def spread_of(samples: Samples, names: Names) -> Spread:
    spelled = " ".join(value for name in names for value in samples.values(name, 1))
    if len(names) == 1 or (samples.pattern and form_of(spelled, samples.pattern)):
        return Spread()
    calendar = next((count for count in (2, 3) if _is_calendar(samples, names[:count])), 1)
    parts: list[Part] = []
    for name in reversed(names[calendar:]):
        if not (part := _part(samples, name, names[0])):
            break
        parts.insert(0, part)
    return Spread(calendar, tuple(parts))


def _calendars(samples: Samples) -> list[Names]:
    own = samples.own
    years = [index for index, name in enumerate(own) if time_names.is_year_name(name)]
    groups = {tuple(own[start : start + count]) for at in years for start in (at, max(at - 2, 0)) for count in (2, 3)}
    ordered = (tuple(sorted(group, key=time_names.calendar_rank)) for group in sorted(groups))
    return [names for names in ordered if _is_calendar(samples, names)]


def _is_calendar(samples: Samples, names: Names) -> bool:
    years = samples.values(names[0])
    return time_names.spell_a_date(names) and any(len(year) == 4 and year.isdigit() for year in years)


def _ending(samples: Samples, names: Names) -> list[str]:
    """The next column, if it holds the AM and PM or the offset of these times."""
    following = samples.following(names[-1])
    endings = [value for name in following for value in samples.values(name)]
    if not endings or not all(map(_CLOCK_ENDING.fullmatch, endings)):
        return []
    if all(re.fullmatch("[+-]1...", value) for value in endings) and not time_names.may_name_a_zone_column(*following):
        return []  # such as a change of -1200
    return following if form_of(f"{samples.values(names[-1])[0]} {endings[0]}") else []


def _named_as_time(samples: Samples, name: str) -> bool:
    """Whether a column of something other than dates is, by its name, the time."""
    if time_names.plainness(name) is not None:
        return True
    has_fraction = any(time_names.split_seconds(name, other) for other in samples.following(name))
    if (time_names.may_name_epoch(name) or has_fraction) and samples.epoch_unit(name):
        return True
    if name == "__index_level_0__":  # as pandas saves an index that has no name
        return samples.is_native(name, pa.types.is_duration)
    return time_names.names_a_clock(name) and bool(samples.values(name, 1))


def _part(samples: Samples, name: str, time: str) -> Part | None:
    """What a column adds to the time if it is a part of it, going by its name and its spelling."""
    kind = time_names.part_named(name, time)
    values = samples.values(name) if kind or time_names.plainness(name) is not None else []
    if not values or not any(map(epochs.is_number, values)):
        return None
    if kind in (None, "hour") and all(map(str.isdecimal, values)):
        widths = set(map(len, values))
        if len(widths) == 1 and any(value[0] == "0" for value in values):
            kind = _PACKED_CLOCKS.get(len(values[0]), kind)
        elif kind and max(widths) > 2 and all(value.endswith(("00", "30")) or value == "0" for value in values):
            kind = "hhmm"
    return PARTS[kind] if kind else None


def _belongs(samples: Samples, time: Names, name: str, part: Part, is_first: bool) -> bool:
    """`ms` may be a latency, `hr` a pulse and `min` a minimum, so under such names the rows must show a clock."""
    times, counted, valid = _first_rows(samples, time, name, part)
    if not len(times) or (is_first and not _lacks(samples, time, times, part, all_zero=not counted.any())):
        return False
    is_plain = part.packed or time_names.is_plain_part(name, time[0], samples.own)
    is_in_series = not is_first or (len(time) > 1 and _is_calendar(samples, time))
    if part.unit > SECOND:
        valid &= (counted % part.unit == 0) | part.packed  # 7.5 hours are an amount
    verdict: bool | None
    if valid.mean() <= 0.8:
        verdict = None if is_plain and part.span == DAY and len(set(times)) < len(times) else False
    elif is_plain or time_names.split_seconds(time[-1], name):
        hours = [other for other in samples.own if time_names.part_named(other, time[0]) == "hour"]
        has_rival = part.span == DAY and sum(time_names.is_plain_part(other, time[0], ()) for other in hours) > 1
        is_padded = any(re.fullmatch("0[0-9]", value) for value in samples.values(name))
        may_be_amount = part == PARTS["hour"] and not is_in_series and not is_padded
        may_be_amount = may_be_amount and time_names.may_count_hours(name, time[0], samples.own)
        verdict = None if has_rival or (may_be_amount and not _passes_the_day(times, counted)) else True
    elif not valid.all() or time_names.is_measured(name, samples.own):
        verdict = False
    else:
        verdict = _runs_as_a_clock(times, counted, part.span, is_in_series)
    if verdict is None:
        raise AmbiguousInput(
            f"{shown(name)} may be a value of its own, or the rest of the time in {shown(','.join(time))}. Set "
            f"TIMESTAMP_COLUMN to {shown(','.join((*time, name)))} to join them (with TIMESTAMP_FORMAT if it is "
            f"spelled oddly), and else to {shown(','.join(time))}."
        )
    return verdict


def _passes_the_day(times: list[str], counted: arrays.Ints) -> bool:
    """Hours worked or flown come in any order, and are few. A clock's go one way within a date, evenly or past noon."""
    moves = _moves(times, counted)
    if not len(moves) or max((moves > 0).mean(), (moves < 0).mean()) < 0.8:
        return False
    is_even = np.unique_counts(moves).counts.max() >= 0.8 * len(moves) and len(np.unique(counted)) > 3
    return bool(is_even or counted.max() > DAY // 2)


def _moves(times: list[str], counted: arrays.Ints) -> arrays.Ints:
    """The steps of a part between rows of the same time."""
    tied, steps = np.array([earlier == later for earlier, later in pairwise(times)], np.bool_), np.diff(counted)
    return steps.compress(tied & (steps != 0))


def _runs_as_a_clock(times: list[str], counted: arrays.Ints, span: int, is_in_series: bool) -> bool | None:
    """Only even steps prove it. None where it might, since latencies listed by percentile rise within a second too."""
    moves, steps = _moves(times, counted), np.diff(counted)
    sizes = set((steps % span).tolist()) - {0}
    if is_in_series:
        return (len(sizes) == 1 and int(np.count_nonzero(steps)) >= _STEPS_THAT_SHOW_A_CLOCK) or None
    if not len(moves) or moves.min() < 0 < moves.max():
        return False
    if len(sizes) == 1 and len(moves) > 1:
        return len(moves) >= _STEPS_THAT_SHOW_A_CLOCK or None
    if 3 * len(moves) < len(steps):
        return False  # as a measurement's rare ties would fall by chance
    is_one_long_run = len(moves) >= max(_STEPS_THAT_SHOW_A_CLOCK, 0.9 * len(steps))
    return None if is_one_long_run or 2 * int(counted.max()) >= span else False


def _first_rows(samples: Samples, time: Names, name: str, part: Part) -> tuple[list[str], arrays.Ints, arrays.Mask]:
    """Row by row: the time as written, what the part would add, and whether that is in its range."""
    spread, times, parts = spread_of(samples, time), list[str | None](), list[str | None]()
    for batch in samples.head:
        if (wanted := _ROWS_COMPARED - len(times)) and name in batch.columns:
            first = batch.filter(np.arange(batch.rows) < wanted)
            times += spread.as_written(time, first).to_pylist()
            parts += as_text(first.columns[name]).to_pylist()
    present = [(found.strip(), value) for found, value in zip(times, parts, strict=True) if found]
    return [found for found, _ in present], *part.read(arrays.strings([value for _, value in present]))


def _lacks(samples: Samples, time: Names, times: list[str], part: Part, all_zero: bool) -> bool:
    """Whether the times are too coarse to hold this part already."""
    if spread_of(samples, time).calendar == len(time) > 1:
        return part.span == DAY
    form = form_of(times[0], samples.pattern) or form_of(times[0])
    if not form:
        return part.span == SECOND and samples.epoch_unit(time[0]) == "seconds" and all(map(str.isdecimal, times))
    if not form.has_clock:
        return part.span == DAY
    parsed = parse_times(arrays.strings(times), samples.pattern if form_of(times[0], samples.pattern) else None, 2000)
    nanoseconds = next((found for found, _ in parsed.by_order.values()), parsed.nanoseconds)
    is_finer = part.span <= MINUTE or form.has_day
    return is_finer and not all_zero and not (nanoseconds % part.span).any()

"""What a column's name says about time."""

import functools
import re
from collections.abc import Sequence

from extractors.table.units import split_unit

_PLAIN_NAMES = [("timestamp",), ("time", "datetime")]
_TIME_WORDS = {"timestamp", "time", "datetime", "date", "ts", "epoch", "utc", "unix", "unixtime", "elapsed", "zeit"}
_CLOCK_NAMES = {"uhrzeit", "heure", "hora", "ora", "tijd", "tid", "temps", "tiempo"}
_TIME_NAMES = {"t", "seconds", "secs", "millis", "micros", "created", "updated", "datum", "zeitstempel", "fecha"}
_TIME_NAMES |= _CLOCK_NAMES
_CLOCK_WORDS = {"clock", "hour", "hh", "hms", "tod", "gmt"}
_SPAN_WORDS = {"duration", "dauer", "elapsed", "lap", "run", "total", "cycle", "response", "wait", "remaining"}
_AXIS_NAMES = (["x", "value"], ["x", "axis"])  # as LabVIEW and oscilloscopes write
_QUALIFIERS = {"since", "start", "relative", "rel", "local", "gmt", "utc"}
_UNIT_WORDS = {
    "seconds": "s sec secs second seconds",
    "milliseconds": "ms msec msecs millis millisecond milliseconds",
    "microseconds": "us µs μs usec usecs micros microsecond microseconds",
    "nanoseconds": "ns nsec nanos nanosecond nanoseconds",
    "minutes": "min mins minute minutes",
    "hours": "h hr hrs hour hours",
    "days": "days",
}
_UNIT_OF_WORD = {word: unit for unit, words in _UNIT_WORDS.items() for word in words.split()}
# Before the bar, names that can only be that part of a time; after it, those that may be a measurement.
_PART_WORDS = {
    "hour": "hour stunde heure hora | hh hr h he",
    "hhmm": "hhmm hrmn hourminute |",
    "hhmmss": "hhmmss |",
    "minute": "| minute minutes min mins mn mi mm",
    "second": "| second seconds sec secs ss s",
    "millisecond": "millisecond millitm | milliseconds millisec millis msec msecs ms",
    "microsecond": "microsecond | microseconds microsec micros usec usecs us µs μs",
    "nanosecond": "nanosecond | nanoseconds nanosec nanos nsec nsecs ns",
}
_PART_OF_WORD = {word: part for part, words in _PART_WORDS.items() for word in words.replace("|", "").split()}
_PLAIN_PARTS = {word for words in _PART_WORDS.values() for word in words.partition("|")[0].split()}
_PARTS_IN_A_ROW = re.compile(
    r"\b(?:hh (?:mm|mi|mn)|hr (?:min|mn)|(?:hour|hr) minute|hour min(?= sec))(?: (?:second|sec|ss))?\b"
)
_FRACTIONS = {"millisecond", "microsecond", "nanosecond"}
_PART_QUALIFIERS = {"ending", "beginning", "of", "day", "local", "utc", "gmt"}
_YEARS = {"year", "yr", "yyyy", "yy", "jahr", "année", "año"}
_MONTHS = {"month", "mo", "mon", "mm", "monat", "mois", "mes"}
_DAYS = {"day", "dd", "dy", "dayofmonth", "tag", "jour", "día", "dia"}
_DAYS_OF_YEAR = {"doy", "dayofyear", "yday", "jday", "julianday"}
_OFFSET = re.compile(r"(?<!/)(?:GMT|UTC) ?([+-]) ?(0?[0-9]|1[0-4])(?::?(00|30|45))?[)\]]?$")
_NAMED_ZONE = re.compile(
    r"(?:GMT|UTC) ?[+-] ?0?[1-9]|(?<![A-Za-z])(?:[ECMP][SD]T|[CEWM]ES?[TZ]|BST|IST|JST|KST|AE[SD]T)(?![A-Za-z])"
    r"|(?:Africa|America|Asia|Australia|Europe|Pacific|US)/[A-Z]"
    r"|(?<!Greenwich) (?:Standard|Daylight|Summer) Time"
)


def is_time_name(name: str) -> bool:
    words = _words(name)
    return bool(_TIME_WORDS.intersection(words)) or (bool(words) and words[0] in _TIME_NAMES and len(_core(name)) <= 1)


def may_name_epoch(name: str) -> bool:
    return is_time_name(name) or _words(name)[-1:] == ["at"]


def names_a_clock(name: str) -> bool:
    """`response_time` is a measurement, while `elapsed_ms` and `t` are clocks; `T` is a temperature."""
    core = _core(name)
    if not is_time_name(name):
        return core in _AXIS_NAMES
    is_temperature = name == "T" or name.startswith(("T ", "T[", "T("))
    return set(core) <= _TIME_WORDS | _TIME_NAMES and not is_temperature and core not in (["created"], ["updated"])


def plainness(name: str) -> int | None:
    """0 for `timestamp`, 1 for `time` and `datetime`, and None for any other name."""
    core = "".join(_core(name))
    return next((rank for rank, names in enumerate(_PLAIN_NAMES) if core in names), None)


def names_time_of_day(name: str, date: str = "date") -> bool:
    """Whether clock times under this name belong to the dates under `date`, as a `duration` or `sunrise` does not."""
    words = set(_words(name))
    if words & _SPAN_WORDS:
        return False
    return bool(words & (_TIME_WORDS | _TIME_NAMES | _CLOCK_WORDS)) or not is_time_name(date)


def is_time_unit(unit: str) -> bool:
    return unit.strip("[]()") in _UNIT_OF_WORD


def stated_unit(name: str, unit: str) -> str | None:
    """What elapsed time counts in, such as `milliseconds`, by its column's unit or name."""
    if unit in ("d", "day"):  # in a name, these are as likely something else
        return "days"
    return next(filter(None, map(_UNIT_OF_WORD.get, [unit.lower(), *reversed(_words(name))])), None)


def part_named(name: str, time: str) -> str | None:
    """`hour` for `Hour ending`, or for `order_hour` beside the time `order_date`."""
    return _PART_OF_WORD.get(_part_word(name, time))


def is_plain_part(name: str, time: str, names: Sequence[str]) -> bool:
    """By itself, or because its neighbours among `names` spell a clock with it, as in `hh,mm` or `hr,min,sec`."""
    return _part_word(name, time) in _PLAIN_PARTS.union(_clock_words(time, names))


def may_count_hours(name: str, time: str, names: Sequence[str]) -> bool:
    """A bare `Hour` may be hours worked, unlike `Hour ending` or one that a `Minute` follows."""
    return _PART_QUALIFIERS.isdisjoint(_words(name)) and _part_word(name, time) not in _clock_words(time, names)


def _clock_words(time: str, names: Sequence[str]) -> list[str]:
    clock = _PARTS_IN_A_ROW.search(" ".join(_part_word(other, time) for other in names))
    return clock[0].split() if clock else []


def is_measured(name: str, others: Sequence[str]) -> bool:
    """Unless it spells a clock with its neighbours: rain in `mm`, or `min` beside `max`."""
    return _words(name) == ["mm"] or (_words(name) == ["min"] and ["max"] in map(_words, others))


def split_seconds(whole: str, fraction: str) -> bool:
    """As `stamp.sec` and `stamp.nanosec` do."""
    words, others = _words(whole), _words(fraction)
    units = [_PART_OF_WORD.get(word) for word in words[-1:] + others[-1:]]
    return words[:-1] == others[:-1] and len(units) == 2 and units[0] == "second" and units[-1] in _FRACTIONS


def is_year_name(name: str) -> bool:
    return calendar_rank(name) == 0


def calendar_rank(name: str) -> int:
    """0 for a year, 1 for a month, 2 for a day, 3 for a day of the year, and else 4."""
    word = "".join(_words(name))
    return next((rank for rank, words in enumerate((_YEARS, _MONTHS, _DAYS, _DAYS_OF_YEAR)) if word in words), 4)


def spell_a_date(names: Sequence[str]) -> bool:
    return list(map(calendar_rank, names)) in ([0, 1, 2], [0, 3])


def names_a_zone(header: str) -> bool:
    return _NAMED_ZONE.search(header) is not None


def stated_offset(header: str) -> int | None:
    """The minutes ahead of UTC that a header such as `Date Time, GMT-04:00` gives. A place after them has summers."""
    found = _OFFSET.search(header)
    return int(f"{found[1]}1") * (int(found[2]) * 60 + int(found[3] or 0)) if found else None


def says_utc(header: str) -> bool:
    return re.search(r"(?i)(?<![a-z])(?:utc|gmt|zulu)(?![a-z])", header) is not None


def may_name_a_zone_column(name: str) -> bool:
    return re.search(r"(?i)zone|tz|offset|utc|gmt|^column_[0-9]+$", name) is not None


def is_zone(cell: str) -> bool:
    return _NAMED_ZONE.match(cell) is not None and " " not in cell


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", split_unit(name)[0]).lower())


def _part_word(name: str, time: str) -> str:
    words, stem = _words(name), _words(time)
    shared = len(words) > 1 and words[:-1] in (stem, stem[:-1])
    return "".join(word for word in (words[-1:] if shared else words) if word not in _PART_QUALIFIERS)


def _core(name: str) -> list[str]:
    """The words of a name, less those that only say how its time is counted."""
    words = _words(re.sub(r"(?i)time[ _-]?stamp", " timestamp ", name))
    return [word for word in words if word not in _UNIT_OF_WORD and word not in _QUALIFIERS]

"""What a column's name says about time."""

import re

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
_NAMED_ZONE = re.compile(
    r"(?:GMT|UTC) ?[+-] ?0?[1-9]|(?<![A-Za-z])(?:[ECMP][SD]T|[CEWM]ES?[TZ]|BST|IST|JST|KST|AE[SD]T)(?![A-Za-z])"
    r"|(?:Africa|America|Asia|Australia|Europe|Pacific|US)/[A-Z]"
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


def names_a_zone(header: str) -> bool:
    return _NAMED_ZONE.search(header) is not None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", split_unit(name)[0]).lower())


def _core(name: str) -> list[str]:
    """The words of a name, less those that only say how its time is counted."""
    words = _words(re.sub(r"(?i)time[ _-]?stamp", " timestamp ", name))
    return [word for word in words if word not in _UNIT_OF_WORD and word not in _QUALIFIERS]

"""Dates and times written as text, read to the nanosecond."""

import functools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints, Mask
from extractors.table.shapes import LONGEST_TIME, by_shape, number_at, shape_of

SECOND = 10**9
DAY = 86_400 * SECOND
FIRST_YEAR, LAST_YEAR = 1678, 2261  # what int64 nanoseconds can hold

ORDERS = ("dmy", "mdy", "ymd")
"""The ways to read a date such as 03/04/05."""

_MONTH_NAMES = (
    "january januar janvier enero gennaio janeiro januari jänner",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mars marzo março maart mrz mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus augusti",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_WORD = r"[^\x00-@\[-`{-\x7f]"  # a letter, or a byte of one outside ASCII
_MONTH = rf"(?P<b>{_WORD}{{3,12}})\.?"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_ZONE = r"(?P<z>[Zz]|(?:UTC|GMT)?(?P<zs>[+-])(?P<zh>00?)(?::?(?P<zm>00))?(?::(?P<zx>00))?|UTC|GMT)"
_HALF_DAY = r"(?P<p>[AaPp])\.? ?[Mm]\.?"
_FRACTION = r"(?P<f>0{1,18})"
_GAP = "(?: |\xe2\x80\xaf|\xc2\xa0)?"  # spreadsheets put a no-break space before AM
_BEFORE_FRACTION = r"(?:[.,]|:(?=000(?!0)))"  # some loggers put a colon before the milliseconds
_CLOCK = rf"(?P<H>00?):(?P<M>00)(?::(?P<S>00)(?:{_BEFORE_FRACTION}{_FRACTION})?)?(?:{_GAP}{_HALF_DAY})?"
_TIME = rf"(?:(?:[Tt_:]|,? +(?:at |- )?){_CLOCK}(?: ?{_ZONE}(?: UTC|\[[\w/+-]+\]| \([\w ]+\))?)?)?"
_DAY = r"(?P<d>00?)(?:st|nd|rd|th|\.)?"
_YEAR_SIGN, _MONTH_SIGN, _DAY_SIGN = map(shape_of, "年月日")
_ISO = [
    re.compile(rf"(?P<Y>0000)-(?P<m>00)-(?P<d>00){_TIME}"),
    re.compile(rf"(?P<Y>0000)(?P<m>00)(?P<d>00)(?:[T_ -]?(?P<H>00)(?P<M>00)(?P<S>00)(?:[.,]{_FRACTION})?{_ZONE}?)?"),
]
_COMMON = [
    *_ISO,
    *map(
        re.compile,
        [
            rf"(?P<Y>0000)(?P<sep>[-/.:])(?P<m>00?)(?P=sep)(?P<d>00?){_TIME}",
            r"(?P<Y>0000)-(?P<m>00)-(?P<d>00)[T_ ](?P<H>00)[-.](?P<M>00)[-.](?P<S>00)(?:\.(?P<f>0{1,9}))?",
            rf"{_WEEKDAY}(?P<first>00?)(?P<sep>[-/.])(?P<second>00?)(?P=sep)(?P<third>0000|00){_TIME}",
            rf"(?P<Y>0000){_YEAR_SIGN}(?P<m>00?){_MONTH_SIGN}(?P<d>00?){_DAY_SIGN}{_TIME}",
            rf"{_DAY}-{_MONTH}-(?:(?P<Y>0000)|(?P<y>00)) (?P<H>00)\.(?P<M>00)\.(?P<S>00)(?:\.{_FRACTION})? {_HALF_DAY}",
            rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH}[-/ ,]? ?(?:(?P<Y>0000)|(?P<y>00)){_TIME}",
            rf"{_WEEKDAY}{_MONTH}[-/ ]+{_DAY}(?:,? |[-/])(?P<Y>0000){_TIME}",
            rf"{_WEEKDAY}{_MONTH} +{_DAY} {_CLOCK}(?: {_ZONE})? (?P<Y>0000)",
            rf"(?P<Y>0000)[-/ ]{_MONTH}[-/ ]{_DAY}{_TIME}",
            rf"{_CLOCK}(?: ?{_ZONE})?",
        ],
    ),
]
_DIRECTIVES = {
    **{letter: f"(?P<{letter}>00?)" for letter in "mdHMS"},
    **dict.fromkeys("bBh", _MONTH),
    **dict.fromkeys("aA", f"{_WORD}+"),
    **dict.fromkeys("zZ", _ZONE),
    "Y": "(?P<Y>0000)",
    "y": "(?P<y>00)",
    "e": " ?(?P<d>00?)",
    "I": "(?P<H>00?)",
    "j": "(?P<j>0{1,3})",
    "f": _FRACTION,
    "p": _HALF_DAY,
    "%": "%",
}


@dataclass
class Times:
    """A column of parsed times."""

    nanoseconds: Ints
    valid: Mask
    local: Mask
    """Written with no offset, so that `nanoseconds` is the wall clock's reading."""
    by_order: dict[str, tuple[Ints, Mask]] = field(default_factory=dict)
    """`nanoseconds` and `valid` for each order of day, month and year, where the order matters."""


class Form(NamedTuple):
    """What one value says."""

    has_year: bool
    has_day: bool
    has_clock: bool


def form_of(value: str, time_format: str | None = None) -> Form | None:
    """None where the value is not shaped like a date or time."""
    return form_of_shape(shape_of(value[:LONGEST_TIME]), time_format)


@functools.lru_cache(maxsize=4096)
def form_of_shape(shape: str, time_format: str | None) -> Form | None:
    found = _match(shape, time_format) if len(shape) < LONGEST_TIME else None
    if found is None:
        return None
    fields = {name for name, text in found.groupdict().items() if text}
    return Form(bool(fields & {"Y", "y", "third"}), bool(fields & {"d", "j", "first", "m", "b"}), "H" in fields)


def parse_times(text: pa.Array, time_format: str | None = None, year: int | None = None, dated: bool = True) -> Times:
    """`year` completes dates that have none. Values with a date are valid if `dated`, and bare clock times if not."""
    if dated and time_format in (None, "iso_8601") and (quick := _uniform_iso(text)):
        return quick
    size = len(text)
    times = Times(np.zeros(size, np.int64), np.zeros(size, np.bool_), np.ones(size, np.bool_))
    unordered = []
    for shape, rows, digits in by_shape(text):
        found = _match(shape, time_format)
        if found is None:
            continue
        fields = _Fields(found, digits)
        clock, clock_valid = fields.clock()
        times.local[rows] = not fields.has("z")
        if fields.has("first"):
            unordered += [(order, rows, clock, clock_valid, *fields.date_in_order(order)) for order in ORDERS if dated]
        elif (date := fields.date(year)) is None:
            times.nanoseconds[rows], times.valid[rows] = clock, clock_valid & (not dated)
        elif dated:
            times.nanoseconds[rows], times.valid[rows] = date[0] * DAY + clock, clock_valid & date[1]
    for order, rows, clock, clock_valid, days, date_valid in unordered:
        if order not in times.by_order:
            times.by_order[order] = times.nanoseconds.copy(), times.valid.copy()
        nanoseconds, valid = times.by_order[order]
        nanoseconds[rows], valid[rows] = days * DAY + clock, clock_valid & date_valid
    return times


def parse_instant(text: str) -> tuple[int, bool] | None:
    """One ISO 8601 time as nanoseconds, and whether it is a local time."""
    times = parse_times(arrays.strings([text.strip()]), "iso_8601")
    return (int(times.nanoseconds[0]), bool(times.local[0])) if times.valid[0] else None


def wall_clock(text: str) -> int:
    """What the clock showed at an ISO 8601 time, whatever its offset, as nanoseconds."""
    found = _match(shape_of(text.strip()), "iso_8601")
    return (parse_instant(text.strip()[: found.start("z")] if found and found["z"] else text) or (0,))[0]


def format_instant(nanoseconds: int, local: bool = False) -> str:
    text = str(np.datetime64(nanoseconds, "ns")).rstrip("0").rstrip(".")
    return text if local else text + "Z"


@functools.cache
def compile_pattern(pattern: str) -> re.Pattern[str]:
    """A strftime pattern as a regular expression over shapes."""
    expanded = pattern.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S").replace("%R", "%H:%M").replace("%-", "%")
    if "%I" in expanded and "%p" not in expanded:
        raise ValueError("%I needs %p, or morning and afternoon cannot be told apart")
    parts = []
    for token in re.findall(r"[.,]%f|%.?|\s+|.", expanded, re.DOTALL):
        if token.endswith("%f") and len(token) == 3:
            parts.append(f"(?:{re.escape(token[0])}{_FRACTION})?")  # many writers leave out a fraction of zero
        elif token[0] != "%":
            parts.append(" +" if token.isspace() else re.escape(shape_of(token)))
        elif token[1:] in _DIRECTIVES:
            parts.append(_DIRECTIVES[token[1]])
        else:
            raise ValueError(f"{token} is not one of %{', %'.join(sorted(_DIRECTIVES.keys() - {'%'}))}")
    try:
        return re.compile("".join(parts))
    except re.error:
        raise ValueError("the pattern names a field twice") from None


def patterns_of(value: str) -> list[str]:
    """The strftime patterns that read a date such as `03.04.2024 10:00,5` day first and month first."""
    found = _match(shape_of(value), None)
    if not found or "first" not in found.re.groupindex:
        return []
    fields = {"first": "{0}", "second": "{1}", "third": "%Y" if len(found["third"]) == 4 else "%y"}
    fields |= {"H": "%I" if found["p"] else "%H", "M": "%M", "S": "%S", "f": "%f", "z": "%z"}
    pattern = value.encode()
    for name in sorted((name for name in fields if found[name]), key=found.start, reverse=True):
        pattern = pattern[: found.start(name)] + fields[name].encode() + pattern[found.end(name) :]
    spelled = re.sub(r"^[A-Za-z]+", "%a", re.sub(r"(?<!%)[AaPp]\.? ?[Mm]\.?", "%p", pattern.decode()))
    return [spelled.replace("{0}", one).replace("{1}", other) for one, other in (("%d", "%m"), ("%m", "%d"))]


def _uniform_iso(text: pa.Array) -> Times | None:
    """The usual case, which Arrow reads faster than anything else."""
    first = text[0].as_py() if len(text) else None
    found = first and _ISO[0].fullmatch(shape_of(first))
    if not found:
        return None
    try:
        stamps = text.cast(pa.timestamp("ns", "UTC" if found["z"] else None))
    except pa.ArrowInvalid:
        return None
    return Times(arrays.to_numpy(stamps), arrays.validity(stamps), np.full(len(text), not found["z"]))


@functools.lru_cache(maxsize=4096)
def _match(shape: str, time_format: str | None) -> re.Match[str] | None:
    patterns = _COMMON if time_format is None else _ISO if time_format == "iso_8601" else [compile_pattern(time_format)]
    for pattern in patterns:
        found = pattern.fullmatch(shape)
        if found and (not found.groupdict().get("b") or _month_number(found["b"])):
            return found
    return None


@functools.lru_cache(maxsize=4096)
def _month_number(name: str) -> int | None:
    prefix = name.encode("latin-1").decode(errors="replace").lower()
    months = [n for n, names in enumerate(_MONTH_NAMES, 1) if any(word.startswith(prefix) for word in names.split())]
    return months[0] if len(months) == 1 else None


@functools.cache
def _month_starts() -> Ints:
    months = np.arange(f"{FIRST_YEAR}-01", f"{LAST_YEAR + 1}-02", dtype="datetime64[M]")
    return months.astype("datetime64[D]").astype(np.int64)


def _days(year: Ints | int, month: Ints | int, day: Ints | int, months_spanned: int = 1) -> tuple[Ints, Mask]:
    """Days since the epoch, and which dates exist."""
    starts = _month_starts()
    index = (year - FIRST_YEAR) * 12 + month - 1
    days = starts.take(index, mode="clip") + day - 1
    in_range = np.asarray((year >= FIRST_YEAR) & (month >= 1) & (month <= 12) & (day >= 1))
    return days, in_range & (days < starts.take(index + months_spanned, mode="clip"))


class _Fields:
    """The fields of all rows of one shape."""

    def __init__(self, found: re.Match[str], digits: Bytes) -> None:
        self._found, self._digits = found, digits
        self._texts = {name: text for name, text in found.groupdict().items() if text}
        self._numbers: dict[str, Ints] = {}

    def has(self, name: str) -> bool:
        return name in self._texts

    def __getitem__(self, name: str) -> Ints:
        if name not in self._numbers:
            self._numbers[name] = number_at(self._digits, *(self._found.span(name) if self.has(name) else (0, 0)))
        return self._numbers[name]

    def clock(self) -> tuple[Ints, Mask]:
        """Nanoseconds since midnight, less the offset from UTC."""
        hour, minute, second = self["H"], self["M"], self["S"]
        valid = (minute < 60) & (second < 60)
        if self.has("p"):
            valid &= (hour >= 1) & (hour <= 12)
            hour = hour % 12 + (12 if self._texts["p"] in "Pp" else 0)
        seconds = hour * 3600 + minute * 60 + second
        valid &= seconds <= 86_400  # 24:00:00 ends the day
        if self.has("zs"):
            valid &= (self["zh"] < 24) & (self["zm"] < 60)
            offset = self["zh"] * 3600 + self["zm"] * 60 + self["zx"]
            seconds += offset if self._texts["zs"] == "-" else -offset
        nanoseconds = seconds * SECOND
        if self.has("f"):
            start, end = self._found.span("f")
            kept = min(end - start, 9)
            nanoseconds += number_at(self._digits, start, start + kept) * 10 ** (9 - kept)
            valid &= number_at(self._digits, start + kept, end) == 0
        return nanoseconds, valid

    def date(self, default_year: int | None) -> tuple[Ints, Mask] | None:
        if not self._texts.keys() & {"Y", "y", "m", "b", "d", "j"}:
            return None
        year = self["Y"] if self.has("Y") else _full_year(self["y"]) if self.has("y") else default_year or 0
        if self.has("j"):
            return _days(year, 1, self["j"], months_spanned=12)
        month = _month_number(self._texts["b"]) or 0 if self.has("b") else self["m"] if self.has("m") else 1
        return _days(year, month, self["d"] if self.has("d") else 1)

    def date_in_order(self, order: str) -> tuple[Ints, Mask]:
        first, second, third = self["first"], self["second"], self["third"]
        short_year = len(self._texts["third"]) == 2
        if order == "ymd":
            days, valid = _days(_full_year(first), second, third)
            return days, valid & (short_year and len(self._texts["first"]) == 2 and self._texts["sep"] != ".")
        year = _full_year(third) if short_year else third
        return _days(year, second, first) if order == "dmy" else _days(year, first, second)


def _full_year(two_digits: Ints) -> Ints:
    return two_digits + np.where(two_digits < 69, 2000, 1900)  # as POSIX reads them

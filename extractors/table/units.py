"""Recognising units of measure in headers."""

import re

_PREFIXED = (
    "m|g|s|A|K|V|W|J|N|Pa|Hz|F|H|T|S|C|Ω|Ω|[Oo]hms?|bar|l|L|mol|Wh|Ah|VA|[vV][aA][rR]|Nm|rad|eV|B|bit|bps|Gy|Sv|t"
)
_WORDS = (
    "%|‰|%RH|RH|°|°?[CFK]|º[CF]|℃|℉|deg(?:rees?)? ?[CFK]?|celsius|fahrenheit|kelvin|psi[agd]?|bar[ag]|atm|torr|"
    "inH2O|rpm|rev|lb[fms]?|kgf|ft|in|inch|mi|mph|kph|kmh|kts?|kn|knots?|gal|gpm|lpm|slpm|sccm|s?cfm|hp|ppm|ppb|pH|"
    "dB[AmV]?|lux|lx|lm|cd|secs?|msec|usec|seconds?|mins?|minutes?|h|hrs?|hours?|d|days?|volts?|amps?|watts?|V[AD]C|"
    "Vrms|Arms|meters?|metres?|counts?|cycles?|strain|[µμu][εe]|percent|pct|bool|G|NTU|UTC|GMT|TS|RN|ISO ?8601|"
    "mmHg|inHg|unitless|none|n/a"
)
_FACTOR = rf"(?:[pnµμumcdhkMG]?(?:{_PREFIXED})|(?i:{_WORDS}))(?:\^?-?[1-4]|[²³])?"
_UNIT = re.compile(rf"(?:1(?=/)|{_FACTOR})(?:[/*·. -]{_FACTOR}){{0,3}}")
_TIME_PICTURE = re.compile(r"(?i)(?=.*(?:yy|hh))[ymdhsftz:./ -]+")
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|\(([^()]*)\)")


def is_unit(cell: str) -> bool:
    """Whether a cell below the header is plainly a unit: a well-known one, or anything in brackets."""
    return any(pattern.fullmatch(cell) for pattern in (_UNIT, _BRACKETED, _TIME_PICTURE))


def bare_unit(cell: str) -> str:
    """A units row's cell without its brackets; empty where it says that there is no unit."""
    bracketed = _BRACKETED.fullmatch(cell)
    unit = (cell[1:-1] if bracketed else cell).strip()
    return "" if unit.lower() in ("-", "--", "none", "n/a") else unit


def split_unit(name: str) -> tuple[str, str | None]:
    """`Thrust [kN]` as `Thrust` and `kN`. Indexes such as `accel[0]` and remarks such as `Load (left)` are no units."""
    start = max(name.rfind("["), name.rfind("("))
    if start <= 0 or not _BRACKETED.fullmatch(name, start):
        return name, None
    unit = bare_unit(name[start:])
    set_apart = name[start - 1 : start + 1] == " [" and not unit.isdigit()
    return (name[:start].rstrip(), unit) if unit and (set_apart or is_unit(unit)) else (name, None)

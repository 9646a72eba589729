"""Time vectors that hold dates, in whatever spelling, and how `TIME_ORIGIN` moves the clocks of a file."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from extractors.clients.recordings.channels import Channel
from extractors.clients.recordings.recording import Recording, instants, is_dated
from extractors.clients.recordings.time_vectors import SINCE, says_datenum
from extractors.errors import AmbiguousInput, shown
from extractors.table import arrays
from extractors.table.datetimes import DAY, parse_instant
from extractors.table.epochs import NUMERIC_FORMATS, PLAUSIBLE, scale_numbers
from extractors.table.float_times import scale_floats
from extractors.table.time_names import stated_unit
from extractors.table.units import split_unit
from extractors.table.zones import instant_of

_DATENUM_OF_1970 = 719_529
_LONE_DIGIT = re.compile(r"(?<![\d.])\d(?!\d)")


@dataclass(frozen=True)
class _Reading:
    decode: Callable[[Any], pa.Array]
    """Gives timestamps."""
    start: int
    """The date in the unit, or else the first time."""


class Dates:
    """`starts` are those of the file's clocks that are not vectors."""

    def __init__(
        self, recording: Recording, vectors: Iterable[Channel], starts: Iterable[int] = (), matlab: bool = False
    ) -> None:
        self._recording, self._matlab = recording, matlab
        self._readings = {vector: self._reading(_as_stored(vector)) for vector in vectors}
        self._starts = [*starts, *(reading.start for reading in self._readings.values() if reading)]

    def shift(self, start: int) -> int:
        """`TIME_ORIGIN` replaces the earliest start, and the others keep their distance from it.

        Asked late, so that only a selected clock needs a date.
        """
        earliest = min(other for other in self._starts if is_dated(other) == is_dated(start))
        return self._recording.origin(earliest) - earliest

    def clock(self, vector: Channel) -> Channel:
        """Any other vector is left for the core, which reads it like any time column."""
        reading = self._readings[vector]
        return replace(vector, decode=partial(self._moved, reading), unit="") if reading else _as_stored(vector)

    def _moved(self, reading: _Reading, stored: Any) -> pa.Array:
        """Among real dates, a zero or the like means that a row has no time."""
        column = reading.decode(stored)
        values, valid = arrays.to_numpy(column), arrays.validity(column)
        valid = valid & (values >= PLAUSIBLE.start) if is_dated(reading.start) else valid
        moved = instants(values, self.shift(reading.start), valid)
        return moved.view(column.type) if self._recording.given_origin is None else moved

    def _reading(self, vector: Channel) -> _Reading | None:
        given, kind = self._recording.settings.timestamp_format, vector.head(0).type
        if pa.types.is_timestamp(kind):
            return _from_first(vector)
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            return None
        if given:
            is_corrected = given.startswith("epoch_") and self._recording.given_origin is not None
            return _from_first(_counted(vector, NUMERIC_FORMATS[given], 0)) if is_corrected else None
        if (since := SINCE.fullmatch(vector.unit)) and (unit := stated_unit("", since[1])):
            zero = self._zero(vector, since[2], is_utc=bool(since[3]))
            reading = _from_first(_counted(vector, NUMERIC_FORMATS[f"relative_{unit}"], zero))
            return reading if is_dated(reading.start) and not is_dated(zero) else replace(reading, start=zero)
        if self._holds_datenums(vector):
            return _from_first(replace(vector, decode=lambda stored: _from_datenums(vector.decode(stored))))
        return None

    def _zero(self, vector: Channel, written: str, is_utc: bool) -> int:
        """netCDF leaves out leading zeros. An epoch, such as 1970, is in UTC whatever `TIMEZONE` says."""
        text = _LONE_DIGIT.sub(r"0\g<0>", written)
        stated = (parse_instant(text) or (0,))[0]
        if is_utc or not is_dated(stated):
            return stated
        return instant_of(text, self._recording.settings.timezone, f"The unit of {shown(vector.name)}")

    def _holds_datenums(self, vector: Channel) -> bool:
        if vector.head(0).type not in (pa.float64(), pa.int64()):
            return False
        if says_datenum(vector.path[-1], vector.unit):
            return True
        has_unit = vector.unit.lower() not in ("", "d", "day", "days") or split_unit(vector.path[-1])[1]
        first = _from_datenums(vector.head().drop_null()[:1]).view(pa.int64()).to_pylist()
        if not self._matlab or has_unit or not any(map(is_dated, first)):
            return False
        name = shown(vector.name)
        if self._recording.given_origin is not None:
            raise AmbiguousInput(
                f"{name} may hold MATLAB datenums or the time since TIME_ORIGIN. Leave TIME_ORIGIN unset for the "
                "first, or set TIMESTAMP_FORMAT to relative_seconds for the second."
            )
        self._recording.run.note(f"{name} is read as MATLAB datenums. If it is elapsed time, set TIMESTAMP_FORMAT.")
        return True


def _as_stored(vector: Channel) -> Channel:
    """Widened, the float32 nearest to 0.1 would no longer stand for 0.1."""
    if not vector.is_float32:
        return vector
    return replace(vector, decode=lambda stored: vector.decode(stored).cast(pa.float32()))


def _from_first(vector: Channel) -> _Reading:
    head = vector.head().drop_null().view(pa.int64()).to_pylist()
    return _Reading(vector.decode, next(filter(is_dated, head), head[0] if head else 0))


def _counted(vector: Channel, scale: int, zero: int) -> Channel:
    def decode(stored: Any) -> pa.Array:
        elapsed, valid = scale_numbers(vector.decode(stored), scale)
        return instants(elapsed, zero, valid)

    return replace(vector, decode=decode)


def _from_datenums(column: pa.Array) -> pa.Array:
    """Wall-clock times. A datenum resolves about 10 µs, and sums can leave it a step off, so near misses are tidied."""
    days = column.cast(pa.float64(), safe=False)
    values = arrays.to_numpy(days, np.float64)
    midnights = np.floor(values)
    since_1970, valid = scale_floats(midnights - _DATENUM_OF_1970, DAY)
    micros = np.where(valid, values - midnights, 0) * (DAY / 1000)
    tidy = np.rint(micros / 100) * 100
    nanoseconds = since_1970 + np.where(np.abs(tidy - micros) < 16, tidy, np.rint(micros)).astype(np.int64) * 1000
    return arrays.from_numpy(nanoseconds, valid & arrays.validity(days)).view(pa.timestamp("ns"))

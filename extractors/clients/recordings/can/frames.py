"""CAN frames as arrays, whichever log they came from."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from extractors.clients.recordings.values import Values
from extractors.table.arrays import Bytes, Ints, Mask
from extractors.table.batch import Reject

EXTENDED, FD, REMOTE, ERROR, SENT = (1 << bit for bit in range(5))
ID_MASK = 0x1FFF_FFFF
LONGEST = 64
LENGTH_OF_CODE = np.array([*range(9), 12, 16, 20, 24, 32, 48, 64])
"""The bytes that each data length code of CAN FD stands for."""


@dataclass
class Frames:
    times: Ints
    """Nanoseconds since the log's origin."""
    buses: Ints
    ids: Ints
    flags: Ints
    lengths: Ints
    data: Bytes
    """A row for each frame. What lies past a frame's length is undefined."""
    bus_names: Mapping[int, str] = field(default_factory=dict)
    """For logs that name their buses rather than number them."""
    rejects: list[Reject] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def take(self, rows: Ints | Mask) -> "Frames":
        if rows.dtype == np.bool_ and rows.all():
            return self
        return replace(self, **{name: getattr(self, name)[rows] for name in (*_COLUMNS, "data")})

    def bus_name(self, bus: int) -> str:
        return self.bus_names.get(bus) or str(bus)


_COLUMNS = ("times", "buses", "ids", "flags", "lengths")


@dataclass(frozen=True)
class Log:
    frames: Iterable[Frames]
    origin: Callable[[int], int]
    """The instant that times count from, given the first frame's time. A log with no frames needs none."""


def flags_of(marks: Mapping[int, Values]) -> Ints:
    return sum(((mark != 0) * flag for flag, mark in marks.items()), np.zeros(1, np.int64))


def in_order(parts: Sequence[tuple[Ints, Frames]]) -> Frames:
    """Frames of several layouts as one, sorted by the position that comes with each."""
    parts = [part for part in parts if len(part[0])] or parts[:1]
    if len(parts) == 1:
        return parts[0][1]
    width = max(frames.data.shape[1] for _, frames in parts)
    data = np.concatenate([np.pad(frames.data, ((0, 0), (0, width - frames.data.shape[1]))) for _, frames in parts])
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(frames, name) for _, frames in parts]) for name in _COLUMNS
    }
    joined = replace(parts[0][1], data=data, **columns)
    return joined.take(np.argsort(np.concatenate([positions for positions, _ in parts]), kind="stable"))

"""ASAM MDF 3 and 4: a table for each channel group, and logged CAN frames as the `can` source gives them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np

from extractors.clients.recordings.can.frames import EXTENDED, FD, ID_MASK, LENGTH_OF_CODE, SENT, Frames, Log, flags_of
from extractors.clients.recordings.can.tables import frame_plans
from extractors.clients.recordings.mdf.conversions import Decode, Unsupported, decoders
from extractors.clients.recordings.mdf.file import fragments, opened, record_size, start_time
from extractors.clients.recordings.recording import TIME, Plan, Recording, Work, instants, is_dated, rows_per_batch
from extractors.clients.recordings.values import Values
from extractors.errors import AmbiguousInput
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch, Column, Table
from extractors.table.datetimes import SECOND
from extractors.table.epochs import PLAUSIBLE
from extractors.table.float_times import scale_floats
from extractors.table.names import unique_names
from extractors.table.timestamps import sample_times

_CAN_FRAME = "CAN_DataFrame"
_VIRTUAL_TYPES = (3, 6)
_ALL_INVALID = 1
_TIME_AXES = (0, 1)
_NANOSECONDS = {"h": 3600 * SECOND, "min": 60 * SECOND, "ms": 10**6, "us": 10**3, "µs": 10**3, "ns": 1}
_ENCODINGS = {6: "latin-1", 7: "utf-8", 8: "utf-16-le", 9: "utf-16-be"}

Place = tuple[int, int]
"""A channel's group, and its index there."""
Stored = tuple[Values, Mask | None]


@dataclass(frozen=True)
class _Output:
    place: Place
    decode: Decode
    unit: str


def read(recording: Recording) -> Iterator[Table]:
    with opened(recording) as mdf:
        yield from _File(recording, mdf).tables()


class _File:
    def __init__(self, recording: Recording, mdf: Any) -> None:
        self._recording, self._mdf, self._is_version_4 = recording, mdf, mdf.version >= "4"

    def tables(self) -> Iterator[Table]:
        recording, mdf = self._recording, self._mdf
        plans, buses, untimed = [], [], []
        for index, members in self._clocks().items():
            group = mdf.groups[index]
            name = (getattr(group.channel_group, "acq_name", "") or "").strip() or f"group_{index}"
            if not group.channel_group.cycles_nr:
                recording.leave_out(name, "the group has no samples")
            elif self._master(index) is None and not self._is_timed_by_settings(members):
                untimed.append(name)
            elif self._frame_fields(index):
                buses.append(index)
            elif outputs := self._outputs(index, members):
                units = {column: output.unit for column, output in outputs.items()}
                plans.append(Plan(name, units, partial(self._chunks, index, members, outputs)))
        if untimed and not plans and not buses:
            raise AmbiguousInput(
                f"No group of {recording.name} has time as its master channel. Set TIMESTAMP_COLUMN or SAMPLE_RATE."
            )
        for name in untimed:
            recording.leave_out(name, "the group's master channel is not time (SAMPLE_RATE can time it)")
        for kind in ("attachments", "events"):
            if getattr(mdf, kind, None) if self._is_version_4 else None:
                recording.leave_out(kind, "they are not samples")
        log = Log((frames for index in buses for frames in self._frames(index)), self._origin)
        with ExitStack() as stack:
            messages = stack.enter_context(frame_plans(recording, log)) if buses else []
            yield from recording.tables([*plans, *messages])

    def _clocks(self) -> dict[int, list[int]]:
        """The groups that each group's master channel times. MDF 4.2 may store every channel as a group."""
        clocks: dict[int, list[int]] = {}
        for index, group in enumerate(self._mdf.groups):
            if group.channels:
                remote = getattr(group.channel_group, "cg_master_index", None)
                clocks.setdefault(index if remote is None else remote, []).append(index)
        return clocks

    def _master(self, index: int) -> Any:
        number = self._mdf.masters_db.get(index)
        master = None if number is None else self._mdf.groups[index].channels[number]
        return master if master is not None and getattr(master, "sync_type", 1) in _TIME_AXES else None

    def _is_timed_by_settings(self, members: Sequence[int]) -> bool:
        settings = self._recording.settings
        names = {channel.name for index in members for channel in self._mdf.groups[index].channels}
        return bool(settings.sample_rate) or settings.timestamp_column in names

    def _origin(self, first: int) -> int:
        """Scripts often write times since 1970 into a master channel, which the header's start must not be added to."""
        if is_dated(first) and self._recording.given_origin is not None:
            first = self._earliest_date
        return self._recording.origin_of_times(first, *start_time(self._mdf))

    @cached_property
    def _earliest_date(self) -> int:
        timed = (index for index in self._clocks() if self._master(index))
        return min(filter(is_dated, map(self._first_time, timed)))

    def _first_time(self, index: int) -> int:
        for start, rows, pieces in fragments(self._mdf, [index], 1):
            return int(self._elapsed(index, pieces[index], start, rows)[0][0])
        return 0

    def _outputs(self, clock: int, members: Sequence[int]) -> dict[str, _Output]:
        found: list[tuple[str, _Output]] = []
        for index in members:
            group = self._mdf.groups[index]
            for number, channel in enumerate(group.channels):
                if channel is self._master(clock):
                    self._recording.time_column_found |= channel.name == self._recording.settings.timestamp_column
                    continue
                if group.channel_dependencies[number]:  # a structure or an array, whose parts are channels too
                    continue
                try:
                    if self._is_version_4 and channel.data_type > 10:
                        raise Unsupported("a column cannot hold its type")
                    encoding = _ENCODINGS.get(channel.data_type, "utf-8") if self._is_version_4 else "latin-1"
                    is_number = channel.data_type < 6 if self._is_version_4 else channel.data_type not in (7, 8)
                    columns = decoders(channel.conversion, self._is_version_4, encoding, is_number)
                except Unsupported as reason:
                    self._recording.leave_out(channel.name, str(reason))
                    continue
                for suffix, decode in columns.items():
                    found.append(
                        (channel.name + suffix, _Output((index, number), decode, "" if suffix else _unit(channel)))
                    )
        return dict(
            zip(unique_names((name for name, _ in found), [TIME]), (output for _, output in found), strict=True)
        )

    def _chunks(self, clock: int, members: Sequence[int], outputs: Mapping[str, _Output]) -> Iterator[Work]:
        wanted = {name: output for name, output in outputs.items() if self._recording.wants(name)}
        places = {output.place for output in wanted.values()}
        needed = sorted({clock, *(index for index, _ in places)})
        width = sum(record_size(self._mdf.groups[index]) for index in needed) // 8
        first = None if self._recording.settings.timestamp_column in outputs else self._first_time(clock)
        origin = None if first is None else self._origin(first)
        total = self._mdf.groups[clock].channel_group.cycles_nr
        for start, rows, pieces in fragments(self._mdf, needed, rows_per_batch(max(len(wanted), width))):
            stored = {place: self._stored(place, pieces[place[0]], start, rows) for place in places}
            columns: dict[str, Column] = {}
            if origin is not None:
                elapsed, valid = self._elapsed(clock, pieces[clock], start, rows)
                if is_dated(first):
                    valid = (elapsed >= PLAUSIBLE.start) & (True if valid is None else valid)
                columns[TIME] = instants(elapsed, origin, valid)
            self._recording.run.progress.update(start + rows, total)
            yield partial(_batch, columns, wanted, stored, rows)

    def _stored(self, place: Place, piece: Any, start: int, rows: int) -> Stored:
        channel = self._mdf.groups[place[0]].channels[place[1]]
        if self._is_version_4 and channel.channel_type in _VIRTUAL_TYPES:  # its value is the record's number
            return np.arange(start, start + rows), None
        values, invalid = self._mdf.get(
            group=place[0], index=place[1], data=piece, raw=True, samples_only=True, ignore_invalidation_bits=True
        )
        if len(values) != rows:
            raise ValueError(f"{channel.name} does not have a value in every record")
        if self._is_version_4 and channel.flags & _ALL_INVALID:
            invalid = np.ones(rows, np.bool_)
        if self._is_version_4 and np.may_share_memory(values, np.frombuffer(piece.data, np.uint8)):
            values = values.copy()  # asammdf fills the same buffer with the next piece
        return np.asarray(values), None if invalid is None else ~np.asarray(invalid)

    def _elapsed(self, index: int, piece: Any, start: int, rows: int) -> tuple[Ints, Mask | None]:
        master = self._master(index)
        if master is None:
            return sample_times(0, Fraction(self._recording.settings.sample_rate or 1), start, rows), None
        if not self._is_version_4 and not master.bit_count:
            return sample_times(0, 1 / Fraction(str(master.sampling_rate or 1)), start, rows), None
        values, _ = self._stored((index, self._mdf.masters_db[index]), piece, start, rows)
        if master.conversion:
            values = master.conversion.convert(values.astype(np.float64))
        values = values if values.dtype.kind == "f" else values.astype(np.float64)
        return scale_floats(values, _NANOSECONDS.get(_unit(master), SECOND))

    def _frame_fields(self, index: int) -> dict[str, int]:
        """The channels of a group that logs CAN frames, by their standard names. Empty for any other group."""
        channels = enumerate(self._mdf.groups[index].channels)
        fields = {c.name.removeprefix(f"{_CAN_FRAME}."): n for n, c in channels if c.name.startswith(f"{_CAN_FRAME}.")}
        return fields if {"ID", "DataBytes"} <= fields.keys() and fields.keys() & {"DataLength", "DLC"} else {}

    def _frames(self, index: int) -> Iterator[Frames]:
        fields = self._frame_fields(index)
        used = fields.keys() & {"ID", "IDE", "BusChannel", "DataLength", "DLC", "DataBytes", "EDL", "Dir"}
        for start, rows, pieces in fragments(self._mdf, [index], 1 << 16):
            field = {name: self._stored((index, fields[name]), pieces[index], start, rows)[0] for name in used}
            data, zeros = field.pop("DataBytes"), np.zeros(rows, np.int64)
            data = np.array(data, order="C").view(np.uint8).reshape(rows, -1)
            field = {name: values.astype(np.int64) for name, values in field.items()}
            lengths = field["DataLength"] if "DataLength" in field else LENGTH_OF_CODE[field["DLC"] & 15]
            is_extended = field.get("IDE", field["ID"] > 0x7FF) | field["ID"] >> 31 & 1
            flags = flags_of({EXTENDED: is_extended, FD: field.get("EDL", zeros), SENT: field.get("Dir", zeros)})
            times, valid = self._elapsed(index, pieces[index], start, rows)
            if valid is not None and not valid.all():
                raise ValueError("a CAN frame has no time")
            buses = field.get("BusChannel", zeros + 1)
            yield Frames(times, buses, field["ID"] & ID_MASK, flags, np.minimum(lengths, data.shape[1]), data)


def _unit(channel: Any) -> str:
    return str(getattr(channel, "unit", "") or (channel.conversion.unit if channel.conversion else "") or "").strip()


def _batch(
    times: Mapping[str, Column], outputs: Mapping[str, _Output], stored: Mapping[Place, Stored], rows: int
) -> Batch:
    with np.errstate(all="ignore"):
        return Batch(
            {**times, **{name: output.decode(*stored[output.place]) for name, output in outputs.items()}}, rows
        )

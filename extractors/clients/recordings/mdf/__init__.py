"""ASAM MDF 3 and 4: a table for each channel group, and logged CAN frames as the `can` source gives them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from extractors.clients.recordings.can.frames import Log
from extractors.clients.recordings.can.tables import frame_plans
from extractors.clients.recordings.mdf import bus
from extractors.clients.recordings.mdf.conversions import Decode, Unsupported, decoders
from extractors.clients.recordings.mdf.file import opened, record_size, start_time
from extractors.clients.recordings.mdf.records import Records, Stored, unit_of
from extractors.clients.recordings.recording import TIME, Plan, Recording, Work, instants, is_dated, rows_per_batch
from extractors.errors import AmbiguousInput
from extractors.table.batch import Batch, Column, Table
from extractors.table.epochs import PLAUSIBLE
from extractors.table.names import unique_names

_ENCODINGS = {6: "latin-1", 7: "utf-8", 8: "utf-16-le", 9: "utf-16-be"}
_BYTES_4, _TEXT_3, _BYTES_3 = 10, 7, 8

Place = tuple[int, int]
"""A channel's group, and its index there."""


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
        self._recording, self._mdf = recording, mdf
        self._records = Records(mdf, recording.settings.sample_rate)

    def tables(self) -> Iterator[Table]:
        recording, mdf = self._recording, self._mdf
        plans, buses, untimed = [], {}, []
        for index, members in self._clocks().items():
            group = mdf.groups[index]
            name = (getattr(group.channel_group, "acq_name", "") or "").strip() or f"group_{index}"
            if not group.channel_group.cycles_nr:
                recording.leave_out(name, "the group has no samples")
            elif self._records.master(index) is None and not self._is_timed_by_settings(members):
                untimed.append(name)
            elif fields := bus.frame_fields(group):
                buses[index] = fields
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
            if self._records.is_version_4 and getattr(mdf, kind):
                recording.leave_out(kind, "they are not samples")
        log = Log((frames for group in buses.items() for frames in bus.frames(self._records, *group)), self._origin)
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
        timed = (index for index in self._clocks() if self._records.master(index))
        return min(filter(is_dated, map(self._first_time, timed)))

    def _first_time(self, index: int) -> int:
        for pieces in self._records.pieces([index], 1):
            return int(self._records.elapsed(index, pieces[index])[0][0])
        return 0

    def _outputs(self, clock: int, members: Sequence[int]) -> dict[str, _Output]:
        found: list[tuple[str, _Output]] = []
        for index in members:
            group = self._mdf.groups[index]
            for number, channel in enumerate(group.channels):
                if channel is self._records.master(clock):
                    self._recording.time_column_found |= channel.name == self._recording.settings.timestamp_column
                    continue
                if group.channel_dependencies[number]:  # a structure or an array, whose parts are channels too
                    continue
                try:
                    columns = self._decoders(index, number)
                except Unsupported as reason:
                    self._recording.leave_out(channel.name, str(reason))
                    continue
                for suffix, decode in columns.items():
                    found.append(
                        (channel.name + suffix, _Output((index, number), decode, "" if suffix else unit_of(channel)))
                    )
        return dict(
            zip(unique_names((name for name, _ in found), [TIME]), (output for _, output in found), strict=True)
        )

    def _decoders(self, index: int, number: int) -> dict[str, Decode]:
        channel = self._mdf.groups[index].channels[number]
        kind = channel.data_type
        if not self._records.fits(index, number):
            raise Unsupported("it lies outside its group's records")
        if not self._records.is_version_4:
            return decoders(channel.conversion, False, "latin-1", is_number=kind not in (_TEXT_3, _BYTES_3))
        if kind > _BYTES_4:
            raise Unsupported("a column cannot hold its type")
        return decoders(channel.conversion, True, _ENCODINGS.get(kind), is_number=kind < min(_ENCODINGS))

    def _chunks(self, clock: int, members: Sequence[int], outputs: Mapping[str, _Output]) -> Iterator[Work]:
        wanted = {name: output for name, output in outputs.items() if self._recording.wants(name)}
        records = self._records
        getters = {output.place: records.getter(*output.place) for output in wanted.values()}
        needed = sorted({clock, *(index for index, _ in getters)})
        width = sum(record_size(self._mdf.groups[index]) for index in needed)
        width += sum(records.varying_bytes(*place) for place in getters)
        total = self._mdf.groups[clock].channel_group.cycles_nr
        for pieces in records.pieces(needed, rows_per_batch(max(len(wanted), width // 8))):
            piece, stored = pieces[clock], {place: get(pieces[place[0]]) for place, get in getters.items()}
            columns: dict[str, Column] = {}
            if self._recording.settings.timestamp_column not in outputs:
                elapsed, valid = records.elapsed(clock, piece)
                if not piece.start:
                    origin = self._origin(first := int(elapsed[0]))
                if is_dated(first):
                    valid = (elapsed >= PLAUSIBLE.start) & (True if valid is None else valid)
                columns[TIME] = instants(elapsed, origin, valid)
            self._recording.run.progress.update(piece.start + piece.rows, total)
            yield partial(_batch, columns, wanted, stored, piece.rows)


def _batch(
    times: Mapping[str, Column], outputs: Mapping[str, _Output], stored: Mapping[Place, Stored], rows: int
) -> Batch:
    with np.errstate(all="ignore"):
        return Batch(
            {**times, **{name: output.decode(*stored[output.place]) for name, output in outputs.items()}}, rows
        )

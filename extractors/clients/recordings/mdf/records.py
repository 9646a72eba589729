"""An MDF group's records in pieces, and the stored values and the times within a piece."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from extractors.clients.recordings.mdf.blocks import Blocks
from extractors.clients.recordings.mdf.file import record_size
from extractors.clients.recordings.mdf.varying import SignalData
from extractors.table.arrays import Ints, Mask
from extractors.table.datetimes import SECOND
from extractors.table.float_times import scale_floats
from extractors.table.timestamps import sample_times

_VARYING, _VIRTUAL_TYPES = 1, (3, 6)
_ALL_INVALID, _HAS_INVALIDATION_BIT = 1, 2
_TIME_AXES = (0, 1)
_NANOSECONDS = {"h": 3600 * SECOND, "min": 60 * SECOND, "ms": 10**6, "us": 10**3, "µs": 10**3, "ns": 1}
_NUMBERS = {
    (data_type, 8 * size): np.dtype(f"{code}{size}")
    for data_type, code in enumerate(["<u", ">u", "<i", ">i", "<f", ">f"])
    for size in (1, 2, 4, 8)[code.endswith("f") :]
}
"""By MDF 4's data type and number of bits."""

Stored = tuple[Any, Mask | None]
"""An array or a `Varying`, and which of its values are valid."""


@dataclass(frozen=True)
class Piece:
    """Some records of one group."""

    start: int
    rows: int
    fragment: Any
    """asammdf's form of them, which lasts only until the next piece is read."""


Getter = Callable[[Piece], Stored]


class Records:
    def __init__(self, mdf: Any, sample_rate: Any) -> None:
        self._mdf, self._groups, self._rate = mdf, mdf.groups, Fraction(sample_rate or 1)
        self.is_version_4 = mdf.version >= "4"
        self._signal_data = cache(
            lambda index, number: SignalData(Blocks(mdf, mdf.groups[index].signal_data[number] or ()))
        )

    def pieces(self, indexes: Sequence[int], rows: int) -> Iterator[dict[int, Piece]]:
        """Of groups that share a master channel. asammdf's public ways would read a group again for each channel."""
        groups = [self._groups[index] for index in indexes]
        total = min(group.channel_group.cycles_nr for group in groups)
        for group in groups:
            group.read_split_count = rows
        self._mdf._read_fragment_size = rows * max(record_size(groups[0]), 1)
        readers = [self._mdf._load_data(group, record_count=total) for group in groups]
        for start in range(0, total, rows):
            with redirect_stdout(io.StringIO()):  # asammdf prints its speed every ten seconds
                fragments = zip(indexes, list(map(next, readers)), strict=True)
            yield {index: Piece(start, min(rows, total - start), found) for index, found in fragments}
            getattr(self._mdf, "_invalidation_cache", {}).clear()
        self._signal_data.cache_clear()

    def master(self, index: int) -> Any:
        """The group's master channel, if that is time."""
        number = self._mdf.masters_db.get(index)
        master = None if number is None else self._groups[index].channels[number]
        return master if master is not None and getattr(master, "sync_type", 1) in _TIME_AXES else None

    def elapsed(self, index: int, piece: Piece) -> tuple[Ints, Mask | None]:
        master = self.master(index)
        if master is None:
            return sample_times(0, self._rate, piece.start, piece.rows), None
        if not self.is_version_4 and not master.bit_count:
            return sample_times(0, 1 / Fraction(str(master.sampling_rate or 1)), piece.start, piece.rows), None
        values, _ = self.getter(index, self._mdf.masters_db[index])(piece)
        if master.conversion:
            values = master.conversion.convert(values.astype(np.float64))
        values = values if values.dtype.kind == "f" else values.astype(np.float64)
        return scale_floats(values, _NANOSECONDS.get(unit_of(master), SECOND))

    def fits(self, index: int, number: int) -> bool:
        """Whether a channel lies within its records. asammdf would give zeros for what does not, or crash."""
        group, channel = self._groups[index].channel_group, self._groups[index].channels[number]
        if not self.is_version_4:
            first_bit = channel.start_offset + 8 * getattr(channel, "additional_byte_offset", 0)
            return bool(first_bit + channel.bit_count <= 8 * group.samples_byte_nr)
        if (
            channel.flags & _HAS_INVALIDATION_BIT
            and 0 < 8 * group.invalidation_bytes_nr <= channel.pos_invalidation_bit
        ):
            return False
        last_bit = 8 * channel.byte_offset + channel.bit_offset + channel.bit_count
        return channel.channel_type in _VIRTUAL_TYPES or last_bit <= 8 * group.samples_byte_nr

    def varying_bytes(self, index: int, number: int) -> int:
        """What a channel has, on average, apart from each record."""
        group = self._groups[index]
        if not self.is_version_4 or group.channels[number].channel_type != _VARYING:
            return 0
        return int(self._signal_data(index, number).size // group.channel_group.cycles_nr)

    def getter(self, index: int, number: int) -> Getter:
        channel = self._groups[index].channels[number]
        if not self.fits(index, number):
            raise ValueError(f"{channel.name} lies outside its records")
        if not self.is_version_4:
            return lambda piece: self._by_asammdf(index, number, piece)
        if channel.channel_type in _VIRTUAL_TYPES:  # its value is the record's number
            return lambda piece: (np.arange(piece.start, piece.start + piece.rows), None)
        is_varying, size = channel.channel_type == _VARYING, record_size(self._groups[index])
        dtype = (
            None if channel.bit_offset else _NUMBERS.get((0 if is_varying else channel.data_type, channel.bit_count))
        )
        if dtype is None and is_varying:
            raise ValueError(f"{channel.name} has offsets of {channel.bit_count} bits")

        def get(piece: Piece) -> Stored:
            if dtype is None or piece.fragment.invalidation_data is not None:
                values, valid = self._by_asammdf(index, number, piece)
            else:
                values = np.ndarray(piece.rows, dtype, piece.fragment.data, channel.byte_offset, (size,)).copy()
                valid = self._valid(index, channel, piece) if channel.flags & _HAS_INVALIDATION_BIT else None
            valid = np.zeros(piece.rows, np.bool_) if channel.flags & _ALL_INVALID else valid
            return self._signal_data(index, number).at(values, valid) if is_varying else values, valid

        return get

    def _valid(self, index: int, channel: Any, piece: Piece) -> Mask | None:
        group = self._groups[index]
        if not group.channel_group.invalidation_bytes_nr:
            return None
        byte, bit = divmod(8 * group.channel_group.samples_byte_nr + channel.pos_invalidation_bit, 8)
        valid: Mask = np.ndarray(piece.rows, np.uint8, piece.fragment.data, byte, (record_size(group),)) & 1 << bit == 0
        return None if valid.all() else valid

    def _by_asammdf(self, index: int, number: int, piece: Piece) -> Stored:
        """Bit fields, fixed text and bytes, and all of MDF 3."""
        values, invalid = self._mdf.get(
            group=index, index=number, data=piece.fragment, raw=True, samples_only=True, ignore_invalidation_bits=True
        )
        if len(values) != piece.rows:
            raise ValueError(f"{self._groups[index].channels[number].name} does not have a value in every record")
        if self.is_version_4 and np.may_share_memory(values, np.frombuffer(piece.fragment.data, np.uint8)):
            values = values.copy()  # asammdf fills the same buffer with the next piece
        return np.asarray(values), None if invalid is None else ~np.asarray(invalid)


def unit_of(channel: Any) -> str:
    return str(getattr(channel, "unit", "") or (channel.conversion.unit if channel.conversion else "") or "").strip()

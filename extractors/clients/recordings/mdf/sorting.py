"""Sorting the mixed records that loggers write into scratch space, a run of bytes for each group.

asammdf's own sorting holds all of an MDF 3 file, and in MDF 4 silently drops whatever follows a damaged record.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from extractors import limits
from extractors.clients.recordings.mdf.blocks import Blocks
from extractors.clients.recordings.mdf.library import LOCATION_TEMPORARY_FILE, DataBlockInfo
from extractors.clients.recordings.mdf.varying import LENGTH_BYTES
from extractors.clients.recordings.recording import Recording
from extractors.errors import MalformedInput, shown
from extractors.formats import stream as streams
from extractors.scratch import writing
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints

_LONGEST_UNFINISHED_VALUE = 4096
_VARYING = 0
"""asammdf's size for a record that is a value of varying length."""


def sort(recording: Recording, mdf: Any, doubts_offsets: bool) -> bool:
    """Whether it met damage, which it has then reported."""
    mixed: dict[int, list[Any]] = {}
    for group in mdf.groups:
        if not group.sorted:
            mixed.setdefault(group.data_group.address, []).append(group)
    sorters = [_Sorter(recording, mdf, groups, doubts_offsets) for groups in mixed.values()]
    return sum(sorter.run() for sorter in sorters) > 0


class _Sorter:
    """For the groups of one data group."""

    def __init__(self, recording: Recording, mdf: Any, groups: Sequence[Any], doubts_offsets: bool) -> None:
        self._recording, self._mdf, self._doubts_offsets = recording, mdf, doubts_offsets
        self._groups = {group.channel_group.record_id: group for group in groups}
        self._blocks, self._sizes = Blocks(mdf, groups[0].data_blocks), groups[0].record_size
        id_bytes = groups[0].data_group.record_id_len
        self._id_bytes = id_bytes if mdf.version >= "4" else 1  # in MDF 3, a second byte repeats it after the record
        self._steps = {number: size and size + id_bytes for number, size in self._sizes.items()}
        self._sorted: dict[int, list[DataBlockInfo]] = {number: [] for number in self._groups}
        self._last_rows: dict[int, Bytes] = {}
        self._met_damage = False

    def run(self) -> bool:
        for data, starts in self._records():
            ids = sliding_window_view(data, self._id_bytes)[starts].view(f"<u{self._id_bytes}")[:, 0]
            for number, rows in arrays.by_key(ids):
                self._keep(number, data, starts[rows] + self._id_bytes)
        owners = {group.channel_group.address: number for number, group in self._groups.items()}
        for number, group in self._groups.items():
            group.data_blocks, group.data_location, group.sorted = self._sorted[number], LOCATION_TEMPORARY_FILE, True
            for index, channel in enumerate(group.channels):
                if (values := owners.get(getattr(channel, "data_block_addr", None))) is not None:
                    group.signal_data[index] = self._sorted[values]
                    self._match(number, channel, sum(block.original_size or 0 for block in self._sorted[values]))
        return self._met_damage

    def _records(self) -> Iterator[tuple[Bytes, Ints]]:
        """Bytes, with the starts of their whole records. A logger that loses power leaves part of one, or zeros."""
        position, data = 0, b""
        while more := self._blocks.read(position, position + 2 * streams.CHUNK_BYTES):
            position, data = position + len(more), data + more
            starts, end, is_lost = _walk(data, self._steps, self._id_bytes)
            if starts:
                yield np.frombuffer(data, np.uint8), np.array(starts)
            data = data[end:]
            if is_lost or len(data) > limits.RECORD_BYTES:
                later = range(position, self._blocks.size, streams.CHUNK_BYTES)
                rest = (self._blocks.read(start, start + streams.CHUNK_BYTES) for start in later)
                if data.strip(b"\0") or any(part.strip(b"\0") for part in rest):
                    self._damaged(position, data)
                return
        if len(data) > max(*self._steps.values(), _LONGEST_UNFINISHED_VALUE):
            self._damaged(position, data)
        elif data:
            self._recording.run.counts["unfinished last records"] += 1

    def _damaged(self, position: int, data: bytes) -> None:
        self._met_damage = True
        address = next(iter(self._groups.values())).data_group.data_block_addr
        reason = f"no record starts {position - len(data):,} bytes into this block of them, so the rest of it is lost"
        self._recording.damaged(address, reason, data[:32])

    def _keep(self, number: int, data: Bytes, starts: Ints) -> None:
        if self._sizes[number] == _VARYING:
            ends = starts + LENGTH_BYTES + sliding_window_view(data, LENGTH_BYTES)[starts].view("<u4")[:, 0]
            kept = arrays.text_bytes(arrays.slices(data, starts, ends))[1]
        else:
            kept = sliding_window_view(data, self._sizes[number])[starts]
            self._last_rows[number] = np.concatenate([self._last_rows.get(number, kept[:0]), kept[-8:]])[-8:]
        file = self._mdf._tempfile
        with writing("scratch space"):
            address, size = file.seek(0, 2), file.write(kept.data)
            file.flush()
        self._sorted[number].append(DataBlockInfo(address, 0, size, size, 0, location=LOCATION_TEMPORARY_FILE))

    def _match(self, number: int, channel: Any, stored_bytes: int) -> None:
        """The last record may have been written without its value of varying length."""
        field = slice(channel.byte_offset, channel.byte_offset + channel.bit_count // 8)
        offsets = [int.from_bytes(row[field].tobytes(), "little") for row in self._last_rows.get(number, ())]
        if self._doubts_offsets and len(set(offsets)) < len(offsets):
            raise MalformedInput(
                f"The logger left the offsets of {shown(channel.name)} in {self._recording.name} to be filled in. "
                "Finalize the file with its maker's tool."
            )
        if offsets and offsets[-1] >= stored_bytes:
            last = self._sorted[number][-1]
            last.original_size = last.compressed_size = last.compressed_size - self._sizes[number]
            self._recording.run.counts["unfinished last records"] += 1


def _walk(data: bytes, steps: Mapping[int, int], id_bytes: int) -> tuple[list[int], int, bool]:
    """The starts of the whole records, their end, and whether what follows is no record.

    Only the record before it says where a record starts, so this one step is a loop.
    """
    starts: list[int] = []
    position, size, add = 0, len(data), starts.append
    length_at, varying_bytes = struct.Struct(f"<{id_bytes}xI").unpack_from, id_bytes + LENGTH_BYTES
    try:
        while position + id_bytes <= size:
            number = data[position] if id_bytes == 1 else int.from_bytes(data[position : position + id_bytes], "little")
            end = position + (steps[number] or varying_bytes + length_at(data, position)[0])
            if end > size:
                break
            add(position)
            position = end
    except (KeyError, struct.error) as error:
        return starts, position, isinstance(error, KeyError)
    return starts, position, False

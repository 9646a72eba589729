"""The file, its groups and its channels, with their properties and the places of their values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, Any, Literal

import numpy as np
from nptdms import types
from nptdms.daqmx import DaqmxSegmentObject, get_buffer_dimensions
from nptdms.tdms_segment import TdmsSegment

from extractors.clients.recordings.recording import Recording
from extractors.clients.recordings.tdms.lanes import BIG_TIMESTAMP, TIMESTAMP, Chunk, Index, Lane, Share
from extractors.clients.recordings.tdms.segments import BIG_ENDIAN, INTERLEAVED, Entry, Segment, segments

_TIMING = ("wf_start_time", "wf_start_offset", "wf_increment")
_CACHED_CHUNKS = 256

Timing = tuple[int, tuple[Any, ...]]
"""The start, offset and increment, with the row from which they hold."""


@dataclass(eq=False)
class Stored:
    """The file, a group or a channel."""

    properties: dict[str, Any] = field(default_factory=dict)
    data_type: Any = None
    lanes: dict[int | None, Lane] = field(default_factory=dict)
    lost_rows: int = 0
    timings: list[Timing] = field(default_factory=list)
    was_rescaled: bool = False
    written: bytes = b""

    @property
    def rows(self) -> int:
        return min((lane.rows for lane in self.lanes.values()), default=0)

    def update(self, entry: Entry) -> None:
        self.written = entry.written
        for name, value in entry.properties:
            if name == _TIMING[0] and hasattr(value, "seconds"):
                value = (value.seconds, value.second_fractions)
            if name.startswith("NI_Scale[") and self.lanes and self.properties.get(name, value) != value:
                self.was_rescaled = True
            self.properties[name] = value

    def note_timing(self, more_rows_follow: bool) -> None:
        """Timing that is set or changed after the last of its rows describes those rows."""
        timing = tuple(map(self.properties.get, _TIMING))
        if self.timings and self.timings[-1][1] == timing:
            return
        if self.timings and (not more_rows_follow or self.timings[-1][1][2] is None):
            self.timings[-1] = (self.timings[-1][0], timing)
        else:
            self.timings.append(_shared((self.rows if self.timings else 0, timing)))


@lru_cache(16)
def _shared(timing: Timing) -> Timing:
    """The channels of a triggered record then hold one object between them."""
    return timing


def read_objects(recording: Recording, file: IO[bytes], index: Index) -> dict[str, Stored]:
    """By path."""
    reader = _Reader(index)
    for segment in segments(recording, file):
        reader.add(segment)
    for stored in reader.objects.values():
        stored.note_timing(more_rows_follow=False)
    return reader.objects


class _Reader:
    def __init__(self, index: Index) -> None:
        self.objects: dict[str, Stored] = {}
        self._index = index
        self._changed: set[Stored] = set()
        self._full_chunk = lru_cache(_CACHED_CHUNKS)(self._describe)

    def add(self, segment: Segment) -> None:
        objects, changed = self.objects, self._changed
        for entry in segment.entries:
            stored = objects.get(entry.path) or objects.setdefault(entry.path, Stored())
            if stored.written != entry.written:
                stored.update(entry)
                changed.add(stored)
        if segment.end == segment.data:
            return
        size, channels, chunk = self._full_chunk(segment.indexes, segment.flags)
        for stored in changed & channels:
            stored.note_timing(more_rows_follow=True)
            changed.remove(stored)
        chunks, rest = divmod(segment.end - segment.data, size)
        if chunks == 1 and not rest:
            self._index.add(chunk, segment.data, segment.repeats, segment.step)
            return
        short = self._short_chunk(segment) if rest else None
        for start in range(segment.data, segment.data + segment.repeats * segment.step, segment.step):
            if chunks:
                self._index.add(chunk, start, chunks, size)
            if short:
                self._index.add(short, start + chunks * size, 1, size)

    def _describe(self, indexes: tuple[Any, ...], flags: int) -> tuple[int, set[Stored], Chunk]:
        """The size of a full chunk, its channels, and their places in it."""
        size = _as_nptdms(indexes, flags, 0)._get_chunk_size()
        if not size:
            raise ValueError("a segment has values but no channel for them")
        if len(indexes) > _CACHED_CHUNKS:  # many wide ones would fill memory
            self._full_chunk.cache_clear()
        return (
            size,
            {self.objects[item.path] for item in indexes if item.number_values},
            self._chunk(indexes, flags, None),
        )

    def _short_chunk(self, segment: Segment) -> Chunk:
        described = _as_nptdms(segment.indexes, segment.flags, segment.end - segment.data, segment.is_cut)
        described._calculate_chunks()
        counts = described.final_chunk_lengths_override
        for item in segment.indexes if segment.is_cut else ():
            self.objects[item.path].lost_rows = item.number_values - counts.get(item.path, 0)
        return self._chunk(segment.indexes, segment.flags, counts)

    def _chunk(self, indexes: tuple[Any, ...], flags: int, counts: Mapping[str, int] | None) -> Chunk:
        """`counts` are those of a chunk that is not full."""
        items = [item for item in indexes if item.number_values]
        order: Literal["<", ">"] = ">" if flags & BIG_ENDIAN else "<"
        is_daqmx = isinstance(items[0], DaqmxSegmentObject)
        buffers = get_buffer_dimensions(items) if is_daqmx else []
        is_interleaved = flags & INTERLEAVED and len(items) > 1 and not is_daqmx
        width = sum(item.data_type.size for item in items) if is_interleaved else 0
        shares, position = [], 0
        for item in items:
            stored, count = self.objects[item.path], item.number_values if counts is None else counts.get(item.path, 0)
            if stored.data_type not in (None, item.data_type):
                raise ValueError(f"{item.path} changes its type")
            stored.data_type = item.data_type
            if count and is_daqmx:
                for scaler in item.daqmx_metadata.scalers:
                    lane = self._lane(stored, scaler.scale_id if item.data_type is types.DaqMxRawData else None, scaler)
                    before = sum(rows * row_bytes for rows, row_bytes in buffers[: scaler.raw_buffer_index])
                    dtype, row_bytes = _dtype(scaler.data_type, order), buffers[scaler.raw_buffer_index][1]
                    shares.append(Share(lane, dtype, before + scaler.byte_offset(), count, row_bytes))
            elif count:
                dtype = _dtype(item.data_type, order)
                shares.append(Share(self._lane(stored, None), dtype, position, count, width or dtype.itemsize))
                position += (
                    item.data_size if item.data_type is types.String else dtype.itemsize * (1 if width else count)
                )
        return Chunk(shares)

    def _lane(self, stored: Stored, key: int | None, scaler: Any = None) -> Lane:
        return stored.lanes.get(key) or stored.lanes.setdefault(key, self._index.new_lane(scaler))


def _as_nptdms(indexes: tuple[Any, ...], flags: int, size: int, is_cut: bool = False) -> TdmsSegment:
    segment = TdmsSegment(0, flags, size, 0, is_cut)
    segment.ordered_objects = list(indexes)
    return segment


def _dtype(data_type: Any, order: Literal["<", ">"]) -> np.dtype[Any]:
    """For text, that of the offsets that come before it."""
    if data_type is types.TimeStamp:
        return TIMESTAMP if order == "<" else BIG_TIMESTAMP
    return np.dtype("u4" if data_type is types.String else data_type.nptype).newbyteorder(order)

"""Where each TDMS channel's values lie, and reading any range of them.

npTDMS parses the metadata. Its own readers load a segment whole, and a defragmented file is one segment, so the values
are gathered here from a memory map.
"""

import bisect
import io
import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any, Literal

import numpy as np
import pyarrow as pa
from nptdms import types
from nptdms.daqmx import DaqmxSegmentObject, get_buffer_dimensions
from nptdms.tdms_segment import TdmsSegment

from extractors import limits
from extractors.clients.recordings.recording import Recording
from extractors.clients.recordings.values import Values
from extractors.errors import MalformedInput

TIMING = ("wf_start_time", "wf_start_offset", "wf_increment")
TIMESTAMP = np.dtype([("fraction", "<u8"), ("seconds", "<i8")])

_BIG_TIMESTAMP = np.dtype({"names": ["fraction", "seconds"], "formats": [">u8", ">i8"], "offsets": [8, 0]})
_LEAD_IN = 28
_INTERLEAVED, _BIG_ENDIAN = 1 << 5, 1 << 6
_MAPPED_BYTES = 16 * limits.MIB


@dataclass(slots=True)
class Piece:
    """Evenly spaced chunks, each of evenly spaced values."""

    position: int
    dtype: np.dtype[Any]
    values: int
    value_step: int
    chunks: int
    chunk_step: int


@dataclass
class Lane:
    """One stored series: a channel's values, or those of one of its DAQmx scalers."""

    scaler: Any = None
    rows: int = 0
    first_rows: list[int] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)

    def add(self, piece: Piece) -> None:
        if not (self.pieces and _extended(self.pieces[-1], piece)):
            self.first_rows.append(self.rows)
            self.pieces.append(piece)
        self.rows += piece.values * piece.chunks

    def spans(self, start: int, stop: int) -> Iterator[tuple[Piece, int, int, int, int]]:
        """Rectangles that cover the rows: a piece, its first chunk and their count, its first value and theirs."""
        index = bisect.bisect_right(self.first_rows, start) - 1
        while start < stop:
            index += index + 1 < len(self.pieces) and self.first_rows[index + 1] <= start
            piece = self.pieces[index]
            chunk, value = divmod(start - self.first_rows[index], piece.values)
            values = min(piece.values - value, stop - start, max(_MAPPED_BYTES // piece.value_step, 1))
            chunks = 1
            if values == piece.values:
                chunks = min(piece.chunks - chunk, (stop - start) // values, _MAPPED_BYTES // piece.chunk_step or 1)
            yield piece, chunk, chunks, value, values
            start += chunks * values


@dataclass
class Stored:
    """The file, a group or a channel."""

    properties: dict[str, Any] = field(default_factory=dict)
    data_type: Any = None
    lanes: dict[int | None, Lane] = field(default_factory=dict)
    lost_rows: int = 0
    timings: list[tuple[int, tuple[Any, ...]]] = field(default_factory=list)
    """The `TIMING` properties, from each row at which they changed."""
    was_rescaled: bool = False

    @property
    def rows(self) -> int:
        return min((lane.rows for lane in self.lanes.values()), default=0)

    def update(self, properties: list[tuple[str, Any]]) -> None:
        for name, value in properties:
            if name == TIMING[0] and hasattr(value, "seconds"):
                value = (value.seconds, value.second_fractions)
            if name.startswith("NI_Scale[") and self.lanes and self.properties.get(name, value) != value:
                self.was_rescaled = True
            self.properties[name] = value

    def note_timing(self, more_rows_follow: bool) -> None:
        """Timing that is set or changed after the last of its rows describes those rows."""
        timing = tuple(map(self.properties.get, TIMING))
        if self.timings and self.timings[-1][1] == timing:
            return
        if self.timings and (not more_rows_follow or self.timings[-1][1][2] is None):
            self.timings[-1] = (self.timings[-1][0], timing)
        else:
            self.timings.append((self.rows if self.timings else 0, timing))


def read_objects(recording: Recording, file: IO[bytes]) -> dict[str, Stored]:
    """By path."""
    objects: dict[str, Stored] = {}
    for segment, properties, repeats in _segments(recording, file):
        for item in segment.ordered_objects:
            objects.setdefault(item.path, Stored()).update(properties.get(item.path, []))
        _add_pieces(objects, segment, repeats)
    for stored in objects.values():
        stored.note_timing(more_rows_follow=False)
    return objects


def _segments(recording: Recording, file: IO[bytes]) -> Iterator[tuple[TdmsSegment, dict[str, Any], int]]:
    """Each segment with its properties, and how many times in a row the same header comes."""
    size, position = file.seek(0, io.SEEK_END), 0
    latest: dict[str, Any] = {}
    previous = None
    while file.seek(position) < size:
        header = file.read(_LEAD_IN)
        if header[:4] != b"TDSm"[: len(header)]:
            if not position:
                raise MalformedInput(f"{recording.name} is not a TDMS data file.")
            recording.damaged(position, "no segment starts where one should", header)
            return
        flags = int.from_bytes(header[4:8], "little")
        length, metadata = struct.unpack(">QQ" if flags & _BIG_ENDIAN else "<QQ", header[12:].ljust(16, b"\0"))
        end, data = position + _LEAD_IN + length, position + _LEAD_IN + metadata
        if end > size:
            recording.damaged(size)
        if data > size:
            return
        header += file.read(metadata)
        segment = TdmsSegment(position, flags, min(end, size), data, end > size)
        properties = segment.read_segment_objects(io.BytesIO(header[_LEAD_IN:]), latest, None, previous)
        latest.update((item.path, item) for item in segment.ordered_objects)
        previous, repeats, step = segment, 1, end - position
        while end + step <= size and file.seek(end) and file.read(len(header)) == header:
            repeats, end = repeats + 1, end + step
        yield segment, properties or {}, repeats
        position = end


def _add_pieces(objects: dict[str, Stored], segment: TdmsSegment, repeats: int) -> None:
    items = [item for item in segment.ordered_objects if item.has_data and item.number_values]
    if not items or not segment.num_chunks:
        return
    for item in items:
        stored = objects[item.path]
        if stored.data_type not in (None, item.data_type):
            raise ValueError(f"{item.path} changes its type")
        stored.data_type = item.data_type
        stored.note_timing(more_rows_follow=True)
    short, size = segment.final_chunk_lengths_override, segment._get_chunk_size()
    full, step = segment.num_chunks - (short is not None), segment.next_segment_pos - segment.position
    is_simple = full == 1 and short is None
    for repeat in range(1 if is_simple else repeats):
        start = segment.data_position + repeat * step
        counts = {item.path: item.number_values for item in items}
        _add_chunks(objects, segment, items, counts, start, *((repeats, step) if is_simple else (full, size)))
        if short is not None:
            _add_chunks(objects, segment, items, short, start + full * size, 1, size)
    for item in items if short is not None and segment.segment_incomplete else ():
        objects[item.path].lost_rows = item.number_values - short.get(item.path, 0)


def _add_chunks(
    objects: dict[str, Stored],
    segment: TdmsSegment,
    items: list[Any],
    counts: dict[str, int],
    position: int,
    chunks: int,
    step: int,
) -> None:
    order: Literal["<", ">"] = ">" if segment.toc_mask & _BIG_ENDIAN else "<"
    is_daqmx = isinstance(items[0], DaqmxSegmentObject)
    buffers = get_buffer_dimensions(items) if is_daqmx else []
    is_interleaved = segment.toc_mask & _INTERLEAVED and len(items) > 1 and not is_daqmx
    width = sum(item.data_type.size for item in items) if is_interleaved else 0
    for item in items:
        count, lanes = counts.get(item.path, 0), objects[item.path].lanes
        if not count or not chunks:
            continue
        if is_daqmx:
            for scaler in item.daqmx_metadata.scalers:
                before = sum(rows * row_bytes for rows, row_bytes in buffers[: scaler.raw_buffer_index])
                dtype, row_bytes = _dtype(scaler.data_type, order), buffers[scaler.raw_buffer_index][1]
                piece = Piece(position + before + scaler.byte_offset(), dtype, count, row_bytes, chunks, step)
                key = scaler.scale_id if item.data_type is types.DaqMxRawData else None
                lanes.setdefault(key, Lane(scaler)).add(piece)
            continue
        dtype = _dtype(item.data_type, order)
        (lanes.get(None) or lanes.setdefault(None, Lane())).add(
            Piece(position, dtype, count, width or dtype.itemsize, chunks, step)
        )
        position += item.data_size if item.data_type is types.String else dtype.itemsize * (1 if width else count)


def _dtype(data_type: Any, order: Literal["<", ">"]) -> np.dtype[Any]:
    """For text, that of the offsets that come before it."""
    if data_type is types.TimeStamp:
        return TIMESTAMP if order == "<" else _BIG_TIMESTAMP
    return np.dtype("u4" if data_type is types.String else data_type.nptype).newbyteorder(order)


def _extended(last: Piece, piece: Piece) -> bool:
    """Joins a piece to the last if it goes on at the same pace, which keeps the index of a streamed file small."""
    step = last.chunk_step if last.chunks > 1 else piece.position - last.position
    alike = (last.values, last.value_step, last.dtype) == (piece.values, piece.value_step, piece.dtype)
    in_step = piece.position == last.position + last.chunks * step and (piece.chunks == 1 or piece.chunk_step == step)
    if alike and in_step:
        last.chunks, last.chunk_step = last.chunks + piece.chunks, step
    return alike and in_step


class Mapped:
    """The file's bytes. Pages are given back as reading moves on, or they would all count as this process's memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._map: Any = (
            file.getvalue() if isinstance(file, io.BytesIO) else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        )
        self._low = self._high = 0

    def values(self, lane: Lane, start: int, stop: int) -> Values:
        dtype = lane.pieces[0].dtype
        result = np.empty(stop - start, TIMESTAMP if dtype.names else dtype.newbyteorder("="))
        filled = 0
        for piece, chunk, chunks, value, values in lane.spans(start, stop):
            position = piece.position + chunk * piece.chunk_step + value * piece.value_step
            self._touch(position, (chunks - 1) * piece.chunk_step + values * piece.value_step)
            stored = np.ndarray(
                (chunks, values), piece.dtype, self._map, position, (piece.chunk_step, piece.value_step)
            )
            result[filled : filled + stored.size].reshape(stored.shape)[...] = stored
            filled += stored.size
        return lane.scaler.postprocess_data(result) if lane.scaler else result

    def text(self, lane: Lane, start: int, stop: int) -> pa.Array:
        """Each chunk holds where every string ends, and then the strings."""
        parts = [pa.nulls(0, pa.binary())]
        for piece, first, chunks, value, values in lane.spans(start, stop):
            for chunk in range(first, first + chunks):
                position = piece.position + chunk * piece.chunk_step
                ends = np.frombuffer(self._map, piece.dtype, piece.values, position)
                low = int(ends[value - 1]) if value else 0
                offsets = np.concatenate([[0], ends[value : value + values].astype(np.int64) - low]).astype(np.int32)
                low += position + ends.nbytes
                self._touch(position, low + int(offsets[-1]) - position)
                buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._map[low : low + int(offsets[-1])])]
                parts.append(pa.Array.from_buffers(pa.binary(), values, buffers))
                parts[-1].validate(full=True)
        return pa.concat_arrays(parts)

    def _touch(self, position: int, length: int) -> None:
        self._low, self._high = min(self._low, position), max(self._high, position + length)
        if self._high - self._low > 2 * _MAPPED_BYTES and hasattr(self._map, "madvise"):
            self._map.madvise(mmap.MADV_DONTNEED)
            self._low, self._high = position, position + length

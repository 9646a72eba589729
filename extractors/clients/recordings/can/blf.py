"""Vector's binary logs: compressed containers, whose contents join into one run of objects."""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.lib.stride_tricks import sliding_window_view

from extractors import limits
from extractors.clients.recordings.can.frames import (
    ERROR,
    EXTENDED,
    FD,
    ID_MASK,
    LONGEST,
    REMOTE,
    SENT,
    Frames,
    Log,
    flags_of,
    in_order,
)
from extractors.clients.recordings.recording import Recording, wall_clock
from extractors.errors import MalformedInput
from extractors.formats import stream as streams
from extractors.parallel import ordered_map
from extractors.table.arrays import Bytes, Ints

_FILE_HEADER = struct.Struct("<4xL8xQ16x8H")
_OBJECT_HEADER = struct.Struct("<4s4xLL")
_CONTAINER_HEADER = struct.Struct("<H6xL4x")
_MARK = b"LOBJ"
_CONTAINER, _DEFLATED = 10, 2
_MOST_PADDING = 4
_SLACK = 256
_CLASSIC, _CLASSIC_2, _ERROR, _ERROR_2, _FD, _FD_64 = 1, 86, 2, 73, 100, 101


class _Break(Enum):
    END = auto()
    DAMAGE = auto()  # it has been reported, and the object that it splits is lost with it


def read(recording: Recording) -> Log:
    header = recording.stream.peek(_FILE_HEADER.size).ljust(_FILE_HEADER.size, b"\0")
    header_size, file_size, year, month, _, day, hour, minute, second, milliseconds = _FILE_HEADER.unpack(header)
    if not _FILE_HEADER.size <= header_size <= 4096 or len(recording.stream.read(header_size)) < header_size:
        raise MalformedInput(f"{recording.name} is damaged or cut short in its header.")
    start = wall_clock(year, month, day, hour, minute, second, milliseconds * 10**6)
    frames = ordered_map(lambda found: _parse(*found), _objects(recording, file_size))
    return Log(frames, lambda _: recording.origin(start, local=True))


def _contents(recording: Recording, file_size: int) -> Iterator[bytes | _Break]:
    """The bytes of each container."""
    stream, unpacked = recording.stream, 0
    while header := stream.read(_OBJECT_HEADER.size):
        position = stream.position - len(header)
        mark, size, kind = _OBJECT_HEADER.unpack(header.ljust(_OBJECT_HEADER.size, b"\0"))
        if len(header) < _OBJECT_HEADER.size or mark != _MARK or not len(header) <= size <= limits.RECORD_BYTES:
            recording.damaged(position, "the file is cut short or damaged from here on", header)
            yield _Break.DAMAGE
            return
        body = stream.read(size - len(header))
        stream.read(size % 4)
        data, is_whole = _inflated(body) if kind == _CONTAINER else (header + body + bytes(size % 4), True)
        recording.require_modest_growth(position, unpacked := unpacked + len(data))
        is_cut = len(header) + len(body) < size
        if is_cut:
            recording.damaged(stream.position)
            yield from (data, _Break.DAMAGE)
            return
        if not is_whole:
            recording.damaged(position, "a container does not unpack")
        yield data if is_whole else _Break.DAMAGE
    is_cut = stream.position + _MOST_PADDING <= file_size
    if is_cut:
        recording.damaged(stream.position)
    yield _Break.DAMAGE if is_cut else _Break.END


def _inflated(body: bytes) -> tuple[bytes, bool]:
    method, _ = _CONTAINER_HEADER.unpack_from(body.ljust(_CONTAINER_HEADER.size, b"\0"))
    data, inflater = body[_CONTAINER_HEADER.size :], isal_zlib.decompressobj()
    if method != _DEFLATED:
        return data, method == 0
    try:
        return inflater.decompress(data, limits.RECORD_BYTES), inflater.eof
    except isal_zlib.error:  # type: ignore[misc]
        return b"", False


def _objects(recording: Recording, file_size: int) -> Iterator[tuple[Bytes, Ints]]:
    """Blocks, each with the starts of its whole objects."""
    parts: list[bytes] = []
    size, lost_place = 0, False
    for data in _contents(recording, file_size):
        if isinstance(data, bytes):
            parts.append(data)
            if (size := size + len(data)) < streams.CHUNK_BYTES:
                continue
        joined = b"".join([*parts, bytes(_SLACK)])
        block = np.frombuffer(joined, np.uint8)
        starts, end, gaps = _chain(block, len(block) - _SLACK, lost_place)
        for gap in gaps:
            recording.damaged(
                recording.stream.position,
                "shortly before here, no object starts where one should",
                joined[gap : gap + 32],
            )
        yield block, starts
        rest = joined[end:-_SLACK]
        if data is _Break.END and rest.strip(b"\0"):
            recording.damaged(recording.stream.position, raw=rest[:_SLACK])
        parts, size, lost_place = ([], 0, True) if data is _Break.DAMAGE else ([rest], 0, False)


def _field(block: Bytes, dtype: str, positions: Ints) -> Ints:
    view = np.ndarray(len(block) - np.dtype(dtype).itemsize + 1, dtype, block, strides=(1,))
    return view[positions].astype(np.int64)


def _chain(block: Bytes, size: int, lost_place: bool) -> tuple[Ints, int, list[int]]:
    """The starts of the whole objects, where the last one ends, and where bytes that are no object begin."""
    marks = np.flatnonzero(block[:size] == _MARK[0])
    marks = marks[
        (_field(block, "<u4", marks) == int.from_bytes(_MARK, "little")) & (marks + _OBJECT_HEADER.size <= size)
    ]
    lengths = _field(block, "<u4", marks + 8)
    sane = (lengths >= _OBJECT_HEADER.size) & (lengths <= limits.RECORD_BYTES)
    marks, ends = marks[sane], (marks + lengths)[sane]
    gaps: list[int] = []
    paddings = marks - np.append(0, ends[:-1])
    if ((paddings >= 0) & (paddings <= _MOST_PADDING)).all() and (ends[:-1] <= size).all():
        whole = ends <= size
        starts, end = marks[whole], int(ends[whole].max(initial=0))
        is_waiting = not whole.all()
    else:  # the mark also occurs inside an object, or some bytes are damaged
        kept: list[int] = []
        end, is_waiting = 0, False
        for mark, next_end in zip(marks.tolist(), ends.tolist(), strict=True):
            if mark < end:
                continue
            if mark - end > _MOST_PADDING and (kept or not lost_place):
                gaps.append(end)
            if is_waiting := next_end > size:
                end = mark
                break
            kept.append(mark)
            end = next_end
        starts = np.array(kept, np.int64)
    if not is_waiting and size - end >= _MOST_PADDING + _OBJECT_HEADER.size and block[end:size].any():
        gaps, end = [*gaps, end], size
    return starts, end, gaps


def _parse(block: Bytes, starts: Ints) -> Frames:
    kinds = _field(block, "<u4", starts + 12)
    layouts = {
        _classic: (kinds == _CLASSIC) | (kinds == _CLASSIC_2),
        _fd: kinds == _FD,
        _fd_64: kinds == _FD_64,
        _error: (kinds == _ERROR) | (kinds == _ERROR_2),
    }
    parts: list[tuple[Ints, Frames]] = []
    for parse, rows in layouts.items():
        if not parts or rows.any():
            heads = starts[rows]
            bodies = heads + np.minimum(_field(block, "<u2", heads + 4), LONGEST)
            ticks = _field(block, "<i8", heads + 24)
            times = np.where(_field(block, "<u4", heads + 16) == 1, ticks * 10_000, ticks)
            buses, ids, marks, lengths, data = parse(block, heads, bodies)
            flags = flags_of({**marks, EXTENDED: ids >> 31})
            parts.append((heads, Frames(times, buses, ids & ID_MASK, flags, lengths, data)))
    frames = in_order(parts)
    return replace(frames, counts=+Counter({"events that are not CAN frames": len(starts) - len(frames.times)}))


_Fields = tuple[Ints, Ints, dict[int, Any], Ints, Bytes]
"""The bus, the id with its mark of extension, the flags, the length and the data."""


def _classic(block: Bytes, heads: Ints, bodies: Ints) -> _Fields:
    bits = block[bodies + 2]
    lengths = np.minimum(_field(block, "u1", bodies + 3), 8) * (bits & 0x80 == 0)
    data = sliding_window_view(block, 8)[bodies + 8]
    return (
        _field(block, "<u2", bodies),
        _field(block, "<u4", bodies + 4),
        {SENT: bits & 1, REMOTE: bits & 0x80},
        lengths,
        data,
    )


def _fd(block: Bytes, heads: Ints, bodies: Ints) -> _Fields:
    buses, ids, marks, _, _ = _classic(block, heads, bodies)
    lengths = np.minimum(_field(block, "u1", bodies + 14), LONGEST) * (marks[REMOTE] == 0)
    return buses, ids, {**marks, FD: block[bodies + 13] & 1}, lengths, sliding_window_view(block, LONGEST)[bodies + 20]


def _fd_64(block: Bytes, heads: Ints, bodies: Ints) -> _Fields:
    """Trailing zeros of the data may be left unstored."""
    bits, extension = _field(block, "<u4", bodies + 12), _field(block, "u1", bodies + 35)
    lengths = np.minimum(_field(block, "u1", bodies + 2), LONGEST) * (bits & 0x10 == 0)
    stored = heads + np.where(extension, extension, _field(block, "<u4", heads + 8)) - (bodies + 40)
    data = sliding_window_view(block, LONGEST)[bodies + 40] * (np.arange(LONGEST) < stored[:, None])
    marks = {SENT: block[bodies + 34], REMOTE: bits & 0x10, FD: bits & 0x1000}
    return _field(block, "u1", bodies), _field(block, "<u4", bodies + 4), marks, lengths, data


def _error(block: Bytes, heads: Ints, bodies: Ints) -> _Fields:
    detailed = _field(block, "<u4", heads + 12) == _ERROR_2
    ids, lengths = _field(block, "<u4", bodies + 16) * detailed, np.minimum(block[bodies + 10] & 15, 8) * detailed
    data = sliding_window_view(block, 8)[bodies + 24]
    return _field(block, "<u2", bodies), ids, {ERROR: np.ones(len(heads))}, lengths.astype(np.int64), data

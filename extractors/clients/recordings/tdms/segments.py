"""A TDMS file's segments: what each says of its objects, and which of them have values in it.

npTDMS parses the parts of a header. A logger writes the same few headers over and over, so each is parsed only once.
"""

import io
import struct
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any, NamedTuple

from nptdms import types
from nptdms.daqmx import DIGITAL_LINE_SCALER, FORMAT_CHANGING_SCALER, DaqmxSegmentObject
from nptdms.tdms_segment import TdmsSegmentObject, read_property

from extractors.clients.recordings.recording import Recording
from extractors.errors import MalformedInput

INTERLEAVED, BIG_ENDIAN = 1 << 5, 1 << 6
_HAS_METADATA, _NEW_LIST = 1 << 1, 1 << 2
_NO_VALUES, _AS_BEFORE = 0xFFFF_FFFF, 0
_LEAD_IN = 28
_CACHED_HEADERS, _CACHED_HEADER_BYTES = 256, 1 << 14


class Entry(NamedTuple):
    """What a header says of one object."""

    path: str
    occurrence: int
    """A header may list a channel twice."""
    has_values: bool
    index: Any
    """npTDMS's description of the values, unless it is as before."""
    properties: list[tuple[str, Any]]
    written: bytes
    """The properties as stored, which are quick to compare."""


class Segment(NamedTuple):
    entries: list[Entry]
    indexes: tuple[Any, ...]
    """Of the channels that have values, in their order."""
    flags: int
    data: int
    end: int
    is_cut: bool
    repeats: int
    """How many times in a row the same header comes."""
    step: int


def segments(recording: Recording, file: IO[bytes]) -> Iterator[Segment]:
    size, position = file.seek(0, io.SEEK_END), 0
    cached_entries = lru_cache(_CACHED_HEADERS)(_entries)
    latest: dict[str, Any] = {}
    listed: dict[tuple[str, int], Any] = {}
    while file.seek(position) < size:
        lead_in = file.read(_LEAD_IN)
        if lead_in[:4] != b"TDSm"[: len(lead_in)]:
            if not position:
                raise MalformedInput(f"{recording.name} is not a TDMS data file.")
            recording.damaged(position, "no segment starts where one should", lead_in)
            return
        flags = int.from_bytes(lead_in[4:8], "little")
        order = ">" if flags & BIG_ENDIAN else "<"
        length, described = struct.unpack(f"{order}QQ", lead_in[12:].ljust(16, b"\0"))
        end, data = position + _LEAD_IN + length, position + _LEAD_IN + described
        if end > size:
            recording.damaged(size)
        if data > size:
            return
        if data > end or not (position or flags & _HAS_METADATA):
            raise ValueError("a segment's header does not fit it")
        metadata, entries = file.read(described), []
        if flags & _HAS_METADATA:
            entries = (cached_entries if described <= _CACHED_HEADER_BYTES else _entries)(metadata, order)
            listed = {} if flags & _NEW_LIST else listed
        for path, occurrence, has_values, index, _, _ in entries:
            if has_values and not index and path not in latest:
                raise ValueError(f"{path} is said to be as before, but is new")
            latest[path] = index = index or latest.get(path)
            listed[path, occurrence] = index if has_values else None
        header, step, following = lead_in + metadata, end - position, end
        while following + step <= size and file.seek(following) and file.read(len(header)) == header:
            following += step
        indexes = tuple(filter(None, listed.values()))
        yield Segment(entries, indexes, flags, data, min(end, size), end > size, (following - position) // step, step)
        position = following


def _entries(metadata: bytes, order: str) -> list[Entry]:
    file, entries, seen = io.BytesIO(metadata), [], Counter[str]()
    for _ in range(types.Uint32.read(file, order)):
        path, form, index = types.String.read(file, order), types.Uint32.read(file, order), None
        if form not in (_NO_VALUES, _AS_BEFORE):
            is_daqmx = form in (FORMAT_CHANGING_SCALER, DIGITAL_LINE_SCALER)
            index = (DaqmxSegmentObject if is_daqmx else TdmsSegmentObject)(path)
            index.has_data = True
            index.read_raw_data_index(file, form, order)
        start = file.tell()
        properties = [read_property(file, order) for _ in range(types.Uint32.read(file, order))]
        seen[path] += 1
        entries.append(Entry(path, seen[path], form != _NO_VALUES, index, properties, metadata[start : file.tell()]))
    return entries

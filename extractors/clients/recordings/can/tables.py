"""Frames to tables: one for each message of the DBC, or one of raw frames."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import pyarrow.compute as pc

from extractors.clients.recordings.can import j1939
from extractors.clients.recordings.can.databases import Databases
from extractors.clients.recordings.can.frames import ERROR, EXTENDED, FD, ID_MASK, REMOTE, SENT, Frames, Log
from extractors.clients.recordings.can.signals import Decoder
from extractors.clients.recordings.recording import TIME, Plan, Recording, Work, instants, rows_per_batch
from extractors.clients.recordings.shelves import Shelves
from extractors.clients.recordings.values import Values, binary, labels, words_at
from extractors.table import arrays
from extractors.table.batch import Batch, Column
from extractors.table.flatten import to_batch
from extractors.table.spool import Spool

BUS = "bus"
_RAW_COLUMNS = ("arbitration_id", "extended", "fd", "kind", "direction", "length", "data")
_MOST_UNKNOWN_IDS = 200


@contextmanager
def frame_plans(recording: Recording, log: Log) -> Iterator[list[Plan]]:
    """Reads the whole log, into scratch space that lasts as long as the context."""
    databases = Databases(recording)
    if databases.is_given:
        with closing(Shelves[Decoder]()) as shelves:
            yield _Messages(recording, databases, shelves).plans(log)
        return
    with closing(Spool()) as spool:
        for frames, origin in _dated(recording, log):
            spool.append(_raw(recording, frames, origin))
        columns = dict.fromkeys(_RAW_COLUMNS, "")
        yield [Plan("frames", columns, lambda: (partial(to_batch, chunk) for chunk in spool()), [BUS], "events")]


def _dated(recording: Recording, log: Log) -> Iterator[tuple[Frames, int]]:
    origin = None
    for frames in log.frames:
        recording.reject(frames.rejects)
        recording.run.counts += frames.counts
        if len(frames.times):
            origin = log.origin(int(frames.times[0])) if origin is None else origin
            yield frames, origin


def _raw(recording: Recording, frames: Frames, origin: int) -> Batch:
    flags = frames.flags
    columns = {
        "arbitration_id": arrays.from_numpy(frames.ids),
        "extended": arrays.from_numpy(flags & EXTENDED != 0),
        "fd": arrays.from_numpy(flags & FD != 0),
        "kind": words_at(np.where(flags & ERROR, 2, flags & REMOTE != 0), ["data", "remote", "error"]),
        "direction": words_at(flags // SENT & 1, ["rx", "tx"]),
        "length": arrays.from_numpy(frames.lengths),
        "data": binary(frames.data, frames.lengths),
    }
    kept: dict[str, Column] = {name: column for name, column in columns.items() if recording.wants(name)}
    buses = labels(frames.buses, {bus: frames.bus_name(bus) for bus in np.unique(frames.buses).tolist()})
    return Batch({TIME: instants(frames.times, origin), **kept}, len(flags), extras={BUS: buses})


class _Messages:
    def __init__(self, recording: Recording, databases: Databases, shelves: Shelves[Decoder]) -> None:
        self._recording, self._databases, self._shelves = recording, databases, shelves
        self._wanted = [d for d in databases.decoders if any(map(recording.selection.keeps, d.units))]
        self._numbers = {decoder: number for number, decoder in enumerate(self._wanted)}
        self._buses: dict[str, int] = {}
        self._unknown: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._met: set[Decoder] = set()
        self._origin = 0

    def plans(self, log: Log) -> list[Plan]:
        recording = self._recording
        for frames, self._origin in _dated(recording, log):
            self._shelve(frames)
        for name, count in self._unknown.most_common():
            recording.leave_out(f"{name} ({count:,} frames)", "the DBC does not describe the id")
        for decoder in (decoder for decoder in self._databases.decoders if decoder in self._met):
            for name in decoder.undecodable:
                recording.leave_out(f"{decoder.message.name}.{name}", "a column cannot hold a signal of its size")
            if not decoder.message.signals:
                recording.leave_out(decoder.message.name, "the DBC gives the message no signals")
        recording.run.counts += self._counts
        return [
            Plan(
                d.message.name, d.units, partial(self._chunks, d) if d in self._shelves else None, [BUS, *j1939.tags(d)]
            )
            for d in self._databases.decoders
        ]

    def _shelve(self, frames: Frames) -> None:
        self._counts["error frames"] += int(np.count_nonzero(frames.flags & ERROR))
        self._counts["remote frames"] += int(np.count_nonzero(frames.flags & REMOTE))
        frames = frames.take(frames.flags & (ERROR | REMOTE) == 0)
        keys = pc.dictionary_encode(
            arrays.from_numpy(frames.buses << 32 | (frames.flags & EXTENDED) << 31 | frames.ids)
        )
        codes = arrays.to_numpy(keys.indices, np.int32)
        counts = np.bincount(codes).tolist()
        found = [self._identify(frames, *pair) for pair in zip(keys.dictionary.to_pylist(), counts, strict=True)]
        numbers, buses = np.array(found, np.int32).reshape(-1, 2).T
        for number, rows in arrays.by_key(numbers.take(codes)):
            if number >= 0:
                decoder = self._wanted[number]
                fields = [("time", "i8"), ("bus", "u4"), ("length", "u1"), ("data", "u1", (decoder.length,))]
                records = np.zeros(len(rows), fields + [("id", "u4")] * decoder.is_j1939)
                if decoder.is_j1939:
                    records["id"] = frames.ids.take(rows)
                records["time"], records["length"] = frames.times.take(rows), frames.lengths.take(rows)
                records["bus"] = buses.take(codes.take(rows))
                records["data"][:, : frames.data.shape[1]] = frames.data.take(rows, axis=0)[:, : decoder.length]
                short = int(np.count_nonzero(records["length"] < decoder.length))
                self._counts["frames too short for some of their signals"] += short
                self._shelves.add(decoder, records)

    def _identify(self, frames: Frames, key: int, count: int) -> tuple[int, int]:
        """The number of the message, or -1 if it is not to be decoded, and the number of the bus."""
        bus, is_extended, frame_id = frames.bus_name(key >> 32), bool(key >> 31 & 1), key & ID_MASK
        decoder = self._databases.find(bus, frame_id, is_extended)
        if decoder is None:
            self._counts["frames with unknown ids"] += count
            name = f"0x{frame_id:0{8 if is_extended else 3}X} on bus {bus}"
            if name in self._unknown or len(self._unknown) < _MOST_UNKNOWN_IDS:
                self._unknown[name] += count
            return -1, 0
        self._met.add(decoder)
        return self._numbers.get(decoder, -1), self._buses.setdefault(bus, len(self._buses))

    def _chunks(self, decoder: Decoder) -> Iterator[Work]:
        wanted = list(filter(self._recording.wants, decoder.units))
        for records in self._shelves.read(decoder, rows_per_batch(len(wanted) + 1)):
            yield partial(self._decode, decoder, wanted, records)

    def _decode(self, decoder: Decoder, wanted: list[str], records: Values) -> Batch:
        columns = decoder.decode(records["data"], records["length"], wanted)
        tags = {BUS: words_at(records["bus"], list(self._buses))}
        for tag, shift in j1939.tags(decoder).items():
            tags[tag] = words_at(records["id"] >> shift & 0xFF, j1939.ADDRESSES)
        return Batch({TIME: instants(records["time"], self._origin), **columns}, len(records), extras=tags)

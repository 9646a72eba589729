"""PX4 flight logs. pyulog parses the definitions and the text; samples are gathered over arrays, in flat memory."""

import struct
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pyulog import ULog

from extractors.clients.recordings.recording import TIME, Plan, Recording, Work, instants, is_dated, rows_per_batch
from extractors.clients.recordings.shelves import Shelves
from extractors.clients.recordings.ulog.messages import HEADER, Messages, blocks
from extractors.clients.recordings.ulog.topics import INSTANCE_FIELD, Topic, topic_of
from extractors.clients.recordings.values import Values, to_arrow, words_at
from extractors.errors import MalformedInput
from extractors.table import arrays
from extractors.table.batch import Batch, Column, Table
from extractors.table.flatten import to_batch
from extractors.table.spool import Spool

INSTANCE = "instance"
_GPS_TOPICS = ("vehicle_gps_position", "sensor_gps")
_MOST_ROWS = 12_288
"""Of a batch. Several are under way at once, and a long log would hold far more than a short one."""
_BOOT_TIME = b"uint64_t boot_time_utc_us"


def read(recording: Recording) -> Iterator[Table]:
    with closing(Shelves[Topic]()) as shelves, closing(Spool()) as journal:
        log = _Log(recording, shelves, journal)
        for messages in blocks(recording):
            log.add(messages)
        yield from recording.tables(log.plans(), tag="topic")


class _Log:
    def __init__(self, recording: Recording, shelves: Shelves[Topic], journal: Spool) -> None:
        self._recording, self._shelves, self._journal = recording, shelves, journal
        self._formats: dict[str, Any] = {}
        self._topics: dict[str, Topic] = {}
        self._subscribed: dict[int, tuple[Topic, int]] = {}
        self._lines: list[Any] = []
        self._has_journal = False
        self._stated_boot: int | None = None
        self._settings: set[str] = set()

    def add(self, messages: Messages) -> None:
        is_data = (messages.kinds == ord("D")) & (messages.sizes > 2)
        for index in np.flatnonzero(~is_data).tolist():
            body = messages.body(index)
            try:
                self._note(chr(messages.kinds[index]), body)
            except (struct.error, IndexError, KeyError, ValueError):
                self._damaged(messages, index, "a message cannot be read")
        if self._lines:
            self._journal.append(_journal_batch(self._lines))
            self._lines, self._has_journal = [], True
        indexes = np.flatnonzero(is_data)
        starts = messages.starts[indexes]
        ids = messages.data[starts] | messages.data[starts + 1].astype(np.uint16) << 8
        numbers = {topic: number for number, topic in enumerate(self._topics.values())}
        topics, instances = np.full(2**16, len(numbers), np.uint16), np.zeros(2**16, np.uint8)
        for message_id, (topic, instance) in self._subscribed.items():
            topics[message_id], instances[message_id] = numbers[topic], instance
        for number, rows in arrays.by_key(topics[ids]):
            self._shelve(messages, [*numbers, None][number], indexes[rows], instances[ids[rows]])

    def plans(self) -> list[Plan]:
        recording = self._recording
        for kind in sorted(self._settings):
            recording.leave_out(kind, "they are not samples")
        present = [topic for topic in self._topics.values() if topic in self._shelves]
        origin = recording.origin(self._boot_time()) if present or self._has_journal else 0
        plans = []
        for topic in self._topics.values():
            if topic.has_time:
                chunks = partial(self._chunks, topic, origin) if topic in present else None
                plans.append(Plan(topic.name, dict.fromkeys(topic.columns, ""), chunks, [INSTANCE]))
            else:
                recording.leave_out(topic.name, "the topic has no timestamp")
        if self._has_journal:
            plans.append(Plan("log", {}, partial(self._journal_chunks, origin), kind="log"))
        return plans

    def _note(self, kind: str, body: bytes) -> None:
        if kind == "F":
            found = ULog.MessageFormat(body, None)
            self._formats[found.name] = found.fields
        elif kind == "A":
            instance, message_id = struct.unpack_from("<BH", body)
            name = body[3:].decode()
            topic = self._topics[name] = self._topics.get(name) or topic_of(name, self._formats)
            if self._subscribed.setdefault(message_id, (topic, instance)) != (topic, instance):
                raise MalformedInput(f"{self._recording.name} gives the message id {message_id} to two topics.")
        elif kind in "LC":
            line = ULog.MessageLogging if kind == "L" else ULog.MessageLoggingTagged
            self._lines.append(_line(line, body))
        elif kind == "O":
            self._recording.run.counts["ms lost by the logger"] += struct.unpack("<H", body)[0]
        elif kind == "I" and body[1:-8] == _BOOT_TIME:
            self._stated_boot = int.from_bytes(body[-8:], "little") * 1000
        elif kind in "IMPQ":
            self._settings.add("parameters" if kind in "PQ" else "information messages")
        elif kind not in "BRS":
            self._recording.run.counts["messages of unknown types"] += 1

    def _shelve(self, messages: Messages, topic: Topic | None, indexes: Values, instances: Values) -> None:
        sizes = messages.sizes[indexes] - 2
        fits = (sizes >= topic.dtype.itemsize - 1) & (sizes <= topic.longest) if topic else np.zeros(len(sizes), bool)
        for index in indexes[~fits].tolist():
            self._damaged(messages, index, "a sample does not fit its topic" if topic else "a sample has no topic")
        if topic and fits.any() and self._is_needed(topic):
            # The window starts on the last byte of the message's id, and the instance takes that place.
            rows = sliding_window_view(messages.data, topic.dtype.itemsize)[messages.starts[indexes[fits]] + 1]
            rows[:, 0] = instances[fits]
            self._shelves.add(topic, rows.view(topic.dtype)[:, 0])

    def _damaged(self, messages: Messages, index: int, reason: str) -> None:
        self._recording.damaged(messages.position + int(messages.starts[index]) - HEADER, reason, messages.body(index))

    def _is_needed(self, topic: Topic) -> bool:
        return topic.name in _GPS_TOPICS or any(map(self._recording.selection.keeps, topic.columns))

    def _boot_time(self) -> int | None:
        """From the first GPS fix that has a date."""
        for topic in filter(None, map(self._topics.get, _GPS_TOPICS)):
            names = topic.dtype.names or ()
            is_usable = topic in self._shelves and topic.has_time and "time_utc_usec" in names
            for records in self._shelves.read(topic, 4096) if is_usable else ():
                fixed = records[records["fix_type"] >= 2] if "fix_type" in names else records
                for record in fixed[fixed["time_utc_usec"] > 0]:
                    lag = int(record["timestamp_time_relative"]) if "timestamp_time_relative" in names else 0
                    if is_dated(boot := (int(record["time_utc_usec"]) - int(record["timestamp"]) - lag) * 1000):
                        return boot
        return self._stated_boot

    def _chunks(self, topic: Topic, origin: int) -> Iterator[Work]:
        wanted = list(filter(self._recording.wants, topic.columns))
        for records in self._shelves.read(topic, min(rows_per_batch(len(wanted) + 1), _MOST_ROWS)):
            # On this thread, because the allocator gives the memory that reading the log has freed to no other.
            yield partial(to_batch, _batch(records, wanted, origin))

    def _journal_chunks(self, origin: int) -> Iterator[Work]:
        for batch in map(to_batch, self._journal()):
            batch.columns[TIME] = _instants(arrays.to_numpy(batch.columns[TIME], np.uint64), origin)
            yield partial(to_batch, batch)


def _instants(microseconds: Values, origin: int) -> Any:
    return instants(microseconds.astype(np.int64) * 1000, origin, microseconds < 2**63 // 1000)


def _batch(records: Values, wanted: list[str], origin: int) -> Batch:
    columns: dict[str, Column] = {name: to_arrow(records[name]) for name in wanted}
    numbers = records[INSTANCE_FIELD]
    instances = words_at(numbers, [str(number) for number in range(int(numbers.max()) + 1)])
    return Batch({TIME: _instants(records["timestamp"], origin), **columns}, len(records), extras={INSTANCE: instances})


def _line(kind: Any, body: bytes) -> Any:
    """pyulog drops bytes that are not UTF-8, or fails on them, so it is given the text with those as escapes."""
    text_start = 9 if kind is ULog.MessageLogging else 11
    return kind(body[:text_start] + body[text_start:].decode(errors="backslashreplace").encode(), None)


def _journal_batch(lines: list[Any]) -> Batch:
    columns: dict[str, Column] = {
        TIME: arrays.from_numpy(np.array([line.timestamp for line in lines], np.uint64)),
        "MESSAGE": arrays.strings([line.message for line in lines]),
        "level": arrays.strings([line.log_level_str() for line in lines]),
    }
    tags = [str(line.tag) if hasattr(line, "tag") else None for line in lines]
    return Batch(columns | ({"tag": arrays.strings(tags)} if any(tags) else {}), len(lines))

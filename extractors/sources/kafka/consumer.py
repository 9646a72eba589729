"""Reading Kafka with no automatic commit."""

import bisect
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import filterfalse
from typing import Any

import confluent_kafka as kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from extractors.errors import AccessDenied, ExtractionError, SourceNotFound, SourceUnavailable, shown, suggestion
from extractors.runtime.network import check_host
from extractors.runtime.run import Run
from extractors.runtime.streaming.consumer import Consumer, without_collections
from extractors.runtime.streaming.messages import Message, Messages
from extractors.sources.kafka.client import configuration, kafka_errors, our_error
from extractors.sources.kafka.records import Partition, offset_runs, to_messages
from extractors.sources.kafka.settings import KafkaSettings

_OFFSETS = 1 << 64  # a receipt is one number, the partition's times this plus the offset, which is cheap to hold
_MOST_BUSY_SECONDS = 360  # a broker waits five minutes by default for a slow member to rejoin
_REBALANCING = (KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION, KafkaError.UNKNOWN_MEMBER_ID)


class KafkaConsumer(Consumer):
    """A run that acknowledges nothing, or reads a shard, takes its partitions without joining the group."""

    rewinds = True

    def __init__(self, settings: KafkaSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._timeout = settings.connect_timeout
        self._brokers = f"Kafka at {', '.join(settings.bootstrap_servers)}"
        for server in settings.bootstrap_servers:
            check_host(re.sub(r"^\w+://|:\d+$", "", server), run.hosted)
        with kafka_errors("set up the Kafka client"):
            config = configuration(settings, run) | {"error_cb": self._on_error, "logger": _Log(run)}
            self._client: Any = kafka.Consumer(config)
        self._partitions: list[Partition] = []
        self._resumed_topics: set[str] = set()
        self._started = False
        self._owned: set[Partition] | None = None
        self._granted: list[Partition] | None = None
        """Given by the group while their offsets could not be read."""
        self._silent: set[Partition] = set()
        """Assigned, but neither a message nor its end has come yet."""
        self._last: dict[Partition, int] = {}
        self._numbers: dict[Partition, int] = {}
        self._held: list[int] = []
        self._ahead: list[Any] = []
        self._trouble: KafkaError | None = None
        self._all_down = False
        self._last_news = self._last_message = time.monotonic()

    def open(self) -> None:
        topics = self._topics()
        for name in self._settings.topics:
            if name not in topics:
                raise SourceNotFound(f"{self._brokers} has no topic {shown(name)}.{suggestion(name, topics)}")
            if topics[name].error:
                raise our_error(topics[name].error, f"read the topic {shown(name)}")
        everything = [(name, number) for name in self._settings.topics for number in sorted(topics[name].partitions)]
        self._partitions = [key for key in dict.fromkeys(everything) if self._run.shard.owns(f"{key[0]}/{key[1]}")]
        if not self._started and self._settings.auto_offset_reset == "latest":
            self._resumed_topics = {topic for topic, _ in self._committed(self._partitions)}
        self._all_down, self._trouble, self._last_news = False, None, time.monotonic()

    def describe(self) -> str:
        return f"{self._brokers} has {len(self._partitions)} partitions of {', '.join(self._settings.topics)}."

    @without_collections()
    def receive(self, most: int, seconds: float) -> Sequence[Message]:
        with kafka_errors(f"read from {self._brokers}"):
            if not self._started:
                self._start()
            elif self._granted:
                self._assign(self._granted)
            if self._ahead:
                records, self._ahead = self._ahead[:most], self._ahead[most:]
            else:
                records = self._client.consume(most, seconds)
        messages, now = self._messages(self._without_errors(records)), time.monotonic()
        self.busy = self._owned is None or bool(self._silent)
        self._last_message = now if messages else self._last_message
        self._last_news = now if records or not self.busy else self._last_news
        self.wants_delivery = now - self._last_message >= (self._settings.poll_timeout or float("inf"))
        if self._all_down and not records:
            raise SourceUnavailable(f"Lost the connection to {self._brokers}.")
        if now - self._last_news > _MOST_BUSY_SECONDS:
            raise SourceUnavailable(f"The group {shown(self._settings.consumer_group)} gives nothing to read.")
        return messages

    def acknowledge(self, receipts: Sequence[int]) -> None:
        self._let_go(receipts)
        touched, deadline = self._lowest(receipts), time.monotonic() + _MOST_BUSY_SECONDS
        with kafka_errors(f"commit offsets to {self._brokers}"):
            while True:
                try:
                    if self._granted:
                        self._assign(self._granted)
                    if self._owned is not None:
                        return self._commit_up_to_held(touched.keys() & self._owned, len(touched))
                except KafkaException as error:
                    if error.args[0].code() not in _REBALANCING:
                        raise
                if time.monotonic() > deadline:
                    raise SourceUnavailable("The group did not finish its rebalance.")
                self._await_rebalance()

    def release(self, receipts: Sequence[int]) -> None:
        self._let_go(receipts)
        for key, offset in self._lowest(receipts).items():
            self._last[key] = min(self._last[key], offset - 1)
            self._ahead = [record for record in self._ahead if (record.topic(), record.partition()) != key]
            if key in (self._owned or ()):
                with kafka_errors("seek back"):
                    self._client.seek(TopicPartition(*key, self._last[key] + 1))

    def close(self) -> None:
        self._started = False
        with suppress(KafkaException):
            self._client.close()

    def _topics(self) -> dict[str, Any]:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                cluster = self._client.list_topics(timeout=min(self._timeout, 2))
                break
            except KafkaException as error:
                self._poll(0)  # only the error callback says why
                failure = our_error(self._trouble or error.args[0], f"reach {self._brokers}")
                # A broker that goes down in the middle of a login that has worked before also looks like a refusal.
                if (isinstance(failure, AccessDenied) and not self._started) or time.monotonic() >= deadline:
                    raise failure from error
        for broker in cluster.brokers.values():
            check_host(broker.host, self._run.hosted)
        return dict(cluster.topics)

    def _start(self) -> None:
        if self._run.acknowledges and self._run.shard.count == 1:
            topics = list(dict.fromkeys(self._settings.topics))
            self._client.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke)
        else:
            self._assign(self._partitions)
        self._started = True

    def _on_assign(self, _: Any, partitions: list[TopicPartition]) -> None:
        if self._started:
            keys = [(partition.topic, partition.partition) for partition in partitions]
            try:
                self._assign(keys)
            except (KafkaException, ExtractionError):
                self._client.assign([])  # or the library would start them where it likes
                self._granted = keys

    def _on_revoke(self, *_: Any) -> None:
        self._owned, self._granted, self._ahead = None, None, []

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._all_down = True
        else:
            self._trouble = error

    def _assign(self, keys: list[Partition]) -> None:
        # What this run has already read is in its open part, so a rebalance need not repeat it.
        starts = self._committed(keys)
        starts |= {key: max(self._last[key] + 1, starts.get(key, 0)) for key in keys if key in self._last}
        if self._settings.auto_offset_reset == "latest":
            # A partition that was added to a topic which the group has read holds only messages sent since.
            new = [key for key in keys if key not in starts and key[0] not in self._resumed_topics]
            ends = {key: self._client.get_watermark_offsets(TopicPartition(*key), self._timeout)[1] for key in new}
            starts |= ends
            if ends and self._run.acknowledges:
                self._commit(ends)
            self._resumed_topics |= {topic for topic, _ in keys}
        self._client.assign([TopicPartition(*key, starts.get(key, kafka.OFFSET_BEGINNING)) for key in keys])
        self._owned, self._silent, self._granted = set(keys), set(keys), None

    def _committed(self, keys: list[Partition]) -> dict[Partition, int]:
        with kafka_errors(f"read the offsets of the group {shown(self._settings.consumer_group)}"):
            found = self._client.committed([TopicPartition(*key) for key in keys], self._timeout) if keys else []
            _require_success(found)
        return {(entry.topic, entry.partition): entry.offset for entry in found if entry.offset >= 0}

    def _commit_up_to_held(self, keys: set[Partition], wanted: int) -> None:
        lowest_held = self._lowest(self._held)
        offsets = {key: min(self._last[key] + 1, lowest_held.get(key, 1 << 63)) for key in keys}
        if offsets:
            self._commit(offsets)
        if len(keys) < wanted:
            self._run.note("Some partitions moved to another member of the group, which reads their last rows again.")

    def _let_go(self, receipts: Sequence[int]) -> None:
        self._held = [] if self._held == receipts else list(filterfalse(set(receipts).__contains__, self._held))

    def _lowest(self, receipts: Collection[int]) -> dict[Partition, int]:
        ordered, keys, lowest, at = sorted(receipts), list(self._numbers), {}, 0
        while at < len(ordered):
            number, offset = divmod(ordered[at], _OFFSETS)
            lowest[keys[number]] = offset
            at = bisect.bisect_left(ordered, (number + 1) * _OFFSETS)
        return lowest

    def _commit(self, offsets: dict[Partition, int]) -> None:
        entries = [TopicPartition(*key, offset) for key, offset in offsets.items()]
        _require_success(self._client.commit(offsets=entries, asynchronous=False))

    def _await_rebalance(self) -> None:
        self._poll(0.1)
        if self._all_down:
            raise SourceUnavailable(f"Lost the connection to {self._brokers}.")
        if self._ahead:
            time.sleep(0.1)

    def _poll(self, seconds: float) -> None:
        """Lets the callbacks run."""
        with kafka_errors(f"read from {self._brokers}"):
            if (record := self._client.poll(seconds)) is not None:
                self._ahead.append(record)

    def _without_errors(self, records: list[Any]) -> list[Any]:
        if not any(map(kafka.Message.error, records)):
            return records
        good = []
        for index, record in enumerate(records):
            if not (error := record.error()):
                good.append(record)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._silent.discard((record.topic(), record.partition()))
            elif isinstance(failure := our_error(error, f"read {shown(record.topic())}"), SourceUnavailable):
                self._run.note(str(failure))  # the library tries again by itself
            else:
                self._ahead[:0] = records[index:]  # the messages before it go out first
                if not good:
                    raise failure
                break
        return good

    def _messages(self, records: list[Any]) -> Messages:
        if not records:
            return Messages.of([])
        messages = to_messages(records, self._settings.topics)
        receipts: list[int] = []
        for key, offsets in offset_runs(records, messages):
            base = self._numbers.setdefault(key, len(self._numbers)) * _OFFSETS
            receipts += range(base + offsets.start, base + offsets.stop)
            self._last[key] = offsets[-1]
            self._silent.discard(key)
        if self._run.acknowledges:
            messages.receipts = receipts
            self._held += receipts
        return messages


class _Log:
    """librdkafka logs each failed attempt to connect, but only a reset offset is news."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def log(self, _level: int, _format: str, facility: str, _client: str, text: str) -> None:
        if facility == "OFFSET" and "out of range" in text.lower():
            self._run.note(f"Gap: the group's offset is no longer in the log, so messages may be missing. {text}")


def _require_success(entries: list[TopicPartition]) -> None:
    for entry in entries:
        if entry.error:
            raise KafkaException(entry.error)

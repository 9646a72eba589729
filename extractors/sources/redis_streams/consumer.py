"""Reading a Redis stream in a consumer group."""

import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import hiredis
import redis
from redis import exceptions

from extractors.clients.brokers import address_of, connection_error
from extractors.errors import AccessDenied, InvalidConfig, RequestRejected, SourceUnavailable, shown
from extractors.runtime.run import Run
from extractors.runtime.streaming.background import Every
from extractors.runtime.streaming.consumer import Consumer, without_collections
from extractors.runtime.streaming.messages import Message
from extractors.sources.redis_streams.entries import to_messages
from extractors.sources.redis_streams.settings import RedisSettings

_IDS_PER_COMMAND = 5000
_CLAIM_EVERY_SECONDS = 1.0
_LONG_IDLE_MILLISECONDS = 10**11
_START = b"0-0"


class RedisConsumer(Consumer):
    """Reads its own pending entries, then those of dead consumers, then new ones."""

    def __init__(self, settings: RedisSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._connection, self._server = _connection(settings, run)
        self._group = settings.stream, settings.consumer_group
        self._lock = threading.Lock()
        self._held: set[bytes] = set()
        self._own_after: bytes | None = _START
        self._claim_from, self._claim_at = _START, 0.0
        self._peek_after: bytes | None = None
        self._first_scan = run.acknowledges
        self._length: int | None = None
        self._renewals = Every(settings.claim_idle_seconds / 3, lambda: self._set_idle(list(self._held), 0))

    def open(self) -> None:
        settings, is_first = self._settings, self._length is None
        length = self._call("XLEN", settings.stream)
        exists = self._call("EXISTS", settings.stream)
        if not exists:
            self._run.note(f"{self._server} has no stream {shown(settings.stream)} yet.")
        group = self._checked_group() if exists else None
        if self._run.acknowledges:
            if group is None:  # if the server has lost the group, `$` would skip what was added since
                start = settings.starting_id if is_first else "0"
                self._call("XGROUP", "CREATE", *self._group, start, "MKSTREAM", tolerated="BUSYGROUP")
            self._own_after = _START  # an answer may have been lost with the connection
        elif is_first:
            self._own_after = _START if group else None
            self._peek_after = group[b"last-delivered-id"] if group else self._starting_id()
        self._length = length

    def describe(self) -> str:
        return f"the stream {shown(self._settings.stream)} holds {self._length:,} entries."

    @without_collections()
    def receive(self, most: int, seconds: float) -> Sequence[Message]:
        settings, acknowledges = self._settings, self._run.acknowledges
        block = max(min(int(seconds * 1000), settings.block_ms), 1)
        entries = self._next(most, block) if acknowledges else self._peek(most, block)
        # Later scans pass over what live consumers hold, again and again, so they are no sign of work.
        self.busy = self._own_after is not None or self._first_scan
        found = dict(entries)
        for entry_id in self._held.intersection(found):
            del found[entry_id]
        if not all(found.values()):
            trimmed = [entry_id for entry_id, fields in found.items() if not fields]
            self._count_trimmed(len(trimmed))
            self.acknowledge(trimmed)
            found = {entry_id: fields for entry_id, fields in found.items() if fields}
        messages = to_messages(list(found), list(found.values()), settings.payload_field.encode())
        if acknowledges:
            self._held.update(messages.receipts)
        else:
            messages.receipts = [None] * len(messages)
        return messages

    def acknowledge(self, receipts: Sequence[bytes]) -> None:
        for ids in _in_commands(receipts):
            self._call("XACK", *self._group, *ids)
        self._held.difference_update(receipts)

    def release(self, receipts: Sequence[bytes]) -> None:
        """They stay pending, and look so long forgotten that any consumer takes them at once."""
        self._held.difference_update(receipts)
        self._own_after = _START
        self._set_idle(receipts, _LONG_IDLE_MILLISECONDS)

    def close(self) -> None:
        self._renewals.stop()
        self._connection.disconnect()

    def _next(self, most: int, block: int) -> list[Any]:
        settings = self._settings
        read = "XREADGROUP", "GROUP", settings.consumer_group, settings.consumer_name, "COUNT", most
        if self._own_after is not None:
            entries = _entries(self._call(*read, "STREAMS", settings.stream, self._own_after))
            self._own_after = entries[-1][0] if entries else None
            if entries:
                return entries
        if self._claim_from != _START or time.monotonic() >= self._claim_at:
            idle = int(settings.claim_idle_seconds * 1000)
            self._claim_from, claimed, *trimmed = self._call(
                "XAUTOCLAIM", *self._group, settings.consumer_name, idle, self._claim_from, "COUNT", most
            )
            self._claim_at = time.monotonic() + _CLAIM_EVERY_SECONDS
            self._first_scan = self._first_scan and self._claim_from != _START
            self._count_trimmed(sum(entry_id not in self._held for ids in trimmed for entry_id in ids))
            self._checked_group()  # a capped stream may have overtaken it while a part was being written
            if claimed := [entry for entry in claimed if entry]:
                return list(claimed)
        return _entries(self._call(*read, "BLOCK", 1 if self._first_scan else block, "STREAMS", settings.stream, ">"))

    def _peek(self, most: int, block: int) -> list[Any]:
        """What the group has not acknowledged, by commands that change nothing."""
        stream = self._settings.stream
        if self._own_after is not None:
            pending = self._call("XPENDING", *self._group, b"(" + self._own_after, self._peek_after, most)
            entries = [entry for item in pending for entry in self._call("XRANGE", stream, item[0], item[0])]
            self._own_after = pending[-1][0] if pending else None
            if pending:
                return entries
        entries = _entries(self._call("XREAD", "COUNT", most, "BLOCK", block, "STREAMS", stream, self._peek_after))
        self._peek_after = entries[-1][0] if entries else self._peek_after
        return entries

    def _checked_group(self) -> dict[bytes, Any] | None:
        """Our group, if it exists. Entries that were trimmed ahead of it are reported."""
        groups = map(_mapping, self._call("XINFO", "GROUPS", self._settings.stream))
        group = next((group for group in groups if group[b"name"] == self._settings.consumer_group.encode()), None)
        if group and (read := group.get(b"entries-read")) is not None:  # since Redis 7
            stream = _mapping(self._call("XINFO", "STREAM", self._settings.stream))
            oldest = stream[b"first-entry"]
            is_behind = not oldest or _order(group[b"last-delivered-id"]) < _order(oldest[0])
            if is_behind and (lost := stream[b"entries-added"] - read - stream[b"length"]) > 0:
                self._run.note(f"Gap: {lost:,} entries were trimmed from the stream before the group had read them.")
        return group

    def _starting_id(self) -> bytes:
        if self._settings.starting_id != "$":
            return self._settings.starting_id.encode()
        newest = self._call("XREVRANGE", self._settings.stream, "+", "-", "COUNT", 1)
        return bytes(newest[0][0]) if newest else _START

    def _set_idle(self, receipts: Sequence[bytes], milliseconds: int) -> None:
        for ids in _in_commands(receipts):
            self._call("XCLAIM", *self._group, self._settings.consumer_name, 0, *ids, "IDLE", milliseconds, "JUSTID")

    def _count_trimmed(self, count: int) -> None:
        if count:
            self._run.counts["pending entries that the stream no longer held"] += count
            self._run.note("Gap: entries were trimmed from the stream while pending, and may never have been written.")

    def _call(self, *command: Any, tolerated: str | None = None) -> Any:
        try:
            with self._lock:
                self._connection.send_packed_command([hiredis.pack_command(command)])
                return self._connection.read_response()
        except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
            raise AccessDenied(
                f"{self._server} answered {shown(error, 200)}. Check REDIS_URL's user and password."
            ) from error
        except (exceptions.ConnectionError, exceptions.TimeoutError, OSError) as error:
            cause = error.__context__
            raise connection_error(cause if isinstance(cause, ssl.SSLError) else error, self._server) from error
        except exceptions.RedisError as error:
            if tolerated and tolerated in str(error):
                return None
            passing = isinstance(error, exceptions.ReadOnlyError) or str(error).startswith(
                ("NOGROUP", "UNBLOCKED", "BUSY")
            )
            kind = SourceUnavailable if passing else RequestRejected
            raise kind(
                f"{self._server} answered {shown(error, 200)} for the stream {shown(self._group[0])}."
            ) from error


def _connection(settings: RedisSettings, run: Run) -> tuple[Any, str]:
    """A bare connection, which hands over each answer as it came and never repeats a command."""
    address = address_of(settings.redis_url, ("redis", "rediss"), run, "REDIS_URL")
    if run.hosted and address.query:
        raise InvalidConfig("A hosted run's REDIS_URL takes no options, because they can name local files.")
    options: dict[str, Any] = {"socket_connect_timeout": 10, "socket_timeout": 60}
    try:
        options |= redis.connection.parse_url(settings.redis_url)  # type: ignore[no-untyped-call]
        tls = settings.tls_context(run, bool(options.pop("connection_class", None)), "rediss")
        connection = _Connection(tls, **options | {"protocol": 2, "decode_responses": False})
    except (ValueError, TypeError) as error:
        raise InvalidConfig(f"REDIS_URL is not valid: {error}.") from None
    return connection, f"Redis at {connection.host}:{connection.port}"


class _Connection(redis.Connection):
    """redis-py's own class for TLS takes no context."""

    def __init__(self, tls: ssl.SSLContext | None, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._tls = tls

    def _connect(self) -> Any:
        plain = super()._connect()  # type: ignore[no-untyped-call]
        return self._tls.wrap_socket(plain, server_hostname=self.host) if self._tls else plain


def _mapping(answer: list[Any]) -> dict[bytes, Any]:
    return dict(zip(answer[0::2], answer[1::2], strict=True))


def _order(entry_id: bytes) -> list[int]:
    return [int(number) for number in entry_id.split(b"-")]


def _entries(answer: Any) -> list[Any]:
    return list(answer[0][1]) if answer else []


def _in_commands(ids: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    return (ids[start : start + _IDS_PER_COMMAND] for start in range(0, len(ids), _IDS_PER_COMMAND))

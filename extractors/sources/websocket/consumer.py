"""Listening to a WebSocket feed."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from extractors.errors import AccessDenied, SourceUnavailable
from extractors.runtime.run import Run
from extractors.runtime.streaming.background import Inbox
from extractors.runtime.streaming.consumer import Consumer
from extractors.runtime.streaming.messages import Message, Messages, arrival_times
from extractors.sources.websocket.connection import Connection
from extractors.sources.websocket.settings import WebSocketSettings

_READ_SECONDS = 0.1


class WebSocketConsumer(Consumer):
    replays = False

    def __init__(self, settings: WebSocketSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._inbox = Inbox()
        self._reader: threading.Thread | None = None
        self._closed = threading.Event()
        self._where = ""

    def open(self) -> None:
        connection = Connection(self._settings, self._run)
        try:
            early = self._subscribe(connection)
        except BaseException:
            connection.close()
            raise
        self._inbox, self._where = Inbox(), connection.where
        self._reader = self._inbox.fill_from(self._arrivals(connection, early))

    def describe(self) -> str:
        return f"{self._where} accepts the connection."

    def receive(self, most: int, seconds: float) -> Sequence[Message]:
        return self._inbox.take(most, seconds)

    def drain(self) -> bool:
        return self._inbox.drain()

    def close(self) -> None:
        self._closed.set()
        self.drain()
        if self._reader:
            self._reader.join()

    def _subscribe(self, connection: Connection) -> list[bytes]:
        """Returns the messages that have come meanwhile."""
        early = connection.shake_hands()
        for number, text in enumerate(self._settings.subscribe_messages):
            connection.send(text)
            if number == 0 and self._settings.auth_ack:
                early = self._after_login(connection, early, self._settings.auth_ack.encode())
        return early

    def _after_login(self, connection: Connection, payloads: list[bytes], accepted: bytes) -> list[bytes]:
        """The greeting and the answer to the login are not data."""
        deadline, refused = time.monotonic() + self._settings.auth_ack_timeout, self._settings.auth_fail
        while time.monotonic() < deadline:
            for index, payload in enumerate(payloads):
                if refused and refused.encode() in payload:
                    raise AccessDenied(f"{connection.where} refused the first of SUBSCRIBE_MESSAGES (auth_fail).")
                if accepted in payload:
                    return payloads[index + 1 :]
            payloads = connection.read(_READ_SECONDS)
        raise SourceUnavailable(f"{connection.where} sent no auth_ack within auth_ack_timeout.")

    def _arrivals(self, connection: Connection, payloads: list[bytes]) -> Iterator[Messages]:
        with closing(connection):
            while not self._closed.is_set():
                if payloads:
                    yield Messages(payloads, [None] * len(payloads), arrival_times(len(payloads)))
                payloads = connection.read(_READ_SECONDS)

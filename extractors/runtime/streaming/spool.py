"""Messages kept on disk between their acknowledgment and the delivery of their part."""

import hashlib
import itertools
import os
import struct
import uuid
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from extractors.errors import MalformedInput
from extractors.runtime.run import Run
from extractors.runtime.storage import sync
from extractors.runtime.streaming.messages import Message
from extractors.runtime.streaming.settings import StreamSettings
from extractors.scratch import writing

_HEAD = struct.Struct("<II")  # the length and checksum of the messages of one write
_DECODER = msgspec.msgpack.Decoder(list[Message])


class Spooled(int):
    """The receipt of a message that the broker no longer has."""


def unspooled(receipts: Sequence[Any]) -> list[Any]:
    return [receipt for receipt in receipts if not isinstance(receipt, Spooled)]


def open_spool(name: str, identity: list[Any], settings: StreamSettings, run: Run) -> "MessageSpool | None":
    # Whoever copies or uploads the parts may not trust this disk, so there a spool must be asked for.
    default = None if settings.copy_to or settings.upload else run.output_dir
    folder = run.local_path(settings.spool_dir) if settings.spool_dir else default
    if folder is None or os.name == "nt":  # it needs flock
        return None
    return MessageSpool(folder, f"{name}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}", run)


class MessageSpool:
    """Each run appends to a file of its own, which it holds a lock on, and takes over the files of dead runs."""

    def __init__(self, folder: Path, job: str, run: Run) -> None:
        self._folder, self._job, self._run = folder, job, run
        self._numbers = itertools.count()
        self._kept: dict[int, Message] = {}
        self._files: dict[Path, int] = {}
        self._appending: int | None = None
        with writing(folder):
            for path in sorted(folder.glob(f".{job}-*.spool"), key=os.path.getmtime):
                with suppress(BlockingIOError, FileNotFoundError):  # another run is at work on it
                    self._lock(path, os.O_RDWR)
                    self._number(list(_messages_in(path)))
        self._left_over = deque(self._kept.values())

    def left_over(self, most: int) -> list[Message]:
        return [self._left_over.popleft() for _ in range(min(most, len(self._left_over)))]

    def keep(self, messages: Sequence[Message]) -> list[Message]:
        """Returns once they are durable, with receipts for `drop`."""
        kept = self._number(messages)
        self._append(kept)
        return kept

    def set_aside(self, messages: Sequence[Message]) -> None:
        """As `keep`, but they come from `left_over`."""
        self._left_over += self.keep(messages)

    def drop(self, receipts: Sequence[Any]) -> None:
        """Those that are its own."""
        if not self._files:
            return
        own = [receipt for receipt in receipts if isinstance(receipt, Spooled)]
        if not own and self._kept:
            return
        for receipt in own:
            self._kept.pop(receipt, None)
        old, self._appending = list(self._files), None
        if self._kept:
            self._append(list(self._kept.values()))
        with writing(self._folder):
            for path in old:
                path.unlink(missing_ok=True)
                os.close(self._files.pop(path))

    def close(self) -> None:
        if self._kept:
            self._run.note(
                f"{len(self._kept):,} acknowledged messages wait in a hidden .spool file in {self._folder}. Keep it: "
                "the next run of this job with that folder delivers them."
            )
        while self._files:
            os.close(self._files.popitem()[1])

    def _number(self, messages: Sequence[Message]) -> list[Message]:
        numbered = [Message(m.payload, Spooled(next(self._numbers)), m.time, m.metadata) for m in messages]
        self._kept.update((message.receipt, message) for message in numbered)
        return numbered

    def _append(self, messages: list[Message]) -> None:
        data = msgspec.msgpack.encode([Message(m.payload, None, m.time, m.metadata) for m in messages])
        with writing(self._folder):
            if self._appending is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                path = self._folder / f".{self._job}-{uuid.uuid4().hex}.spool"
                self._appending = self._lock(path, os.O_RDWR | os.O_CREAT)
                sync(self._folder)
            with open(self._appending, "ab", closefd=False) as file:
                file.write(_HEAD.pack(len(data), zlib.crc32(data)) + data)
            os.fsync(self._appending)

    def _lock(self, path: Path, flags: int) -> int:
        import fcntl

        descriptor = os.open(path, flags, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        self._files[path] = descriptor
        return descriptor


def _messages_in(path: Path) -> Iterator[Message]:
    data, start = path.read_bytes(), 0
    while start + _HEAD.size < len(data):
        size, checksum = _HEAD.unpack_from(data, start)
        start += _HEAD.size + size
        if not size or zlib.crc32(written := data[start - size : start]) != checksum:
            if size and start < len(data):
                raise MalformedInput(f"The spool {path} is damaged. Move it away to go on without its messages.")
            return  # a crash cut the last write short, so those messages were never acknowledged
        yield from _DECODER.decode(written)

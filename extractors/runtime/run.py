"""What a source may ask of the run that it is part of."""

import hashlib
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from extractors.errors import AccessDenied
from extractors.runtime.environment import Environment
from extractors.runtime.progress import Progress
from extractors.runtime.state import State
from extractors.table.cursor import Cursor

log = logging.getLogger("extractors")

_MOST_NOTES = 200  # the platform keeps 1 MiB of logs


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        return cls(*map(int, text.split("/"))) if text else cls()

    @property
    def suffix(self) -> str:
        """What sets this share's output and state names apart."""
        return f"-shard{self.index}of{self.count}" if self.count > 1 else ""

    def owns(self, key: str) -> bool:
        """The same on every machine and in every release."""
        digest = hashlib.blake2b(key.encode(errors="surrogateescape"), digest_size=8).digest()
        return int.from_bytes(digest) % self.count == self.index


class Run:
    def __init__(self, environment: Environment, inputs: Iterable[Path] = (), shard: Shard | None = None) -> None:
        self.environment = environment
        self.hosted = environment.hosted
        self.inputs = [path.resolve() for path in inputs]
        self.output_dir: Path | None = None
        self.shard = shard or Shard()
        self.started = time.time_ns()
        self.stop = threading.Event()
        """Set when the run should end cleanly with what it has."""
        self.stopped_by: str | None = None
        """For the summary: the limit that ended the run before its source did."""
        self.progress = Progress()
        self.state = State()
        self.cursor: Cursor | None = None
        """Present when the settings give a cursor column or a window."""
        self.acknowledges = True
        """False under `ACKNOWLEDGE=false`, and in previews and checks: the source must be left as it was."""
        self.rejects_are_normal = False
        """A source sets this once it knows that its settings are not why nothing has parsed."""
        self.rows = 0
        """Rows in the tables finished so far."""
        self.counts: Counter[str] = Counter()
        """Figures for the summary, such as `run.counts["unknown CAN ids"] += 1`."""
        self.unread_columns: set[str] = set()
        """Columns that the source itself left out for `SELECT_COLUMNS`, so that naming them is no mistake."""
        self._notes: set[str] = set()
        self._paths_read: set[Path] = set(self.inputs)

    def local_path(self, path: str | Path) -> Path:
        """Every local path that a setting names goes through here, because a hosted run may reach only its inputs."""
        given = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown user)
        resolved = given.resolve()
        if self.hosted and resolved not in self.inputs:
            raise AccessDenied(f"A hosted run can reach only the files uploaded to it, and {path} is not one of them.")
        self._paths_read.add(resolved)
        return given

    def has_read(self, path: Path) -> bool:
        return path.resolve() in self._paths_read

    def note(self, message: str) -> None:
        """Tells the user something once, such as what was left out and why."""
        if message not in self._notes and len(self._notes) < _MOST_NOTES:
            self._notes.add(message)
            log.warning("%s", message if len(self._notes) < _MOST_NOTES else "Further notes are not shown.")

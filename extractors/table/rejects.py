"""Bad records: the end of the run, or lines of a rejects log."""

import json
import shutil
from typing import IO

from extractors.errors import MalformedInput
from extractors.scratch import discard, scratch_file, writing
from extractors.table.batch import Reject

FIRST_FEW = 5


class Rejects:
    def __init__(self, allowed: bool, kept: bool, first_time: int) -> None:
        self._allowed, self._kept, self._first_time = allowed, kept, first_time
        self._lines: IO[bytes] | None = None
        self.count = 0
        self.first: list[str] = []

    def add(self, reject: Reject, position: str) -> None:
        described = f"{position}: {reject.reason}"
        if not self._allowed:
            raise MalformedInput(f"{described}. To set such records aside and keep the rest, set ON_BAD_RECORD=reject.")
        if self.count < FIRST_FEW:
            self.first.append(described)
        if self._kept:
            line = {
                "MESSAGE": reject.reason,
                "timestamp": self._first_time + self.count,
                "position": position,
                "raw": reject.raw,
            }
            self._lines = self._lines or scratch_file()
            with writing("scratch space"):
                self._lines.write(json.dumps(line).encode() + b"\n")
        self.count += 1

    def copy_to(self, file: IO[bytes]) -> None:
        if self._lines:
            with writing("scratch space"):
                self._lines.seek(0)
            shutil.copyfileobj(self._lines, file)

    def close(self) -> None:
        if self._lines:
            discard(self._lines)

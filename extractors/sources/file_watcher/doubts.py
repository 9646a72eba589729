"""Files that moved while nothing could show whether a writer had only paused. It goes on writing wherever they are."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from extractors.errors import OutputFailed
from extractors.runtime.run import Run
from extractors.runtime.storage import LocalLocation
from extractors.scratch import writing
from extractors.sources.file_watcher.renaming import rename

KEPT_ENDING = ".delivered"
_MOST_REMEMBERED = 10_000
_KEPT_SECONDS = 24 * 3600


class Moved(NamedTuple):
    key: str
    size: int
    target: str
    inode: int
    """The target's. A later file may take its name, once someone has cleared the folder."""
    at: float
    kept: str | None = None
    """If the target is a copy on another file system, the hidden name that the file itself stays under."""


class Doubts:
    """A hidden file in the first of `folders` lists them, so that later runs go on looking even without state."""

    def __init__(self, watched: Path, folders: Sequence[str], run: Run) -> None:
        self._run, self._watched, self._folders = run, watched.resolve(), [Path(path).resolve() for path in folders]
        digest = hashlib.sha256(os.fsencode(self._watched)).hexdigest()[:12]
        self._path = Path(folders[0] if folders else watched, f".watched-{digest}{run.shard.suffix}.json")
        listed = self._load() if folders and run.acknowledges else []
        self._moved = {moved.kept or moved.target: moved for moved in listed}
        self._has_changed = False

    def add(self, moved: Moved) -> None:
        self._moved[moved.kept or moved.target] = moved
        self._has_changed = True
        if len(self._moved) > _MOST_REMEMBERED:
            self._settle(next(iter(self._moved)), is_last_look=True)

    def forget(self, path: str) -> None:
        self._has_changed |= self._moved.pop(path, None) is not None

    def take_back_grown(self) -> None:
        kept_since = time.time() - _KEPT_SECONDS
        for path, moved in self._moved.copy().items():
            self._settle(path, is_last_look=bool(moved.kept) and moved.at < kept_since)
        self.save()

    def save(self) -> None:
        if self._has_changed and self._moved:
            LocalLocation(self._path).write(json.dumps(list(self._moved.values())).encode())
        elif self._has_changed:
            with writing(self._path):
                self._path.unlink(missing_ok=True)
        self._has_changed = False

    def _load(self) -> list[Moved]:
        try:
            return [Moved(*row) for row in json.loads(LocalLocation(self._path).read() or "[]")]
        except (ValueError, TypeError):
            raise OutputFailed(f"{self._path}, the list of files that were moved, is damaged. Delete it.") from None

    def _settle(self, path: str, is_last_look: bool) -> None:
        moved, status = self._moved[path], status_of(path)
        is_there = status and (moved.kept or status.st_ino == moved.inode)
        has_grown = status and status.st_size > moved.size
        if is_there and not (has_grown or is_last_look):
            return
        if is_there and has_grown and self._is_within_bounds(moved):
            with writing(moved.key):
                rename(path, moved.key)
                if (copy := status_of(moved.target)) and (copy.st_ino, copy.st_size) == (moved.inode, moved.size):
                    Path(moved.target).unlink()
                reason_file(moved.target).unlink(missing_ok=True)
            self._run.note(f"{Path(moved.key).name} grew after it was moved, so it is back to be read again.")
        elif is_there and moved.kept and self._is_within_bounds(moved):
            with writing(path):
                Path(path).unlink()
        self.forget(path)

    def _is_within_bounds(self, moved: Moved) -> bool:
        """The list lies where others may write, so it must not lead to a file outside these folders."""
        own, target = (Path(path).parent.resolve() for path in (moved.key, moved.target))
        is_hidden = not moved.kept or (moved.kept.endswith(KEPT_ENDING) and Path(moved.kept).parent.resolve() == own)
        return is_hidden and own.is_relative_to(self._watched) and any(map(target.is_relative_to, self._folders))


def status_of(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.stat(path)  # noqa: PTH116
    return None


def reason_file(moved: str) -> Path:
    return Path(f"{moved}.reason.txt")

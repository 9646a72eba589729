"""Files that moved while nothing could show whether a writer had only paused. It goes on writing wherever they are."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from extractors.errors import OutputFailed, shown
from extractors.limits import MIB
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
    """A later file may take the target's name, once someone has cleared the folder."""
    modified: int
    at: float
    kept: str | None = None
    """If the target is a copy on another file system, the hidden name that the file itself stays under."""

    @property
    def path(self) -> str:
        return self.kept or self.target


class Doubts:
    """A hidden file in the first of `folders` lists them, so that later runs go on looking even without state."""

    def __init__(self, watched: Path, folders: Sequence[str], run: Run) -> None:
        self._run, self._watched, self._folders = run, watched.resolve(), [Path(path).resolve() for path in folders]
        digest = hashlib.sha256(os.fsencode(self._watched)).hexdigest()[:12]
        self._path = Path(folders[0] if folders else watched, f".watched-{digest}{run.shard.suffix}.json")
        listed = self._load() if folders and run.acknowledges else []
        self._moved = {moved.path: moved for moved in listed}
        self._inherited = set(self._moved)
        self._has_changed = False

    def add(self, moved: Moved) -> None:
        self._moved[moved.path] = moved
        self._has_changed = True
        if len(self._moved) > _MOST_REMEMBERED:
            self._settle(next(iter(self._moved)), is_last_look=True)

    def forget(self, path: str) -> None:
        self._has_changed |= self._moved.pop(path, None) is not None
        self._inherited.discard(path)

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
            # msgspec's own decoder refuses the names that are not UTF-8.
            rows = msgspec.convert(json.loads(LocalLocation(self._path).read() or "[]"), list[Moved])
            return [row for row in rows if "\0" not in row.key + row.target + row.path]
        except (ValueError, RecursionError):
            raise OutputFailed(f"{self._path}, the list of files that were moved, is damaged. Delete it.") from None

    def _settle(self, path: str, is_last_look: bool) -> None:
        moved, status = self._moved[path], status_of(path)
        if status and (moved.kept or status.st_ino == moved.inode):
            # A hidden original is deleted in the end, so there any change counts.
            has_grown = status.st_size > moved.size or (moved.kept and status.st_mtime_ns != moved.modified)
            if not (has_grown or is_last_look):
                return
            if not self._may_follow(moved):
                if has_grown:
                    self._run.note(f"{shown(path, 300)} grew after it was moved, but a link keeps it from going back.")
            elif has_grown:
                self._take_back(moved)
            elif moved.kept:
                with writing(path):
                    Path(path).unlink()
        self.forget(path)

    def _take_back(self, moved: Moved) -> None:
        with writing(moved.key):
            back = rename(moved.path, moved.key)
            if moved.kept and _is_start_of(moved.target, back):
                Path(moved.target).unlink()
            if not os.path.lexists(moved.target):
                reason_file(moved.target).unlink(missing_ok=True)
        self._run.note(f"{Path(moved.key).name} grew after it was moved, so it is back to be read again.")

    def _may_follow(self, moved: Moved) -> bool:
        """The list lies where others may write, so what was read from it must not lead outside these folders."""
        if moved.path not in self._inherited:
            return True
        folder = Path(moved.key).parent
        own, target = (Path(os.path.realpath(path)) for path in (folder, Path(moved.target).parent))
        is_hidden = not moved.kept or (moved.kept.endswith(KEPT_ENDING) and Path(moved.kept).parent == folder)
        is_inside = own.is_relative_to(self._watched) and any(map(target.is_relative_to, self._folders))
        return is_hidden and is_inside and not Path(moved.path).is_symlink()


def _is_start_of(copy: str, original: str) -> bool:
    """Only then does deleting the copy lose nothing. Another file may have its name by now, and even its inode."""
    with suppress(OSError):
        if Path(copy).is_file():
            with Path(copy).open("rb") as start, Path(original).open("rb") as whole:
                return all(block == whole.read(len(block)) for block in iter(lambda: start.read(MIB), b""))
    return False


def status_of(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.stat(path)  # noqa: PTH116
    return None


def reason_file(moved: str) -> Path:
    return Path(f"{moved}.reason.txt")

"""Moving files out of the watched folder, without losing what a writer that had only paused adds to one."""

# pathlib would double the time that moving a small file takes.
# ruff: noqa: PTH103, PTH105, PTH108, PTH116, PTH120

import errno
import os
import shutil
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from extractors.clients.file_sets.files import File, free_names
from extractors.clients.file_sets.local import present_version
from extractors.runtime.redaction import scrub
from extractors.runtime.run import Run
from extractors.runtime.storage import sync
from extractors.scratch import writing
from extractors.sources.file_watcher.settings import WatcherSettings
from extractors.sources.file_watcher.writers import has_writer

_MOST_REMEMBERED = 10_000

Verdicts = Mapping[File, str | None]
"""Files that were read, each with the reason if it was bad."""


class _Moved(NamedTuple):
    file: File
    target: str


class Mover:
    def __init__(self, settings: WatcherSettings, run: Run) -> None:
        self._run = run
        self._done, self._aside = (
            path and run.local_path(path).as_posix() for path in (settings.move_after_process, settings.set_aside_in)
        )
        self._open: dict[File, str | None] = {}
        self._in_doubt: deque[_Moved] = deque(maxlen=_MOST_REMEMBERED)

    def move(self, files: Verdicts) -> None:
        """A file that has changed since it was read stays, and so for now does one that is open for writing."""
        for file, reason in files.items():
            if not (folder := self._done if reason is None else self._aside):
                continue
            if is_open := has_writer(file.key):
                self._open[file] = reason
                self._run.note(f"{file.name} is still open for writing, so it moves only once it is closed.")
                continue
            with writing(folder):
                if not (target := _move(file, f"{folder}/{file.name}")):
                    continue
                if reason is None:
                    self._run.counts["files moved"] += 1
                else:
                    _reason_file(target).write_text(f"{scrub(reason)}\n", errors="replace")
            if is_open is None:
                self._in_doubt.append(_Moved(file, target))

    def closed(self) -> Verdicts:
        """Takes the files that `move` left because they were open, and that no longer are as they were then."""
        ready = [
            file for file in list(self._open) if present_version(file.key) != file.version or not has_writer(file.key)
        ]
        return {file: self._open.pop(file) for file in ready}

    def take_back_grown(self) -> None:
        """A writer that we could not see goes on writing wherever its file is moved."""
        for moved in [moved for moved in tuple(self._in_doubt) if _size(moved.target) > moved.file.size]:
            with writing(moved.file.key):
                shutil.move(moved.target, _claim(moved.file.key))
                _reason_file(moved.target).unlink(missing_ok=True)
            self._in_doubt.remove(moved)
            self._run.note(f"{moved.file.name} grew after it was moved, so it is back to be read again.")


def _move(file: File, wanted: str) -> str | None:
    """To a name that is free, unless it has changed since it was read."""
    if present_version(file.key) != file.version:
        return None
    before, target = os.lstat(file.key), _claim(wanted)
    try:
        os.replace(file.key, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            os.unlink(target)
            raise
        shutil.copy2(file.key, target)
        sync(Path(target))
        sync(Path(target).parent)
        is_unchanged = present_version(file.key) == file.version
        os.unlink(file.key if is_unchanged else target)
        return target if is_unchanged else None
    after = os.lstat(target)
    if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):  # written to at the last moment
        os.replace(target, _claim(file.key))
        return None
    return target


def _claim(wanted: str) -> str:
    names = free_names(wanted)
    os.makedirs(os.path.dirname(wanted), exist_ok=True)
    while True:
        with suppress(FileExistsError):
            os.close(os.open(name := next(names), os.O_CREAT | os.O_EXCL | os.O_WRONLY))
            return name


def _size(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_size
    return 0


def _reason_file(moved: str) -> Path:
    return Path(f"{moved}.reason.txt")

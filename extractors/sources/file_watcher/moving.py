"""Moving files out of the watched folder, without losing what a writer that had only paused adds to one."""

# pathlib would double the time that moving a small file takes.
# ruff: noqa: PTH103, PTH105, PTH108, PTH120

import errno
import os
import shutil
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
    inode: int


class Mover:
    def __init__(self, settings: WatcherSettings, run: Run) -> None:
        self._run = run
        self._done, self._aside = (
            path and run.local_path(path).as_posix() for path in (settings.move_after_process, settings.set_aside_in)
        )
        self._open: dict[File, str | None] = {}
        self._in_doubt: dict[str, _Moved] = {}
        """By where each went. A later file may take that name, once someone has cleared the folder."""

    def move(self, files: Verdicts) -> None:
        """A file that has changed since it was read stays, and so for now does one that is open for writing."""
        for file, reason in files.items():
            if not (folder := self._done if reason is None else self._aside):
                continue
            if is_open := has_writer(file.key):
                if present_version(file.key) == file.version:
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
            self._in_doubt.pop(target, None)
            if is_open is None and (status := _status(target)):
                self._in_doubt[target] = _Moved(file, status.st_ino)
            if len(self._in_doubt) > _MOST_REMEMBERED:
                del self._in_doubt[next(iter(self._in_doubt))]

    def closed(self) -> Verdicts:
        """Takes the files that `move` left because they were open, and that no longer are as they were then."""
        ready = [
            file for file in list(self._open) if present_version(file.key) != file.version or not has_writer(file.key)
        ]
        return {file: self._open.pop(file) for file in ready}

    def take_back_grown(self) -> None:
        """A writer that we could not see goes on writing wherever its file is moved."""
        for target, (file, inode) in self._in_doubt.copy().items():
            if (status := _status(target)) and status.st_ino == inode and status.st_size > file.size:
                with writing(file.key):
                    shutil.move(target, _claim(file.key))
                    _reason_file(target).unlink(missing_ok=True)
                self._in_doubt.pop(target, None)
                self._run.note(f"{file.name} grew after it was moved, so it is back to be read again.")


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
    after = _status(target)  # whoever reads that folder may have taken it already
    if after and (after.st_size, after.st_mtime_ns) != (
        before.st_size,
        before.st_mtime_ns,
    ):  # written to at the last moment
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


def _status(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.lstat(path)
    return None


def _reason_file(moved: str) -> Path:
    return Path(f"{moved}.reason.txt")

"""Moving files out of the watched folder, without losing what a writer that had only paused adds to one."""

import errno
import shutil
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

from extractors.clients.file_sets.files import File
from extractors.clients.file_sets.local import present_version, version_of
from extractors.runtime.redaction import scrub
from extractors.runtime.run import Run
from extractors.runtime.storage import sync
from extractors.scratch import writing
from extractors.sources.file_watcher.doubts import KEPT_ENDING, Doubts, Moved, reason_file, status_of
from extractors.sources.file_watcher.renaming import claim, rename
from extractors.sources.file_watcher.settings import WatcherSettings
from extractors.sources.file_watcher.writers import has_writer

Verdicts = Mapping[File, str | None]
"""Files that were read, each with the reason if it was bad."""


class Mover:
    def __init__(self, settings: WatcherSettings, run: Run) -> None:
        self._run = run
        self._done, self._aside = (
            path and run.local_path(path).absolute().as_posix()
            for path in (settings.move_after_process, settings.set_aside_in)
        )
        self._open: dict[File, str | None] = {}
        self._doubts = Doubts(
            run.local_path(settings.watch_dir), [path for path in (self._done, self._aside) if path], run
        )
        self.take_back_grown = self._doubts.take_back_grown

    def move(self, files: Verdicts) -> None:
        """A file that has changed since it was read stays, and so for now does one that is open for writing."""
        try:
            for folder, are_bad in ((self._done, False), (self._aside, True)):
                with writing(folder or ""):
                    for file, reason in files.items():
                        if folder and are_bad == (reason is not None):
                            self._move(file, f"{folder}/{file.name}", reason)
        finally:
            self._doubts.save()

    def closed(self) -> Verdicts:
        """Takes the files that `move` left because they were open, and that no longer are as they were then."""
        ready = [
            file for file in list(self._open) if present_version(file.key) != file.version or not has_writer(file.key)
        ]
        return {file: self._open.pop(file) for file in ready}

    def _move(self, file: File, wanted: str, reason: str | None) -> None:
        is_open, before = has_writer(file.key), status_of(file.key)
        if not before or version_of(before) != file.version:
            return
        if is_open:
            self._open[file] = reason
            self._run.note(f"{file.name} is still open for writing, so it moves only once it is closed.")
            return
        target, kept = _moved(file, wanted)
        after = status_of(kept or target)  # whoever reads that folder may have taken it already
        has_changed = after and (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns)
        if has_changed and not Path(kept or target).is_symlink():  # a moved link may lead to another file
            rename(kept or target, file.key)
            if kept:
                Path(target).unlink(missing_ok=True)
            return
        self._doubts.forget(target)
        if is_open is None or (kept and has_writer(kept)):  # one may have come while it was being copied
            inode = after.st_ino if after and not has_changed else 0
            self._doubts.add(Moved(file.key, file.size, target, inode, before.st_mtime_ns, time.time(), kept))
        elif kept:
            Path(kept).unlink()
        if reason is None:
            self._run.counts["files moved"] += 1
        else:
            reason_file(target).write_text(f"{scrub(reason)}\n", errors="replace")


def _moved(file: File, wanted: str) -> tuple[str, str | None]:
    """Its new name. On another file system that is a copy, and the second is the file itself, now hidden."""
    try:
        return rename(file.key, wanted), None
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    target = claim(wanted)
    shutil.copy2(file.key, target)
    sync(Path(target))
    sync(Path(target).parent)
    return target, rename(file.key, Path(file.key).with_name(f".{uuid.uuid4().hex}{KEPT_ENDING}").as_posix())

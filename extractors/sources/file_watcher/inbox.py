"""Which files of a folder are new, and have stopped growing."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from pathlib import Path

from extractors.clients.file_sets.files import File
from extractors.clients.file_sets.local import Disk, Search
from extractors.clients.file_sets.patterns import OwnFiles, Pattern
from extractors.errors import InvalidConfig, SourceNotFound
from extractors.runtime.run import Run
from extractors.sources.file_watcher.doubts import KEPT_ENDING
from extractors.sources.file_watcher.settings import WatcherSettings

_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "~")
_RESCAN_SECONDS = 5  # network folders send no events, and a burst overflows the kernel's queue
_REST_FACTOR = 4


class Inbox:
    def __init__(self, settings: WatcherSettings, run: Run, before_scan: Callable[[], None] = lambda: None) -> None:
        self._settings, self._run, self._before_scan = settings, run, before_scan
        self.folder = run.local_path(settings.watch_dir)
        if not self.folder.is_dir():
            raise SourceNotFound(f"WATCH_DIR, {self.folder}, is not a folder.")
        elsewhere = [run.local_path(path) for path in (settings.move_after_process, settings.set_aside_in) if path]
        if self.folder.resolve() in (path.resolve() for path in elsewhere):
            raise InvalidConfig("MOVE_AFTER_PROCESS and reject_dir must not be WATCH_DIR itself.")
        patterns = [Pattern(f"**/{text}" if settings.recursive else text) for text in settings.patterns]
        self._unfinished = tuple(end for end in _UNFINISHED if not any(p.endswith(end) for p in settings.patterns))
        self._unfinished += (KEPT_ENDING,)
        self._search = Search(self.folder, patterns, Disk(settings), OwnFiles(settings, run), elsewhere)
        values = run.state.values
        if "files" not in values and not settings.process_existing:
            values["passed over"] = {file.key: file.version for file in self.files()}
        self.delivered: dict[str, str] = values.setdefault("files", {})
        self.passed_over: dict[str, str] = values.setdefault("passed over", {})
        """Files that were there at the start, were bad, or are not data. They stay put, and are read if they change."""
        self._waiting: dict[str, tuple[str, float]] = {}
        """Each name's version, and since when it has had it. A backlog of whole `File`s would take twice the memory."""
        self._databases: list[File] = []
        self._database_names: list[str] = []
        self._last_scan, self._scan_seconds, self._is_stale = 0.0, 0.0, True

    def files(self) -> Iterator[File]:
        found = (file for file in self._search.files() if not file.name.endswith(self._unfinished))
        shard = self._run.shard
        return found if shard.count == 1 else (file for file in found if file.describes_others or shard.owns(file.name))

    def update_databases(self, databases: dict[str, bytes]) -> None:
        """To the DBC files that lie in the folder and have settled, whichever run first saw them."""
        for name in self._database_names:  # those that came in archives stay
            databases.pop(name, None)
        self._database_names = [file.name for file in self._databases]
        for file in self._databases:
            if file.name not in self._waiting or self._has_settled(self._waiting[file.name][1]):
                with suppress(OSError):
                    databases[file.name] = Path(file.key).read_bytes()

    @property
    def is_settling(self) -> bool:
        """Whether anything may be on its way."""
        latest = max((since for _, since in self._waiting.values()), default=None)
        return self._is_stale or (latest is not None and not self._has_settled(latest))

    def refresh(self, has_changed: bool) -> None:
        """Looks at the whole folder, but for no more than a fraction of the time."""
        start = time.monotonic()
        self._is_stale |= has_changed
        is_due = self.is_settling or start - self._last_scan >= _RESCAN_SECONDS
        if not is_due or start - self._last_scan < self._scan_seconds * _REST_FACTOR:
            return
        self.scan()

    def scan(self) -> list[File]:
        """Returns the files that are still there as they were delivered."""
        start = time.monotonic()
        self._before_scan()
        gone = self.delivered.keys() | self.passed_over.keys()
        waiting: dict[str, tuple[str, float]] = {}
        unchanged, self._databases = [], []
        for file in self.files():
            key, version = file.key, file.version
            gone.discard(key)
            if file.describes_others:
                self._databases.append(file)
            if version == self.delivered.get(key):
                unchanged.append(file)
            elif version != self.passed_over.get(key):
                earlier = self._waiting.pop(file.name, None)
                waiting[file.name] = earlier if earlier and earlier[0] == version else (version, time.monotonic())
        for key in gone:
            self.delivered.pop(key, None)
            self.passed_over.pop(key, None)
        self._waiting, self._is_stale = waiting, False
        self._last_scan, self._scan_seconds = start, time.monotonic() - start
        return unchanged

    def ready(self) -> Iterator[File]:
        for name, (version, since) in self._waiting.items():
            if self._has_settled(since):
                yield self._search.file(name, version)

    def take(self, file: File) -> None:
        del self._waiting[file.name]

    def look_again(self) -> None:
        self._is_stale = True

    def changes(self) -> Generator[bool]:
        """Whether anything has happened, after each short wait."""
        from watchfiles import watch

        milliseconds = max(round(min(self._settings.poll_interval, 1) * 1000), 1)
        try:
            yield from map(
                bool,
                watch(
                    self.folder,
                    watch_filter=None,
                    debounce=milliseconds,
                    rust_timeout=milliseconds,
                    yield_on_timeout=True,
                    recursive=self._settings.recursive,
                    ignore_permission_denied=True,
                ),
            )
        except (OSError, RuntimeError) as error:
            self._run.note(f"Cannot get events for {self.folder} ({error}), so it is searched at intervals.")
        while True:
            self._run.stop.wait(milliseconds / 1000)
            yield False

    def _has_settled(self, since: float) -> bool:
        return self._last_scan - since >= self._settings.settle_seconds

"""Trying files before they are delivered, so that a bad one neither ends the watch nor leaves half of its rows."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from extractors.clients.file_sets.files import File
from extractors.clients.file_sets.local import Disk, present_version
from extractors.clients.file_sets.reader import SetReader
from extractors.errors import AmbiguousInput, InvalidConfig, LimitExceeded, MalformedInput
from extractors.formats.stream import CHUNK_BYTES
from extractors.runtime.run import Run
from extractors.scratch import writing
from extractors.sources.file_watcher.settings import WatcherSettings
from extractors.table.batch import Table
from extractors.table.pipeline import Conditions, write_table


class Trial:
    def __init__(self, settings: WatcherSettings, run: Run, folder: Path, databases: dict[str, bytes]) -> None:
        """`databases` are the DBC files that have come so far."""
        self._databases = databases
        self._settings, self._run, self._folder = settings, run, folder
        self.bad: dict[File, str] = {}
        self.blames_settings = False
        """Some bad file may be good under other settings."""
        self.rows: dict[File, int] = {}
        """Of each good file, if `MAX_RECORDS` is set."""

    def copies(self, files: Sequence[File]) -> list[File]:
        """Those that are still the version that settled, as copies that no writer can change while they are read."""
        paths: dict[str, Path] = {}
        disk = Disk(self._settings, paths)
        for number, file in enumerate(files):
            try:
                original = Path(file.key).open("rb")  # noqa: SIM115
            except OSError as error:
                if present_version(file.key) == file.version:
                    self.bad[file] = f"Cannot read {file.name}: {error.strerror}."
                continue
            with original, writing("scratch space"), (self._folder / str(number)).open("wb") as copy:
                shutil.copyfileobj(original, copy, CHUNK_BYTES)
            if present_version(file.key) == file.version:
                paths[file.key] = self._folder / str(number)
        return [file._replace(origin=disk) for file in files if file.key in paths]

    def good(self, files: Sequence[File]) -> list[File]:
        if not files:
            return []
        if len(files) == 1 or not self._settings.max_records:
            try:
                self.rows[files[0]] = self._rows_written(files)
                return list(files)
            except (MalformedInput, AmbiguousInput, LimitExceeded, InvalidConfig) as error:
                if len(files) == 1:
                    self.bad[files[0]] = str(error)
                    self.blames_settings |= isinstance(error, AmbiguousInput | InvalidConfig)
                    return []
        return self.good(files[: len(files) // 2]) + self.good(files[len(files) // 2 :])

    def _rows_written(self, files: Sequence[File]) -> int:
        settings, rows = self._settings, 0
        bystander = Run(self._run.environment, self._run.inputs)  # so that nothing is counted twice
        is_for_platform = self._run.hosted or settings.upload is not None
        conditions = Conditions(settings, settings, self._run.started, bound_for_platform=is_for_platform)
        reader = SetReader(settings, bystander)
        reader.left_out.databases = self._databases
        for table in as_parts(reader.tables(files), settings):
            outcome = write_table(table, self._folder / "trial", conditions)
            outcome.rejects.close()
            rows += outcome.rows
        return rows


def as_parts(tables: Iterator[Table], settings: WatcherSettings) -> Iterator[Table]:
    """Typed as a stream is, since later files are yet to come. A bad record still makes its whole file bad."""
    for table in tables:
        overrides = {"on_bad_record": settings.on_bad_record or "fail", **table.overrides}
        yield replace(table, stream=True, overrides=overrides)

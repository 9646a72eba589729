"""The watch: settled files gather into parts, and each part is delivered before its files move."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

from extractors.clients.file_sets import local
from extractors.clients.file_sets.files import File
from extractors.clients.file_sets.reader import SetReader
from extractors.clients.file_sets.resuming import Resumer
from extractors.limits import MIB
from extractors.runtime.redaction import scrub
from extractors.runtime.run import Run
from extractors.runtime.source import Checkpoint
from extractors.runtime.stopping import Stopper
from extractors.scratch import scratch_folder, writing
from extractors.sources.file_watcher.inbox import Inbox
from extractors.sources.file_watcher.settings import WatcherSettings
from extractors.sources.file_watcher.trial import Trial, as_parts
from extractors.table.batch import Batch, Reject, Table

_MOST_FILES_IN_A_PART = 5000


class Watch:
    def __init__(self, settings: WatcherSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._inbox, self._stopper = Inbox(settings, run), Stopper(settings, run)
        self._reader = SetReader(settings, run, writes_parts=True)
        self._resumer = Resumer(run, moves_files=settings.move_after_process is not None)
        self._doubts_settings = False

    def items(self) -> Iterator[Table | Checkpoint]:
        inbox, stopper, settings = self._inbox, self._stopper, self._settings
        # A crash may have come between recording files and moving them.
        unmoved = [file for file in inbox.files() if inbox.delivered.get(file.key) == file.version]
        yield Checkpoint(partial(self._move, unmoved, {}))
        has_changed, due = True, None
        with closing(inbox.changes()) as changes:
            while True:
                inbox.refresh(has_changed)
                if inbox.is_settling:
                    stopper.received()
                part, is_full = self._next_part()
                due = (due or time.monotonic() + settings.part_seconds) if part else None
                if due and (is_full or time.monotonic() >= due or stopper.reason()):
                    has_ended = stopper.reason() not in (None, "IDLE_SECONDS")
                    yield from self._deliver(part)
                    if has_ended or stopper.reason() not in (None, "IDLE_SECONDS"):
                        return
                    if is_full:
                        stopper.received()
                    has_changed, due = False, None
                elif reason := stopper.reason():
                    if reason == "IDLE_SECONDS":  # a file may have come without an event
                        inbox.scan()
                    if reason != "IDLE_SECONDS" or not inbox.is_settling:
                        return
                else:
                    has_changed = next(changes)

    def _next_part(self) -> tuple[list[File], bool]:
        """Files that are ready, and whether they should wait for no more. Each file counts as a batch."""
        settings, ready = self._settings, self._inbox.ready()
        most = min(_MOST_FILES_IN_A_PART, (settings.max_batches or 1 << 62) - self._stopper.batches)
        size = 0
        for count, file in enumerate(ready, 1):
            size += file.size
            if count >= most or size >= settings.part_megabytes * MIB:
                return ready[:count], True
        return ready, bool(settings.max_records)  # only reading them shows whether the limit is reached

    def _deliver(self, part: Sequence[File]) -> Iterator[Table | Checkpoint]:
        inbox, stopper = self._inbox, self._stopper
        inbox.update_databases(self._reader.left_out.databases)
        for file in part:
            inbox.take(file)
        with scratch_folder() as folder:
            trial = Trial(self._settings, self._run, folder, self._reader.left_out.databases)
            copies = trial.copies(part)
            whole, cut = self._within_limit(trial.good(copies), trial.rows)
            if cut or len(copies) < len(part):
                inbox.look_again()
            rows_before = self._run.rows
            yield from as_parts(self._reader.tables(whole), self._settings)
            if trial.bad:
                self._doubts_settings |= trial.blames_settings
                self._run.rejects_are_normal = not self._doubts_settings or "tables" in self._run.state.values
                for file, reason in trial.bad.items():
                    self._run.note(f"Set {file.name} aside: {reason}")
                yield _rejects(trial.bad)
            left_out = self._reader.left_out.keys
            read = [file for file in whole if file.key not in left_out]
            inbox.delivered.update((file.key, file.version) for file in read)
            skipped = (file for file in whole if file.key in left_out)
            inbox.passed_over.update((file.key, file.version) for file in (*trial.bad, *skipped))
            left_out.clear()
            yield Checkpoint(partial(self._move, read, trial.bad))
            if cut and self._resumer.stops_before(cut):
                stopper.records = self._settings.max_records or 0
            elif cut:
                yield from self._resumer.rest(cut, self._reader.tables([cut]))  # the limit may end the run within these
                inbox.delivered[cut.key] = cut.version
                yield Checkpoint(partial(self._move, [cut], {}))
                stopper.batches += 1
            stopper.records += self._run.rows - rows_before
            stopper.batches += len(read)

    def _within_limit(self, files: list[File], rows: Mapping[File, int]) -> tuple[list[File], File | None]:
        """The files that fit within `MAX_RECORDS`, and the first that does not, or that an earlier run began."""
        left = self._stopper.records_left
        for index, file in enumerate(files):
            if self._resumer.is_begun(file) or (left is not None and (left := left - rows[file]) < 0):
                return files[:index], file
        return files, None

    def _move(self, read: Sequence[File], bad: Mapping[File, str]) -> None:
        settings, run = self._settings, self._run
        for file in read if settings.move_after_process else ():
            if local.move(file, run.local_path(settings.move_after_process or "")):
                run.counts["files moved"] += 1
        for file, reason in bad.items():
            if settings.set_aside_in and (target := local.move(file, run.local_path(settings.set_aside_in))):
                with writing(target.parent):
                    target.with_name(f"{target.name}.reason.txt").write_text(f"{scrub(reason)}\n", errors="replace")


def _rejects(bad: Mapping[File, str]) -> Table:
    rejects = [Reject(scrub(reason), file.name, "") for file, reason in bad.items()]
    overrides = {"on_bad_record": "reject", "timestamp_column": "@now"}
    return Table("rejected", [Batch({}, 0, rejects=rejects)], stream=True, overrides=overrides)

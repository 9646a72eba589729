"""The watch: settled files gather into parts, and each part is delivered before its files move."""

import itertools
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from extractors.clients.file_sets.files import File
from extractors.clients.file_sets.local import present_version
from extractors.clients.file_sets.reader import SetReader, chunks_of
from extractors.clients.file_sets.resuming import Resumer
from extractors.errors import ExtractionError, SourceUnavailable
from extractors.limits import MIB
from extractors.runtime.delivery import Tentative
from extractors.runtime.redaction import scrub
from extractors.runtime.run import Run
from extractors.runtime.source import Checkpoint
from extractors.runtime.stopping import Stopper
from extractors.scratch import scratch_folder
from extractors.sources.file_watcher.inbox import Inbox
from extractors.sources.file_watcher.moving import Mover, Verdicts
from extractors.sources.file_watcher.settings import WatcherSettings
from extractors.sources.file_watcher.trial import Trial, as_parts
from extractors.table.batch import Batch, Chunk, Reject, Table

_MOST_FILES_IN_A_PART = 5000


class Watch:
    def __init__(self, settings: WatcherSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._mover = Mover(settings, run)
        self._inbox, self._stopper = Inbox(settings, run, self._mover.take_back_grown), Stopper(settings, run)
        self._reader = SetReader(settings, run, writes_parts=True)
        self._resumer = Resumer(run, moves_files=settings.move_after_process is not None)
        self._doubts_settings = False

    def items(self) -> Iterator[Table | Checkpoint]:
        inbox, stopper, settings = self._inbox, self._stopper, self._settings
        # A crash may have come between recording files and moving them.
        yield self._moving(dict.fromkeys(inbox.scan()))
        has_changed, due = True, None
        with closing(inbox.changes()) as changes:
            while True:
                if closed := self._mover.closed():
                    yield self._moving(closed)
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
        settings, ready = self._settings, list[File]()
        most = min(_MOST_FILES_IN_A_PART, (settings.max_batches or 1 << 62) - self._stopper.batches)
        size = 0
        for file in self._inbox.ready():
            ready.append(file)
            size += file.size
            if len(ready) >= most or size >= settings.part_megabytes * MIB:
                return ready, True
        return ready, bool(settings.max_records)  # only reading them shows whether the limit is reached

    def _deliver(self, part: Sequence[File]) -> Iterator[Table | Checkpoint]:
        self._inbox.update_databases(self._reader.left_out.databases)
        for file in part:
            self._inbox.take(file)
        rows_before = self._run.rows
        if (yield from self._at_once(part)):
            yield self._record(part, {})
        else:
            yield from self._after_a_trial(part)
        self._stopper.records += self._run.rows - rows_before

    def _at_once(self, part: Sequence[File]) -> Generator[Table, None, bool]:
        """Most parts are good files of one shape, which need no trial. Returns false, with no rows, for any other."""
        if self._settings.max_records or not self._run.acknowledges or any(map(self._resumer.is_begun, part)):
            return False
        values, failures = self._run.state.values, []
        names = dict(values.get("tables", {}))
        with suppress(ExtractionError), closing(self._reader.tables(part, only_one=True)) as tables:
            for table in as_parts(itertools.islice(tables, 1), self._settings):
                unchanged = replace(table, chunks=partial(_while_unchanged, table, part))
                yield Tentative(**vars(unchanged), on_failure=lambda: failures.append(True))
                if not failures:
                    next(tables, None)
                    return True
        values["tables"] = names
        self._reader.left_out.keys.clear()
        return False

    def _after_a_trial(self, part: Sequence[File]) -> Iterator[Table | Checkpoint]:
        with scratch_folder() as folder:
            trial = Trial(self._settings, self._run, folder, self._reader.left_out.databases)
            copies = trial.copies(part)
            whole, cut = self._within_limit(trial.good(copies), trial.rows)
            if cut or len(copies) < len(part):
                self._inbox.look_again()
            yield from as_parts(self._reader.tables(whole), self._settings)
            if trial.bad:
                self._doubts_settings |= trial.blames_settings
                self._run.rejects_are_normal = not self._doubts_settings or bool(self._run.state.values.get("tables"))
                for file, reason in trial.bad.items():
                    self._run.note(f"Set {file.name} aside: {reason}")
                yield _rejects(trial.bad)
            yield self._record(whole, trial.bad)
            if cut and self._resumer.stops_before(cut):
                self._stopper.records = self._settings.max_records or 0
            elif cut:
                yield from self._resumer.rest(cut, self._reader.tables([cut]))  # the limit may end the run within these
                yield self._record([cut], {})

    def _record(self, good: Sequence[File], bad: Verdicts) -> Checkpoint:
        """Notes in the state what became of these files."""
        left_out = self._reader.left_out.keys
        read = [file for file in good if file.key not in left_out]
        skipped = [file for file in good if file.key in left_out]
        left_out.clear()
        self._inbox.delivered.update((file.key, file.version) for file in read)
        self._inbox.passed_over.update((file.key, file.version) for file in (*bad, *skipped))
        self._stopper.batches += len(read)
        return self._moving({**dict.fromkeys(read), **bad})

    def _within_limit(self, files: list[File], rows: Mapping[File, int]) -> tuple[list[File], File | None]:
        """The files that fit within `MAX_RECORDS`, and the first that does not, or that an earlier run began."""
        left = self._stopper.records_left
        for index, file in enumerate(files):
            if self._resumer.is_begun(file) or (left is not None and (left := left - rows[file]) < 0):
                return files[:index], file
        return files, None

    def _moving(self, files: Verdicts) -> Checkpoint:
        return Checkpoint(partial(self._mover.move, files))


def _while_unchanged(table: Table, files: Sequence[File]) -> Iterator[Chunk]:
    yield from chunks_of(table)
    if any(present_version(file.key) != file.version for file in files):
        raise SourceUnavailable("A file changed while it was being read.")


def _rejects(bad: Mapping[File, str]) -> Table:
    rejects = [Reject(scrub(reason), file.name, "") for file, reason in bad.items()]
    overrides = {"on_bad_record": "reject", "timestamp_column": "@now"}
    return Table("rejected", [Batch({}, 0, rejects=rejects)], stream=True, overrides=overrides)

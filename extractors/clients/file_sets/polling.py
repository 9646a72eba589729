"""Reading only what is new, a round of files at a time, each round delivered before its files are recorded or moved."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from extractors.clients.file_sets.files import File, SetSettings
from extractors.clients.file_sets.reader import SetReader
from extractors.limits import MIB
from extractors.runtime.run import Run
from extractors.runtime.source import Checkpoint
from extractors.table.batch import Table

ROUND_FILES = 10_000
ROUND_BYTES = 512 * MIB


def poll(
    files: Sequence[File], settings: SetSettings, run: Run, archive: Callable[[Sequence[File]], None]
) -> Iterator[Table | Checkpoint]:
    reader = SetReader(settings, run, writes_parts=True)
    earlier = run.state.values.get("files", {})
    delivered = [file for file in files if earlier.get(file.key) == file.version]
    versions = run.state.values["files"] = {file.key: file.version for file in delivered}  # forgets what has gone
    if delivered:
        run.counts["unchanged files"] += len(delivered)
        yield Checkpoint(partial(archive, delivered))  # a crash may have come between recording and moving them
    for group in _rounds([file for file in files if file.key not in versions], reader, settings.max_records, run):
        yield from reader.tables(group)
        # A table that MAX_RECORDS cuts ends the run, so this is reached only when every row has been written.
        read = [file for file in group if file.key not in reader.left_out.keys]
        versions.update((file.key, file.version) for file in read)
        yield Checkpoint(partial(archive, read))


def _rounds(files: Sequence[File], reader: SetReader, max_records: int | None, run: Run) -> Iterator[list[File]]:
    """The file in which `MAX_RECORDS` is reached has a round of its own, so that those before it count as done."""
    group: list[File] = []
    size = rows = 0
    for file in files:
        own_rows = reader.rows_in(file, max_records - run.rows) if max_records else 0
        passes_limit = max_records is not None and run.rows + rows + own_rows > max_records
        if group and (passes_limit or len(group) >= ROUND_FILES or size + file.size > ROUND_BYTES):
            yield group
            group, size, rows = [], 0, 0
        group.append(file)
        size, rows = size + file.size, rows + own_rows
        if passes_limit:
            yield group
            group, size, rows = [], 0, 0
    if group:
        yield group

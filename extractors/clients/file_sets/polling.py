"""Reading only what is new, a round of files at a time, each round delivered before its files are recorded or moved."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from extractors.clients.file_sets.files import File, FileList, SetSettings
from extractors.clients.file_sets.reader import SetReader
from extractors.clients.file_sets.resuming import Resumer
from extractors.limits import MIB
from extractors.runtime.run import Run
from extractors.runtime.source import Checkpoint
from extractors.table.batch import Table

ROUND_FILES = 10_000
ROUND_BYTES = 512 * MIB


def poll(
    files: Sequence[File] | FileList, settings: SetSettings, run: Run, archive: Callable[[Sequence[File]], None]
) -> Iterator[Table | Checkpoint]:
    reader = SetReader(settings, run, writes_parts=True)
    earlier = run.state.values.get("files", {})
    delivered = [file for file in files if earlier.get(file.key) == file.version]
    versions = run.state.values["files"] = {file.key: file.version for file in delivered}  # forgets what has gone
    if delivered:
        run.counts["unchanged files"] += len(delivered)
        yield Checkpoint(partial(archive, delivered))  # a crash may have come between recording and moving them
    new = sorted((file for file in files if file.key not in versions), key=lambda file: not file.describes_others)
    resumer = Resumer(run, moves_files=True)  # or it has state
    for group, may_be_cut in _rounds(new, reader, resumer, settings.max_records, run):
        if may_be_cut and resumer.stops_before(group[0]):
            return
        yield from resumer.rest(group[0], reader.tables(group)) if may_be_cut else reader.tables(group)
        # A table that MAX_RECORDS cuts ends the run, so this is reached only when every row has been written.
        read = [file for file in group if file.key not in reader.left_out.keys]
        versions.update((file.key, file.version) for file in read)
        yield Checkpoint(partial(archive, read))


def _rounds(
    files: Sequence[File], reader: SetReader, resumer: Resumer, max_records: int | None, run: Run
) -> Iterator[tuple[list[File], bool]]:
    """A file that `MAX_RECORDS` cuts, or cut before, has a round of its own, which is marked."""
    group: list[File] = []
    size = rows = 0
    for file in files:
        is_alone, own_rows = resumer.is_begun(file), 0
        if max_records and not is_alone:
            own_rows = reader.rows_in(file, max_records - run.rows)
            is_alone = run.rows + rows + own_rows > max_records
        # Each round saves the whole state, so rounds of one size would make the time grow with the square of the files.
        most_files = max(ROUND_FILES, len(run.state.values["files"]) // 4)
        if group and (is_alone or len(group) >= most_files or size + file.size > ROUND_BYTES):
            yield group, False
            group, size, rows = [], 0, 0
        if is_alone:
            yield [file], True
        else:
            group.append(file)
            size, rows = size + file.size, rows + own_rows
    if group:
        yield group, False

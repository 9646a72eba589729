"""Going on within a file that `MAX_RECORDS` cut."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from extractors.clients.file_sets.files import File
from extractors.errors import InvalidConfig
from extractors.runtime.delivery import Resumable
from extractors.runtime.run import Run
from extractors.table.batch import Table

_KEY = "partly read"


class Resumer:
    def __init__(self, run: Run, moves_files: bool) -> None:
        self._run = run
        self._needs_whole_files = moves_files and run.acknowledges and not run.state.is_kept

    def is_begun(self, file: File) -> bool:
        return bool(self._run.state.values.get(_KEY, {}).get(file.key, {}).get("version") == file.version)

    def stops_before(self, file: File) -> bool:
        """For a file that passes the limit. With no state to say how far it got, its first rows would come twice."""
        if self._needs_whole_files and not self._run.rows:
            raise InvalidConfig(
                f"{file.name} has more rows than MAX_RECORDS, so no run would get past it. Set STATE_URL, with which "
                "the next run goes on within the file; or ACKNOWLEDGE=false, to take a sample."
            )
        if self._needs_whole_files:
            self._run.stopped_by = "MAX_RECORDS"
        return self._needs_whole_files

    def rest(self, file: File, tables: Iterable[Table]) -> Iterator[Table]:
        """That file's tables without the rows already delivered. If they are cut, the run ends within them."""
        is_begun, begun = self.is_begun(file), self._run.state.values.setdefault(_KEY, {})
        if not is_begun:
            begun[file.key] = {"version": file.version, "rows": {}}
        done: dict[str, int] = begun[file.key]["rows"]

        def add(key: str, rows: int) -> None:
            done[key] = done.get(key, 0) + rows

        for number, table in enumerate(tables):
            key = f"{number} {table.name}"
            yield Resumable(**vars(replace(table, rows_done=done.get(key, 0))), on_written=partial(add, key))
        del begun[file.key]

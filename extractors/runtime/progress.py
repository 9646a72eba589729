"""Showing that a long run is alive: a bar on a terminal, sparse log lines elsewhere."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("extractors")

_BAR_DELAY_SECONDS = 1.0
_BAR_REFRESH_SECONDS = 0.1
_LOG_SECONDS = 15.0


class Progress:
    def __init__(self) -> None:
        self.rows = 0
        self._fraction: float | None = None

    def update(self, done: float, total: float) -> None:
        """For sources that know how much there is, in any unit."""
        self._fraction = min(done / total, 1.0) if total else None

    @contextmanager
    def shown(self, title: str) -> Iterator[None]:
        finished = threading.Event()
        on_terminal = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        thread = threading.Thread(target=self._draw if on_terminal else self._log, args=(title, finished), daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def _log(self, title: str, finished: threading.Event) -> None:
        while not finished.wait(_LOG_SECONDS):
            log.info("%s: %s rows%s", title, f"{self.rows:,}", f", {self._fraction:.0%}" if self._fraction else "")

    def _draw(self, title: str, finished: threading.Event) -> None:
        if finished.wait(_BAR_DELAY_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        columns = *progress.Progress.get_default_columns(), progress.TextColumn("{task.fields[rows]:,} rows")
        with progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
            task = bar.add_task(title, total=None, rows=0)
            while not finished.wait(_BAR_REFRESH_SECONDS):
                total = None if self._fraction is None else 1.0
                bar.update(task, total=total, completed=self._fraction or 0, rows=self.rows, refresh=True)

"""The one place where rows become durable, and only then are acknowledged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from extractors.runtime.outputs import Output, OutputFolder
from extractors.runtime.run import Run
from extractors.runtime.source import Checkpoint
from extractors.table.batch import Table

Destination = Callable[[Sequence[Output]], None]
"""Takes finished files somewhere else, and returns only when they are safe there."""


@dataclass(frozen=True, kw_only=True)
class Resumable(Table):
    """A table whose source notes in the state how far it got, so that the state may be saved even if it is cut."""

    on_written: Callable[[int], None]
    """Told the number of rows."""


@dataclass(frozen=True, kw_only=True)
class Tentative(Table):
    """A table whose source has another way to give these rows. If it cannot be read, it counts as empty."""

    on_failure: Callable[[], None]


class Delivery:
    def __init__(self, folder: OutputFolder, run: Run, destinations: Sequence[Destination]) -> None:
        self._folder, self._run, self._destinations = folder, run, destinations
        self._waiting: list[Checkpoint] = []

    def add(self, checkpoint: Checkpoint) -> None:
        self._waiting.append(checkpoint)

    def deliver(self, save_state: bool = True) -> None:
        outputs = [output for output in self._folder.finish() if output.rows]
        for destination in self._destinations if outputs else ():
            destination(outputs)
        if not self._run.acknowledges:
            self._waiting.clear()
            return
        if save_state:
            self._run.state.save()
        while self._waiting:
            self._waiting.pop(0).commit()

    def release(self) -> None:
        """Latest first, so that a source that seeks back ends at the earliest."""
        while self._waiting:
            try:
                self._waiting.pop().release()
            except Exception as error:  # the source takes its messages back anyway, once the connection is gone
                self._run.note(f"Could not give messages back to the source at once: {error}")

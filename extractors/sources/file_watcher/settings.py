"""What to watch, and what becomes of its files."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from extractors.clients.file_sets.files import SetSettings
from extractors.model import Names
from extractors.runtime.settings import Seconds, StateSettings, StopSettings


class WatcherSettings(SetSettings, StateSettings, StopSettings):
    identity: ClassVar[tuple[str, ...]] = ("watch_dir",)

    watch_dir: Path
    patterns: Annotated[Names, Field(min_length=1)] = ("*",)
    recursive: bool = False
    process_existing: bool = True
    move_after_process: Path | None = None
    reject_dir: Path | None = None
    """Where bad files go. By default `rejected` in `move_after_process`; without either, they stay."""
    settle_seconds: Seconds = 2
    """How long a file must stay the same before it is read."""
    poll_interval: Seconds = 0.25

    @property
    def set_aside_in(self) -> Path | None:
        return self.reject_dir or (self.move_after_process and self.move_after_process / "rejected")

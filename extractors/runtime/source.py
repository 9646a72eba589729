"""What a source is, to the rest of the program."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from extractors.runtime.run import Run
from extractors.runtime.settings import Settings
from extractors.table.batch import Table

S = TypeVar("S", bound=Settings)


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Checkpoint:
    """Yielded after some tables. Once they are durable, `run.state` is saved and then `commit` is called."""

    commit: Callable[[], None] = _nothing
    """Acknowledges, moves or deletes what those tables came from. Not called when `ACKNOWLEDGE` is false."""
    release: Callable[[], None] = _nothing
    """Gives it back to the source. Called if the run fails before `commit` is reached."""


@dataclass(frozen=True)
class Source(Generic[S]):
    """Each source's module has one of these, named `SOURCE`, beside its `convert`."""

    id: str
    title: str
    description: str
    settings: type[S]
    read: Callable[[S, Run], Iterable[Table | Checkpoint]]
    """Usually a generator. Each table is read to its end before the generator resumes; it is closed on failure."""
    check: Callable[[S, Run], str] | None = None
    """Connects without consuming anything, and says what it found. By default the first rows are read and dropped."""
    consumes: Callable[[S], bool] = lambda _: False
    """Whether these settings make the run acknowledge, move or delete anything at the source."""
    empty_is_normal: bool = False
    """A poll that finds nothing new succeeds, whereas a file with no rows is `NO_DATA`."""
    splittable: bool = False
    """`read` takes only its share, by `run.shard`."""

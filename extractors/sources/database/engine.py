"""What each database engine provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any, ClassVar

from extractors.clients.ssh import Endpoint
from extractors.errors import ExtractionError, InvalidConfig
from extractors.runtime.run import Run
from extractors.sources.database.address import Address
from extractors.sources.database.settings import DatabaseSettings
from extractors.sources.database.statement import Dialect, Statement
from extractors.table.batch import Chunk
from extractors.table.names import unique_names

CONNECT_SECONDS = 30


class Kind(Enum):
    """What a column can be compared with on the server."""

    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    ZONED_TIME = auto()
    LOCAL_TIME = auto()
    TEXT = auto()
    ANY = auto()  # each value has a type of its own, as in SQLite
    OTHER = auto()


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    type: str = ""
    """In the engine's own terms."""
    alias: str | None = None
    """What an outer query must call it, where that is not its name."""


class Engine(ABC):
    """One read-only connection, in one transaction."""

    title: ClassVar[str]
    dialect: Dialect
    restarts: ClassVar[bool] = True
    """Whether `rows` can be stopped and begun again in the same transaction."""

    def __init__(self, address: Address, settings: DatabaseSettings, run: Run) -> None:
        self.address, self.settings, self.run = address, settings, run

    @abstractmethod
    def connect(self, tunnel: Endpoint | None, cleanup: ExitStack) -> None: ...

    @abstractmethod
    def describe(self, statement: Statement) -> list[Field]:
        """The result's columns, without reading it."""

    @abstractmethod
    def rows(self, statement: Statement, fields: Sequence[Field]) -> Iterator[Chunk]: ...

    @abstractmethod
    def cancel(self) -> None:
        """Interrupts `rows`, from another thread."""

    @abstractmethod
    def classify(self, error: Exception) -> tuple[type[ExtractionError], str] | None:
        """What a driver's error means, and its reason. None for an error that is not the driver's."""

    def nested(self, statement: Statement) -> Statement | None:
        """The same rows in the same order, for the FROM clause of another. None where it cannot stand there."""
        return statement

    def can_reread(self, statement: Statement) -> bool:
        """Whether running it again is cheap and gives the same rows, so that they need no scratch space."""
        return False

    def settled(self, statement: Statement, column: str) -> Statement | None:
        """Keeps the cursor from passing rows that are not committed yet, where the server shows who is writing.

        It may wait, and take a new snapshot. Returns a test of `column` that leaves the later rows to the next run.
        """
        return None

    def sorts_as_the_cursor(self, statement: Statement, column: str, kind: Kind) -> bool:
        """Whether ORDER BY `column`, which calls the statement's result `q`, gives the cursor's own order."""
        return kind not in (Kind.TEXT, Kind.ANY, Kind.OTHER)

    def default_table(self) -> str:
        raise InvalidConfig("Give QUERY or TABLE.")


def output_names(fields: Sequence[Field]) -> list[str]:
    return unique_names(field.name for field in fields)


def without_zone(value: Any) -> Any:
    """For sessions that count in UTC."""
    return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) and value.tzinfo else value

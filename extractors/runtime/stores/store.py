"""What every object store does, and what is built on that."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import IO, NamedTuple

from extractors.errors import SourceUnavailable
from extractors.runtime.stores.address import Address

CONNECTIONS = 12


class Object(NamedTuple):
    key: str
    size: int
    version: str
    """Its ETag or generation."""


class Changed(SourceUnavailable):
    """A request's condition failed: the object is another version by now, or the name is taken."""


class Store(ABC):
    """One bucket. Its methods may be called from any thread."""

    def __init__(self, address: Address) -> None:
        self.url_of = address.url_of

    @abstractmethod
    def list(self, prefix: str, delimiter: str = "") -> Iterator[Object]:
        """The store itself leaves out the keys that hold `delimiter` after the prefix."""

    @abstractmethod
    def stat(self, key: str) -> Object | None: ...

    @abstractmethod
    def write(self, key: str, file: IO[bytes], size: int) -> None:
        """The object appears whole or not at all."""

    @abstractmethod
    def _read(self, item: Object, byte_range: str, size: int) -> bytes: ...

    @abstractmethod
    def _copy(self, item: Object, key: str) -> None:
        """Raises `Changed` rather than copy another version, or replace an object."""

    @abstractmethod
    def _delete(self, item: Object) -> None:
        """Raises `Changed` rather than delete another version."""

    def read(self, item: Object, start: int, end: int) -> bytes:
        """These bytes of that very version."""
        try:
            data = self._read(item, f"bytes={start}-{end - 1}", end - start) if end > start else b""
            if len(data) == end - start:
                return data
        except Changed:
            pass
        raise SourceUnavailable(f"{self.url_of(item.key)} changed while it was being read.")

    def move(self, item: Object, names: Iterator[str]) -> bool:
        """Moves an object to the first name that is free, unless it has changed.

        Some S3-compatible stores ignore conditions, so each one is also checked just before its request.
        """
        for name in names:
            if self.stat(item.key) != item:
                break
            if self.stat(name) is not None:
                continue
            try:
                self._copy(item, name)
            except Changed:
                if self.stat(name) is None:
                    break
                continue
            if self.stat(item.key) != item:
                break
            try:
                self._delete(item)
            except Changed:
                break
            return True
        return False

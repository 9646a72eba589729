"""Opening a store, and a place in one for state or copies."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from extractors.errors import OutputFailed, RequestRejected, SourceNotFound, SourceUnavailable
from extractors.runtime.run import Run
from extractors.runtime.stores.address import Address
from extractors.runtime.stores.credentials import StoreCredentials
from extractors.runtime.stores.store import Store
from extractors.scratch import writing


def open_store(address: Address, credentials: StoreCredentials, run: Run) -> Store:
    if address.provider == "s3":
        from extractors.runtime.stores.s3 import S3Store

        return S3Store(address, credentials, run)
    if address.provider == "gcs":
        from extractors.runtime.stores.gcs import GcsStore

        return GcsStore(address, credentials, run)
    from extractors.runtime.stores.azure import AzureStore

    return AzureStore(address, credentials, run)


@dataclass(frozen=True)
class StoreLocation:
    store: Store
    key: str

    def __str__(self) -> str:
        return self.store.url_of(self.key)

    def read(self) -> bytes | None:
        item = self.store.stat(self.key)
        return None if item is None else self.store.read(item, 0, item.size)

    def write(self, data: bytes) -> None:
        with self._delivering():
            self.store.write(self.key, io.BytesIO(data), len(data))

    def copy_in(self, file: Path, name: str) -> None:
        with self._delivering(), file.open("rb") as data:
            self.store.write(as_folder(self.key) + name, data, file.stat().st_size)

    @contextmanager
    def _delivering(self) -> Iterator[None]:
        try:
            with writing(self):
                yield
        except (SourceNotFound, SourceUnavailable, RequestRejected) as error:
            raise OutputFailed(f"Cannot write to {self}. {error}") from error


def as_folder(key: str) -> str:
    """The prefix of the keys in a folder."""
    return f"{key.rstrip('/')}/" if key.strip("/") else ""

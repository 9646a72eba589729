"""Where outputs and state go besides the output directory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from urllib.parse import unquote, urlsplit

from extractors.runtime.delivery import Destination
from extractors.runtime.outputs import Output
from extractors.runtime.run import Run
from extractors.runtime.settings import ManifestSettings, Settings
from extractors.runtime.storage import LocalLocation, Location
from extractors.runtime.stores.address import Address, is_store_url
from extractors.runtime.stores.credentials import StoreCredentials
from extractors.runtime.stores.location import StoreLocation, open_store
from extractors.runtime.upload import Upload


def open_location(url: str, run: Run, settings: Settings | None = None) -> Location:
    if not is_store_url(url):
        return LocalLocation(run.local_path(local_path_of(url)))
    address = Address.parse(url)
    return StoreLocation(open_store(address, _credentials(address, settings), run), address.key)


def local_path_of(url: str) -> str:
    return unquote(urlsplit(url).path) if url.startswith("file://") else url


def _credentials(address: Address, settings: Settings | None) -> StoreCredentials:
    """`STORE_CREDENTIALS`, else those with which the job reads that same kind of store."""
    if isinstance(given := getattr(settings, "store_credentials", None), StoreCredentials):
        return given
    if isinstance(settings, StoreCredentials) and settings.reaches(address.provider):
        return settings
    return StoreCredentials()


@contextmanager
def destinations(settings: Settings, run: Run) -> Iterator[list[Destination]]:
    """Opened before anything is read, so that a wrong one fails early."""
    found: list[Destination] = []
    if isinstance(settings, ManifestSettings) and settings.copy_to:
        found.append(partial(_copy, open_location(settings.copy_to, run, settings)))
    if settings.upload:
        found.append(Upload(settings, run))
    yield found


def _copy(folder: Location, outputs: Sequence[Output]) -> None:
    for output in outputs:
        folder.copy_in(output.path, output.path.name)

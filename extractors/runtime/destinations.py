"""Where outputs and state go besides the output directory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from urllib.parse import unquote, urlsplit

from extractors.errors import InvalidConfig
from extractors.runtime.delivery import Destination
from extractors.runtime.outputs import Output
from extractors.runtime.run import Run
from extractors.runtime.settings import ManifestSettings, Settings
from extractors.runtime.storage import LocalLocation, Location


def open_location(url: str, run: Run) -> Location:
    if "://" in url and not url.startswith("file://"):
        raise InvalidConfig("STATE_URL and COPY_TO take a local path.")
    return LocalLocation(run.local_path(unquote(urlsplit(url).path) if "://" in url else url))


@contextmanager
def destinations(settings: Settings, run: Run) -> Iterator[list[Destination]]:
    """Opened before anything is read, so that a wrong one fails early."""
    found: list[Destination] = []
    if isinstance(settings, ManifestSettings) and settings.copy_to:
        found.append(partial(_copy, open_location(settings.copy_to, run)))
    if settings.upload:
        raise InvalidConfig("UPLOAD is not available in this release.")
    yield found


def _copy(folder: Location, outputs: Sequence[Output]) -> None:
    for output in outputs:
        folder.copy_in(output.path, output.path.name)

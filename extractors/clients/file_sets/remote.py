"""Files at URLs, kept in scratch space because a table may be read twice."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from extractors.clients.file_sets.files import File, describes_others
from extractors.clients.file_sets.local import Disk
from extractors.clients.http import Client, HttpSettings, download, parse_url, shown_url
from extractors.formats.options import FormatOptions
from extractors.formats.stream import CHUNK_BYTES
from extractors.parallel import ordered_map
from extractors.runtime.run import Run
from extractors.scratch import writing

_DOWNLOADS = 4


def fetch(urls: Sequence[str], transport: HttpSettings, options: FormatOptions, folder: Path, run: Run) -> list[File]:
    """This run's share of `urls`."""
    shown = [shown_url(parse_url(url, "urls")) for url in urls]

    def keep(index: int) -> File:
        # URLs may differ in their query alone, and that may hold a secret.
        query = hashlib.sha256(urls[index].encode()).hexdigest()[:12] if shown.count(shown[index]) > 1 else ""
        copy, key = folder / str(index), unquote(shown[index]) + (query and f"?{query}")
        with download(client, urls[index]) as got, writing("scratch space"), copy.open("wb") as file:
            digest = hashlib.sha256()
            while block := got.stream.read(CHUNK_BYTES):
                digest.update(block)
                file.write(block)
            disk = Disk(got.options(options), {key: copy})
            return File(key, got.stream.name, file.tell(), digest.hexdigest()[:32], disk, is_named=True)

    share = [at for at, url in enumerate(shown) if describes_others(url) or run.shard.owns(url)]
    with Client(transport, run, urls) as client:
        return list(ordered_map(keep, share, _DOWNLOADS))

"""Files on a web server to one timestamped Parquet file."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import groupby
from typing import ClassVar

from nominal.core.container_image import FileOutputFormat
from nominal.experimental.extractor import SingleFileExtractorContext, parameter, single_file_extractor

from extractors.clients.api.endpoint import Endpoint
from extractors.clients.api.rows import with_placeholders
from extractors.clients.api.settings import TOKEN_DESCRIPTION, ServerSettings
from extractors.clients.http import Client, Download, configured_auth, download
from extractors.errors import listed
from extractors.formats.files import read_file
from extractors.formats.options import FormatOptions
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.run import Run
from extractors.runtime.settings import Seconds
from extractors.runtime.source import Source
from extractors.table.batch import Chunk, Table


class RemoteFileSettings(ServerSettings, FormatOptions):
    spellings: ClassVar[dict[str, str]] = {"memory_spooling_max_size_in_mb": "memory_spooling_size_in_mb"}

    memory_spooling_size_in_mb: Seconds = 10
    """How much of a download is held before any is parsed. A break within it starts afresh."""


def _endpoints(settings: RemoteFileSettings, run: Run) -> list[Endpoint]:
    return [Endpoint(url, settings.params) for url in settings.addresses[run.shard.index :: run.shard.count]]


def _downloads(settings: RemoteFileSettings, run: Run, held_bytes: int) -> Generator[tuple[Endpoint, Download]]:
    auth = configured_auth(settings, run)
    for server, endpoints in groupby(_endpoints(settings, run), _server):
        with Client(settings, run, server, auth) as client:
            for endpoint in endpoints:
                with download(client, endpoint.request({}), run.progress.update, held_bytes) as got:
                    yield endpoint, got


def _server(endpoint: Endpoint) -> str:
    """With its user and password. The files of one server share a connection."""
    return str(endpoint.request({}).target().copy_with(raw_path=b"/", fragment=None))


def _chunks(settings: RemoteFileSettings, run: Run) -> Iterator[Chunk]:
    held_bytes = int(min(settings.memory_spooling_size_in_mb, 64) * 1_000_000)
    with closing(_downloads(settings, run, held_bytes)) as downloads:
        for endpoint, got in downloads:
            yield from with_placeholders(read_file(got.stream, got.options(settings)), endpoint, (), run)


def read(settings: RemoteFileSettings, run: Run) -> Iterator[Table]:
    endpoints = _endpoints(settings, run)
    yield Table(endpoints[0].name(SOURCE.id) if len(endpoints) == 1 else SOURCE.id, _chunks(settings, run))


def check(settings: RemoteFileSettings, run: Run) -> str:
    names = []
    with closing(_downloads(settings, run, 512)) as downloads:
        for _, got in downloads:
            got.options(settings)
            names.append(got.stream.name)
    return f"the server offers {listed(names) or 'nothing in this share'}."


SOURCE: Source[RemoteFileSettings] = Source(
    id="remote-file",
    title="Remote file",
    description="One or more files on a web server, in any format that file reads, to one Parquet file.",
    settings=RemoteFileSettings,
    read=read,
    check=check,
    splittable=True,
)


@single_file_extractor(output_format=FileOutputFormat.PARQUET, **TIMESTAMPS)
@parameter("url", default=None, description="The file's address, or a JSON list of addresses that make one table.")
@parameter("token", default=None, description=TOKEN_DESCRIPTION)
@common(SOURCE)
def convert(ctx: SingleFileExtractorContext, *, url: str | None, token: str | None, job: Invocation) -> None:
    ctx.set_output(job.write(ctx.output_dir, "parquet", url=url, token=token))

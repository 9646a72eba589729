"""A manifest source that yields whatever a test gives it."""

from nominal.experimental.extractor import manifest_extractor

from extractors.runtime.declarations import TIMESTAMPS, common
from extractors.runtime.settings import CursorSettings
from extractors.runtime.source import Source
from extractors.table.batch import Table
from extractors.testing import run


class MemorySettings(CursorSettings):
    identity = ("place",)

    place: str = "here"


def run_reader(read, directory, /, consumes=False, **settings):
    source = Source("memory", "Memory", "For tests.", MemorySettings, read, None, lambda _: consumes, True, True)

    @manifest_extractor(**TIMESTAMPS)
    @common(source)
    def convert(ctx, *, job):
        job.publish(ctx)

    return run(convert, directory, **settings)


def run_chunks(chunks, directory, /, table=None, **settings):
    return run_reader(lambda *_: [Table("rows", iter(chunks), **(table or {}))], directory, **settings)

"""Files as they arrive in a folder."""

from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor, parameter

from extractors.clients.recordings import DBC_DESCRIPTION
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.run import Run
from extractors.runtime.source import Source
from extractors.sources.file_watcher.inbox import Inbox
from extractors.sources.file_watcher.settings import WatcherSettings
from extractors.sources.file_watcher.watch import Watch


def check(settings: WatcherSettings, run: Run) -> str:
    return f"{settings.watch_dir} holds {sum(1 for _ in Inbox(settings, run).files()):,} files that match."


SOURCE = Source(
    id="file-watcher",
    title="Watched folder",
    description="Files as they arrive in a folder, each once it has stopped growing.",
    settings=WatcherSettings,
    read=lambda settings, run: Watch(settings, run).items(),
    check=check,
    consumes=lambda settings: bool(settings.set_aside_in),
    empty_is_normal=True,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("watch_dir", default=None, description="The folder to watch.")
@parameter("patterns", default=None, description="Comma-separated globs for the files' names. Default: *.")
@parameter("recursive", default=None, description="true watches the folders inside it too. Default: false.")
@parameter("process_existing", default=None, description="false skips the files that are already there. Default: true.")
@parameter(
    "move_after_process",
    default=None,
    description="A folder that each file moves to once its rows are delivered. Default: files stay.",
)
@input("dbc", file_suffixes=["dbc"], default=None, description=DBC_DESCRIPTION)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    watch_dir: str | None,
    patterns: str | None,
    recursive: str | None,
    process_existing: str | None,
    move_after_process: str | None,
    dbc: Path | None,
    job: Invocation,
) -> None:
    job.publish(
        ctx,
        watch_dir=watch_dir,
        patterns=patterns,
        recursive=recursive,
        process_existing=process_existing,
        move_after_process=move_after_process,
        dbc=dbc,
    )

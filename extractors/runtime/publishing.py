"""Running a job into an output directory."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from extractors.runtime.delivery import Delivery
from extractors.runtime.destinations import destinations
from extractors.runtime.job import Job, empty_table
from extractors.runtime.outputs import Output, OutputFolder
from extractors.runtime.run import log
from extractors.runtime.settings import StopSettings
from extractors.runtime.source import Checkpoint
from extractors.runtime.stopping import handling_signals
from extractors.scratch import writing
from extractors.table.batch import Table
from extractors.table.pipeline import Outcome


def publish(job: Job[Any], directory: Path, single_format: str | None = None) -> list[Output]:
    """Runs the job. The result is one file of `single_format` if that is given, else all that a manifest lists."""
    run = job.run
    run.output_dir = directory.resolve()
    folder = OutputFolder(directory, run, job.writes_parts, has_manifest=single_format is None)
    with ExitStack() as stack:
        stack.enter_context(handling_signals(run, stops_cleanly=isinstance(job.settings, StopSettings)))
        stack.enter_context(run.progress.shown(job.source.id))
        delivery = Delivery(folder, run, stack.enter_context(destinations(job.settings, run)))
        items = stack.enter_context(job.reading())
        try:
            _deliver_all(job, items, folder, delivery, single_format)
        except BaseException:
            delivery.release()
            folder.withdraw()
            raise
    job.report_rejects()
    names = [str(output.path) for output in folder.finished]
    log.info(
        "Wrote %s: %s",
        names[0] if len(names) == 1 else f"{len(names)} files to {directory}",
        job.summary.line(run),
    )
    return folder.finished if single_format else [*folder.earlier_parts(), *folder.finished]


def _deliver_all(
    job: Job[Any],
    items: Iterator[Table | Checkpoint],
    folder: OutputFolder,
    delivery: Delivery,
    single_format: str | None,
) -> None:
    file_format = single_format or getattr(job.settings, "output_format", "parquet")
    summary, last_table = job.summary, None
    empty: tuple[Path, str, Output] | None = None
    for item in items:
        if isinstance(item, Checkpoint):
            delivery.add(item)
            # While nothing has parsed, the settings are the likely fault.
            if summary.rows or not summary.rejects or job.run.rejects_are_normal:
                job.require_named_columns()
                delivery.deliver()
                empty = None
            continue
        last_table, path = item, folder.reserve()
        outcome = job.write(item, path, file_format, keeps_rejects=single_format is None)
        output = Output(path, outcome.rows, outcome.layout.tags, outcome.layout.units)
        if outcome.rows:
            folder.stage(path, item.name, "jsonl" if item.kind == "log" else file_format, output)
        elif item.kind != "log":
            empty = empty or (path, item.name, output)
        _stage_rejects(outcome, folder, kept=single_format is None)
        if outcome.was_cut:
            break
    job.require_a_result(last_table)
    if not summary.rows:
        if empty is None:
            path = folder.reserve()
            job.write(empty_table(job.source.id), path, file_format)
            empty = path, job.source.id, Output(path)
        folder.stage(empty[0], empty[1], file_format, empty[2])
    delivery.deliver(job.may_save_state)


def _stage_rejects(outcome: Outcome, folder: OutputFolder, kept: bool) -> None:
    with closing(outcome.rejects) as rejects:
        if kept and rejects.count:
            path = folder.reserve()
            with writing(folder.path), path.open("wb") as file:
                rejects.copy_to(file)
            folder.stage(path, "rejects", "jsonl", Output(path, rejects.count))

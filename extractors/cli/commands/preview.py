import io
import sys
from pathlib import Path

import click

from extractors.cli.targets import Target, TargetGroup
from extractors.errors import InvalidConfig


def preview(target: Target, plot: Path | None) -> None:
    """Show what a run would give, without consuming anything."""
    from rich.console import Console

    from extractors.preview.report import show
    from extractors.preview.tables import previewed
    from extractors.runtime.job import guarded
    from extractors.runtime.run import log

    try:
        if plot:
            from extractors.preview.plot import draw
    except ModuleNotFoundError:
        raise InvalidConfig("--plot needs matplotlib. Install extractors with its extra, [plot].") from None

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every encoding has the sparklines' blocks

    def work() -> None:
        job = target.dry_job()
        with previewed(job) as tables:
            for table in tables:
                show(table, Console(width=None if Console().is_terminal else 120))
            if plot:
                draw(tables, plot)
        log.info("Would write %s", job.summary.line(job.run))

    guarded(work)


_PLOT = click.Option(["--plot"], type=Path, metavar="FILE.png", help="Also draw the channels against time.")
command = TargetGroup("preview", preview, [_PLOT])

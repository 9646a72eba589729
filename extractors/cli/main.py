"""The command group. A command's module is imported only when it is asked for, so that `--help` is quick."""

import importlib
import pkgutil
import sys
import traceback
from typing import Any

import click

from extractors import __version__
from extractors.cli import commands
from extractors.errors import ExtractionError

VERBOSE = "verbose"
"""The key in click's `ctx.meta` that asks for tracebacks."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(found.name for found in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            sys.exit(130)
        except Exception as error:
            from extractors.runtime.redaction import scrub

            if ctx.meta.get(VERBOSE):
                click.echo(scrub(traceback.format_exc()), err=True)
            if isinstance(error, ExtractionError):
                click.echo(scrub("\n".join([f"{error.code}: {error}", *getattr(error, "__notes__", ())])), err=True)
                sys.exit(error.exit_code)
            click.echo(scrub(f"Unexpected error: {error}. Run again with --verbose for its traceback."), err=True)
            sys.exit(1)


def remember_verbose(ctx: click.Context, _option: click.Parameter, verbose: bool) -> None:
    ctx.meta[VERBOSE] = verbose or ctx.meta.get(VERBOSE, False)


verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=remember_verbose,
    help="Show tracebacks.",
)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="extractors")
@verbose_option
def main() -> None:
    """Turn files, APIs, databases and streams into timestamped Parquet or CSV."""

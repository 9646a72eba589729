import os
from pathlib import Path

import click

from extractors.cli.targets import Target, TargetGroup
from extractors.runtime.environment import CommandVariables
from extractors.scratch import writing


def run(target: Target, output: Path) -> None:
    """Run a source or a job file, and write its tables to a directory."""
    with writing(output):
        output.mkdir(parents=True, exist_ok=True)
    variables = CommandVariables({**target.variables(), "OUTPUT_DIR": str(output)}, os.environ)
    target.loaded.convert.run(env=variables, exit=False)


_OUTPUT = click.Option(
    ["-o", "--output"],
    type=Path,
    default="out",
    metavar="DIR",
    help="The output directory, which is created. Default: out.",
)
command = TargetGroup("run", run, [_OUTPUT])

import os
from pathlib import Path

import click

from extractors.cli.targets import Target, TargetGroup
from extractors.errors import InvalidConfig
from extractors.runtime.environment import CommandVariables
from extractors.scratch import writing


def run(target: Target, output: Path, dask: str | None, shards: int | None) -> None:
    """Run a source or a job file, and write its tables to a directory."""
    with writing(output):
        output.mkdir(parents=True, exist_ok=True)
    if dask or shards:
        _run_on_dask(target, output, dask, shards)
        return
    variables = CommandVariables({**target.variables(), "OUTPUT_DIR": str(output)}, os.environ)
    target.loaded.convert.run(env=variables, exit=False)


def _run_on_dask(target: Target, output: Path, address: str | None, shards: int | None) -> None:
    source = target.loaded.source
    if not address or not shards or "shard" in target.parameters:
        raise InvalidConfig("--dask and --shards go together, and without --shard.")
    if not source.splittable or "OUTPUT_FORMAT" not in target.loaded.parameters:
        raise InvalidConfig(f"{source.id} cannot be split into shards that make one manifest.")
    try:
        from extractors.cluster.dask import run_shards
    except ModuleNotFoundError:
        raise InvalidConfig("--dask needs Dask. Install extractors with its extra, [dask].") from None
    run_shards(source.id, target.variables(), output, address, shards)


_DASK = click.Option(["--dask"], metavar="ADDRESS", help="Run the shards on the Dask scheduler at this address.")
_SHARDS = click.Option(["--shards"], type=click.IntRange(1, 10_000), metavar="N", help="How many shards, with --dask.")
_OUTPUT = click.Option(
    ["-o", "--output"],
    type=Path,
    default="out",
    metavar="DIR",
    help="The output directory, which is created. Default: out.",
)
command = TargetGroup("run", run, [_OUTPUT, _DASK, _SHARDS])

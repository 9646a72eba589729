"""`make bench`, or `python -m tests.benchmarks [WORKLOAD ...]`. Prints a Markdown table."""

import fnmatch
import importlib
from pathlib import Path

import click

from tests.benchmarks.harness import WORKLOADS, measure
from tests.support.servers import CACHE


@click.command()
@click.argument("patterns", nargs=-1)
@click.option("--scale", default=1.0, help="Multiplies the size of every input.")
@click.option("--runs", default=3)
@click.option("--peers", default=None, help="Comma-separated names, or 'none'. Default: all.")
@click.option("--interface", type=click.Choice(["cli", "function", "container"]), default="cli")
@click.option("--only-module", default="*", help="Load only this module of workloads/.")
def main(patterns, scale, runs, peers, interface, only_module):
    for module in sorted((Path(__file__).parent / "workloads").glob(f"{only_module}.py")):
        importlib.import_module(f"tests.benchmarks.workloads.{module.stem}")
    click.echo("| Workload | Tool | s | CPU s | MB | Their time / ours | Output |\n|---|---|---|---|---|---|---|")
    for name, make_case in WORKLOADS.items():
        if patterns and not any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            continue
        folder = CACHE / "bench" / f"{name}-{scale:g}"
        folder.mkdir(parents=True, exist_ok=True)
        with make_case(folder, scale) as case:
            figures = measure(case, runs, interface, peers and peers.split(","))
        for tool, figure in figures.items():
            ratio = figure.median / figures["extractors"].median
            cells = (
                name,
                tool,
                f"{figure.median:.2f}",
                f"{figure.cpu_seconds:.2f}",
                f"{figure.megabytes:.0f}",
                f"{ratio:.1f}",
            )
            click.echo(f"| {' | '.join(cells)} | {figure.verdict} |")


main()

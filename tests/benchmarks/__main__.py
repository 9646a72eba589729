"""`make bench`, or `python -m tests.benchmarks [WORKLOAD ...]`. Prints a Markdown table."""

import fnmatch
import importlib
from pathlib import Path

import click

from tests.benchmarks.harness import INTERFACES, WORKLOADS, measure
from tests.support.servers import CACHE


def _interfaces(context, option, text):
    names = INTERFACES if text == "all" else text.split(",")
    return [click.Choice(INTERFACES).convert(name, option, context) for name in names]


@click.command()
@click.argument("patterns", nargs=-1)
@click.option("--scale", default=1.0, help="Multiplies the size of every input.")
@click.option("--runs", default=3)
@click.option("--peers", default=None, help="Comma-separated names, or 'none'. Default: all.")
@click.option(
    "--interface",
    "interfaces",
    default="cli",
    callback=_interfaces,
    help=f"Comma-separated, of {', '.join(INTERFACES)}; or 'all'. Ratios are to the first.",
)
@click.option("--memory", help="Caps the container, as in 512m.")
@click.option("--cpus", help="Caps the container, as in 1.")
@click.option("--only-module", default="*", help="Load only this module of workloads/.")
def main(patterns, scale, runs, peers, interfaces, memory, cpus, only_module):
    caps = [f"--{name}={value}" for name, value in {"memory": memory, "cpus": cpus}.items() if value]
    if caps and "container" not in interfaces:
        raise click.UsageError("--memory and --cpus apply to --interface container.")
    for module in sorted((Path(__file__).parent / "workloads").glob(f"{only_module}.py")):
        importlib.import_module(f"tests.benchmarks.workloads.{module.stem}")
    click.echo("| Workload | Tool | s | CPU s | MB | Their time / ours | Output |\n|---|---|---|---|---|---|---|")
    for name, make_case in WORKLOADS.items():
        if patterns and not any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            continue
        folder = CACHE / "bench" / f"{name}-{scale:g}"
        folder.mkdir(parents=True, exist_ok=True)
        with make_case(folder, scale) as case:
            figures = measure(case, runs, interfaces, peers and peers.split(","), caps)
        for tool, figure in figures.items():
            ratio = figure.median / figures[interfaces[0]].median
            cells = (
                name,
                f"extractors ({tool})" if tool in interfaces else tool,
                f"{figure.median:.2f}",
                f"{figure.cpu_seconds:.2f}",
                f"{figure.megabytes:.0f}",
                f"{ratio:.1f}",
            )
            click.echo(f"| {' | '.join(cells)} | {figure.verdict} |")


main()

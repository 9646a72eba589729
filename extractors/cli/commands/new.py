from pathlib import Path

import click


@click.command("new")
@click.argument("name")
def command(name: str) -> None:
    """Write a package with a working extractor of your own, a sample and tests."""
    from extractors.catalog.scaffold import scaffold

    folder = scaffold(name, Path())
    click.echo(f"Wrote {folder}/. Its README says how to install, test and run it.")

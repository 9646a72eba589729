from pathlib import Path

import click


@click.command("new")
@click.argument("name")
def command(name: str) -> None:
    """Start an extractor of your own, with a sample and tests."""
    from extractors.catalog.scaffold import scaffold

    folder = scaffold(name, Path())
    click.echo(f"Wrote {folder}/. Its README says how to install, test and run it.")

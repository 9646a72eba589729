from collections.abc import Sequence
from typing import Any

import click

from extractors.cli.image_options import builder_for, chosen, image_options


@click.command("build")
@image_options
@click.option("--platform", metavar="OS/ARCH", help="Such as linux/amd64. Default: this machine's.")
def command(ids: Sequence[str], everything: bool, **options: Any) -> None:
    """Build sources' images. Uses docker or podman, and prints their names and sizes."""
    recipes = chosen(ids, everything)
    with builder_for(**options) as builder:
        for recipe in recipes:
            click.echo(f"Building {recipe.id}", err=True)
            image = builder.build(recipe)
            click.echo(f"{image}  {builder.engine.inspect(image)['Size'] / 1e6:,.0f} MB")

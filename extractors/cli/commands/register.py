from collections.abc import Sequence
from typing import Any

import click

from extractors.cli.image_options import builder_for, chosen, image_options
from extractors.startup import fast_imports, log_to_stderr


@click.command("register")
@image_options
@click.option("--profile", default="default", show_default=True, help="A profile made by `nom config profile add`.")
@click.option("--cpu-cores", type=click.IntRange(1, 32), default=2, show_default=True, help="Cores for each run.")
@click.option("--memory-gib", type=click.IntRange(1, 128), default=4, show_default=True, help="Memory for each run.")
@click.option("--disk-gib", type=click.IntRange(1, 512), help="Each of its volumes. Default: the platform's.")
@click.option("--activate/--no-activate", default=True, help="--no-activate registers the image and leaves it staged.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and do nothing.")
def command(ids: Sequence[str], everything: bool, profile: str, activate: bool, dry_run: bool, **options: Any) -> None:
    """Put sources on the ingest platform. Builds their images, registers them, and activates them."""
    log_to_stderr()
    recipes = chosen(ids, everything)
    with fast_imports():
        from nominal.core.container_image import ContainerResources

        from extractors.catalog.discovery import load
        from extractors.catalog.registration import PLATFORM, Registration
        from extractors.runtime.platform import client_of_profile

    resources = ContainerResources(options.pop("cpu_cores"), options.pop("memory_gib"), options.pop("disk_gib"))
    registrations = [Registration(recipe, load(recipe.id), resources, activate) for recipe in recipes]
    if dry_run:
        for registration in registrations:
            for step in registration.plan():
                click.echo(f"{registration.recipe.id}: would {step}")
        return
    client = client_of_profile(profile, "--profile")
    with builder_for(**options, platform=PLATFORM, hosted=True) as builder:
        for registration in registrations:
            for step in registration.carry_out(client, builder):
                click.echo(f"{registration.recipe.id}: {step}")

"""What `build` and `register` share: which sources, and how their images are built."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from extractors.cli.main import VERBOSE, verbose_option

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from extractors.catalog.images import Builder, Recipe

F = TypeVar("F", bound=Callable[..., None])

_OPTIONS = [
    click.argument("ids", nargs=-1, metavar="ID..."),
    click.option("--all", "everything", is_flag=True, help="Every source."),
    click.option("--engine", type=click.Choice(["docker", "podman"]), help="Default: the first that is running."),
    click.option("--base", metavar="IMAGE", help="A Debian image with Python. Default: the official slim one."),
    click.option(
        "--ca-bundle",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        envvar="PIP_CERT",
        help="Certificates to trust while installing packages. Default: PIP_CERT.",
    ),
    click.option("--index-url", metavar="URL", envvar="PIP_INDEX_URL", help="A package index. Default: PIP_INDEX_URL."),
    verbose_option,
]


def image_options(function: F) -> F:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def chosen(ids: Sequence[str], everything: bool) -> list["Recipe"]:
    from extractors.catalog.discovery import built_in_modules
    from extractors.catalog.images import Recipe

    if bool(ids) == everything:
        raise click.UsageError("Give either the ids of sources or --all.")
    return list(dict.fromkeys(Recipe.of(name) for name in ids or built_in_modules()))


def builder_for(engine: str | None, **options: Any) -> "AbstractContextManager[Builder]":
    from extractors.catalog.engine import Engine
    from extractors.catalog.images import BuildOptions, building
    from extractors.runtime.redaction import add_secrets_in

    add_secrets_in(options)
    verbose = bool(click.get_current_context().meta.get(VERBOSE))
    return building(Engine.find(engine, verbose), BuildOptions(**options))

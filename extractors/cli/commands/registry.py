import click

from extractors.startup import fast_imports


@click.command("registry")
@click.option("--check", is_flag=True, help="Write nothing, and fail if the file is out of date.")
def command(check: bool) -> None:
    """Generate registry.yaml from the sources' declarations."""
    with fast_imports():
        from extractors.catalog.registry import generate, packaged

        text = generate()
    path = packaged("registry.yaml")
    if not check:
        path.write_text(text, encoding="utf-8")
    elif not path.is_file() or path.read_text(encoding="utf-8") != text:
        raise click.ClickException(f"{path} is out of date. Run `extractors registry`.")
    click.echo(f"{path} is up to date.")

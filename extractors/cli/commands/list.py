import click


@click.command("list")
def command() -> None:
    """List the sources."""
    from extractors.catalog.registry import read_entries

    entries = read_entries()
    width = max(len(entry["id"]) for entry in entries)
    for entry in entries:
        click.echo(f"{entry['id']:{width}}  {entry['description']}")

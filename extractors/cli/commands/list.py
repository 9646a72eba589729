import click


@click.command("list")
def command() -> None:
    """List the sources."""
    from extractors.catalog.discovery import installed
    from extractors.catalog.registry import read_entries

    descriptions = {entry["id"]: entry["description"] for entry in read_entries()}
    for source_id, point in installed().items():
        descriptions[source_id] = f"{point.dist.metadata['Summary'] or ''} ({point.dist.name})" if point.dist else ""
    width = max(map(len, descriptions))
    for source_id, description in descriptions.items():
        click.echo(f"{source_id:{width}}  {description}")

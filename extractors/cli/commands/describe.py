import click

from extractors.startup import fast_imports


@click.command("describe")
@click.argument("source_id", metavar="ID")
def command(source_id: str) -> None:
    """Show a source's inputs, parameters and errors."""
    with fast_imports():
        from extractors.catalog.discovery import load
        from extractors.catalog.registry import image_name

        loaded = load(source_id)
    source, declared = loaded.source, loaded.convert.registration_kwargs()
    sections = {"Inputs": loaded.inputs, "Parameters": loaded.parameters}
    names = {name.lower() for name in loaded.inputs | loaded.parameters}
    page = click.HelpFormatter(max_width=120)
    page.write_text(f"{source.id}: {source.description}")
    page.write_text(f"Image {image_name(source.id)}, module {loaded.module}, output {declared['output_format'].value}.")
    page.write_text("A setting such as MAX_RECORDS is also the option --max-records, and the job-file key max_records.")
    for title, rows in sections.items():
        with page.section(title):
            page.write_dl(list(rows.items()))
    with page.section("Further keys of a job file"):
        page.write_text(", ".join(name for name in source.settings.model_fields if name not in names))
    with page.section("Errors"):
        errors = declared["exit_code_mappings"]
        page.write_dl([(error.code, f"exit {error.exit_code}{', retryable' * error.retryable}") for error in errors])
    click.echo(page.getvalue(), nl=False)

import click

from extractors.cli.targets import Target, TargetGroup


def check(target: Target) -> None:
    """Validate the settings and connect, without consuming anything."""
    from extractors.runtime.checking import check_job
    from extractors.runtime.job import guarded
    from extractors.runtime.redaction import scrub

    click.echo(scrub(f"OK: {guarded(lambda: check_job(target.dry_job()))}"))


command = TargetGroup("check", check)

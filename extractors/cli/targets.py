"""Commands that take `ID` or `JOB.yaml`, with options generated from that source's declarations."""

import glob
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from extractors.cli.main import verbose_option
from extractors.errors import ExtractionError, InvalidConfig, shown
from extractors.startup import fast_imports, log_to_stderr

if TYPE_CHECKING:
    from extractors.catalog.discovery import Loaded
    from extractors.runtime.job import Job

_JOB_SUFFIXES = (".yaml", ".yml", ".json")
_MANY_FILES = "To read many files, use file-set with --globs."


@dataclass(frozen=True)
class Target:
    """A source, and the options given for it."""

    loaded: "Loaded"
    inputs: dict[str, Path]
    parameters: dict[str, str]

    def variables(self) -> dict[str, str]:
        """As a container would get them."""
        return {name.upper(): str(value) for name, value in (self.inputs | self.parameters).items()}

    def dry_job(self) -> "Job[Any]":
        from extractors.runtime.environment import Environment
        from extractors.runtime.job import Job

        given: dict[str, Any] = {**self.inputs, **self.parameters}
        return Job(self.loaded.source, given.pop("config", None), given, Environment(os.environ), dry=True)


class TargetGroup(click.Group):
    """`action` gets the `Target`, and the values of `options` as keywords."""

    def __init__(self, name: str, action: Callable[..., None], options: Sequence[click.Option] = ()) -> None:
        super().__init__(name, help=action.__doc__, subcommand_metavar="ID|JOB.yaml [OPTIONS]")
        self._action, self._options = action, options

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].startswith("-") and args[0] not in ctx.help_option_names:
            raise click.UsageError("The source's id or the job file comes first, and then its options.", ctx)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        formatter.write_text(
            f"`extractors list` names the sources; `extractors {self.name} ID --help` gives the options."
        )

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        log_to_stderr()
        job_file = Path(cmd_name) if cmd_name.lower().endswith(_JOB_SUFFIXES) else None
        with fast_imports():
            loaded = self._load(cmd_name, job_file)
        switches = {name for name, field in loaded.source.settings.model_fields.items() if field.annotation is bool}

        def call(**values: Any) -> None:
            if stray := click.get_current_context().args:
                advice = _advice_on_strays(values)
                raise click.UsageError(f"Unexpected argument {shown(stray[0])}.{advice}")
            own = {option.name: values.pop(option.name) for option in self._options if option.name}
            given = {name: value for name, value in values.items() if value}
            inputs = {name: Path(given.pop(name)) for name in map(str.lower, loaded.inputs) if name in given}
            inputs |= {"config": job_file} if job_file else {}
            for name, path in inputs.items():
                if not path.is_file():
                    text = values.get(name) or str(path)
                    raise InvalidConfig(f"{name.upper()} is {_not_a_file(text, is_data=name == 'source')}")
            try:
                self._action(Target(loaded, inputs, given), **own)
            except ExtractionError as error:
                if named := _as_options(str(error), loaded):
                    error.add_note(f"On the command line: {named}")
                raise

        options = [
            _option(name.lower(), description, name in loaded.inputs, switches)
            for name, description in (loaded.inputs | loaded.parameters).items()
            if not (job_file and name == "CONFIG")
        ]
        command = click.Command(
            cmd_name, callback=call, params=[*self._options, *options], help=loaded.source.description
        )
        command.allow_extra_args = True  # only to refuse them with advice
        return verbose_option(command)

    def _load(self, name: str, job_file: Path | None) -> "Loaded":
        from extractors.catalog.discovery import known_id, load

        try:
            source_id = known_id(_source_of(job_file) if job_file else name)
        except ExtractionError as error:
            if Path(name).is_file():
                error.add_note(f"If that file is the data: extractors {self.name} file --source {shlex.quote(name)}")
            elif readers := _sources_that_read(name):
                error.add_note(f"Sources that read it: {', '.join(readers)}")
            raise
        return load(source_id)


def _not_a_file(text: str, is_data: bool) -> str:
    if "://" in text:  # not quoted, since it may hold a password or a signature
        reader = "remote-file" if text.lower().startswith("http") else "cloud-storage"
        return "a URL, not a file." + f" The source {reader} reads those." * is_data
    is_set = is_data and (Path(text).is_dir() or glob.has_magic(text))
    return f"{text}, which is not a file." + f" {_MANY_FILES}" * is_set


def _advice_on_strays(values: Mapping[str, Any]) -> str:
    if values.get("globs"):
        return " Put a glob in quotes, so that the shell leaves it whole."
    return f" {_MANY_FILES}" if values.get("source") else " Give the file as --source FILE." * ("source" in values)


def _sources_that_read(kind: str) -> list[str]:
    from extractors.catalog.registry import read_entries

    word = re.compile(rf"\b{re.escape(kind)}", re.IGNORECASE)
    return [entry["id"] for entry in read_entries() if word.search(entry["description"])]


def _as_options(message: str, loaded: "Loaded") -> str:
    """The settings that a message names. Messages spell them as a container's variables."""
    declared = loaded.inputs | loaded.parameters
    named = dict(re.findall(r"\b([A-Z_]+)\b(?:=(\w+))?", message))
    return ", ".join(f"{_flag(name)} {value}".strip() for name, value in named.items() if name in declared)


def _flag(name: str) -> str:
    return f"--{name.lower().replace('_', '-')}"


def _option(name: str, description: str | None, is_input: bool, switches: set[str]) -> click.Option:
    flags = [_flag(name), name]
    common: dict[str, Any] = {"multiple": True, "callback": _only_value, "help": description}
    if name in switches:
        return click.Option(flags, is_flag=False, flag_value="true", metavar="[true|false]", **common)
    return click.Option(flags, metavar="FILE" if is_input else "TEXT", **common)


def _only_value(_ctx: click.Context, option: click.Parameter, values: Sequence[str]) -> str | None:
    """click would keep the last, and so drop a file or a column without a word."""
    if len(set(values)) > 1:
        advice = _MANY_FILES if option.name == "source" else "Give it once, and a list as a,b."
        raise click.UsageError(f"{option.opts[0]} is given more than once. {advice}")
    return values[0] if values else None


def _source_of(job_file: Path) -> str:
    from extractors.runtime.jobfile import read_job_file
    from extractors.runtime.spellings import unwrap

    named, _ = unwrap(read_job_file(job_file))
    if named is None:
        raise InvalidConfig(f"{job_file} names no source. Add `type: ID` to it, or give it as --config after an ID.")
    return named

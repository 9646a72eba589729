"""Where a source meets the SDK: `@common`, and the `job` argument that it gives `convert`."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Literal, TypedDict

from nominal.experimental.extractor import (
    ExtractorContext,
    ExtractorError,
    ManifestExtractorContext,
    error,
    input,
    parameter,
)

from extractors.errors import ERRORS, InvalidConfig
from extractors.model import Shared
from extractors.runtime.environment import Environment
from extractors.runtime.job import Job, guarded
from extractors.runtime.outputs import Output, remove_manifest
from extractors.runtime.publishing import publish
from extractors.runtime.source import Source
from extractors.table.layout import TIMESTAMP

TIMESTAMP_TYPE: Final = "epoch_nanoseconds"


class _Timestamps(TypedDict):
    default_timestamp_column: str
    default_timestamp_type: Literal["epoch_nanoseconds"]


TIMESTAMPS: Final = _Timestamps(default_timestamp_column=TIMESTAMP, default_timestamp_type=TIMESTAMP_TYPE)
"""The arguments of every source's extractor decorator."""


@dataclass(frozen=True)
class Invocation:
    """The shared inputs and parameters of one call of `convert`. Its methods take the source's own as keywords."""

    source: Source[Any]
    config: Path | None
    shared: Mapping[str, Any]
    environment: Environment

    def write(self, directory: Path, file_format: str, /, **own: Any) -> Path:
        """Runs a single-file source, and returns its file."""
        return self._run(directory, file_format, own)[0].path

    def publish(self, ctx: ManifestExtractorContext, /, **own: Any) -> None:
        """Runs a manifest source, and declares its files."""
        for output in self._run(ctx.output_dir, None, own):
            if output.is_log:
                ctx.add_journal_json(output.path, timestamp_column=TIMESTAMP, timestamp_type=TIMESTAMP_TYPE)
            else:
                ctx.add_tabular(
                    output.path,
                    tag_columns=output.tags,
                    units=output.units,
                    timestamp_column=TIMESTAMP,
                    timestamp_type=TIMESTAMP_TYPE,
                )

    def _run(self, directory: Path, single_format: str | None, own: Mapping[str, Any]) -> list[Output]:
        def run() -> list[Output]:
            if single_format is None:
                remove_manifest(directory, [self.config, *own.values()])
            job = Job(self.source, self.config, {**self.shared, **own}, self.environment)
            return publish(job, directory, single_format)

        return guarded(run)


def common(source: Source[Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Declares `CONFIG`, the parameters of the source's settings groups, and every error. Goes innermost."""
    descriptions = {
        name: mark.description
        for name, field in source.settings.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Shared)
    }

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def convert(ctx: ExtractorContext, *, config: Path | None, **arguments: Any) -> None:
            shared = {name: arguments.pop(name) for name in descriptions}
            environment = Environment.of(ctx._env)  # the SDK has no public way to the variables given to `run`
            function(ctx, job=Invocation(source, config, shared, environment), **arguments)

        signature = inspect.signature(function)
        own = [argument for name, argument in signature.parameters.items() if name != "job"]
        added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in ("config", *descriptions)]
        convert.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        convert.source = source  # type: ignore[attr-defined]  # the SDK copies it to the extractor

        declared: Callable[..., None] = convert
        for kind in ERRORS:
            declared = error(kind, code=kind.code, exit_code=kind.exit_code, retryable=kind.retryable)(declared)
        declared = error(ExtractorError, code=InvalidConfig.code, exit_code=InvalidConfig.exit_code)(declared)
        for name, description in reversed(descriptions.items()):
            declared = parameter(name, default=None, description=description)(declared)
        job_file = "A YAML or JSON job file that holds any of the settings, in lower case. Parameters override it."
        return input("config", file_suffixes=["yaml", "yml", "json"], default=None, description=job_file)(declared)

    return decorate

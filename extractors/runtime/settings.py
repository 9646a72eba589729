"""The groups of settings that sources share, and loading settings from parameters and a job file."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from extractors.errors import InvalidConfig, shown, suggestion
from extractors.model import Model, Pairs, Shared
from extractors.runtime.environment import Environment
from extractors.runtime.jobfile import fill, parse_document, read_job_file
from extractors.runtime.redaction import add_secret, add_secrets_in
from extractors.runtime.spellings import respell, unwrap
from extractors.runtime.stores.credentials import StoreCredentials
from extractors.table.options import ChannelOptions, TableOptions


def _document(value: Any) -> Any:
    return parse_document(value, "The value") if isinstance(value, str) else value


Document = BeforeValidator(_document)
"""Annotates a mapping or list field that a parameter may give as JSON or YAML text."""

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(gt=0)]


class Settings(TableOptions):
    """What every source accepts. A source's model inherits this and the other groups that apply to it."""

    identity: ClassVar[tuple[str, ...]] = ()
    """The settings that say which data this job reads. A state file is refused by a job in which they differ."""

    vars: Annotated[
        Pairs, Shared("Values for ${NAME} in settings, as a JSON or YAML mapping. They are treated as secrets.")
    ] = Field(default_factory=dict, repr=False)
    upload: Annotated[
        str | None, Shared("The RID of a dataset to upload each output to. Not for hosted runs. Default: no upload.")
    ] = None
    upload_profile: Annotated[
        str | None, Shared("The Nominal profile that UPLOAD uses, unless UPLOAD_TOKEN is set. Default: default.")
    ] = None
    upload_token: Annotated[SecretStr | None, Shared("A Nominal API token for UPLOAD, in place of a profile.")] = None
    upload_url: Annotated[str | None, Shared("The API's base URL, with UPLOAD_TOKEN. Default: the SDK's own.")] = None
    upload_workspace: Annotated[
        str | None, Shared("The workspace's RID, with UPLOAD_TOKEN. Default: the tenant's default one.")
    ] = None
    shard: Annotated[
        str | None,
        Shared("i/n takes the i-th of n disjoint shares of the source, counting from 0. Default: all of it."),
    ] = None
    batch_size: Count = 1000
    """Records in each batch that the Python API yields, and in each request or part where a source has those."""

    @field_validator("shard")
    @classmethod
    def _share(cls, text: str | None) -> str | None:
        found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text or "0/1")
        if not found or int(found[1]) >= int(found[2]):
            raise ValueError("expected i/n with i from 0 to n - 1, such as 0/4")
        return text

    @classmethod
    def load(
        cls, source_id: str, job: Path | Mapping[str, Any] | None, given: Mapping[str, Any], env: Environment
    ) -> Self:
        """A given value beats the job, which beats the default. An empty value counts as not given."""
        named, from_job = unwrap({} if job is None else read_job_file(job) if isinstance(job, Path) else job)
        if named and named != source_id and not (named == "file" and source_id.startswith("file-")):
            raise InvalidConfig(f"This job is for the source {shown(named)}, not {source_id}.")
        spellings = all_spellings(cls)
        values = _set_only(respell(from_job, spellings)) | _set_only(respell(given, spellings))
        _require_unicode(values)
        add_secrets_in(values)
        try:
            secrets = fill(_Vars.model_validate({"vars": values.pop("vars", {})}).vars, env.variables, env.hosted)
            for secret in secrets.values():
                add_secret(secret)
            values = _set_only(fill(values, {**env.variables, **secrets}, env.hosted))
            _require_unicode(values)
            add_secrets_in(values)
            settings = cls.model_validate(values)
        except ValidationError as error:
            problems = [_describe(cls, problem) for problem in error.errors(include_url=False, include_input=False)]
            raise InvalidConfig(" ".join(dict.fromkeys(problems))) from None
        _require_unicode(dict(settings))
        add_secrets_in(settings)
        return settings


class ManifestSettings(Settings, ChannelOptions):
    copy_to: Annotated[
        str | None,
        Shared("An object-store URL or folder that gets a copy of each output before anything is acknowledged."),
    ] = None
    store_credentials: Annotated[
        StoreCredentials | None,
        Document,
        Shared(
            "Endpoint and credentials for STATE_URL and COPY_TO, as a JSON or YAML mapping: endpoint_url, "
            "aws_access_key_id and aws_secret_access_key; service_account; or connection_string. Default: the "
            "machine's own, except when hosted."
        ),
    ] = None


class ConsumingSettings(ManifestSettings):
    """For sources that acknowledge, move or remember what they have read."""

    acknowledge: Annotated[
        bool, Shared("false leaves the source and the state as they were, so the same rows come again. Default: true.")
    ] = True


class StateSettings(ConsumingSettings):
    state_url: Annotated[
        str | None,
        Shared("A path or object-store URL for a small JSON file that lets the next run read only what is new."),
    ] = None


class WindowSettings(Settings):
    start: Annotated[str | None, Shared("The first time, or value of CURSOR_COLUMN, to read. It is included.")] = None
    end: Annotated[str | None, Shared("The time, or value of CURSOR_COLUMN, to stop at. It is excluded.")] = None


class CursorSettings(StateSettings, WindowSettings):
    cursor_column: Annotated[
        str | None, Shared("A column that rises with each new or changed row, such as updated_at or id.")
    ] = None
    lookback: Annotated[
        Annotated[Decimal, Field(ge=0, lt=10**20, decimal_places=9)],
        Shared(
            "How far below the saved cursor to look for late rows: seconds, or the cursor's own units. Default: 0, "
            "but database and mongodb look over the last 20,000 rows."
        ),
    ] = Decimal(0)

    @model_validator(mode="after")
    def _state_has_a_cursor(self) -> Self:
        if self.state_url and not self.cursor_column:
            raise ValueError("STATE_URL needs CURSOR_COLUMN, to tell which rows are new")
        return self


class ParamsSettings(Settings):
    params: Annotated[
        dict[str, Any], Document, Shared("Values for placeholders and query parameters, as a JSON or YAML mapping.")
    ] = Field(default_factory=dict)


class StopSettings(Settings):
    """For sources with no end of their own."""

    max_batches: Annotated[Count | None, Shared("Stop after this many batches. Default: no limit.")] = None
    max_seconds: Annotated[
        Seconds | None, Shared("Stop after this many seconds. Default: 2400, or no limit with FOLLOW.")
    ] = None
    idle_seconds: Annotated[
        Seconds | None, Shared("Stop when nothing has arrived for this long. Default: 10, or no limit with FOLLOW.")
    ] = None
    follow: Annotated[bool, Shared("true runs until stopped, and finishes a file by size or age. Default: false.")] = (
        False
    )
    part_seconds: Seconds = 60
    part_megabytes: Seconds = 32


class _Vars(Model):
    vars: Pairs


def all_spellings(model: type[Model]) -> dict[str, str]:
    return {old: new for base in model.__mro__ for old, new in vars(base).get("spellings", {}).items()}


def _set_only(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value != ""}


def _require_unicode(values: Mapping[str, Any]) -> None:
    """Bytes of a variable that are not UTF-8, or an escape such as `\\ud800`, are text that no driver can send."""
    for name, value in values.items():
        try:
            json.dumps(value, ensure_ascii=False, skipkeys=True, default=lambda _: "").encode()
        except UnicodeEncodeError:
            raise InvalidConfig(f"{name.upper()} holds something that is not valid UTF-8 text.") from None


def _describe(model: type[Model], problem: ErrorDetails) -> str:
    path = [str(part) for part in problem["loc"]]
    name = ".".join(path).upper() if len(path) == 1 else ".".join(path)
    if problem["type"] == "extra_forbidden":
        known = [*model.model_fields, *all_spellings(model)] if len(path) == 1 else _nested_keys(model, set())
        return f"Unknown setting {shown('.'.join(path))}.{suggestion(path[-1], known)}"
    if problem["type"] == "missing":
        return f"{name} is required."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{name}: {message}." if name else f"{message}."


def _nested_keys(kind: Any, visited: set[Any]) -> list[str]:
    if isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in visited:
        own = list(kind.model_fields) if visited else []
        visited.add(kind)
        return own + [key for field in kind.model_fields.values() for key in _nested_keys(field.annotation, visited)]
    return [key for argument in getattr(kind, "__args__", ()) for key in _nested_keys(argument, visited)]

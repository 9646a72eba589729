"""The base of all settings, and the field types that they share."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True, hide_input_in_errors=True
    )

    spellings: ClassVar[dict[str, str]] = {}
    """Other names of this model's keys, best first. A dotted name, such as `database.url`, reaches into a mapping."""


class Numeral(str):
    """A number in a job file that a float would change, such as `1.10`. It is text until something wants a number."""


@dataclass(frozen=True)
class Shared:
    """Marks a field of a settings group that `@common` declares as a parameter of every source with that group."""

    description: str


def _names(value: Any) -> Any:
    """A parameter's comma-separated text, or its JSON list, as a list."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith('["'):
        return _yaml_text(value)
    return [name.strip() for name in value.split(",") if name.strip()]


def _pairs(value: Any) -> Any:
    """A parameter's `a=1,b=2`, or its JSON or YAML mapping, as a mapping."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{") or "=" not in value.partition(": ")[0]:
        return _yaml_text(value)
    pairs = [item.partition("=") for item in _names(value)]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("expected name=value pairs separated by commas, or a JSON mapping")
    return {name.strip(): text.strip() for name, _, text in pairs}


def _yaml_text(text: str) -> Any:
    try:
        return yaml.load(text, Loader=yaml.BaseLoader)  # every scalar stays text, as written
    except yaml.YAMLError:
        raise ValueError("not valid JSON or YAML") from None


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Pairs = Annotated[dict[str, str], BeforeValidator(_pairs)]

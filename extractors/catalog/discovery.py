"""Finding sources: the modules of `extractors.sources`, entry points, and those registered in code."""

import importlib
import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from extractors import sources
from extractors.errors import InvalidConfig, shown, suggestion
from extractors.runtime.spellings import source_id

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from nominal.experimental.extractor import Extractor

    from extractors.runtime.source import Source

ENTRY_POINT_GROUP = "extractors.sources"

_registered: dict[str, "Loaded"] = {}


@dataclass(frozen=True)
class Loaded:
    module: str
    source: "Source[Any]"
    convert: "Extractor[Any]"

    @property
    def inputs(self) -> dict[str, str]:
        """Each input's description by its variable."""
        return {
            spec.environment_variable: spec.description or "" for spec in self.convert.registration_kwargs()["inputs"]
        }

    @property
    def parameters(self) -> dict[str, str]:
        declared = self.convert.registration_kwargs()["parameters"]
        return {spec.environment_variable: spec.description or "" for spec in declared}


def built_in_modules() -> dict[str, str]:
    """Each source's module by its id, without importing any."""
    names = sorted(found.name for found in pkgutil.iter_modules(sources.__path__))
    return {name.replace("_", "-"): f"{sources.__name__}.{name}" for name in names}


def installed() -> "dict[str, EntryPoint]":
    """Sources from other packages. One cannot take the id of a built-in source."""
    from importlib.metadata import entry_points

    found = {source_id(point.name): point for point in entry_points(group=ENTRY_POINT_GROUP)}
    return {name: found[name] for name in sorted(found.keys() - built_in_modules().keys())}


def register_source(convert: "Extractor[Any]") -> None:
    """Makes a source known to this process, by the `convert` that `@common` declared."""
    source = _source_of(convert, "What was given to register_source")
    if source.id in built_in_modules():
        raise InvalidConfig(f"The id {shown(source.id)} belongs to a built-in source.")
    _registered[source_id(source.id)] = Loaded(convert.__module__, source, convert)


def all_ids() -> list[str]:
    return list(dict.fromkeys([*built_in_modules(), *installed(), *_registered]))


def known_id(name: str) -> str:
    found = source_id(name)
    if found not in built_in_modules() and found not in all_ids():
        raise InvalidConfig(f"There is no source {shown(name)}.{suggestion(name, all_ids())} See `extractors list`.")
    return found


def load(name: str) -> Loaded:
    found = known_id(name)
    if found in _registered:
        return _registered[found]
    point = None if found in built_in_modules() else installed()[found]
    module_name = point.module if point else built_in_modules()[found]
    try:
        convert: Any = getattr(importlib.import_module(module_name), "convert", None)
    except ModuleNotFoundError as error:
        advice = "Install it" if point else f"Install the extra, as with pip install '.[{found}]' in a clone"
        raise InvalidConfig(f"The source {found} needs {error.name}. {advice}.") from error
    return Loaded(module_name, _source_of(convert, f"{module_name}.convert"), convert)


def _source_of(convert: Any, what: str) -> "Source[Any]":
    source: Source[Any] | None = getattr(convert, "source", None)
    if source is None:
        raise InvalidConfig(f"{what} is not an extractor that was declared with @common(SOURCE).")
    return source

"""Finding sources. The modules of `extractors.sources` are the only list of them."""

import importlib
import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from extractors import sources
from extractors.errors import InvalidConfig, shown, suggestion
from extractors.runtime.spellings import source_id

if TYPE_CHECKING:
    from nominal.experimental.extractor import Extractor

    from extractors.runtime.source import Source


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


def known_id(name: str) -> str:
    modules = built_in_modules()
    if source_id(name) not in modules:
        raise InvalidConfig(f"There is no source {shown(name)}.{suggestion(name, modules)} See `extractors list`.")
    return source_id(name)


def load(name: str) -> Loaded:
    found = known_id(name)
    module_name = built_in_modules()[found]
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InvalidConfig(
            f"The source {found} needs {error.name}. Install extractors with its extra, [{found}]."
        ) from error
    return Loaded(module_name, module.SOURCE, module.convert)

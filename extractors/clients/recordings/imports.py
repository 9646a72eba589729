"""Importing a library without those of its own imports that are slow, and that reading a recording never uses."""

import importlib
import sys
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """Stands in for a module until something uses it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def import_deferring(library: str, *modules: str) -> None:
    if library in sys.modules:
        return
    for name in modules:
        sys.modules.setdefault(name, _Deferred(name))
    try:
        importlib.import_module(library)
    finally:
        for name in modules:
            if isinstance(sys.modules.get(name), _Deferred):
                del sys.modules[name]

"""Exact, fast, containerized data extractors."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from extractors.api import Message, Reader, create, list_types, read, read_frame, read_tables, register_source

__version__ = "0.3.0"
__all__ = ["Message", "Reader", "create", "list_types", "read", "read_frame", "read_tables", "register_source"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that the command starts without it."""
    if name in __all__:
        return getattr(importlib.import_module("extractors.api"), name)
    raise AttributeError(f"module 'extractors' has no attribute {name!r}")

"""Reading any source from Python, with no output directory."""

from extractors.api.functions import create, list_types, read, read_frame, read_tables
from extractors.api.reader import Message, Reader
from extractors.catalog.discovery import register_source

__all__ = ["Message", "Reader", "create", "list_types", "read", "read_frame", "read_tables", "register_source"]

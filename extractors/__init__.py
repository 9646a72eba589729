"""Exact, fast, containerized data extractors."""

__version__ = "0.1.0"

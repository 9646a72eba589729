"""Test helpers for any extractor, built in or your own. They need pytest."""

import pytest

pytest.register_assert_rewrite("extractors.testing.conformance", "extractors.testing.running")

from extractors.testing.conformance import AuthConformance, Conformance, NetworkConformance, Subject  # noqa: E402
from extractors.testing.running import Result, as_variables, platform_variables, run  # noqa: E402

__all__ = [
    "AuthConformance",
    "Conformance",
    "NetworkConformance",
    "Result",
    "Subject",
    "as_variables",
    "platform_variables",
    "run",
]

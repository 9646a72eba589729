"""Rows, and web APIs that serve them in pages."""

import itertools

import pytest

from extractors.sources import http
from extractors.testing import run
from tests.support.http import FAST_RETRY


def rows(count, first=0):
    return [{"id": n, "time": f"2024-05-14T08:{n // 60:02}:{n % 60:02}Z"} for n in range(first, first + count)]


def by_offset(data, cap=10, envelope=lambda page, _: {"data": page}):
    """`envelope` gets the page, and the offset after it."""

    def answer(seen):
        offset = int(seen.query.get("offset", 0))
        page = data[offset : offset + min(int(seen.query.get("limit", cap)), cap)]
        return envelope(page, offset + len(page))

    return answer


def by_page(data, size=10, first=1, envelope=lambda page, _: {"data": page}):
    def answer(seen):
        index = max(int(seen.query.get("page", first)) - first, 0)
        return envelope(data[index * size : (index + 1) * size], (index + 1) * size)

    return answer


@pytest.fixture
def fetch(tmp_path):
    """Runs a source into a new folder."""
    folders = (tmp_path / f"out-{number}" for number in itertools.count())

    def run_source(url, source=http, **settings):
        return run(source.convert, next(folders), **{"url": url, "retry": FAST_RETRY, **settings})

    return run_source

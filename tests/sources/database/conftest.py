import pytest

from tests.support.databases import mariadb, mysql, postgres  # noqa: F401
from tests.support.sql import ENGINES, Database


@pytest.fixture(params=ENGINES)
def db(request):
    """Every engine in turn, unless a test narrows it with `parametrize("db", ..., indirect=True)`."""
    return Database.on(request.param, request)

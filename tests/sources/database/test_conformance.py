import pytest

from extractors.sources.database import convert
from extractors.testing import AuthConformance, Conformance, Subject
from tests.support.databases import PASSWORD
from tests.support.files import SECOND, T0
from tests.support.servers import free_port
from tests.support.sql import SERVERS


def subject_on(db, settings, **more):
    db.readings(
        "1, '2024-05-14 08:00:00', 14.5, 'open'",
        "2, '2024-05-14 08:00:01', 15, 'open'",
        "3, '2024-05-14 08:00:02', null, 'shut'",
    )
    return Subject(
        convert,
        {**settings, "query": f"select * from {db.table} order by id"},
        {"timestamp": [T0, T0 + SECOND, T0 + 2 * SECOND], "psi": [14.5, 15.0, None], "valve": ["open", "open", "shut"]},
        empty={"query": f"select * from {db.table} where id > 3"},
        broken={"query": f"select nothing_here from {db.table}"},
        **more,
    )


@pytest.mark.parametrize("db", SERVERS, indirect=True)
class TestServers(AuthConformance):
    @pytest.fixture
    def subject(self, db):
        url = db.server.url
        return subject_on(
            db,
            {"url": url},
            unreachable={"url": url.replace(str(db.server.port), str(free_port()))},
            denied={"url": url.replace(PASSWORD, "not-the-password")},
            secrets=[PASSWORD, "not-the-password"],
        )


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
class TestUploadedSqliteFile(Conformance):
    @pytest.fixture
    def subject(self, db):
        return subject_on(db, {"source": db.server.path})

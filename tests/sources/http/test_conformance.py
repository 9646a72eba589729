import pytest

from extractors.sources import graphql, http, remote_file
from extractors.testing import AuthConformance, Subject
from tests.support.apis import by_offset, rows
from tests.support.files import SECOND, T0
from tests.support.http import FAST_RETRY, Reply, http_server
from tests.support.servers import free_port

TOKEN, WRONG = "the-right-t0ken", "the-wrong-t0ken"
QUERY = "query($offset: Int) { runs(offset: $offset) { id time } }"


def graphql_pages(data):
    return lambda seen: {"data": {"runs": data[seen.json["variables"]["offset"] :][:2]}}


SOURCES = {
    "http": (http, {"pagination": "offset"}, lambda data: by_offset(data, cap=2)),
    "graphql": (graphql, {"pagination": "offset", "query": QUERY}, graphql_pages),
    "remote-file": (remote_file, {}, lambda data: lambda _: data),
}


class TestWebSources(AuthConformance):
    @pytest.fixture(params=SOURCES)
    def subject(self, request, certificates):
        source, settings, serve = SOURCES[request.param]

        def route(path, data):
            def guarded(seen):
                given = seen.headers["Authorization"]
                return serve(data)(seen) if given == f"Bearer {TOKEN}" else Reply(f"{given} is unknown", 401)

            return server.route(path, guarded)

        with http_server(certificates.server_context()) as server:
            trust = {"ca_cert": (certificates / "ca.pem").read_text(), "retry": FAST_RETRY}
            yield Subject(
                source.convert,
                {"url": route("/good", rows(5)), "token": TOKEN, **trust, **settings},
                {"timestamp": [T0 + n * SECOND for n in range(5)], "id": list(range(5))},
                empty={"url": route("/empty", [])},
                broken={"url": route("/broken", [*rows(4), {"id": 4, "time": "soon"}])},
                empty_is_normal=source is not remote_file,
                unreachable={"url": f"https://127.0.0.1:{free_port()}/good"},
                denied={"token": WRONG},
                secrets=[TOKEN, WRONG],
            )

import functools

import pytest

from extractors.errors import AccessDenied, InvalidConfig, MalformedInput, RequestRejected, SourceNotFound
from extractors.sources import graphql
from tests.support.apis import rows
from tests.support.http import Reply

QUERY = """
query Runs($n: Int, $from: String, $since: DateTime, $skip: Int, $page: Int, $id: ID) {
  stand(id: $id) { runs(first: $n, after: $from) { edges { node { id time } } pageInfo { hasNextPage endCursor } } }
}"""
DATA = rows(25)
ALL = list(range(25))


@pytest.fixture
def ask(fetch):
    return functools.partial(fetch, source=graphql, query=QUERY)


def connection(shape="edges", data=DATA, **extra):
    def answer(seen):
        variables = seen.json["variables"]
        wanted = [row for row in data if row["time"] >= variables.get("since", "")]
        start = int(variables.get("from", 0))
        page = wanted[start : start + min(variables.get("n", 10), 10)]
        items = page if shape == "nodes" else [{"cursor": "c", "node": row, **extra} for row in page]
        info = {"hasNextPage": start + len(page) < len(wanted), "endCursor": str(start + len(page))}
        return {"data": {"stand": {"name": "A", "runs": {"totalCount": len(wanted), shape: items, "pageInfo": info}}}}

    return answer


@pytest.mark.parametrize("shape", ["edges", "nodes"])
@pytest.mark.parametrize("path", [None, "stand.runs", "data.stand.runs", "data.stand.runs.{}"])
def test_a_relay_connection_is_followed_and_unwrapped(ask, server, shape, path):
    url = server.route("/gql", connection(shape))
    result = ask(url, pagination={"type": "relay", "limit": 50}, data_path=path and path.format(shape))
    assert (list(result.columns), result.columns["id"]) == (["timestamp", "id"], ALL)
    assert [seen.json["variables"] for seen in server.requests] == [
        {"n": 50},
        {"n": 50, "from": "10"},
        {"n": 50, "from": "20"},
    ]


def test_an_edges_own_fields_are_kept(ask, server):
    url = server.route("/gql", connection(role="lead"))
    assert ask(url, pagination="relay").columns["edge.role"] == ["lead"] * 25
    assert list(ask(url, pagination="relay", unwrap_edges=False).columns) == ["timestamp", "cursor", "node.id", "role"]


def test_a_next_page_with_no_paging_set_suggests_relay(ask, server):
    with pytest.raises(InvalidConfig, match="Set PAGINATION to relay"):
        ask(server.route("/gql", connection()))
    assert ask(server.route("/gql", connection(data=rows(3)))).columns["id"] == [0, 1, 2]


def test_a_relay_query_that_cannot_page_is_refused(ask, server):
    with pytest.raises(InvalidConfig, match=r"declares no variable \$after"):
        ask(server.route("/gql", connection()), query="{ runs { nodes { id } } }", pagination="relay")
    with pytest.raises(InvalidConfig, match=r"pageInfo \{ hasNextPage endCursor \}"):
        ask(server.route("/gql", {"data": {"runs": {"nodes": DATA}}}), pagination="relay")


@pytest.mark.parametrize(
    ("paging", "start"),
    [
        (
            {"type": "offset", "offset_variable": "skip", "page_size": 10, "page_size_variable": "n"},
            lambda v: v["skip"],
        ),
        ({"type": "page", "start_page": 1}, lambda v: (v["page"] - 1) * 10),
        ({"type": "cursor", "next_cursor_path": "data.go", "cursor_variable": "from"}, lambda v: int(v.get("from", 0))),
        ({"type": "last_id", "param": "id"}, lambda v: int(v.get("id", -1)) + 1),
    ],
)
def test_other_ways_of_paging_use_variables(ask, server, paging, start):
    def answer(seen):
        at = start(seen.json["variables"])
        return {"data": {"runs": DATA[at : at + 10], "go": at + 10 if at < 20 else None}}

    assert ask(server.route("/gql", answer), pagination=paging).columns["id"] == ALL


def test_variables_and_params_are_sent_as_their_declared_types(ask, server):
    url = server.route("/gql", {"data": {"stand": {"name": "A", "psi": 1.5}}})
    result = ask(url, variables={"n": "5", "id": 7}, params={"from": 12, "key": "v"}, operation_name="Runs")
    [seen] = server.requests
    assert (seen.method, seen.target) == ("POST", "/gql?key=v")
    assert seen.json == {"query": QUERY, "variables": {"n": 5, "id": "7", "from": "12"}, "operationName": "Runs"}
    assert (result.columns["name"], result.columns["psi"]) == (["A"], [1.5])


def test_state_goes_back_as_a_variable(ask, server, tmp_path):
    data = rows(12)
    job = {"pagination": "relay", "cursor_column": "time", "state_url": tmp_path / "s.json", "start_param": "since"}
    url = server.route("/gql", connection(data=data))
    ask(url, **job)
    data += rows(2, 12)
    assert ask(url, **job).columns["id"] == [12, 13]
    assert server.requests[-1].json["variables"] == {"since": "2024-05-14T08:00:11Z"}


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        ({"data": {"r": DATA}, "errors": [{"message": "lost", "path": ["r", 3]}]}, RequestRejected, "'lost' at 'r.3'"),
        (Reply({"errors": [{"message": "Unknown field"}]}, 400), RequestRejected, "Unknown field"),
        ({"errors": [{"message": "who?", "extensions": {"code": "UNAUTHENTICATED"}}]}, AccessDenied, "TOKEN"),
        ({"errors": "broken"}, RequestRejected, "broken"),
        ({"data": None}, MalformedInput, "neither data nor errors"),
        ("<html>", MalformedInput, "JSON"),
    ],
)
def test_errors_fail_the_run_on_any_page(ask, server, answer, error, message):
    with pytest.raises(error, match=message):
        ask(server.route("/gql", connection(), answer), pagination="relay")


@pytest.mark.parametrize("path", [None, "stand.runs"])
def test_a_null_parent_is_not_an_empty_result(ask, server, path):
    with pytest.raises(SourceNotFound, match=r"null at 'data\.stand'"):
        ask(server.route("/gql", {"data": {"stand": None}}), data_path=path, pagination="relay")


def test_a_rate_limit_among_the_errors_is_waited_out(ask, server):
    url = server.route("/gql", {"errors": [{"message": "slow", "type": "RATE_LIMITED"}]}, connection())
    assert ask(url, pagination="relay").columns["id"] == ALL


def test_only_queries_are_sent(ask, server):
    url = server.route("/gql", {"data": {"mutation": rows(1)}})
    with pytest.raises(InvalidConfig, match="is a mutation"):
        ask(url, query="# first\nfragment F on T { a }\nmutation Purge { purge { ...F } }")
    assert server.requests == []
    assert ask(url, query='query A { mutation(a: "} mutation") { id } } mutation B { b }', operation_name="A").files

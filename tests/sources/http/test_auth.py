import base64
import subprocess

import pytest

from extractors.clients.http import refresh_token
from extractors.errors import AccessDenied, InvalidConfig, MalformedInput, RequestRejected
from extractors.sources import remote_file
from tests.support.apis import by_page, rows
from tests.support.http import Reply, http_server

SECRET = "s3cret/of+the=stand"
BASIC = "Basic " + base64.b64encode(f"ops:{SECRET}".encode()).decode()
WAYS = [
    ({"token": SECRET}, lambda seen: seen.headers["Authorization"] == f"Bearer {SECRET}"),
    ({"auth": {"type": "bearer", "token": SECRET}}, lambda seen: seen.headers["Authorization"] == f"Bearer {SECRET}"),
    ({"auth": {"type": "basic", "username": "ops", "password": SECRET}}, lambda s: s.headers["Authorization"] == BASIC),
    ({"auth": {"type": "api_key", "value": SECRET, "header_name": "X-K"}}, lambda seen: seen.headers["X-K"] == SECRET),
    ({"auth": {"type": "api_key"}, "token": SECRET}, lambda seen: seen.headers["X-API-Key"] == SECRET),
    ({"auth": {"type": "api_key", "value": SECRET, "query_param_name": "k"}}, lambda seen: seen.query["k"] == SECRET),
    ({"headers": {"X-Own": f"Token {SECRET}"}}, lambda seen: seen.headers["X-Own"] == f"Token {SECRET}"),
]


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    return folder


@pytest.fixture
def other():
    with http_server() as running:
        yield running


@pytest.mark.parametrize(("settings", "is_signed"), WAYS)
def test_credentials_go_with_each_request_to_the_origin_and_to_no_other(fetch, server, other, settings, is_signed):
    def onward(seen):  # as servers do, it copies its query into the link
        link = f"{other.url}/next?{seen.target.partition('?')[2]}"
        return Reply(rows(1), headers={"Link": f"<{link}>; rel=next", "Set-Cookie": "session=s3cret"})

    server.route("/moved", onward)
    server.route("/last", Reply(status=307, headers={"Location": other.route("/end", rows(1, 2))}))
    other.route("/next", Reply(rows(1, 1), headers={"Link": f"<{server.url}/last>; rel=next"}))
    url = server.route("/r", Reply(status=301, headers={"Location": "/moved"}))
    assert fetch(url, **settings).columns["id"] == [0, 1, 2]
    assert list(map(is_signed, server.requests)) == [True] * 3
    assert [(seen.target.rstrip("?"), sorted(seen.headers)) for seen in other.requests] == [
        (path, ["Accept", "Accept-Encoding", "Host", "User-Agent"]) for path in ("/next", "/end")
    ]


@pytest.mark.parametrize("settings", [settings for settings, _ in WAYS])
def test_a_credential_that_the_server_echoes_is_not_shown(fetch, server, settings):
    def echo(seen):
        own = [value for name, value in seen.headers.items() if name.startswith(("X-", "Auth"))]
        return Reply(f"{seen.target} {own}", 400)

    with pytest.raises(RequestRejected, match=r"\*\*\*") as raised:
        fetch(server.route("/r", echo), **settings)
    said = f"{raised.value} {raised.value.__cause__}"
    assert "s3cret" not in said
    assert BASIC.split()[1] not in said


def test_a_signature_in_the_url_is_not_shown(fetch, server):
    with pytest.raises(AccessDenied) as raised:
        fetch(server.route("/r", lambda seen: Reply(seen.target, 403)) + "?sig=s3cret%2Bsignature%3D")
    assert "s3cret" not in f"{raised.value} {raised.value.__cause__}"


def test_a_password_in_the_url_is_basic_auth(fetch, server):
    fetch(server.route("/r", rows(1)).replace("//", "//ops:s3cret%2Fof+the=stand@"))
    assert server.requests[0].headers["Authorization"] == BASIC


def test_a_body_is_not_sent_to_another_origin(fetch, server, other):
    with pytest.raises(AccessDenied, match="another origin"):
        fetch(server.route("/r", Reply(status=307, headers={"Location": other.url})), body={"key": SECRET})
    assert other.requests == []


class Issuer:
    """Each access token is good for so many requests. Each refresh token is good once."""

    def __init__(self, server, uses, **grant):
        self.url, self._uses, self._grant = server.route("/token", self._issue), uses, grant
        self.issued = self.left = self.refusals = 0

    def _issue(self, seen):
        if seen.form["grant_type"] == "refresh_token" and seen.form["refresh_token"] != f"refresh-{self.issued}":
            return Reply({"error": "invalid_grant", "got": seen.form["refresh_token"]}, 400)
        self.issued, self.left = self.issued + 1, self._uses
        return {"access_token": f"access-{self.issued}", "refresh_token": f"refresh-{self.issued}", **self._grant}

    def guard(self, answer):
        def guarded(seen):
            if seen.headers["Authorization"] != f"Bearer access-{self.issued}" or self.left <= 0:
                self.refusals += 1
                return Reply("expired", 401)
            self.left -= 1
            return answer(seen)

        return guarded


@pytest.mark.parametrize(
    "grant",
    [{"type": "oauth2_cc"}, {"type": "oauth2_refresh", "refresh_token": "refresh-0"}],
    ids=["client", "refresh"],
)
def test_a_token_that_expires_in_mid_run_is_renewed(fetch, server, other, grant):
    issuer = Issuer(other, uses=25)
    auth = {**grant, "token_url": issuer.url, "client_id": "rig", "client_secret": SECRET, "scope": ["a", "b"]}
    url = server.route("/r", issuer.guard(by_page(rows(600))))
    assert fetch(url, auth=auth, pagination="page", headers={"X-Own": "1"}).columns["id"] == list(range(600))
    assert issuer.issued == 3
    first = other.requests[0]
    assert first.form.items() >= {"client_id": "rig", "client_secret": SECRET, "scope": "a b"}.items()
    assert "X-Own" not in first.headers


@pytest.fixture
def rotating(server):
    """An address, and credentials for it whose refresh token is good once."""
    issuer = Issuer(server, uses=99)
    auth = {"type": "oauth2_refresh", "token_url": issuer.url, "refresh_token": "refresh-0"}
    return server.route("/r/*", issuer.guard(lambda _: rows(2))), auth


def test_a_replaced_refresh_token_serves_later_runs_even_after_a_failure(fetch, server, rotating, home):
    url, auth = rotating
    assert fetch(url, auth=auth).columns["id"] == [0, 1]
    with pytest.raises(RequestRejected):
        fetch(server.route("/broken", Reply(status=400)), auth=auth)
    assert fetch([url + "a", url + "b"], remote_file, auth=auth).columns["id"] == [0, 1, 0, 1]
    spent = [seen.form["refresh_token"] for seen in server.requests if seen.path == "/token"]
    assert spent == ["refresh-0", "refresh-1", "refresh-2"]
    (kept,) = (home / ".local/state/extractors").iterdir()
    kept.write_bytes(kept.read_bytes()[:-9])
    with pytest.raises(MalformedInput, match="is damaged"):
        fetch(url, auth=auth)


@pytest.mark.parametrize("place", ["state_url", "token_store"])
def test_a_replaced_refresh_token_outlasts_the_machine_and_is_unreadable(fetch, rotating, tmp_path, monkeypatch, place):
    (url, auth), volume = rotating, tmp_path / "volume"
    job = {"auth": auth, "state_url": str(volume / "state.json"), "cursor_column": "id"}
    job = job if place == "state_url" else {"auth": auth | {"token_store": str(volume)}}
    for machine in ("first", "second", "third"):
        monkeypatch.setenv("HOME", str(tmp_path / machine))
        fetch(url, **job)
    (kept,) = volume.glob("refresh-token-*")
    assert b"refresh-" not in base64.urlsafe_b64decode(kept.read_bytes())
    assert not [path for path in volume.iterdir() if b"refresh-" in path.read_bytes()]


def test_a_job_that_gains_a_state_keeps_its_refresh_token(fetch, rotating, tmp_path):
    url, auth = rotating
    for state in ({}, {"state_url": str(tmp_path / "state.json"), "cursor_column": "id"}, {}):
        assert fetch(url, auth=auth, **state).columns["id"] == [0, 1]


def test_a_hosted_run_keeps_no_refresh_token_on_the_platforms_disk(fetch, rotating, home, caplog):
    url, auth = rotating
    assert len(fetch([url + "a", url + "b"], auth=auth, hosted=True).manifest) == 2
    assert list(home.iterdir()) == []
    assert "Set auth.token_store" in caplog.text


def test_a_hosted_run_cannot_name_a_local_token_store(fetch, rotating, tmp_path):
    url, auth = rotating
    with pytest.raises(AccessDenied, match="hosted run"):
        fetch(url, auth=auth | {"token_store": str(tmp_path / "volume")}, hosted=True)
    assert not (tmp_path / "volume").exists()


@pytest.mark.parametrize("url", ["s3://ours", "s3://ours/", "s3://ours/state.json"])
def test_a_refresh_token_stays_in_the_states_bucket(url):
    assert refresh_token._beside(url, "token") == "s3://ours/token"


def test_a_token_is_renewed_before_its_stated_end(fetch, server):
    issuer = Issuer(server, uses=1, expires_in="0")
    auth = {
        "type": "oauth2_cc",
        "token_url": issuer.url,
        "client_id": "ops",
        "client_secret": "b",
        "client_auth": "basic",
    }
    fetch(server.route("/r", issuer.guard(by_page(rows(20)))), auth=auth, pagination="page", concurrency=1)
    assert (issuer.issued, issuer.refusals) == (4, 0)
    assert server.requests[0].headers["Authorization"] == "Basic b3BzOmI="
    assert server.requests[0].form == {"grant_type": "client_credentials"}


def test_a_refused_grant_or_a_refused_fresh_token_is_denied(fetch, server):
    issuer = Issuer(server, uses=0)
    url, auth = server.route("/r", issuer.guard(None)), {"type": "oauth2_refresh", "token_url": issuer.url}
    with pytest.raises(AccessDenied, match=r"token endpoint.*invalid_grant.*\*\*\*"):
        fetch(url, auth={**auth, "refresh_token": SECRET})
    with pytest.raises(AccessDenied, match="401"):
        fetch(url, auth={**auth, "refresh_token": "refresh-0"})
    assert issuer.issued == 2


def test_tls_is_verified_against_the_public_authorities_and_a_private_one(fetch, certificates):
    with http_server(certificates.server_context()) as secure:
        url, authority = secure.route("/r", rows(2)), certificates / "ca.pem"
        with pytest.raises(AccessDenied, match=r"not trusted.*ca_cert"):
            fetch(url)
        with pytest.raises(AccessDenied, match=r"not trusted.*mismatch"):
            fetch(url.replace("127.0.0.1", "localhost"), ca_cert=authority)
        with pytest.raises(AccessDenied, match="only the files uploaded"):
            fetch(url, ca_cert=authority, hosted=True)
        assert secure.requests == []
        assert fetch(url, ca_cert=authority).columns["id"] == [0, 1]
        assert fetch(url, ca_cert=authority.read_text(), hosted=True).columns["id"] == [0, 1]


def test_a_client_certificate_goes_only_to_the_jobs_origin(fetch, certificates, tmp_path):
    locked = tmp_path / "locked.key"
    command = [
        "openssl",
        "pkey",
        "-in",
        certificates / "client.key",
        "-aes128",
        "-passout",
        "pass:hasp",
        "-out",
        locked,
    ]
    subprocess.run(command, check=True)
    trust, identity = (
        {"ca_cert": certificates / "ca.pem"},
        {"client_cert": certificates / "client.pem", "client_key": locked},
    )
    with http_server(certificates.server_context(True)) as strict, http_server(certificates.server_context()) as other:
        url = strict.route("/r", Reply(status=302, headers={"Location": other.route("/r", rows(2))}))
        with pytest.raises(AccessDenied, match="client_cert"):
            fetch(url, **trust)
        with pytest.raises(InvalidConfig, match="client_key_password"):
            fetch(url, **trust, **identity)
        assert fetch(url, **trust, **identity, client_key_password="hasp").columns["id"] == [0, 1]
        assert strict.requests[0].certificate["subject"] == ((("commonName", "client"),),)
        assert other.requests[0].certificate is None


def test_tls_is_never_left_for_plain_http(fetch, server, certificates):
    with http_server(certificates.server_context()) as secure:
        url = secure.route("/r", Reply(status=302, headers={"Location": server.route("/r", rows(1))}))
        with pytest.raises(AccessDenied, match="has no TLS"):
            fetch(url, ca_cert=certificates / "ca.pem")
    assert server.requests == []

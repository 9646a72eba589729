import json
import subprocess
from dataclasses import replace

import pytest

from extractors.clients import ssh
from extractors.errors import AccessDenied, InvalidConfig, SourceUnavailable
from extractors.runtime.environment import Environment
from extractors.runtime.run import Run
from extractors.sources import database, mongodb
from extractors.testing import run
from tests.support.databases import mongo, mysql, postgres  # noqa: F401
from tests.support.relay import relay
from tests.support.servers import accepts, free_port, program
from tests.support.sshd import PASSPHRASE, sshd  # noqa: F401


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No agent, and an empty ~/.ssh."""
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    return tmp_path


@pytest.fixture
def host(request):
    return request.getfixturevalue("sshd")


@pytest.fixture
def select(request, tmp_path):
    def selected(engine="postgres", query="select 41 + %(n)s as n", **settings):
        given = {"url": request.getfixturevalue(engine).url, "query": query, "params": {"n": 1}}
        return run(database.convert, tmp_path / "out", **given | settings).columns["n"]

    return selected


def fingerprint(path):
    return subprocess.check_output([program("ssh-keygen"), "-lf", path], text=True).split()[1]


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_rows_come_through_the_tunnel(host, select, request, engine):
    server, local_port = request.getfixturevalue(engine), free_port()
    url = server.url.replace(str(server.port), str(free_port()))
    tunnel = {**host.login, "remote_port": server.port, "local_port": local_port}
    assert select(engine, url=url, ssh_tunnel=tunnel) == [42]
    assert not accepts(local_port)


def test_one_tunnel_outlives_many_connections(host, request):
    server, settings = request.getfixturevalue("postgres"), ssh.TunnelSettings(ssh_tunnel=host.login)
    with ssh.tunnel(settings, ssh.Endpoint("127.0.0.1", server.port), Run(Environment({}))) as near:
        through = replace(server, port=near.port)
        assert [through.execute(f"select {n}") for n in range(40)] == [[(n,)] for n in range(40)]


def test_mongodb_through_the_tunnel(host, request, tmp_path):
    server = request.getfixturevalue("mongo")
    with server.connect() as client:
        client.plant.tunnelled.insert_one({"n": 42})
    tunnel = {**host.login, "enabled": "yes", "remote_host": "127.0.0.1", "remote_port": server.port}
    job = {
        "url": server.url.replace(str(server.port), str(free_port())),
        "collection": "tunnelled",
        "ssh_tunnel": tunnel,
    }
    assert run(mongodb.convert, tmp_path / "out", mongodb=job).columns["n"] == [42]


def test_a_hosted_run_takes_its_key_as_an_input_and_nothing_from_home(host, select, home):
    (home / ".ssh/id_ed25519").write_bytes((host.folder / "ed25519").read_bytes())
    (home / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{host.port} {host.host_key}\n")
    tunnel = {"ssh_tunnel": f"{host.username}@127.0.0.1:{host.port}"}
    key, host_key = {"ssh_key": host.folder / "ed25519"}, {"ssh_host_key": host.host_key}
    assert select(**tunnel) == select(hosted=True, **tunnel, **key, **host_key) == [42]
    for settings, words in (
        (tunnel | key, "is not known"),
        (tunnel | host_key, "did not let"),
        ({"ssh_tunnel": host.login}, "only the files uploaded"),
    ):
        with pytest.raises(AccessDenied, match=words):
            select(hosted=True, **settings)


def test_the_nested_job_form_and_a_tunnel_that_is_switched_off(host, request, tmp_path):
    login = {**host.login, "enabled": True}
    login["private_key_path"] = login.pop("key_file")
    for tunnel in (login, {"enabled": "false", "host": "127.0.0.1", "port": free_port()}):
        job = {
            "database": {"url": request.getfixturevalue("postgres").url, "ssh_tunnel": tunnel},
            "query": "select 1 n",
        }
        (tmp_path / "job.json").write_text(json.dumps(job))
        assert run(database.convert, tmp_path / "out", config=tmp_path / "job.json").columns["n"] == [1]


def logs_in(host, **changes):
    with ssh.connect(ssh.SshLogin(**host.login | changes), Run(Environment({}))) as client:
        return client.get_transport().is_authenticated()


def test_each_kind_of_key(host, home):
    (home / "deploy_key").write_bytes((host.folder / "rsa").read_bytes())
    assert logs_in(host, key_file="~/deploy_key")
    assert logs_in(host, key_file=None, private_key=(host.folder / "ecdsa").read_text())
    assert logs_in(host, key_file=host.folder / "locked", passphrase=PASSPHRASE)
    for changes in ({"key_file": host.folder / "locked"}, {"key_file": host.folder / "rsa.pub"}):
        with pytest.raises(InvalidConfig, match="passphrase"):
            logs_in(host, **changes)
    for changes in ({"key_file": host.folder / "stranger"}, {"key_file": None, "password": "guess"}, {"username": "x"}):
        with pytest.raises(AccessDenied, match="did not let"):
            logs_in(host, **changes)


def test_the_host_key_is_verified_in_each_form(host, home):
    right, wrong = fingerprint(host.folder / "host.pub"), (host.folder / "stranger.pub").read_text()
    (home / "hosts").write_text(f"[127.0.0.1]:{host.port} {host.host_key}\n")
    assert logs_in(host, host_key=right)
    assert logs_in(host, host_key=(host.folder / "host-ecdsa.pub").read_text())
    assert logs_in(host, host_key=None, known_hosts=home / "hosts")
    for host_key in (None, wrong, fingerprint(host.folder / "stranger.pub"), "nonsense"):
        with pytest.raises(AccessDenied, match="SSH_HOST_KEY") as refusal:
            logs_in(host, host_key=host_key)
        assert right in str(refusal.value)


def test_what_cannot_be_reached_is_retryable(host, select):
    with pytest.raises(SourceUnavailable, match="Cannot reach the SSH host"):
        select(ssh_tunnel={**host.login, "port": free_port()})
    with pytest.raises(SourceUnavailable, match="could not forward"):
        select(ssh_tunnel={**host.login, "remote_port": free_port()})


def test_a_tunnel_lost_in_mid_result_is_never_a_short_table(host, select):
    with relay(host.port, cut_after=500_000) as cutting, pytest.raises(SourceUnavailable):
        query = "select n, repeat('x', 200) from generate_series(%(n)s, 90000) n"
        select(query=query, ssh_tunnel={**host.login, "port": cutting.port})


def test_known_hosts_may_hold_markers_hashes_and_old_keys(host, home):
    name, path = f"[127.0.0.1]:{host.port}", home / ".ssh/known_hosts"
    old = (host.folder / "stranger.pub").read_text()
    path.write_text(f"{name} {host.host_key}\n{name} {old}")
    subprocess.run([program("ssh-keygen"), "-Hf", path], check=True, capture_output=True)
    path.write_text(f"@cert-authority *.example.com {old}|1|damaged {old}{path.read_text()}")
    assert logs_in(host, host_key=None)
    path.write_text(f"{name} {host.host_key}\n@revoked * {host.host_key}\n")
    with pytest.raises(AccessDenied, match="is not known"):
        logs_in(host, host_key=None)


@pytest.mark.parametrize("passphrase", ["", PASSPHRASE])
def test_a_key_in_pkcs8(host, home, passphrase):
    key = home / "key"
    key.touch(0o600)
    key.write_bytes((host.folder / "ecdsa").read_bytes())
    subprocess.run([program("ssh-keygen"), "-qp", "-m", "PKCS8", "-N", passphrase, "-f", key], check=True)
    assert logs_in(host, key_file=key, passphrase=passphrase or None)


def test_an_address_that_cannot_be_read_is_not_repeated(select):
    with pytest.raises(InvalidConfig, match="user@host:port") as refusal:
        select(ssh_tunnel="ann:hunter/22@127.0.0.1")
    assert "hunter" not in str(refusal.value)

"""How answers are framed on the wire, and when a connection is used again."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from extractors.clients.http import Client, HttpSettings, Request
from extractors.errors import AccessDenied, InvalidConfig, SourceUnavailable
from extractors.runtime.environment import Environment
from extractors.runtime.run import Run
from tests.support.http import http_server
from tests.support.servers import wait_until

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b"Content-Length: 5\r\n\r\nwhole"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nwh\r\n3\r\nole\r\n0\r\nX-Sum: 1\r\n\r\n"


@contextmanager
def talking(answer, hangs_up=False):
    """A client, a request, and the connections that a server which always sends `answer` has accepted."""
    accepted = []

    def talk(connection):
        with connection, suppress(OSError):
            while connection.recv(1 << 16):
                connection.sendall(answer)
                if hangs_up:
                    return

    def listen():
        with suppress(OSError):
            while True:
                accepted.append(listener.accept()[0])
                threading.Thread(target=talk, args=accepted[-1:], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=listen, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/r"
        with Client(HttpSettings(retry={"max_attempts": 1}), Run(Environment()), url) as client:
            yield client, Request(url), accepted
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("answer", "content", "connections"),
    [
        (WHOLE, b"whole", 1),
        (CHUNKED, b"whole", 1),
        (CHUNKED.replace(OK, OK + b"Content-Length: 2\r\n"), b"whole", 1),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + WHOLE, b"whole", 1),
        (WHOLE.replace(b"\r", b""), b"whole", 1),
        (b"HTTP/1.1 204 No Content\r\nContent-Length: 5\r\n\r\n", b"", 1),
        (WHOLE + b" and more", b"whole", 2),
        (WHOLE.replace(b"1.1", b"1.0"), b"whole", 2),
        (WHOLE.replace(OK, OK + b"Connection: Close\r\n"), b"whole", 2),
        (WHOLE.replace(OK, OK + b"Connection: close\r\nConnection: TE\r\n"), b"whole", 2),
    ],
    ids=range(10),
)
def test_a_connection_is_used_again_only_after_a_clean_end(answer, content, connections):
    with talking(answer) as (client, request, accepted):
        assert [client.fetch(request).content for _ in range(2)] == [content] * 2
        assert len(accepted) == connections


def test_a_request_that_says_close_is_the_last_on_its_connection():
    with talking(WHOLE) as (client, request, accepted):
        for _ in range(2):
            client.fetch(Request(request.url, headers={"Connection": "close"}))
        assert len(accepted) == 2


@pytest.mark.parametrize("length", ["1", "500"])
def test_a_wrong_content_length_is_refused_unsent(length):
    with talking(WHOLE) as (client, request, accepted), pytest.raises(InvalidConfig, match="Check the headers"):
        client.fetch(Request(request.url, "POST", headers={"Content-Length": length}, content=b"{}"))
    assert not accepted


def test_a_switch_to_another_protocol_is_a_fault():
    answer = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n"
    with talking(answer) as (client, request, _), pytest.raises(SourceUnavailable, match="other than HTTP"):
        client.fetch(Request(request.url, headers={"Upgrade": "h2c"}))


def test_the_handshake_names_the_host_and_the_protocol_and_the_certificate_must_fit(fetch, certificates):
    context, greeted = certificates.server_context(), []
    context.set_alpn_protocols(["h2", "http/1.1"])
    context.sni_callback = lambda connection, name, _: greeted.append((connection, name))
    with http_server(context) as server:
        url = server.route("/r", lambda seen: [{"protocol": greeted[-1][0].selected_alpn_protocol()}])
        assert fetch(url, ca_cert=str(certificates / "ca.pem")).columns["protocol"] == ["http/1.1"]
        with pytest.raises(AccessDenied, match="not valid for 'localhost'"):
            fetch(url.replace("127.0.0.1", "localhost"), ca_cert=str(certificates / "ca.pem"))
    assert [name for _, name in greeted] == [None, "localhost"]


def test_a_connection_that_the_server_has_closed_costs_no_attempt():
    with talking(WHOLE, hangs_up=True) as (client, request, accepted):
        client.fetch(request)
        wait_until(lambda: accepted[0].fileno() < 0)
        assert client.fetch(request).content == b"whole"


@pytest.mark.parametrize("answer", [WHOLE, CHUNKED], ids=["counted", "chunked"])
def test_an_answer_that_is_cut_anywhere_is_a_fault(answer):
    for length in range(len(answer)):
        with talking(answer[:length], hangs_up=True) as (client, request, _), pytest.raises(SourceUnavailable):
            client.fetch(request)


def test_an_answer_that_is_never_collected_is_not_taken_for_the_next():
    with talking(WHOLE) as (client, request, accepted):
        client.ask(request)
        assert client.fetch(request).content == b"whole"
        assert len(accepted) == 2
        wait_until(lambda: accepted[0].fileno() < 0)


@pytest.mark.parametrize(
    ("step", "scheme", "body"), [("connect", "https", b""), ("write", "http", bytes(1 << 25))], ids=range(2)
)
def test_each_step_has_its_own_timeout(step, scheme, body):
    settings = HttpSettings(retry={"max_attempts": 1}, timeout={step: 0.05})
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}/r"
        with (
            Client(settings, Run(Environment()), url) as client,
            pytest.raises(SourceUnavailable, match=f"timeout.{step}"),
        ):
            client.fetch(Request(url, "POST", content=body))

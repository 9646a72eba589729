# ruff: noqa: F811
import itertools
import json
import logging
import signal
import socket
import threading
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode
from websockets.server import ServerProtocol

from extractors.errors import AccessDenied, InvalidConfig, LimitExceeded, SourceUnavailable
from extractors.runtime.environment import Environment
from extractors.runtime.run import Run
from extractors.runtime.storage import LocalLocation
from extractors.sources.websocket import convert
from extractors.sources.websocket.connection import Connection
from extractors.sources.websocket.settings import WebSocketSettings
from extractors.testing import run
from tests.support.brokers import websocket_server
from tests.support.http import certificates  # noqa: F401
from tests.support.streams import numbers_in

QUICK = {"reconnect_delay": 0, "idle_seconds": 120}


def linger(connection):
    with suppress(ConnectionClosed):
        connection.recv()


def test_subscriptions_are_sent_on_each_connection_and_the_break_is_a_gap(tmp_path, caplog):
    heard = []

    def feed(connection):
        heard.append([connection.recv(), connection.recv(), connection.request.headers["X-Site"]])
        connection.send(json.dumps({"n": len(heard)}))
        connection.socket.shutdown(socket.SHUT_RDWR) if len(heard) == 1 else linger(connection)

    caplog.set_level(logging.INFO)
    with websocket_server(feed) as url:
        job = {"type": "websocket", "url": url, "subscribe_messages": [{"op": "join", "depth": 5}, "GO"]}
        result = run(convert, tmp_path, **job, headers={"X-Site": "b"}, data_format="json", max_records=2, **QUICK)
    assert (result.columns["n"], heard) == ([1, 2], [['{"op":"join","depth":5}', "GO", "b"]] * 2)
    assert "Gap: the connection was down between" in caplog.text
    assert "1 gaps" in caplog.text


@pytest.mark.parametrize("compression", [None, "deflate"])
def test_text_binary_and_fragmented_messages(tmp_path, compression):
    def feed(connection):
        for message in (
            '{"n": 0}',
            b'{"n": 1}',
            ['{"n"', ": 2", "}"],
            b"\x08\x96\x01",
            json.dumps([{"n": 3}] * 30_000),
        ):
            connection.send(message)

    with websocket_server(feed, compression=compression) as url:
        result = run(convert, tmp_path, url=url, reconnect=False, **QUICK)
    assert (result.columns["n"], [reject["raw"] for reject in result.rejects]) == ([0, 1, 2] + [3] * 30_000, ["089601"])


@given(st.lists(st.integers(1, 500), max_size=8))
def test_frames_are_read_in_order_wherever_the_bytes_are_cut(cuts):
    frames = [Frame(Opcode.TEXT, b"a"), Frame(Opcode.BINARY, b"b" * 126), Frame(Opcode.TEXT, b"c", fin=False)]
    frames += [Frame(Opcode.PING, b"?"), Frame(Opcode.CONT, b"d"), Frame(Opcode.TEXT, b"")]
    frames += [Frame(Opcode.TEXT, b"e" * 70_000), Frame(Opcode.CLOSE, b""), Frame(Opcode.TEXT, b"too late")]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        settings = WebSocketSettings(url=f"ws://127.0.0.1:{listener.getsockname()[1]}/")
        with closing(Connection(settings, Run(Environment({})))) as connection:
            data = ServerProtocol().accept(connection._request).serialize()
            data += b"".join(frame.serialize(mask=False) for frame in frames)
            edges = itertools.pairwise([0, *sorted(cuts), len(data)])
            found = [message for start, end in edges for message in connection._split(data[start:end])]
    assert found == [b"a", b"b" * 126, b"cd", b"", b"e" * 70_000]


@pytest.mark.parametrize(
    ("frame", "error"),
    [(b"\x82\x7f" + (1 << 40).to_bytes(8), LimitExceeded), (b"\x81\x81maskx", SourceUnavailable)],
    ids=["too large", "masked"],
)
def test_a_frame_that_cannot_be_read_ends_the_run_after_what_came_before(tmp_path, frame, error):
    def feed(connection):
        connection.socket.sendall(b'\x81\x08{"n": 0}' + frame)
        linger(connection)

    with websocket_server(feed) as url, pytest.raises(error):
        run(convert, tmp_path, url=url, reconnect=False, **QUICK)
    assert numbers_in(tmp_path) == [0]


def test_what_was_received_is_written_when_the_server_is_lost_for_good(tmp_path):
    requests = []

    def only_once(connection, request):
        requests.append(request)
        return connection.respond(503, "later") if len(requests) > 1 else None

    def feed(connection):
        connection.send('{"n": 0}')
        connection.close(1011)

    with websocket_server(feed, process_request=only_once) as url, pytest.raises(SourceUnavailable, match="503"):
        run(convert, tmp_path, url=url, max_reconnects=2, **QUICK)
    assert (numbers_in(tmp_path), len(requests)) == ([0], 3)


def test_a_run_that_is_stopped_during_a_slow_write_keeps_what_arrived_meanwhile(tmp_path, monkeypatch):
    def feed(connection):
        connection.send('{"n": 0}')
        writing.wait(60)
        for number in range(1, 500):
            connection.send(json.dumps({"n": number}))
        for _ in range(2):  # the second answer comes from a later read than any message
            connection.ping().wait(60)
        arrived.set()
        linger(connection)

    def copy_slowly(*_):
        if not writing.is_set():
            writing.set()
            arrived.wait(60)
            signal.raise_signal(signal.SIGTERM)

    writing, arrived = threading.Event(), threading.Event()
    monkeypatch.setattr(LocalLocation, "copy_in", copy_slowly)
    with websocket_server(feed) as url:
        result = run(convert, tmp_path, url=url, part_seconds=0.05, batch_size=10, copy_to=tmp_path / "copies", **QUICK)
    assert result.columns["n"] == list(range(500))


def test_pings_go_both_ways(tmp_path):
    def feed(connection):
        pinged, process = threading.Event(), connection.process_event
        connection.process_event = lambda frame: pinged.set() if frame.opcode is Opcode.PING else process(frame)
        connection.send(json.dumps({"pinged": pinged.wait(60), "answered": connection.ping().wait(60)}))

    with websocket_server(feed) as url:
        columns = run(convert, tmp_path, url=url, ping_interval=0.05, ping_timeout=120, max_records=1, **QUICK).columns
    assert (columns["pinged"], columns["answered"]) == ([1], [1])


def test_a_server_that_answers_no_ping_is_lost(tmp_path):
    def deaf(connection):
        with connection.protocol_mutex:
            over.wait(60)

    over = threading.Event()
    with websocket_server(deaf) as url:
        with pytest.raises(SourceUnavailable, match="ping_timeout"):
            run(convert, tmp_path, url=url, ping_interval=0.05, ping_timeout=0.1, reconnect=False, **QUICK)
        over.set()


def test_subscribing_waits_for_the_login_to_be_accepted(tmp_path):
    def feed(connection):
        connection.send("welcome")
        connection.send("signed in" if connection.recv() == "key=1" else "bad key")
        with suppress(ConnectionClosed):
            connection.send(json.dumps({"asked": connection.recv()}))

    with websocket_server(feed) as url:
        job = {"url": url, "auth_ack": "signed in", "auth_fail": "bad key", "auth_ack_timeout": 60, **QUICK}
        result = run(convert, tmp_path, **job, subscribe_messages=["key=1", "pumps"], max_records=1)
        with pytest.raises(AccessDenied, match="auth_fail"):
            run(convert, tmp_path, **job, subscribe_messages="key=2")
    assert (result.columns["asked"], result.rejects) == (["pumps"], [])


def test_tls_trusts_only_what_it_is_told_to(tmp_path, certificates):
    def feed(connection):
        connection.send(json.dumps({"spoken": connection.subprotocol}))

    with websocket_server(feed, ssl=certificates.server_context(), subprotocols=["v2"]) as url:
        job = {"url": url, "subprotocols": ["v2"], "max_records": 1, **QUICK}
        assert run(convert, tmp_path, **job, ca_cert=certificates / "ca.pem").columns["spoken"] == ["v2"]
        with pytest.raises(AccessDenied, match="ca_cert"):
            run(convert, tmp_path, **job)


def test_a_login_in_the_url_and_numbers_in_a_job_file_are_sent_as_written(tmp_path):
    def feed(connection):
        connection.send(json.dumps({"login": connection.request.headers["Authorization"], "asked": connection.recv()}))

    (tmp_path / "job.yaml").write_text("subscribe_messages:\n  - {step: 0.10, code: 007}\n")
    with websocket_server(feed) as url:
        job = {"config": tmp_path / "job.yaml", "url": url.replace("//", "//ab:cd@"), "max_records": 1}
        columns = run(convert, tmp_path / "out", **job).columns
    assert (columns["login"], columns["asked"]) == (["Basic YWI6Y2Q="], ['{"step":0.10,"code":"007"}'])


@pytest.mark.parametrize("wrong", [{"url": "http://127.0.0.1:1/"}, {"headers": {"X-Site": "a\r\nX-Other: b"}}])
def test_a_wrong_address_or_header_is_refused(tmp_path, wrong):
    with websocket_server(linger) as url, pytest.raises(InvalidConfig):
        run(convert, tmp_path, **{"url": url, **wrong})

import itertools
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from extractors.errors import AccessDenied, InvalidConfig
from extractors.sources.mqtt.client import BulkClient
from extractors.testing import Result, run
from tests.support.brokers import PASSWORD, USER, started
from tests.support.files import ROOT
from tests.support.manual import command
from tests.support.servers import wait_until
from tests.support.streams import connected, drain, following, numbered, numbers_in, received, rest_of, take


@pytest.fixture
def mosquitto():
    return started("mqtt")


@given(st.lists(st.integers(1, 240), max_size=12))
def test_packets_are_read_in_order_wherever_the_bytes_are_cut(cuts):
    data = b"\x33\x07\x00\x01a\x01\x02\x00x" + b"\xd0\x00"  # a retained message, and the answer to a ping
    data += b"\x32\x0e\x00\x01b\x00\x09\x07\x26\x00\x01k\x00\x01vy"  # with a user property
    data += b"\x30\xcd\x01\x00\x02\xc2\xb0\x00" + b"z" * 200 + b"\x30\x04\x00\x01c\x00"
    found = []
    client = BulkClient(found.extend, paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5, manual_ack=True)
    client._sock, broker = socket.socketpair()
    with client._sock, broker:
        client._sock.setblocking(False)
        for start, end in itertools.pairwise([0, *sorted(cuts), len(data)]):
            broker.sendall(data[start:end])
            assert client.loop_read() == paho.MQTT_ERR_SUCCESS
    assert found == [
        ("a", b"x", 258, True, ()),
        ("b", b"y", 9, False, [("k", "v")]),
        ("\N{DEGREE SIGN}", b"z" * 200, 0, False, ()),
        ("c", b"", 0, False, ()),
    ]


def test_a_backlog_from_a_subscription_at_qos_2_is_read_and_acknowledged(mosquitto, tmp_path):
    feed, granted = mosquitto.feed(), []
    with mosquitto.client(feed.name, clean_session=False) as client:
        client.on_subscribe = lambda *answer: granted.append(answer)
        client.subscribe(feed.settings["topics"], 2)
        wait_until(lambda: granted)
    feed.send(numbered(5), qos=2)
    assert take(feed, tmp_path, 5, reconnect=False).columns["n"] == list(range(5))
    assert rest_of(feed, tmp_path, 0) == []


def test_a_large_message_with_properties_comes_whole(mosquitto, tmp_path):
    feed, properties, text = mosquitto.feed(), Properties(PacketTypes.PUBLISH), "0123456789" * 300_000
    properties.ContentType = "text/plain"
    feed.send([text], properties=properties)
    feed.send([text])
    assert take(feed, tmp_path, 2, data_format="text").columns["line"] == [text, text]


def test_wildcards_bare_values_and_a_client_id_that_lasts_by_default(mosquitto, tmp_path):
    feed = mosquitto.feed()
    feed.settings = {"url": f"mqtt://127.0.0.1:{mosquitto.port}", "username": USER, "password": PASSWORD}
    feed.settings["topics"] = [f"{feed.name}/+/psi", f"{feed.name}/log/#"]
    feed.send(["1.5"], topic="a/psi", retain=True)
    assert take(feed, tmp_path, 1).columns["_retained"] == [1]
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("site", "b")
    feed.send(["9"], topic="a/rpm")
    feed.send(["2.5"], topic="b/psi", properties=properties)
    feed.send([{"n": 3}], topic="log/x/y")
    columns = take(feed, tmp_path, 2).columns
    del columns["timestamp"]
    assert columns == {
        "value": [2.5, None],
        "n": [None, 3],
        "_topic": [f"{feed.name}/b/psi", f"{feed.name}/log/x/y"],
        "_headers.site": ["b", None],
    }


@pytest.mark.parametrize(("version", "most_parts"), [("5", 1), ("3.1.1", 3)])
def test_the_brokers_window_neither_stalls_the_run_nor_forces_tiny_files(mosquitto, tmp_path, version, most_parts):
    feed = mosquitto.feed(protocol_version=version)
    feed.send(numbered(500))
    result = take(feed, tmp_path, 500)
    assert result.columns["n"] == list(range(500))
    assert len(result.tables) <= most_parts
    assert (list(result.directory.glob(".*")), rest_of(feed, tmp_path, 0)) == ([], [])


def test_spooled_messages_survive_several_kills(mosquitto, tmp_path):
    def is_spooled(number):
        return any(b'{"n": %d}' % number in path.read_bytes() for path in out.glob(".*.spool"))

    feed, out = mosquitto.feed(protocol_version="3.1.1"), tmp_path / "out"
    for kill in range(2):
        feed.send(numbered(200, 200 * kill))
        with following(feed, out, part_seconds=900):
            wait_until(lambda: is_spooled(200 * kill + 199))  # noqa: B023
    assert 399 not in numbers_in(out)
    with following(feed, out, part_seconds=0.1):
        wait_until(lambda: set(numbers_in(out)) == set(range(400)))


def test_tls_trusts_only_what_it_is_told_to(mosquitto, tmp_path):
    feed, files = mosquitto.feed(), mosquitto.certificates
    feed.send(numbered(1))
    url = mosquitto.url.replace("mqtt:", "mqtts:").replace(str(mosquitto.port), str(mosquitto.tls_port))
    with pytest.raises(AccessDenied, match="ca_cert"):
        take(feed, tmp_path, 1, url=url)
    own = {"client_cert": files / "client.pem", "client_key": files / "client.key"}
    assert take(feed, tmp_path, 1, url=url, ca_cert=files / "ca.pem", **own).columns["n"] == [0]


@pytest.mark.parametrize(
    ("wrong", "message"), [({"acknowledge": False}, "cannot honour false"), ({"topics": "a/#/b"}, "no topic filter")]
)
def test_what_mqtt_cannot_do_is_refused(mosquitto, tmp_path, wrong, message):
    with pytest.raises(InvalidConfig, match=message):
        drain(mosquitto.feed(), tmp_path, **wrong)


def test_a_preview_takes_nothing_from_a_shared_subscription(mosquitto, tmp_path):
    feed = mosquitto.feed()
    feed.settings |= {"topics": f"$share/archive/{feed.name}/#", "client_id": f"{feed.name}member"}
    drain(feed, tmp_path, idle_seconds=0.01)
    with connected(feed, dry=True) as consumer:
        feed.send(numbered(4))
        assert take(feed, tmp_path, 4, idle_seconds=10).columns["n"] == [0, 1, 2, 3]
        assert len(received(consumer, 4)) == 4


def test_the_manuals_command(mosquitto, tmp_path):
    feed = mosquitto.feed()
    feed.send(["14.5"], topic="p1/psi", retain=True)
    ours = {"mqtts://broker": mosquitto.url, "plant": feed.name, "-o out": "-o out --max-records 1"}
    command("docs/streams.md", "run mqtt").swap(ours).shell(tmp_path)
    assert Result(tmp_path / "out").columns["value"] == [14.5]


def test_the_example(mosquitto, tmp_path):
    feed = mosquitto.feed()
    feed.send(["14.5"], topic="p1/psi")
    values = {"PLANT_BROKER": mosquitto.url, "PLANT": feed.name}
    result = run(feed.convert, tmp_path, config=ROOT / "docs/examples/mqtt.yaml", vars=values, max_records=1)
    assert (result.columns["psi"], result.columns["_topic"]) == ([14.5], [f"{feed.name}/p1/psi"])

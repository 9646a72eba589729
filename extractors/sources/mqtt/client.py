"""paho's client, which makes several system calls for each packet, reading and acknowledging in bulk instead."""

import io
import itertools
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import MQTTErrorCode

Published = tuple[str, bytes, int, bool, Sequence[tuple[str, str]]]
"""Its topic, payload, packet id (0 at QoS 0), whether it was retained, and its user properties."""

_READ_BYTES = 1 << 18
_PLAIN_PUBLISH = frozenset(paho.PUBLISH | flags for flags in range(16) if not flags & 0b100)  # QoS 0 or 1
_QOS_1, _RETAINED = 0b10, 0b1
_ACKNOWLEDGMENT = struct.Struct("!BBH")


class BulkClient(paho.Client):
    """Messages with no properties are decoded here. Every other packet is passed to paho, in its turn."""

    def __init__(self, on_messages: Callable[[list[Published]], None], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._take_messages = on_messages
        self._unread = bytearray()
        self._for_paho = io.BytesIO()
        self._at_qos_2: set[int] = set()
        """We subscribe at QoS 1, but a session that another program began may still hold such messages."""
        self.on_message = self._on_decoded

    def acknowledge(self, packet_ids: Sequence[int]) -> bool:
        kinds = [paho.PUBCOMP if packet_id in self._at_qos_2 else paho.PUBACK for packet_id in packet_ids]
        self._at_qos_2.difference_update(packet_ids)
        packets = b"".join(map(_ACKNOWLEDGMENT.pack, kinds, itertools.repeat(2), packet_ids))
        return self._packet_queue(paho.PUBACK, packets, 0, 1) == paho.MQTT_ERR_SUCCESS

    def loop_read(self, max_packets: int = 1) -> MQTTErrorCode:
        try:
            arrived = super()._sock_recv(_READ_BYTES)
        except BlockingIOError:
            return paho.MQTT_ERR_SUCCESS
        except OSError:
            arrived = b""
        if not arrived:
            return self._pass_on(b"")  # which paho takes for a lost connection
        self._last_bytes_received = time.monotonic()
        self._unread += arrived
        data, at, is_v5 = self._unread, 0, self.protocol == paho.MQTTv5
        messages: list[Published] = []
        while span := _body(data, at):
            (start, end), kind = span, data[at]
            if kind in _PLAIN_PUBLISH and end - start >= 2:
                topic_end = start + 2 + (data[start] << 8 | data[start + 1])
                id_end = topic_end + (kind & _QOS_1)
                if id_end + is_v5 <= end and not (is_v5 and data[id_end]):
                    topic = data[start + 2 : topic_end].decode(errors="backslashreplace")
                    packet_id, payload = int.from_bytes(data[topic_end:id_end]), bytes(data[id_end + is_v5 : end])
                    messages.append((topic, payload, packet_id, bool(kind & _RETAINED), ()))
                    at = end
                    continue
            self._take_messages(messages)
            if failure := self._pass_on(data[at:end]):
                return failure
            messages, at = [], end
        del data[:at]
        self._take_messages(messages)
        return paho.MQTT_ERR_SUCCESS

    def _pass_on(self, packet: bytes | bytearray) -> MQTTErrorCode:
        self._for_paho = io.BytesIO(packet)
        return super().loop_read()

    def _sock_recv(self, bufsize: int) -> bytes:
        data = self._for_paho.read(bufsize)
        if not data and self._for_paho.tell():  # the packet is used up, which is not the connection's end
            raise BlockingIOError
        return data

    def _on_decoded(self, _client: paho.Client, _data: Any, packet: paho.MQTTMessage) -> None:
        if packet.qos == 2:
            self._at_qos_2.add(packet.mid)
        pairs = getattr(packet.properties, "UserProperty", ())
        self._take_messages([(packet.topic, bytes(packet.payload), packet.qos and packet.mid, packet.retain, pairs)])


def _body(data: bytearray, at: int) -> tuple[int, int] | None:
    """Where the body of the packet at `at` starts and ends, if all of it has come."""
    size = shift = 0
    for start in range(at + 2, min(len(data), at + 5) + 1):
        size |= (data[start - 1] & 0x7F) << shift
        if data[start - 1] < 0x80:
            return (start, start + size) if start + size <= len(data) else None
        shift += 7
    return (at + 5, at + 6) if len(data) > at + 5 else None  # a length that is too long, which paho refuses

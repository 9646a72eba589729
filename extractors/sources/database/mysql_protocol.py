"""Prepared statements over a PyMySQL connection. This is the one module that uses PyMySQL's private names.

PyMySQL speaks only the text protocol, which pastes parameters into the query and cuts a FLOAT to six digits.
"""

import selectors
import struct
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
from pymysql import err
from pymysql.constants import COMMAND, CR, FIELD_TYPE, FLAG
from pymysql.protocol import FieldDescriptorPacket

from extractors import limits
from extractors.clients.databases.fetching import GATHER_SECONDS
from extractors.clients.databases.values import block_bytes
from extractors.errors import LimitExceeded
from extractors.sources.database.engine import without_zone
from extractors.sources.database.mysql_rows import Definition
from extractors.sources.database.statement import Statement
from extractors.table.arrays import Ints

_HEADER = 4
_FULL_PACKET = 0xFFFFFF  # a longer row goes on in the next packet
_BINARY_CHARSET = 63
_ERROR = 0xFF
_UNSIGNED = 0x8000


class Prepared:
    def __init__(self, connection: Any, statement: Statement) -> None:
        self._connection, self._values = connection, statement.values
        self._waiting = getattr(selectors, "PollSelector", selectors.SelectSelector)()  # neither needs closing
        self._waiting.register(connection._sock, selectors.EVENT_READ)
        connection._read_timeout = None  # it was for the greeting; a query may take any time
        connection._execute_command(COMMAND.COM_STMT_PREPARE, statement.text())
        self._id, columns, parameters = connection._read_packet().read_struct("<xIHH")
        self._definitions(parameters)
        self.columns = self._definitions(columns)

    def execute(self) -> Iterator[tuple[bytes, Ints]]:
        """Blocks of whole rows, each with the positions at which its rows start. `columns` then describes them."""
        request = struct.pack("<IBI", self._id, 0, 1) + _parameters(self._values)
        self._connection._execute_command(COMMAND.COM_STMT_EXECUTE, request)
        self.columns = self._definitions(self._connection._read_packet().read_length_encoded_integer())
        data = bytearray()
        starts: list[int] = []
        position, enough = 0, block_bytes(len(self.columns))
        while True:
            position = _walk(data, position, starts)
            length = _length(data, position)
            if position >= enough:
                yield bytes(memoryview(data)[:position]), np.array(starts)
                data, starts, position = data[position:], [], 0
            elif len(data) < position + _HEADER + max(length, 1):
                self._receive(data)
            elif length == _FULL_PACKET:
                starts.append(position + _HEADER)
                position = self._join_packets(data, position)
            else:
                break
        if data[position + _HEADER] == _ERROR:
            err.raise_mysql_exception(bytes(data[position + _HEADER :]))
        if starts:
            yield bytes(data), np.array(starts)

    def _definitions(self, count: int) -> list[Definition]:
        packets = [self._connection._read_packet(FieldDescriptorPacket) for _ in range(count)]
        if packets:
            self._connection._read_packet()  # the end of the list
        return [
            Definition(
                packet.name,
                packet.type_code,
                unsigned=bool(packet.flags & FLAG.UNSIGNED),
                binary=packet.charsetnr == _BINARY_CHARSET,
                zero_filled=bool(packet.flags & FLAG.ZEROFILL),
            )
            for packet in packets
        ]

    def _receive(self, data: bytearray) -> None:
        if not self._waiting.select(0):
            time.sleep(GATHER_SECONDS)
        if not (more := self._connection._rfile.read1(1 << 20)):
            raise err.OperationalError(CR.CR_SERVER_LOST, "the connection was lost in the middle of the result")
        data += more

    def _join_packets(self, data: bytearray, start: int) -> int:
        """Takes the headers out of the middle of a long row, and returns where it ends."""
        end, length = start + _HEADER + _FULL_PACKET, _FULL_PACKET
        while length == _FULL_PACKET:
            while len(data) < end + _HEADER:
                self._receive(data)
            length = _length(data, end)
            del data[end : end + _HEADER]
            end += length
            if end - start > limits.RECORD_BYTES:
                raise LimitExceeded(f"A row is larger than {limits.RECORD_BYTES // limits.MIB} MiB.")
        while len(data) < end:
            self._receive(data)
        return end


def _length(data: bytearray, position: int) -> int:
    return int.from_bytes(data[position : position + 3], "little")


def _walk(data: bytearray, position: int, starts: list[int]) -> int:
    """Notes each whole row from `position` on, and returns where the first other thing starts."""
    size, last, unpack, note = len(data), len(data) - _HEADER, struct.Struct("<IB").unpack_from, starts.append
    while position < last:
        header, marker = unpack(data, position)
        length = header & _FULL_PACKET
        body = position + _HEADER
        if marker or body + length > size or length == _FULL_PACKET:
            break
        note(body)
        position = body + length
    return position


def _parameters(values: Sequence[Any]) -> bytes:
    if not values:
        return b""
    nulls = np.packbits([value is None for value in values], bitorder="little").tobytes()
    types, bodies = zip(*map(_parameter, values), strict=True)
    return nulls + b"\1" + struct.pack(f"<{len(types)}H", *types) + b"".join(bodies)


def _parameter(value: Any) -> tuple[int, bytes]:
    if value is None:
        return FIELD_TYPE.NULL, b""
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return FIELD_TYPE.LONGLONG | (_UNSIGNED if value >= 2**63 else 0), value.to_bytes(8, "little", signed=value < 0)
    if isinstance(value, datetime):
        moment = without_zone(value)
        return FIELD_TYPE.DATETIME, struct.pack("<BH5BI", 11, *moment.timetuple()[:6], moment.microsecond)
    if isinstance(value, float) and not 1e-20 < abs(value) < 1e30:
        return FIELD_TYPE.DOUBLE, struct.pack("<d", value)
    if isinstance(value, int | float | Decimal):  # 0.1 then equals a DECIMAL's 0.1, as it would in the query's text
        kind, body = FIELD_TYPE.NEWDECIMAL, f"{Decimal(str(value)):f}".encode()
    else:
        kind, body = (FIELD_TYPE.BLOB, value) if isinstance(value, bytes) else (FIELD_TYPE.STRING, str(value).encode())
    return kind, (bytes([len(body)]) if len(body) < 251 else b"\xfe" + len(body).to_bytes(8, "little")) + body

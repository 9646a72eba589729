"""A binary COPY as blocks of rows, straight from libpq, since psycopg's own loop costs several times as much."""

import selectors
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn

from extractors.clients.databases.fetching import GATHER_SECONDS
from extractors.table.arrays import Ints

_HEADER_BYTES, _TRAILER_BYTES = 19, 2
_WAIT_SECONDS = 0.5  # TLS may hold bytes that the socket no longer shows


def copied(connection: psycopg.Connection[Any], query: str, block_bytes: int) -> Iterator[tuple[bytearray, Ints]]:
    """Blocks of whole rows, each with the positions at which its rows start."""
    libpq, command = connection.pgconn, f"COPY ({query}) TO STDOUT (FORMAT binary)"
    with selectors.DefaultSelector() as selector, connection.cursor().copy(command.encode()):
        selector.register(libpq.socket, selectors.EVENT_READ)
        header, wait = _HEADER_BYTES, partial(selector.select, _WAIT_SECONDS)
        blocks = _messages(libpq, wait, block_bytes)
        try:
            for data, sizes in blocks:
                edges, header = np.maximum(np.cumsum([0, *sizes]), header), 0
                if len(starts := edges[:-1][np.diff(edges) > _TRAILER_BYTES]):
                    yield data, starts
        except GeneratorExit:  # the caller has cancelled the query, and may want the connection for another
            with suppress(psycopg.Error):
                deque(blocks, 0)
                _finish(libpq, wait)
            raise
        _finish(libpq, wait)


def _messages(libpq: PGconn, wait: Callable[[], object], block_bytes: int) -> Iterator[tuple[bytearray, list[int]]]:
    """The server sends one message for each row."""
    data, sizes, known, next_message = bytearray(), list[int](), -1, libpq.get_copy_data
    while True:
        size, message = next_message(1)  # which does not wait
        if size > 0:
            data += message
            sizes.append(size)
        elif size < 0:
            yield data, sizes
            return
        elif len(data) >= block_bytes:
            yield data, sizes
            data, sizes, known = bytearray(), [], -1
        else:
            if len(sizes) == known:
                time.sleep(GATHER_SECONDS)
                wait()
            known = len(sizes)
            libpq.consume_input()


def _finish(libpq: PGconn, wait: Callable[[], object]) -> None:
    """The rows end in the same way whether or not the query has failed."""
    failure = None
    while True:
        if libpq.is_busy():
            wait()
            libpq.consume_input()
        elif (result := libpq.get_result()) is None:
            break
        elif result.status != ExecStatus.COMMAND_OK:
            failure = failure or psycopg.errors.error_from_result(result)
    if failure:
        raise failure

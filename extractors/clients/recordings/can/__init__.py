"""CAN logs. They are parsed over arrays and in whole nanoseconds; python-can gives an object and a float per frame."""

import re
from collections.abc import Iterator

from extractors.clients.recordings.can import asc, blf, candump, trc
from extractors.clients.recordings.can.frames import Log
from extractors.clients.recordings.can.tables import frame_plans
from extractors.clients.recordings.recording import Recording
from extractors.errors import MalformedInput
from extractors.table.batch import Table

_STARTS = {
    blf: re.compile(rb"LOGG"),
    trc: re.compile(rb"\s*;"),
    asc: re.compile(rb"(?i)\s*(?:date\s|base\s|//)"),
    candump: re.compile(rb"\s*(?:#.*\s+)*\("),
}


def read(recording: Recording) -> Iterator[Table]:
    with frame_plans(recording, _log(recording)) as plans:
        yield from recording.tables(plans, tag="message")


def _log(recording: Recording) -> Log:
    stream = recording.stream
    if stream.peek(3) == b"\xef\xbb\xbf":
        stream.read(3)
    for module, start in _STARTS.items():
        if start.match(stream.peek(4096)):
            log: Log = module.read(recording)
            return log
    raise MalformedInput(f"{recording.name} is not a BLF, ASC or TRC log, or a candump log with timestamps.")

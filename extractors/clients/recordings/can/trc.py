"""PEAK's TRC text logs, versions 1.0 to 2.1."""

import re
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np

from extractors.clients.recordings.can.frames import (
    ERROR,
    EXTENDED,
    FD,
    ID_MASK,
    LENGTH_OF_CODE,
    REMOTE,
    SENT,
    Frames,
    Log,
    flags_of,
)
from extractors.clients.recordings.can.words import Lines
from extractors.clients.recordings.recording import Recording
from extractors.errors import MalformedInput, shown
from extractors.formats.blocks import Block, line_blocks
from extractors.parallel import ordered_map
from extractors.table.datetimes import DAY
from extractors.table.epochs import EXCEL_ZERO

_HEADER_BYTES = 1 << 16
_COLUMNS = {"1.0": "NOIlD", "1.1": "NOdIlD", "1.2": "NOBdIlD", "1.3": "NOBdIRlD", "2.0": "NOTIdlD", "2.1": "NOTBIdRLD"}
"""PEAK's letters: number, offset, type, bus, id, direction, reserved, length or its code, and data."""
_FD_TYPES = ("fd", "fb", "fe", "bi")
_BUS_STATUS = 0xFFFF_FFFF
_START_STEP = 100_000


def read(recording: Recording) -> Log:
    header = dict(re.findall(r"(?m)^;\$(\w+)=(\S+)", recording.stream.peek(_HEADER_BYTES).decode("latin-1")))
    version = header.get("FILEVERSION", "1.0")
    columns = header.get("COLUMNS", "").replace(",", "") or _COLUMNS.get(version, "")
    if version not in _COLUMNS or not (set("OI") <= set(columns) and set("lL") & set(columns) and columns[-1] == "D"):
        raise MalformedInput(f"{recording.name} is a TRC log of version {shown(version)}, or has unknown columns.")
    frames = ordered_map(partial(_parse, columns), line_blocks(recording.stream))
    return Log(frames, lambda _: recording.origin(_wall_clock(header.get("STARTTIME", "")), local=True))


def _wall_clock(days: str) -> int | None:
    """Days since 1899 come to about 10 µs in the digits that PEAK writes, for a time that it shows to 100 µs."""
    if not re.fullmatch(r"\d{1,6}(?:\.\d+)?", days):
        return None
    exact = Decimal(days) * DAY + EXCEL_ZERO["excel_1900"]
    tidy = round(exact / _START_STEP) * _START_STEP
    doubt = max(Decimal(DAY) / 10 ** len(days.partition(".")[2]), 1000)
    return tidy if abs(tidy - exact) <= doubt else round(exact / 1000) * 1000


def _parse(columns: str, block: Block) -> Frames:
    lines = Lines.of(block)
    lines = lines.only(~lines.word(0).letter(";"))
    word = {letter: lines.word(columns.find(letter)) for letter in "OTBIdlL"}
    payload = len(columns) - 1
    times, valid = word["O"].decimal(6)
    ids, has_id = word["I"].number(16, 8)
    is_fd = word["T"].reads(*_FD_TYPES)
    is_remote = word["T"].reads("rr") | lines.word(payload).reads("rtr")
    is_error = word["T"].reads("er") | word["d"].reads("error")
    if "T" in columns:
        is_frame = is_fd | is_remote | word["T"].reads("dt")
    else:
        is_frame = word["d"].reads("rx", "tx") if "d" in columns else ids != _BUS_STATUS
    lengths, has_length = word["l" if "l" in columns else "L"].number(10, 2)
    if "l" not in columns:
        lengths = np.where(is_fd, LENGTH_OF_CODE.take(lengths, mode="clip"), np.minimum(lengths, 8))
    is_frame &= ~is_error
    lengths *= is_frame & has_length & ~is_remote
    data, has_data = lines.payload(payload, lengths)
    buses, has_bus = word["B"].number(10, 3) if "B" in columns else (np.ones(len(times), np.int64), True)
    valid &= np.where(is_frame, has_id & has_length & has_data & has_bus, ~lines.unfinished())
    marks = {EXTENDED: is_frame & (word["I"].lengths > 4), FD: is_fd, REMOTE: is_remote, ERROR: is_error}
    flags = flags_of({**marks, SENT: word["d"].reads("tx")})
    frames = Frames(times, buses, (ids & ID_MASK) * is_frame, flags, lengths, data)
    counts = Counter({"events that are not CAN frames": int(np.count_nonzero(valid & ~is_frame & ~is_error))})
    rejects = lines.rejects(~valid, "it is not a whole CAN frame")
    return replace(frames.take(valid & (is_frame | is_error)), rejects=rejects, counts=+counts)

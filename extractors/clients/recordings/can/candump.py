"""candump's log (`(time) can0 123#AABB`), and its screen form with timestamps (`(time) can0 123 [2] AA BB`)."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from extractors.clients.recordings.can.frames import (
    ERROR,
    EXTENDED,
    FD,
    ID_MASK,
    REMOTE,
    SENT,
    Frames,
    Log,
    flags_of,
    in_order,
)
from extractors.clients.recordings.can.words import Lines, Words
from extractors.clients.recordings.recording import Recording, is_dated
from extractors.errors import MalformedInput
from extractors.formats.blocks import Block, line_blocks
from extractors.parallel import ordered_map
from extractors.table.arrays import Bytes, Ints, Mask
from extractors.table.datetimes import SECOND
from extractors.table.epochs import PLAUSIBLE

_ERROR_BIT = 0x2000_0000
_FIRST_TIME = re.compile(rb"(?m)^\s*\((\d{1,18})")

_Body = tuple[Words, Ints, Ints, Bytes, Mask]
"""The id as written, the flags, the length, the data, and whether all of that could be read."""


def read(recording: Recording) -> Log:
    first = _FIRST_TIME.search(recording.stream.peek(4096))
    has_dates = bool(first and is_dated(int(first[1]) * SECOND))
    return Log(
        ordered_map(partial(_parse, recording, has_dates), line_blocks(recording.stream)), recording.origin_of_times
    )


def _parse(recording: Recording, has_dates: bool, block: Block) -> Frames:
    lines = Lines.of(block)
    lines = lines.only(~lines.word(0).letter("#"))
    on_screen = lines.word(3).letter("[")
    times, timed = _times(lines.word(0))
    jumped = timed & ((times >= PLAUSIBLE.start) != has_dates)
    timed &= ~jumped
    buses, names = lines.word(1).names()
    parts: list[tuple[Ints, Frames]] = []
    bad = np.zeros(len(times), np.bool_)
    forms: list[tuple[Mask, Callable[[Lines], _Body]]] = [(~on_screen, _logged), (on_screen, _on_screen)]
    for rows, body in forms:
        if parts and not rows.any():
            continue
        written_id, flags, lengths, data, valid = body(lines.only(rows))
        ids, is_number = written_id.number(16, 8)
        valid &= is_number & timed[rows] & ((lengths <= 8) | (flags & FD != 0))
        is_error = ids & _ERROR_BIT != 0
        flags = flags | flags_of({EXTENDED: (written_id.lengths > 3) & ~is_error, ERROR: is_error})
        frames = Frames(times[rows], buses[rows], ids & ID_MASK, flags, lengths, data, names)
        parts.append((np.flatnonzero(rows)[valid], frames.take(valid)))
        bad[rows] = ~valid
    if not has_dates and on_screen.any() and np.count_nonzero(np.diff(times[timed]) < 0) > len(times) / 5:
        raise MalformedInput(
            f"The times of {recording.name} keep going back, as those of candump -td do. Record with -l or -ta."
        )
    rejects = lines.rejects(bad & ~jumped, "it is not a CAN frame as candump writes one")
    rejects += lines.rejects(jumped, "the clock was set or reset, so only some of the frames have dates")
    return replace(in_order(parts), rejects=rejects)


def _times(word: Words) -> tuple[Ints, Mask]:
    times, valid = word.between(word.starts + 1, word.ends - 1).decimal(9)
    return times, valid & word.letter("(") & word.letter(")", -1)


def _logged(lines: Lines) -> _Body:
    frame = lines.word(2)
    mark = frame.find("#")
    rest = frame.between(mark + 1, frame.ends)
    is_fd, is_remote = rest.letter("#"), rest.letter("r")
    ends = np.where(is_remote, rest.starts, rest.ends - 2 * rest.letter("_", -2))  # `_E` is a length code past 8
    digits = rest.between(rest.starts + 2 * is_fd, ends)
    data, valid = digits.hex_bytes()
    lengths = digits.lengths // 2
    # Nothing states the length, so a last line with no line break is whole only if no byte could follow.
    is_full = (lengths == np.where(is_fd, 64, 8)) | is_remote | (lines.counts > 3)
    valid &= (mark < frame.ends) & (lines.counts <= 4) & (is_full | ~lines.unfinished())
    flags = flags_of({FD: is_fd, REMOTE: is_remote, SENT: lines.word(3).reads("t")})
    return frame.between(frame.starts, mark), flags, lengths, data, valid


def _on_screen(lines: Lines) -> _Body:
    size, is_remote = lines.word(3), lines.word(4).reads("remote")
    lengths, has_length = size.between(size.starts + 1, size.ends - 1).number(10, 2)
    lengths *= ~is_remote
    data, valid = lines.payload(4, lengths)
    flags = flags_of({FD: size.lengths == len("[08]"), REMOTE: is_remote})
    return lines.word(2), flags, lengths, data, valid & has_length & size.letter("]", -1)

"""Vector's ASC text logs."""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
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
from extractors.clients.recordings.recording import Recording, wall_clock
from extractors.errors import MalformedInput
from extractors.formats.blocks import Block, line_blocks
from extractors.parallel import ordered_map
from extractors.table.arrays import Ints, Mask

_HEADER_BYTES = 1 << 16
_DATE = r"[ \t]+\S+ +(\S+) +(\d+) +(\d+):(\d+):(\d+)(?:\.(\d{1,9}))? *([ap]m)? +(\d{4})"
_HEADER_DATE = re.compile(rf"(?im)^\s*date{_DATE}")
_MEASUREMENT_START = re.compile(rf"(?im)^\s*begin +triggerblock{_DATE}\s+0\.0+ +start ")
_BASE = re.compile(r"(?im)^\s*base +(hex|dec)(?: +timestamps +(relative))?")
_MONTHS = ["jan", "feb", "mar|m.{1,2}r|mrz", "apr", "ma[yi]", "jun", "jul", "aug", "sep", "o[ck]t", "nov", "de[cz]"]
_FD_FLAG, _REMOTE_FLAG = 0x1000, 0x10


def read(recording: Recording) -> Log:
    header = recording.stream.peek(_HEADER_BYTES).decode("latin-1")
    stated = _BASE.search(header)
    base = 10 if stated and stated[1].lower() == "dec" else 16
    # Some writers date the header when they open the file, and the measurement by its trigger block.
    start = _start(_MEASUREMENT_START.search(header) or _HEADER_DATE.search(header))
    frames = _frames(recording, base, is_relative=bool(stated and stated[2]))
    return Log(frames, lambda _: recording.origin(start, local=True))


def _start(found: re.Match[str] | None) -> int | None:
    if not found:
        return None
    name, day, hour, minute, second, fraction, half, year = found.groups("")
    month = next((n for n, pattern in enumerate(_MONTHS, 1) if re.match(pattern, name, re.IGNORECASE)), 0)
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half and int(hour) <= 12 else int(hour)
    return wall_clock(int(year), month, int(day), hours, int(minute), int(second), int(fraction.ljust(9, "0")))


@dataclass(frozen=True)
class _Parsed:
    frames: Frames
    span: int
    """How far relative times have moved on."""
    measurements: int
    open_blocks: int
    """How many more trigger blocks begin than end."""


def _frames(recording: Recording, base: int, is_relative: bool) -> Iterator[Frames]:
    elapsed = measurements = open_blocks = 0
    for parsed in ordered_map(partial(_parse, base, is_relative), line_blocks(recording.stream)):
        if (measurements := measurements + parsed.measurements) > 1:
            raise MalformedInput(f"{recording.name} holds several measurements end to end. Split it into one each.")
        yield replace(parsed.frames, times=parsed.frames.times + elapsed)
        elapsed, open_blocks = elapsed + parsed.span, open_blocks + parsed.open_blocks
    if open_blocks > 0:
        recording.damaged(recording.stream.position, "the file is cut short before its End TriggerBlock")


def _parse(base: int, is_relative: bool, block: Block) -> _Parsed:
    lines = Lines.of(block)
    first = lines.word(0)
    times, timed = first.decimal(9)
    if is_relative:  # each counts from the event before it, frame or not
        times = np.cumsum(times * timed)
    second, third = lines.word(1), lines.word(2)
    is_fd = second.reads("canfd")
    is_classic = second.number(10, 3)[1] & (lines.word(3).reads("rx", "tx") | third.reads("errorframe"))
    is_fd &= ~lines.word(3).reads("txrq")
    parts: list[tuple[Ints, Frames]] = []
    bad = np.zeros(len(times), np.bool_)
    forms: list[tuple[Mask, Callable[[Lines, Ints, int], tuple[Frames, Mask]]]] = [(is_classic, _classic), (is_fd, _fd)]
    for rows, parse in forms:
        if not parts or rows.any():
            frames, valid = parse(lines.only(rows), times[rows], base)
            valid &= timed[rows]
            parts.append((np.flatnonzero(rows)[valid], frames.take(valid)))
            bad[rows] = ~valid
    others = timed & ~is_classic & ~is_fd
    starts = others & second.reads("start") & third.reads("of", "der")
    bad |= others & ~starts & lines.unfinished()
    bad[others] |= _is_broken_frame(lines.only(others), base)
    bad[~timed] |= ~_is_heading(lines.only(~timed))
    marks = ~timed & second.reads("triggerblock")
    open_blocks = np.count_nonzero(marks & first.reads("begin")) - np.count_nonzero(marks & first.reads("end"))
    open_blocks -= np.count_nonzero(bad & lines.unfinished())  # that cut is reported already
    counts = Counter({"events that are not CAN frames": int(np.count_nonzero(others & ~starts & ~bad))})
    frames = replace(in_order(parts), rejects=lines.rejects(bad, "it is not a whole CAN frame"), counts=+counts)
    span = int(times[-1]) if is_relative and len(times) else 0
    return _Parsed(frames, span, int(np.count_nonzero(starts)), int(open_blocks))


def _is_broken_frame(lines: Lines, base: int) -> Mask:
    """Among events, those that start like a frame, with a channel and an id, and then end or go on with `d`."""
    starts_so = lines.word(1).number(10, 3)[1] & _id(lines.word(2), base)[2] & ~lines.word(3).reads("txrq")
    return starts_so & ((lines.counts <= 4) | lines.word(4).reads("d"))


def _is_heading(lines: Lines) -> Mask:
    """Among lines with no time, those that are words or comments, and not a frame that has lost its time."""
    first = lines.word(0)
    is_word = np.isin(first.text.take(first.starts), list(string.ascii_letters.encode()))
    return first.letter("/") | (is_word & ~lines.word(3).reads("rx", "tx"))


def _id(word: Words, base: int) -> tuple[Ints, Mask, Mask]:
    """The number, whether it is extended, and whether it is an id at all."""
    is_extended = word.letter("x", -1)
    ids, valid = word.between(word.starts, word.ends - is_extended).number(base)
    return ids & ID_MASK, is_extended, valid & (ids < 2**32)


def _classic(lines: Lines, times: Ints, base: int) -> tuple[Frames, Mask]:
    """`time channel id Rx d length bytes`. A name may stand for the id, which then ends the line as `ID = 100`."""
    ids, is_extended, has_id = _id(lines.word(2), base)
    if (restated := lines.word(lines.counts - 3).reads("id") & ~lines.unfinished()).any():
        numbers, extended, valid = _id(lines.word(lines.counts - 1), 10)
        restated &= valid
        ids, has_id = np.where(restated, numbers, ids), has_id | restated
        is_extended = np.where(restated, extended | (is_extended & (numbers > 0x7FF)), is_extended)
    kind, is_error = lines.word(4), lines.word(2).reads("errorframe")
    is_data, is_remote = kind.reads("d") & ~is_error, kind.reads("r") & ~is_error
    codes, has_length = lines.word(5).number(base, 2)
    lengths = np.minimum(codes, 8) * is_data
    data, valid = lines.payload(6, lengths, base)
    if base == 10:  # a cut can shorten the last number unseen
        valid &= ~lines.unfinished() | (lines.counts > 6 + lengths)
    marks = {EXTENDED: is_extended & ~is_error, REMOTE: is_remote, ERROR: is_error, SENT: lines.word(3).reads("tx")}
    frames = Frames(times, lines.word(1).number()[0], ids * ~is_error, flags_of(marks), lengths, data)
    return frames, is_error | (has_id & (is_remote | (is_data & has_length & valid)))


def _fd(lines: Lines, times: Ints, base: int) -> tuple[Frames, Mask]:
    """`time CANFD channel Rx id [name] brs esi code length bytes duration bits flags`, for classic frames too."""
    buses, has_bus = lines.word(2).number(10, 3)
    ids, is_extended, has_id = _id(lines.word(4), base)
    is_error = lines.word(4).reads("errorframe")
    payload = np.where(lines.word(5).reads("0", "1"), 9, 10)
    lengths, has_length = lines.word(payload - 1).number(10, 2)
    lengths *= has_length & ~is_error
    data, valid = lines.payload(payload, lengths, base)
    bits, has_bits = lines.word(payload + lengths + 2).number(16, 8)
    valid &= ~lines.unfinished() | (lines.counts > payload + lengths + 3)
    marks = {
        EXTENDED: is_extended & ~is_error,
        FD: ~has_bits | is_error | (lengths > 8) | (bits & _FD_FLAG != 0),
        REMOTE: has_bits & ~is_error & (bits & _REMOTE_FLAG != 0),
        ERROR: is_error,
        SENT: lines.word(3).reads("tx"),
    }
    frames = Frames(times, buses, ids * ~is_error, flags_of(marks), lengths, data)
    return frames, has_bus & (is_error | (has_id & has_length & valid))

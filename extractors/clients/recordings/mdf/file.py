"""Opening an MDF file with asammdf, even one that is cut or unfinalized, and its start time."""

import io
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout, suppress
from typing import IO, Any

from extractors.clients.recordings.mdf import finalizing
from extractors.clients.recordings.mdf.library import MDF2, MDF3, MDF4
from extractors.clients.recordings.mdf.links import FIRST_BLOCK, check_version_3, repairs_of
from extractors.clients.recordings.mdf.sorting import sort
from extractors.clients.recordings.recording import Recording, wall_clock
from extractors.errors import MalformedInput
from extractors.scratch import scratch_file, scratch_root, writing
from extractors.table.datetimes import SECOND

_LOCAL_TIME = 1


@contextmanager
def opened(recording: Recording) -> Iterator[Any]:
    """Gives asammdf a file object, because it maps a path into memory whole."""
    start = recording.stream.peek(FIRST_BLOCK)
    if not start.startswith((b"MDF ", b"UnFinMF")):
        raise MalformedInput(f"{recording.name} is not an MDF file.")
    with ExitStack() as stack:
        file = stack.enter_context(recording.stream.seekable())
        size = file.seek(0, io.SEEK_END)
        is_version_4 = start[8:9] == b"4"
        repairs = repairs_of(recording, file, size) if is_version_4 else {}
        if not is_version_4:
            check_version_3(recording, file, size, ">" if any(start[24:26]) else "<")
        to_do = int.from_bytes(start[finalizing.FLAGS], "little") if is_version_4 else 0
        if repairs or to_do:
            file = stack.enter_context(_copy(file, repairs))
        if to_do:
            finalizing.finalize(file, to_do)
        mdf = stack.enter_context(closing(_parsed(file, start[8:9])))
        is_damaged = sort(recording, mdf, doubts_offsets=bool(to_do & finalizing.VARYING_OFFSETS)) or bool(repairs)
        for group in mdf.groups:
            _limit_to_whole_records(recording, group, size, expected=is_damaged or bool(to_do & finalizing.COUNTS))
        yield mdf


def _parsed(file: IO[bytes], version: bytes) -> Any:
    """The descriptions. asammdf's front, `MDF`, has no way to leave the records unsorted."""
    kind = type("Unsorted", ({b"4": MDF4, b"2": MDF2}.get(version, MDF3),), {"_sort": lambda *_, **__: None})
    options = {"process_bus_logging": False, "use_display_names": False, "temporary_folder": scratch_root()}
    file.seek(0)
    with redirect_stdout(io.StringIO()):  # it prints tracebacks
        return kind(file, original_name=None, __internal__=True, **options)


def start_time(mdf: Any) -> tuple[int | None, bool]:
    """Nanoseconds since 1970, and whether they are a wall-clock time. asammdf's own answer is a float, or now."""
    header = mdf.header
    if mdf.version >= "4":
        return header.abs_time, bool(header.time_flags & _LOCAL_TIME)
    if getattr(header, "abs_time", 0):
        # The standard stores local standard time here, but asammdf writes UTC.
        is_utc = mdf.identification.program_identification.startswith(b"amdf")
        return header.abs_time - (0 if is_utc else header.tz_offset * 3600 * SECOND), False
    with suppress(ValueError):
        return wall_clock(*time.strptime((header.date + header.time).decode(), "%d:%m:%Y%H:%M:%S")[:6]), True
    return None, False


def record_size(group: Any) -> int:
    described = group.channel_group
    return int(described.samples_byte_nr + getattr(described, "invalidation_bytes_nr", 0))


def _limit_to_whole_records(recording: Recording, group: Any, size: int, expected: bool) -> None:
    described = group.channel_group
    if getattr(described, "flags", 0) & 1 or not record_size(group):  # values of varying length have no records
        return
    stored = 0
    for block in group.data_blocks:
        in_file = group.data_location == 0 and not block.block_type
        stored += max(min(block.original_size, size - block.address), 0) if in_file else block.original_size
    if (whole := stored // record_size(group)) < described.cycles_nr:
        if not expected:
            recording.damaged(size, f"the file is cut short after {whole:,} of {described.cycles_nr:,} records")
        described.cycles_nr = whole


@contextmanager
def _copy(file: IO[bytes], repairs: dict[int, bytes]) -> Iterator[IO[bytes]]:
    with scratch_file() as copy:
        with writing("scratch space"):
            file.seek(0)
            shutil.copyfileobj(file, copy)
            for position, data in repairs.items():
                copy.seek(position)
                copy.write(data)
            copy.flush()
        yield copy

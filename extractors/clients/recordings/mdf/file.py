"""Opening an MDF file with asammdf: finding out whether it is cut, its start time, and its records in pieces."""

import io
import shutil
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from datetime import UTC, datetime
from typing import IO, Any, cast

from asammdf import MDF

from extractors.clients.recordings.recording import Recording
from extractors.errors import MalformedInput
from extractors.scratch import scratch_file, scratch_root, writing
from extractors.table.datetimes import SECOND

_BLOCK = struct.Struct("<4s4xQQ")
_FIRST_BLOCK = 64
_LOCAL_TIME = 1
_LINKS_3 = {b"HD": (4, 8), b"DG": (4, 8), b"CG": (4, 8, 12), b"CN": (4, 8, 12, 20, 218, 222)}
"""Where an MDF 3 block holds its links to other descriptions."""
_LONGEST_3, _RANGES_3 = 228, 12
_EXPENDABLE_LINKS = {
    b"##HD": range(1, 6),
    b"##DG": (0, 2, 3),
    b"##HL": (0,),
    b"##FH": (0, 1),
    b"##CG": (5,),
    b"##CN": (7,),
}
"""Links to samples, history, attachments, events and comments. Without any other, values could be misread."""
_CHAINED = (b"##DG", b"##CG", b"##CN", b"##DL", b"##FH", b"##AT", b"##EV", b"##CA")
"""Blocks whose first link leads to the next of their kind."""


@contextmanager
def opened(recording: Recording) -> Iterator[Any]:
    """Gives asammdf a file object, because it maps a path into memory whole."""
    start = recording.stream.peek(_FIRST_BLOCK)
    if not start.startswith((b"MDF ", b"UnFinMF")):
        raise MalformedInput(f"{recording.name} is not an MDF file.")
    with ExitStack() as stack:
        file = stack.enter_context(recording.stream.seekable())
        size = file.seek(0, io.SEEK_END)
        is_version_4 = start[8:9] == b"4"
        repairs = _repairs(recording, file, size) if is_version_4 else {}
        if not is_version_4:
            _check_version_3(recording, file, size, ">" if any(start[24:26]) else "<")
        if repairs or (is_version_4 and any(start[60:64])):  # asammdf finalizes a logger's file in place
            file = stack.enter_context(_copy(file, repairs))
        file.seek(0)
        options: dict[str, Any] = {"process_bus_logging": False, "use_display_names": False}
        mdf = MDF(cast(Any, file), temporary_folder=scratch_root(), **options)
        stack.callback(mdf.close)
        for group in mdf.groups:
            _limit_to_whole_records(recording, group, size, reported=bool(repairs))
        yield mdf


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
        wall = datetime.strptime((header.date + header.time).decode(), "%d:%m:%Y%H:%M:%S")
        return int(wall.replace(tzinfo=UTC).timestamp()) * SECOND, True
    return None, False


def fragments(mdf: Any, indexes: Sequence[int], rows: int) -> Iterator[tuple[int, int, dict[int, Any]]]:
    """The first row, the count, and the stored records of groups that share a master channel.

    asammdf has no public way to read a group in pieces without reading it again for each channel.
    """
    groups = [mdf.groups[index] for index in indexes]
    total = min(group.channel_group.cycles_nr for group in groups)
    for group in groups:
        group.read_split_count = rows
    mdf.configure(read_fragment_size=rows * max(record_size(groups[0]), 1))
    readers = [mdf._mdf._load_data(group, record_count=total) for group in groups]
    for start in range(0, total, rows):
        with redirect_stdout(io.StringIO()):  # asammdf prints its speed every ten seconds
            pieces = {index: next(reader) for index, reader in zip(indexes, readers, strict=True)}
        yield start, min(rows, total - start), pieces
        getattr(mdf._mdf, "_invalidation_cache", {}).clear()


def record_size(group: Any) -> int:
    described = group.channel_group
    return int(described.samples_byte_nr + getattr(described, "invalidation_bytes_nr", 0))


def _limit_to_whole_records(recording: Recording, group: Any, size: int, reported: bool) -> None:
    described = group.channel_group
    if getattr(described, "flags", 0) & 1 or not record_size(group):  # values of varying length have no records
        return
    stored = 0
    for block in group.data_blocks:
        in_file = group.data_location == 0 and not block.block_type
        stored += max(min(block.original_size, size - block.address), 0) if in_file else block.original_size
    if (whole := stored // record_size(group)) < described.cycles_nr:
        if not reported:
            recording.damaged(size, f"the file is cut short after {whole:,} of {described.cycles_nr:,} records")
        described.cycles_nr = whole


def _repairs(recording: Recording, file: IO[bytes], size: int) -> dict[int, bytes]:
    """Follows every link of an MDF 4 file. If some block is cut, gives the bytes that unlink or shorten it."""
    repairs: dict[int, bytes] = {}
    following: dict[int, int] = {}
    seen, pending = set(), [(_FIRST_BLOCK, b"", 0, 0, 0)]
    while pending:
        address, parent_kind, parent, link, parent_links = pending.pop()
        if parent_kind in _CHAINED and not link:
            following[parent] = address
        file.seek(min(address, size))
        kind, length, count = _BLOCK.unpack(file.read(_BLOCK.size).ljust(_BLOCK.size, b"\xff"))
        if kind == b"##LD":
            raise MalformedInput(
                f"{recording.name} keeps its samples in MDF 4.2 column lists, which asammdf 8.8 cannot read. "
                "Save it as MDF 4.1."
            )
        if address + length <= size:
            if address not in seen and _BLOCK.size + 8 * count <= length:
                seen.add(address)
                links = enumerate(struct.unpack(f"<{count}Q", file.read(8 * count)))
                pending += [(target, kind, address, index, count) for index, target in reversed(list(links)) if target]
            continue
        if not repairs:
            recording.damaged(size)
        if kind == b"##DT" and address + _BLOCK.size <= size:
            repairs[address + 8] = struct.pack("<Q", size - address)
        elif parent_kind == b"##DL" and link:  # the list ends before this block
            repairs.setdefault(parent + _BLOCK.size + 8 * parent_links + 4, struct.pack("<I", link - 1))
            repairs[parent + _BLOCK.size] = bytes(8)
        elif parent_kind in (b"##DL", b"##AT", b"##EV") or link in _EXPENDABLE_LINKS.get(parent_kind, ()):
            repairs[parent + _BLOCK.size + 8 * link] = bytes(8)
        else:
            raise _cut_early(recording)
    while following:  # asammdf would follow a circle for ever
        chain, address = set(), next(reversed(following))
        while address in following:
            chain.add(address)
            address = following.pop(address)
        if address in chain:
            raise _circular(recording)
    return repairs


def _check_version_3(recording: Recording, file: IO[bytes], size: int, order: str) -> None:
    """The same walk for MDF 3, in which nothing but samples can be done without."""
    seen, pending = set(), [_FIRST_BLOCK]
    while pending:
        file.seek(address := pending.pop())
        block = file.read(_LONGEST_3).ljust(_LONGEST_3, b"\0")
        kind, length = struct.unpack_from(f"{order}2sH", block)
        if address + max(length, 4) > size:
            raise _cut_early(recording)
        if address in seen and kind in (b"HD", b"DG", b"CG", b"CN"):
            raise _circular(recording)
        seen.add(address)
        offsets = (offset for offset in _LINKS_3.get(kind, ()) if offset < length)
        pending += filter(None, (struct.unpack_from(f"{order}I", block, offset)[0] for offset in offsets))
        if kind == b"CC" and struct.unpack_from(f"{order}H", block, 42)[0] == _RANGES_3:
            file.seek(address + 46)
            ranges = file.read((length - 46) // 20 * 20)
            pending += filter(None, (text for (text,) in struct.iter_unpack(f"{order}16xI", ranges)))


def _cut_early(recording: Recording) -> MalformedInput:
    return MalformedInput(f"{recording.name} is cut short before the description of its channels is complete.")


def _circular(recording: Recording) -> MalformedInput:
    return MalformedInput(f"{recording.name} is damaged: its blocks link to each other in a circle.")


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

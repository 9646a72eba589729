"""Following an MDF file's links before asammdf does, which misreads a cut file and follows a circle for ever."""

import struct
from typing import IO

from extractors.clients.recordings.recording import Recording
from extractors.errors import MalformedInput

BLOCK = struct.Struct("<4s4xQQ")
FIRST_BLOCK = 64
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


def repairs_of(recording: Recording, file: IO[bytes], size: int) -> dict[int, bytes]:
    """Follows every link of an MDF 4 file. If some block is cut, gives the bytes that unlink or shorten it."""
    repairs: dict[int, bytes] = {}
    following: dict[int, int] = {}
    seen, pending = set(), [(FIRST_BLOCK, b"", 0, 0, 0)]
    while pending:
        address, parent_kind, parent, link, parent_links = pending.pop()
        if parent_kind in _CHAINED and not link:
            following[parent] = address
        file.seek(min(address, size))
        kind, length, count = BLOCK.unpack(file.read(BLOCK.size).ljust(BLOCK.size, b"\xff"))
        if kind == b"##LD":
            raise MalformedInput(
                f"{recording.name} keeps its samples in MDF 4.2 column lists, which asammdf 8.8 cannot read. "
                "Save it as MDF 4.1."
            )
        if address + length <= size:
            if address not in seen and BLOCK.size + 8 * count <= length:
                seen.add(address)
                links = enumerate(struct.unpack(f"<{count}Q", file.read(8 * count)))
                pending += [(target, kind, address, index, count) for index, target in reversed(list(links)) if target]
            continue
        if not repairs:
            recording.damaged(size)
        if kind == b"##DT" and address + BLOCK.size <= size:
            repairs[address + 8] = struct.pack("<Q", size - address)
        elif parent_kind == b"##DL" and link:  # the list ends before this block
            repairs.setdefault(parent + BLOCK.size + 8 * parent_links + 4, struct.pack("<I", link - 1))
            repairs[parent + BLOCK.size] = bytes(8)
        elif parent_kind in (b"##DL", b"##AT", b"##EV") or link in _EXPENDABLE_LINKS.get(parent_kind, ()):
            repairs[parent + BLOCK.size + 8 * link] = bytes(8)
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


def check_version_3(recording: Recording, file: IO[bytes], size: int, order: str) -> None:
    """The same walk for MDF 3, in which nothing but samples can be done without."""
    seen, pending = set(), [FIRST_BLOCK]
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

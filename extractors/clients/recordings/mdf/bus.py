"""The groups of an MDF file that log CAN frames."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from extractors.clients.recordings.can.frames import (
    EXTENDED,
    FD,
    ID_MASK,
    LENGTH_OF_CODE,
    LONGEST,
    SENT,
    Frames,
    flags_of,
)
from extractors.clients.recordings.mdf.records import Records
from extractors.clients.recordings.mdf.varying import Varying

_PREFIX = "CAN_DataFrame."
_FIELDS = {"ID", "IDE", "BusChannel", "DataLength", "DLC", "DataBytes", "EDL", "Dir"}
_PIECE_FRAMES = 1 << 16


def frame_fields(group: Any) -> dict[str, int]:
    """The channels of a group that logs CAN frames, by their standard names. Empty for any other group."""
    fields = {c.name.removeprefix(_PREFIX): n for n, c in enumerate(group.channels) if c.name.startswith(_PREFIX)}
    is_whole = {"ID", "DataBytes"} <= fields.keys() and fields.keys() & {"DataLength", "DLC"}
    return {name: number for name, number in fields.items() if name in _FIELDS} if is_whole else {}


def frames(records: Records, index: int, fields: dict[str, int]) -> Iterator[Frames]:
    getters = {name: records.getter(index, number) for name, number in fields.items()}
    for pieces in records.pieces([index], _PIECE_FRAMES):
        piece = pieces[index]
        field = {name: get(piece)[0] for name, get in getters.items()}
        stored, zeros = field.pop("DataBytes"), np.zeros(piece.rows, np.int64)
        data = stored.rows(LONGEST) if isinstance(stored, Varying) else np.array(stored, order="C")
        data = data.view(np.uint8).reshape(piece.rows, -1)
        field = {name: values.astype(np.int64) for name, values in field.items()}
        lengths = field["DataLength"] if "DataLength" in field else LENGTH_OF_CODE[field["DLC"] & 15]
        lengths = np.minimum(lengths, stored.ends - stored.starts if isinstance(stored, Varying) else LONGEST)
        is_extended = field.get("IDE", field["ID"] > 0x7FF) | field["ID"] >> 31 & 1
        flags = flags_of({EXTENDED: is_extended, FD: field.get("EDL", zeros), SENT: field.get("Dir", zeros)})
        times, valid = records.elapsed(index, piece)
        if valid is not None and not valid.all():
            raise ValueError("a CAN frame has no time")
        buses = field.get("BusChannel", zeros + 1)
        yield Frames(times, buses, field["ID"] & ID_MASK, flags, np.minimum(lengths, data.shape[1]), data)

"""J1939, where a message is a parameter group (PGN), and the rest of the id is a priority and addresses."""

from collections.abc import Iterable

from extractors.clients.recordings.can.signals import Decoder

ADDRESSES = [str(address) for address in range(256)]

_ANY_ADDRESS = 0xFE
_FIRST_BROADCAST_FORMAT = 0xF0
_PROPRIETARY_FORMATS = (0xEF, 0xFF)


class Groups:
    def __init__(self, decoders: Iterable[Decoder]) -> None:
        self._by_number: dict[int, list[Decoder]] = {}
        for decoder in decoders:
            if decoder.is_j1939:
                self._by_number.setdefault(_group_number(decoder.message.frame_id), []).append(decoder)

    def find(self, frame_id: int) -> Decoder | None:
        """The group's message for these addresses, this sender or any sender, or else its only one."""
        group = self._by_number.get(_group_number(frame_id), [])
        for mask, wanted in ((0xFFFF, frame_id), (0xFF, frame_id), (0xFF, _ANY_ADDRESS)):
            if found := [decoder for decoder in group if not (decoder.message.frame_id ^ wanted) & mask]:
                return found[0] if len(found) == 1 else None
        # Each maker gives a proprietary group its own meaning.
        return group[0] if len(group) == 1 and _format(frame_id) not in _PROPRIETARY_FORMATS else None


def tags(decoder: Decoder) -> dict[str, int]:
    """What keeps two units' values apart, and the lowest bit of each in the id."""
    if not decoder.is_j1939:
        return {}
    is_broadcast = _format(decoder.message.frame_id) >= _FIRST_BROADCAST_FORMAT
    return {"source_address": 0} | ({} if is_broadcast else {"destination_address": 8})


def _format(frame_id: int) -> int:
    return frame_id >> 16 & 0xFF


def _group_number(frame_id: int) -> int:
    return frame_id >> 8 & (0x3FFFF if _format(frame_id) >= _FIRST_BROADCAST_FORMAT else 0x3FF00)

"""A message's signals, decoded from all of its frames at once."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from extractors.clients.recordings.can.frames import LONGEST
from extractors.clients.recordings.values import LABEL_SUFFIX, Values, labels, masked
from extractors.table import arrays
from extractors.table.arrays import Bytes, Mask
from extractors.table.batch import Column, Written
from extractors.table.names import unique_names

if TYPE_CHECKING:
    from cantools.database.can import Message, Signal

_WINDOW = 8


class Decoder:
    def __init__(self, message: "Message", in_j1939_database: bool = False) -> None:
        self.message = message
        self.is_j1939 = message.is_extended_frame and (in_j1939_database or message.protocol == "j1939")
        signals = list(filter(_fits, message.signals))
        self.undecodable = [signal.name for signal in message.signals if not _fits(signal)]
        self._signals = {signal.name: signal for signal in signals}
        wanted = [(signal, label) for signal in signals for label in (False, True)[: 1 + bool(signal.choices)]]
        spelled = iter(unique_names((signal.name + LABEL_SUFFIX for signal, label in wanted if label), self._signals))
        self._columns = {next(spelled) if label else signal.name: (signal, label) for signal, label in wanted}
        self.units = {name: "" if label else signal.unit or "" for name, (signal, label) in self._columns.items()}
        self.length = max((_span(signal)[1] for signal in signals), default=0)
        """The bytes that hold signals."""

    def decode(self, data: Bytes, lengths: Values, wanted: Collection[str]) -> dict[str, Column]:
        """A signal is null where its multiplexer selects another, or where the frame ends before it."""
        frames = _Frames(np.pad(data[:, : self.length], ((0, 0), (0, _WINDOW))), lengths, self._signals)
        columns: dict[str, Column] = {}
        for name in wanted:
            signal, label = self._columns[name]
            raw, present = frames.raw(signal), frames.present(signal)
            if label:
                words = {number: str(word) for number, word in (signal.choices or {}).items()}
                columns[name] = labels(raw, words, present)
            else:
                columns[name] = _scaled(signal, raw, present)
        return columns


class _Frames:
    def __init__(self, data: Bytes, lengths: Values, signals: dict[str, "Signal"]) -> None:
        self._data, self._lengths, self._signals = data, lengths, signals
        self._shortest = int(lengths.min(initial=255))
        self._windows: dict[tuple[int, str], Values] = {}
        self._multiplexers: dict[str, Values] = {}

    def raw(self, signal: "Signal") -> Values:
        """The signal's bits are moved to the top of a 64-bit word, so that one shift down also extends its sign."""
        first, end = _span(signal)
        is_big = signal.byte_order == "big_endian"
        aligned = first - first % _WINDOW
        base = aligned if end <= aligned + _WINDOW else first  # most signals then share one window
        window = self._window(base, ">u8" if is_big else "<u8")
        skipped = 8 * (first - base) + (7 - signal.start % 8 if is_big else signal.start % 8)
        if end <= base + _WINDOW:
            top = window << (skipped if is_big else 64 - skipped - signal.length)
        elif is_big:
            top = window << skipped | self._data[:, base + _WINDOW].astype(np.uint64) >> (8 - skipped)
        else:
            low = window >> skipped | self._data[:, base + _WINDOW].astype(np.uint64) << (64 - skipped)
            top = low << (64 - signal.length)
        unused = 64 - signal.length
        if signal.is_float:
            with np.errstate(invalid="ignore"):  # widening a signalling NaN
                size = signal.length // 8
                return (top >> unused).astype(f"u{size}").view(f"f{size}").astype(np.float64)
        if signal.is_signed:
            return top.view(np.int64) >> unused
        return (top >> unused).view(np.int64) if unused else top

    def present(self, signal: "Signal") -> Mask | None:
        """None if it is in every frame."""
        end = _span(signal)[1]
        present = self._lengths >= end if end > self._shortest else None
        multiplexer = self._signals.get(signal.multiplexer_signal or "")
        if multiplexer is None or signal.multiplexer_ids is None:
            return present
        if multiplexer.name not in self._multiplexers:
            self._multiplexers[multiplexer.name] = self.raw(multiplexer)
        selected = np.isin(self._multiplexers[multiplexer.name], signal.multiplexer_ids)
        for condition in (present, self.present(multiplexer)):
            selected &= True if condition is None else condition
        return selected

    def _window(self, first: int, dtype: str) -> Values:
        if (first, dtype) not in self._windows:
            self._windows[first, dtype] = self._data[:, first : first + _WINDOW].view(dtype)[:, 0].astype(np.uint64)
        return self._windows[first, dtype]


def _fits(signal: "Signal") -> bool:
    return signal.length in ((16, 32, 64) if signal.is_float else range(1, 65)) and _span(signal)[1] <= LONGEST


def _span(signal: "Signal") -> tuple[int, int]:
    """The first byte, and the one after the last."""
    first, bit = divmod(signal.start, 8)
    before = 7 - bit if signal.byte_order == "big_endian" else bit
    return first, first + (before + signal.length + 7) // 8


def _scaled(signal: "Signal", raw: Values, present: Mask | None) -> Column:
    scale, offset = signal.scale, signal.offset
    if (scale, offset) == (1, 0):
        return arrays.from_numpy(raw, present)
    if signal.is_float or scale % 1 or offset % 1:
        with np.errstate(all="ignore"):
            return arrays.from_numpy(raw * float(scale) + float(offset), present)
    scale, offset = int(scale), int(offset)
    if 2**signal.length * abs(scale) + abs(offset) < 2**63:
        return arrays.from_numpy(raw * scale + offset, present)
    # The result may not fit 64 bits, so the core types the column from its digits.
    digits: pa.Array = arrays.strings([str(value * scale + offset) for value in raw.tolist()])
    return Written(masked(digits, present))

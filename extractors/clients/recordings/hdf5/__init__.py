"""HDF5 files, read in slices with h5py. No other file is ever opened on a file's say-so."""

import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

import h5py
import numpy as np
import pyarrow as pa

from extractors import limits
from extractors.clients.recordings.channels import Scope
from extractors.clients.recordings.datasets import Dataset, dataset_tables
from extractors.clients.recordings.hdf5.guard import Guarded
from extractors.clients.recordings.hdf5.slices import Slices
from extractors.clients.recordings.recording import Recording
from extractors.clients.recordings.values import Values, to_arrow
from extractors.errors import LimitExceeded, shown
from extractors.table.batch import Table

_UNIT_ATTRIBUTES = ("units", "unit", "unit_string")
_PACKING_ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset")
_MODEL_CALENDARS = ("noleap", "365_day", "all_leap", "366_day", "360_day", "julian")
_DAMAGE = (OSError, KeyError, RuntimeError, ValueError)

Describe = Callable[[Scope, Any], Iterator[Dataset]]


def read(recording: Recording) -> Iterator[Table]:
    with recording.stream.seekable() as file, opened(recording, file) as tree:
        yield from dataset_tables(recording, list(tree.datasets(tree.describe)), matlab=False)


@contextmanager
def opened(recording: Recording, file: IO[bytes]) -> Iterator["Tree"]:
    size = file.seek(0, io.SEEK_END)
    try:
        root, is_cut = h5py.File(Guarded(file), "r", rdcc_nbytes=0), False
    except OSError as error:
        if not re.search("truncated file", str(error)):
            raise
        recording.damaged(size)
        root, is_cut = h5py.File(Guarded(file, is_endless=True), "r", rdcc_nbytes=0), True
    with root:
        yield Tree(recording, root, size, is_cut)


class Tree:
    def __init__(self, recording: Recording, root: h5py.File, size: int, is_cut: bool) -> None:
        self.recording, self.root, self._size, self._is_cut = recording, root, size, is_cut
        self._visited: set[Any] = set()

    def datasets(self, describe: Describe) -> Iterator[Dataset]:
        return self.children((), self.root, describe)

    def children(self, path: Scope, group: h5py.Group, describe: Describe) -> Iterator[Dataset]:
        if len(path) > limits.NESTING_DEPTH:
            raise LimitExceeded(f"{self.recording.name} nests groups more than {limits.NESTING_DEPTH} levels deep.")
        self._visited.add(group.id)
        with self._unless_lost(path):
            for name in group:
                child = (*path, _text(name))
                with self._unless_lost(child):
                    link = group.get(name, getlink=True)
                    if isinstance(link, h5py.ExternalLink):
                        self.leave_out(child, "it links to another file")
                    elif isinstance(link, h5py.SoftLink) or (item := group[name]).id in self._visited:
                        self.leave_out(child, "it is a link, and what it points to is read under its own name")
                    elif not isinstance(item, h5py.Datatype):
                        yield from describe(child, item)

    def describe(self, path: Scope, item: Any) -> Iterator[Dataset]:
        if isinstance(item, h5py.Group):
            yield from self.children(path, item, self.describe)
        elif attribute_text(item, "calendar").lower() in _MODEL_CALENDARS:
            self.leave_out(path, "its calendar is not the Gregorian one")
        elif self.is_readable(path, item):
            whole = partial(self._whole, item) if self._is_cut else None
            shape = (0,) if item.shape is None else item.shape
            if item.dtype.subdtype:  # h5py gives an array type's dimensions as further axes
                shape += item.dtype.shape
            yield Dataset(path, shape, item.dtype.base, partial(Slices, item), _units(item), whole, _decoder(item))

    def is_readable(self, path: Scope, item: h5py.Dataset) -> bool:
        layout = item.id.get_create_plist()
        filters = [layout.get_filter(index)[0] for index in range(layout.get_nfilters())]
        if item.is_virtual or item.external:
            self.leave_out(path, "its values are stored elsewhere")
        elif missing := [code for code in filters if not h5py.h5z.filter_avail(code)]:
            self.leave_out(path, f"it needs HDF5 filter {missing[0]}, which is not installed")
        elif item.size and not self._is_cut and not item.id.get_storage_size():
            self.leave_out(path, "it was never written")
        elif not self._is_cut and (item.size or 0) * item.dtype.itemsize > max(
            limits.EXPANSION_ALLOWANCE_BYTES, limits.EXPANSION_RATIO * self._size
        ):
            raise LimitExceeded(
                f"{shown('.'.join(path))} is over {limits.EXPANSION_RATIO} times the size of {self.recording.name}."
            )
        else:
            return True
        return False

    def leave_out(self, path: Scope, reason: str) -> None:
        self.recording.leave_out(".".join(path) or "/", reason)

    def is_whole(self, item: h5py.Dataset) -> bool:
        return not self._is_cut or not item.shape or self._whole(item, 0) == item.shape[0]

    @contextmanager
    def _unless_lost(self, path: Scope) -> Iterator[None]:
        try:
            yield
        except _DAMAGE:
            if not self._is_cut:
                raise
            self.leave_out(path, "its description lies past the cut")

    def _whole(self, item: h5py.Dataset, axis: int) -> int:
        if item.dtype.hasobject or axis >= item.ndim:
            return 0  # its text lies in a heap, where nothing tells a lost value from an empty one
        length: int = item.shape[axis]
        if not item.chunks:
            offset = item.id.get_offset()
            if offset is None:
                return length if item.id.get_storage_size() else 0
            left = max(self._size - offset, 0)
            if math.prod(item.shape[:axis]) > 1:
                return length if left >= item.nbytes else 0
            return min(length, int(left // (item.nbytes // length)))
        found: Counter[int] = Counter()
        with suppress(*_DAMAGE):  # the index of chunks may be cut too
            item.id.chunk_iter(
                lambda chunk: found.update([chunk.chunk_offset[axis]] * (chunk.byte_offset + chunk.size <= self._size))
            )
        counts = [-(-size // chunk) for size, chunk in zip(item.shape, item.chunks, strict=True)]
        across = math.prod(counts) // counts[axis]
        return next((start for start in range(0, length, item.chunks[axis]) if found[start] < across), length)


def attribute_text(item: Any, name: str) -> str:
    values = np.ravel(item.attrs.get(name, []))
    return _text(values[0]).strip() if len(values) == 1 and isinstance(values[0], str | bytes) else ""


def _text(value: str | bytes) -> str:
    raw = value.encode(errors="surrogateescape") if isinstance(value, str) else value
    return raw.decode(errors="backslashreplace")


def _units(item: h5py.Dataset) -> dict[str, str]:
    """One unit for the whole, or for a compound type a list with one for each field, or `FIELD_units`."""
    names = {_text(name).lower(): name for name in item.attrs}
    fields = item.dtype.names or ()
    units: dict[str, str] = {}
    for word in reversed(_UNIT_ATTRIBUTES):
        if word in names:
            listed = np.ravel(item.attrs[names[word]]).tolist()
            if len(listed) == len(fields) and all(isinstance(unit, str | bytes) for unit in listed):
                units |= dict(zip(fields, map(_text, listed), strict=True))
            else:
                units[""] = attribute_text(item, names[word])
        keys = {field: names.get(f"{field}_{word}".lower()) for field in fields}
        units |= {field: attribute_text(item, key) for field, key in keys.items() if key}
    return units


def _decoder(item: h5py.Dataset) -> Callable[[Values], pa.Array]:
    """Applies the attributes with which netCDF-4 and its followers pack numbers and mark gaps."""
    fill, missing, scale, offset = (_numbers(item, name) for name in _PACKING_ATTRIBUTES)
    gaps = [*fill, *missing]
    if item.dtype.kind not in "iuf" or not (gaps or scale or offset):
        return to_arrow

    def decode(values: Values) -> pa.Array:
        valid = np.ones(len(values), np.bool_)
        for gap in gaps:
            valid &= ~np.isnan(values) if math.isnan(gap) else values != gap
        if scale or offset:
            values = values.astype(np.float64) * (scale or [1])[0] + (offset or [0])[0]
        return to_arrow(values, valid)

    return decode


def _numbers(item: h5py.Dataset, name: str) -> list[float]:
    """As Python's numbers, which NumPy compares in the dataset's own precision."""
    values = np.ravel(item.attrs.get(name, []))
    return values.tolist() if values.dtype.kind in "iuf" else []

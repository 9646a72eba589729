"""Walking an HDF5 file, which may be cut short. No other file is ever opened on a file's say-so."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

import h5py

from extractors import limits
from extractors.clients.recordings.channels import Scope
from extractors.clients.recordings.datasets import Dataset
from extractors.clients.recordings.hdf5.attributes import plain_text
from extractors.clients.recordings.hdf5.guard import Guarded
from extractors.clients.recordings.hdf5.slices import Storage, described_type, filters_of
from extractors.clients.recordings.hdf5.text_lengths import check_description
from extractors.clients.recordings.recording import Recording
from extractors.errors import LimitExceeded

_DAMAGE = (OSError, KeyError, RuntimeError, ValueError)

Describe = Callable[[Scope, Any], Iterator[Dataset]]


@contextmanager
def opened(recording: Recording, file: IO[bytes]) -> Iterator["Tree"]:
    guard = Guarded(file)
    try:
        root = h5py.File(guard, "r", rdcc_nbytes=0)
    except OSError as error:
        if "truncated file" not in str(error):
            raise
        recording.damaged(guard.size)
        root = h5py.File(guard := Guarded(file, is_cut=True), "r", rdcc_nbytes=0)
    with root:
        guard.base = root.userblock_size
        guard.address_bytes, guard.size_bytes = root.id.get_create_plist().get_sizes()
        yield Tree(recording, root, guard)


class Tree:
    def __init__(self, recording: Recording, root: h5py.File, guard: Guarded) -> None:
        self.recording, self.root, self.guard = recording, root, guard
        self._size, self._is_cut = guard.size, guard.is_cut
        self._visited: set[Any] = set()

    def children(self, path: Scope, group: h5py.Group, describe: Describe) -> Iterator[Dataset]:
        if len(path) > limits.NESTING_DEPTH:
            raise LimitExceeded(f"{self.recording.name} nests groups more than {limits.NESTING_DEPTH} levels deep.")
        self._visited.add(group.id)
        with self._unless_lost(path):
            for name in group:
                child = (*path, plain_text(name))
                with self._unless_lost(child):
                    stored_name = name.encode(errors="surrogateescape") if isinstance(name, str) else name
                    link = group.id.links.get_info(stored_name).type
                    if link == h5py.h5l.TYPE_EXTERNAL:
                        self.leave_out(child, "it links to another file")
                    elif link != h5py.h5l.TYPE_HARD or self._is_visited(item := _member(group, stored_name)):
                        self.leave_out(child, "it is a link, and what it points to is read under its own name")
                    elif item is not None:
                        yield from describe(child, item)

    def dataset(self, path: Scope, item: h5py.Dataset) -> Dataset:
        storage = Storage(self.guard, self.root, item)
        whole = partial(self._whole, item) if self._is_cut else None
        return Dataset(path, storage.shape, storage.dtype, storage.reader, whole=whole)

    def problem(self, item: h5py.Dataset) -> str | None:
        """Why a dataset cannot be read."""
        try:
            offset, dtype = item.id.get_offset() or 0, described_type(item.id.get_type().encode())[0]
        except TypeError:  # NumPy has nothing like it
            return "a column cannot hold its type"
        if dtype.hasobject:
            check_description(self.guard, item)
        if offset > self.guard.base and offset + math.prod(item.shape or ()) * dtype.itemsize <= self._size:
            return None  # it lies in one piece within the file, which spares the slow questions below
        layout = item.id.get_create_plist()
        if layout.get_layout() == h5py.h5d.VIRTUAL or layout.get_external_count():
            return "its values are stored elsewhere"
        if missing := [code for code, *_ in filters_of(layout) if not h5py.h5z.filter_avail(code)]:
            return f"it needs HDF5 filter {missing[0]}, which is not installed"
        if item.size and not self._is_cut:
            if not (stored := item.id.get_storage_size()):
                return "it was never written"
            if stored > self._size:  # HDF5 would make room for it before it noticed
                raise OSError("a dataset is said to take more bytes than the file has")
            self.recording.require_modest_growth(self._size, item.size * item.dtype.itemsize)
        return None

    def leave_out(self, path: Scope, reason: str) -> None:
        self.recording.leave_out(".".join(path) or "/", reason)

    def is_whole(self, item: h5py.Dataset) -> bool:
        return not self._is_cut or not item.shape or self._whole(item, 0) == item.shape[0]

    def _is_visited(self, item: Any) -> bool:
        return isinstance(item, h5py.Group) and item.id in self._visited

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
            if not item.id.get_storage_size():
                return 0
            if offset is None:  # the values lie within the description
                return length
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


def _member(group: h5py.Group, name: bytes) -> Any:
    """None for a named type. h5py's own subscript takes several times as long, to ask whether the file is writable."""
    found = h5py.h5o.open(group.id, name)
    if isinstance(found, h5py.h5d.DatasetID):
        return h5py.Dataset(found, readonly=True)
    return h5py.Group(found) if isinstance(found, h5py.h5g.GroupID) else None

"""A variable as the datasets within it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from extractors import limits
from extractors.clients.recordings.channels import Scope
from extractors.clients.recordings.datasets import Dataset
from extractors.clients.recordings.mat.contents import BLOCK_ROWS, TEXT, Array, Cells, Unreadable, Vectors, loaded
from extractors.clients.recordings.mat.objects import Column, Objects, is_reference
from extractors.clients.recordings.recording import Recording
from extractors.clients.recordings.values import Values
from extractors.errors import LimitExceeded, shown

MOST_ARRAYS = 1_000_000


class _Mixed(Exception):
    """Some cells are not single values of one type."""


class Variables:
    def __init__(self, recording: Recording, objects: Objects, vectors: Vectors) -> None:
        self._recording, self._objects, self._vectors = recording, objects, vectors
        self._arrays = 0

    def datasets(self, path: Scope, value: Any, depth: int = 0) -> Iterator[Dataset]:
        if depth > limits.NESTING_DEPTH:
            raise LimitExceeded(f"{self._recording.name} nests structs more than {limits.NESTING_DEPTH} levels deep.")
        value = self._objects.value(value) if is_reference(value) else value
        if isinstance(value, Unreadable):
            self._recording.leave_out(".".join(path), value.reason)
        elif isinstance(value, list):
            yield from self._table(path, value, depth + 1)
        elif isinstance(value, dict):
            for field, cells in value.items():
                yield from self._cells(path, (field,), cells, depth + 1)
        elif isinstance(value, Cells):
            yield from self._cells(path, (), value, depth + 1)
        elif value.dtype.kind in "UO" and value.size == 1:
            self._recording.leave_out(".".join(path), "it is a single value")
        else:
            array = Array.of(value)
            # The rows of a char matrix are padded.
            yield _dataset(path, array.map(np.char.rstrip) if array.dtype.kind == "U" else array)

    def _table(self, path: Scope, columns: list[Column], depth: int) -> Iterator[Dataset]:
        self._count(path, len(columns))
        for column in columns:
            for dataset in self.datasets((*path, column.name), column.value, depth):
                axis = 0 if dataset.path[-1] == column.name else None
                yield replace(dataset, units={"": column.unit}, is_row_times=column.is_row_times, axis=axis)

    def _cells(self, path: Scope, field: Scope, cells: Cells, depth: int) -> Iterator[Dataset]:
        """Single values together make a vector."""
        if cells.size < 2:
            self._count(path, 1)
            yield from self.datasets(path + field, cells.item(0) if cells.size else np.empty(0), depth)
            return
        try:
            yield _dataset(path + field, self._vectors.keep(_single_values(cells)))
        except _Mixed:
            self._count(path, cells.size)
            for index, item in enumerate(cells):
                yield from self.datasets((*path[:-1], f"{path[-1]}[{index}]", *field), item, depth)

    def _count(self, path: Scope, arrays: int) -> None:
        self._arrays += arrays
        if self._arrays > MOST_ARRAYS:
            raise LimitExceeded(
                f"With {shown(path[0])}, the cells and structs of {self._recording.name} hold more than "
                f"{MOST_ARRAYS:,} separate arrays. Save them as matrices or as a table."
            )


def _dataset(path: Scope, array: Array) -> Dataset:
    return Dataset(path, array.shape, array.dtype, array.reader, whole=array.whole)


def _single_values(cells: Cells) -> Iterator[Values]:
    """In blocks."""
    first = _single(cells.item(0))
    for start in range(0, cells.size, BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, cells.size)
        block = cells.singles(start, stop)
        parts = map(_single, map(cells.item, range(start, stop))) if block is None else [block]
        yield np.concatenate([_alike(part, first) for part in parts])


def _single(item: Any) -> Values:
    if not isinstance(item, np.ndarray | Array) or item.size > 1:
        raise _Mixed
    if item.dtype.kind == "U":
        return np.array([loaded(item).item() if item.size else ""], TEXT)
    if not item.size:
        raise _Mixed
    return loaded(item).ravel()


def _alike(values: Values, first: Values) -> Values:
    if values.dtype != first.dtype:
        raise _Mixed
    return values

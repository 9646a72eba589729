"""MATLAB's version 7.3: HDF5, with every array transposed and a class attribute that says what it holds."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import IO, Any

import h5py
import numpy as np

from extractors.clients.recordings.channels import Scope
from extractors.clients.recordings.datasets import Dataset, Reader
from extractors.clients.recordings.hdf5.attributes import attribute, attribute_text
from extractors.clients.recordings.hdf5.tree import Tree, opened
from extractors.clients.recordings.mat import contents
from extractors.clients.recordings.mat.contents import Array, Cells, Unreadable, Vectors, loaded
from extractors.clients.recordings.mat.objects import CLASSES, Objects
from extractors.clients.recordings.mat.variables import Variables
from extractors.clients.recordings.recording import Recording
from extractors.clients.recordings.values import Values
from extractors.errors import LimitExceeded

_NUMBERS = {"", "double", "single", "logical", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
_HEAPS = ("#refs#", "#subsystem#")
"""They hold the contents of cells and objects."""


@contextmanager
def described(recording: Recording, file: IO[bytes], vectors: Vectors) -> Iterator[list[Dataset]]:
    with opened(recording, file) as tree:
        store = cache(lambda: _Values(tree).references(_fields(_fields(tree.root)["#subsystem#"])["MCOS"]))
        objects = Objects(lambda index: _Values(tree).value(tree.root[store()[index]]), vectors)
        yield list(tree.children((), tree.root, partial(_describe, tree, Variables(recording, objects, vectors))))


def _describe(tree: Tree, variables: Variables, path: Scope, item: Any) -> Iterator[Dataset]:
    """A struct's fields are walked as a group's members are, so that a cut costs only those that it takes."""
    if path[0] in _HEAPS:
        return
    if isinstance(item, h5py.Group) and _class_of(tree, item) in ("struct", "") and not _is_struct_array(item):
        yield from tree.children(path, item, partial(_describe, tree, variables))
    else:
        yield from variables.datasets(path, _Values(tree).value(item))


class _Values:
    """Those within one variable."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._places: dict[int, tuple[int, Any]] = {}

    def value(self, item: Any, place: tuple[int, Any] = (0, None)) -> Any:
        """`place` is the container that led here, and the index or field within it."""
        kind = _class_of(self._tree, item)
        if "MATLAB_sparse" in item.attrs:
            return contents.SPARSE
        if kind not in (*_NUMBERS, "struct", "cell", "char", "canonical empty", *CLASSES):
            return contents.OBJECT
        if attribute(self._tree.guard, item, "MATLAB_empty").any():
            return np.empty(0, np.str_ if kind == "char" else np.float64)
        if isinstance(item, h5py.Group):
            return self._struct(item, self._entered(item, place)) if kind == "struct" else contents.OBJECT
        if problem := self._tree.problem(item):
            return Unreadable(problem)
        if item.dtype.hasobject:
            references, address = self.references(item), self._entered(item, place)
            return Cells(
                len(references), lambda index: self.value(self._tree.root[references[index]], (address, index))
            )
        array = _transposed(self._tree.dataset((), item))
        if kind == "char":
            return contents.text_rows(_by_first_axis(array))
        if array.dtype.names == ("real", "imag"):
            array = array.map(lambda values: contents.as_complex(values["real"], values["imag"]))
        is_small = array.shape and 0 < item.nbytes <= contents.SMALL_BYTES and self._tree.is_whole(item)
        return loaded(array) if is_small else array

    def references(self, item: h5py.Dataset) -> Values:
        if self._tree.problem(item) or h5py.check_ref_dtype(item.dtype) is not h5py.Reference:
            raise TypeError("cells that are not references")
        if not self._tree.is_whole(item):
            raise OSError("cut short")
        return np.ravel(item[()])

    def _struct(self, group: h5py.Group, address: int) -> dict[str, Any]:
        fields = {name: self.value(field, (address, name)) for name, field in _fields(group).items()}
        if _is_struct_array(group):
            return fields
        return {name: Cells(1, [value].__getitem__) for name, value in fields.items()}

    def _entered(self, container: Any, place: tuple[int, Any]) -> int:
        address: int = h5py.h5o.get_info(container.id).addr
        if self._places.setdefault(address, place) != place:
            raise LimitExceeded(f"The cells of {self._tree.recording.name} contain each other, or one cell twice.")
        return address


def _class_of(tree: Tree, item: Any) -> str:
    return attribute_text(tree.guard, item, "MATLAB_class")


def _is_struct_array(group: h5py.Group) -> bool:
    """Its fields are bare arrays of references."""
    fields = _fields(group).values()
    return bool(fields) and all(
        isinstance(field, h5py.Dataset) and field.dtype.hasobject and "MATLAB_class" not in field.attrs
        for field in fields
    )


def _fields(group: h5py.Group) -> dict[str, Any]:
    return {name: group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)}


def _by_first_axis(characters: Array) -> Array:
    """As a matrix, so that each row is one text."""
    shape = (*characters.shape[:1], math.prod(characters.shape[1:]))
    read = characters.reader(0)
    return replace(characters, shape=shape, reader=lambda _: lambda *rows: read(*rows).reshape(-1, shape[-1]))


def _transposed(dataset: Dataset) -> Array:
    last, whole = len(dataset.shape) - 1, dataset.whole

    def reader(axis: int) -> Reader:
        read = dataset.reader(last - axis)
        return lambda start, stop: read(start, stop).T

    return Array(dataset.shape[::-1], dataset.dtype, reader, whole and (lambda axis: whole(last - axis)))

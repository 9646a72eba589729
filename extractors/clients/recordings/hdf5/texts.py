"""Texts that were written one after another, read straight from their heaps. h5py would make an object of each."""

import numpy as np
import pyarrow as pa

from extractors import limits
from extractors.clients.recordings.hdf5.guard import HEAP_ITEM, Guarded
from extractors.table import arrays

POINTER = np.dtype([("length", "<u4"), ("heap", "<u8"), ("item", "<u4")])
_LEAST_MEAN_RUN = 64  # each run of neighbours costs a search of its heap


def read_texts(guard: Guarded, pointers: bytes) -> pa.Array | None:
    """Their bytes. None unless each lies where the lengths of those before it in its heap would put it."""
    found = np.frombuffer(pointers, POINTER)
    lengths, heaps, items = (found[name].astype(np.int64) for name in ("length", "heap", "item"))
    firsts = np.flatnonzero(np.append(True, (np.diff(heaps) != 0) | (np.diff(items) != 1)))
    ends = np.cumsum(sizes := HEAP_ITEM.size + (lengths + 7 & -8))
    if len(firsts) > 2 + len(found) // _LEAST_MEAN_RUN or ends[-1] > min(guard.size, limits.RECORD_BYTES):
        return None
    runs = np.stack([heaps[firsts], items[firsts], lengths[firsts], np.add.reduceat(sizes, firsts)], 1).tolist()
    data = b"".join(guard.read_items(*run) for run in runs)
    if len(data) != ends[-1]:
        return None
    words, starts = np.frombuffer(data, "<i8"), ends - sizes + HEAP_ITEM.size
    if (words[starts // 8 - 2] & 0xFFFF != items).any() or (words[starts // 8 - 1] != lengths).any():
        return None
    texts = arrays.slices(data, starts, starts + lengths)
    return texts.view(pa.binary()) if arrays.text_bytes(texts)[1].all() else None  # HDF5 ends a text at a NUL

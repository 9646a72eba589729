"""Times held as floats, scaled to nanoseconds over whole arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from extractors.table.arrays import Ints, Mask


def scale_floats(values: NDArray[Any], scale: int) -> tuple[Ints, Mask]:
    """Each value times `scale` as a whole number, and which are finite and fit int64.

    Where floats lie more than a nanosecond apart, the result is the roundest time that the float could stand for,
    so that 1715673600.1 ends in .1 and not in .099999905.
    """
    sizes = np.abs(values)
    valid = sizes < np.float64((2**63 - 1) // scale)
    if not valid.all():
        values, sizes = np.where(valid, values, 0), np.where(valid, sizes, 0)
    exact = values.astype(np.float64, copy=False)
    whole = np.trunc(exact)
    fraction = (exact - whole) * scale
    widest = float(np.spacing(sizes.max(initial=0))) * scale
    if widest > 1:
        fraction = _roundest(fraction, np.spacing(sizes).astype(np.float64) * (scale / 2), widest)
    return whole.astype(np.int64) * scale + np.rint(fraction).astype(np.int64), valid


def _roundest(values: NDArray[np.float64], tolerances: NDArray[np.float64], widest: float) -> NDArray[np.float64]:
    result, undecided = values, np.ones(len(values), np.bool_)
    for power in range(int(np.ceil(np.log10(widest))), 0, -1):
        rounded = np.rint(values / 10.0**power) * 10.0**power
        close = undecided & (np.abs(rounded - values) < tolerances)
        result = np.where(close, rounded, result)
        undecided &= ~close
        if not undecided.any():
            break
    return result

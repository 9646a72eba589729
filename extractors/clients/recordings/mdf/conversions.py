"""An MDF channel's stored values as columns of physical values and words."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numexpr
import numpy as np
import pyarrow as pa

from extractors.clients.recordings.mdf.varying import Varying
from extractors.clients.recordings.values import LABEL_SUFFIX, Values, binary, masked, to_arrow, words_at
from extractors.table.arrays import Ints, Mask

RAW_SUFFIX = "_raw"

Decode = Callable[[Any, Mask | None], pa.Array]
"""From an array or a `Varying`."""

_KINDS_4 = {
    0: "none",
    3: "formula",
    6: "ranges to numbers",
    7: "values",
    8: "ranges",
    9: "text",
    10: "text",
    11: "text",
}
_KINDS_3 = {65535: "none", 10: "formula", 11: "values", 12: "ranges"}
_FUNCTIONS = "abs|sqrt|exp|log10|log|(?:arc)?(?:sin|cos|tan)h?"
_OPERAND = r"((?:[^(),]|\([^(),]*\))++)"
_POWER = re.compile(rf"\bpow\({_OPERAND},{_OPERAND}\)")
_ARITHMETIC = re.compile(rf"(?:\d+\.?\d*(?:[eE][+-]?\d+)?|\.\d+|X|{_FUNCTIONS}|[-+*/() ]){{1,200}}+")


class Unsupported(Exception):
    """Completes "left out, because"."""


@dataclass(frozen=True)
class _Table:
    """Ranges of stored values in rising order. Each gives a word, a number or a conversion; the last is the default."""

    lows: Values
    highs: Values
    outcomes: list[Any]
    half_open: bool

    def find(self, values: Values) -> Ints:
        if not len(self.lows):
            return np.zeros(len(values), np.int64)
        entries = np.searchsorted(self.lows, values, "right") - 1
        highs, is_float = self.highs[entries], values.dtype.kind == "f"
        inside = (values < highs) | (values == self.lows[entries]) if self.half_open and is_float else values <= highs
        return np.where(inside & (entries >= 0), entries, len(self.lows))


def decoders(conversion: Any, is_version_4: bool, encoding: str | None, is_number: bool) -> dict[str, Decode]:
    """By what each column adds to the channel's name. CANape gives even text a numeric conversion.

    Only text has an encoding.
    """
    kind = _kind(conversion, is_version_4)
    if kind == "none" or not (is_number or kind == "text"):
        return {"": partial(_plain, encoding)}
    if kind == "text":
        raw = {RAW_SUFFIX: partial(_plain, encoding)} if is_number else {}
        return {"": lambda values, valid: to_arrow(conversion.convert(_as_array(values)), valid), **raw}
    numbers = _numbers(conversion, is_version_4)
    table = _table(conversion, kind, is_version_4) if kind in ("values", "ranges") else None
    if table is None or not any(isinstance(outcome, str) for outcome in table.outcomes):
        return {"": lambda values, valid: to_arrow(numbers(values), valid)}
    if any(callable(outcome) for outcome in table.outcomes):  # a measurement, with words for values such as "no signal"
        return {"": partial(_unless_worded, table, numbers), LABEL_SUFFIX: partial(_words, table)}
    return {"": partial(_words, table), RAW_SUFFIX: partial(_plain, encoding)}


def _kind(conversion: Any, is_version_4: bool) -> str:
    if conversion is None:
        return "none"
    kind = (_KINDS_4 if is_version_4 else _KINDS_3).get(conversion.conversion_type, "numbers")
    is_linear = conversion.conversion_type == (1 if is_version_4 else 0)
    return "none" if is_linear and (conversion.a, conversion.b) == (1, 0) else kind


def _plain(encoding: str | None, values: Values | Varying, valid: Mask | None) -> pa.Array:
    if isinstance(values, Varying):
        column = values.text(encoding) if encoding else values.binary()
    elif values.ndim == 1:
        return to_arrow(values, valid, encoding or "utf-8")
    else:
        column = binary(values)
    return masked(column, valid)


def _as_array(values: Values | Varying) -> Values:
    return np.array(values.binary().to_pylist(), "S") if isinstance(values, Varying) else values


def _numbers(conversion: Any, is_version_4: bool) -> Callable[[Values], Values]:
    """Always in float64, where asammdf would stay in the stored type and round or overflow."""
    kind = _kind(conversion, is_version_4)
    if kind == "formula":
        return _formula(conversion.formula)
    if kind in ("values", "ranges", "ranges to numbers"):
        return partial(_looked_up, _table(conversion, kind, is_version_4))
    if kind == "text":
        raise Unsupported("its conversions are nested in an unusual way")
    return lambda values: np.asarray(
        conversion.convert(values.astype(np.float64)) if conversion else values, np.float64
    )


def _formula(written: str) -> Callable[[Values], Values]:
    """asammdf would pass on the raw values if a formula failed, or hand it to an interpreter."""
    text = re.sub(r"\b[Xx]1?\b", "X", written.strip()).replace("^", "**")
    text = re.sub(r"\ba(?=sin|cos|tan)", "arc", re.sub(r"\bln\b", "log", text))
    text = _POWER.sub(r"((\1)**(\2))", text)
    text = re.sub(r"(?<![\w.])(?<![eE][+-])(\d+)(?![\w.])", r"\1.0", text)  # whole powers could take for ever

    def evaluate(values: Values) -> Values:
        result = numexpr.evaluate(text, local_dict={"X": values.astype(np.float64)}, global_dict={})
        return np.broadcast_to(result, values.shape).astype(np.float64)

    try:
        if _ARITHMETIC.fullmatch(text):
            evaluate(np.ones(1))
            return evaluate
    except (SyntaxError, TypeError, ValueError, KeyError, ArithmeticError):
        pass
    raise Unsupported("its formula is not plain arithmetic")


def _table(conversion: Any, kind: str, is_version_4: bool) -> _Table:
    """asammdf's own lookups drop the words of a table that also scales, and misplace the ends of ranges."""
    blocks = conversion.referenced_blocks
    if kind == "ranges to numbers":
        count = (conversion.val_param_nr - 1) // 3
        outcomes = [*(conversion[f"phys_{index}"] for index in range(count)), conversion.default]
    elif kind == "values" and not is_version_4:
        count = conversion.ref_param_nr
        outcomes = [*(conversion[f"text_{index}"] for index in range(count)), None]
    else:
        count = sum(name.startswith("text_") for name in blocks)
        outcomes = [*(blocks[f"text_{index}"] for index in range(count)), blocks.get("default_addr")]
    low, high = ("lower", "upper") if kind != "values" else ("val" if is_version_4 else "param_val",) * 2
    lows, highs = (np.array([conversion[f"{bound}_{index}"] for index in range(count)]) for bound in (low, high))
    order = np.argsort(lows, kind="stable")
    ordered = [_outcome(outcomes[index], is_version_4) for index in (*order, count)]
    return _Table(lows[order], highs[order], ordered, half_open=kind != "values")


def _outcome(stated: Any, is_version_4: bool) -> Any:
    if isinstance(stated, bytes):
        text = stated.partition(b"\0")[0].decode("utf-8" if is_version_4 else "latin-1", "backslashreplace")
        if not is_version_4 and (formula := re.search(r'"(.*\{X\}.*)"', text)):
            return _formula(formula[1].replace("{X}", "X"))
        return text or None
    return stated if stated is None or isinstance(stated, int | float) else _numbers(stated, is_version_4)


def _looked_up(table: _Table, values: Values) -> Values:
    """A value that the table does not give a number stays as stored."""
    entries, result = table.find(values), values.astype(np.float64)
    for entry in np.flatnonzero(np.bincount(entries)).tolist():
        outcome = table.outcomes[entry]
        if outcome is not None and not isinstance(outcome, str):
            rows = entries == entry
            result[rows] = outcome(values[rows]) if callable(outcome) else outcome
    return result


def _words(table: _Table, values: Values, valid: Mask | None) -> pa.Array:
    return words_at(table.find(values), [word if isinstance(word, str) else None for word in table.outcomes], valid)


def _unless_worded(table: _Table, numbers: Callable[[Values], Values], values: Values, valid: Mask | None) -> pa.Array:
    is_number = np.array([not isinstance(outcome, str) for outcome in table.outcomes])[table.find(values)]
    return to_arrow(numbers(values), is_number if valid is None else is_number & valid)

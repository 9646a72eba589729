"""Which rows are new: the window from `START` to `END`, and the cursor that earlier runs left."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Context, Decimal
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors import limits
from extractors.errors import InvalidConfig, LimitExceeded, listed, shown, suggestion
from extractors.model import Model
from extractors.table import arrays, numbers, trail
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch, Column
from extractors.table.datetimes import SECOND, format_instant, parse_instant, parse_times
from extractors.table.fingerprints import fingerprints, number_columns
from extractors.table.text import as_text
from extractors.table.trail import Key, highest
from extractors.table.zones import instant_of, offset_at

Kind = Literal["time", "local time", "number", "text"]

_KEY_TYPE = pa.decimal256(76, 30)
_KEY_NUMBER = r"[+-]?[0-9]{1,40}(?:\.[0-9]{0,22})?(?:[eE][+-]?0?[0-6])?|[+-]?[0-9](?:\.[0-9]{0,17})?[eE]\+?[0-3]?[0-9]"
_EXACT = Context(prec=80)


class Mark(Model):
    """Where the runs so far have got to. This is what a state file holds of a cursor."""

    kind: Kind
    floor: str | None = None
    """Every row below this value is delivered. It is spelled as the source spelled it, to be sent back."""
    delivered: dict[str, dict[str, int]] = {}  # noqa: RUF012 (Pydantic copies it)
    """For each key from the floor up, the fingerprints of its delivered rows, with how many there were of each."""
    numbers: tuple[str, ...] | None = None
    """The columns that held numbers in any of those rows, should they turn to text. Older files do not say."""


class Cursor:
    """A source asks for rows from `since` on, ties included. The core then drops those it has already delivered."""

    def __init__(
        self,
        column: str | None,
        saved: Mark | None,
        window: tuple[str | None, str | None],
        lookback: Decimal,
        zone: str | None,
        remembering: bool,
    ) -> None:
        self.column, self._lookback, self._zone = column, lookback, zone
        self.start, self.end = window
        self._kind: Kind | None = saved.kind if saved else None
        reached = highest(*map(self._from_stored, saved.delivered)) if saved else None
        # A window wholly below the saved cursor is a backfill, which neither uses nor moves it.
        end = self.end
        backfill = reached is not None and end and self._bounds_key(end) and not _below(reached, self._key(end, "END"))
        self.remembering = remembering and column is not None and not backfill
        self.mark = saved if self.remembering else None
        self._saved = self.mark
        self._highest_delivered = reached if self._saved else None
        self._trails = False
        self._ids: set[str] = set()
        """Delivered keys that stand for their rows, so that such a row is not new for having changed."""
        self.start_pass(may_be_cut=False)

    def trail(self) -> None:
        """Has the floor stay some rows behind, for a source in which rows can appear out of order."""
        self._trails = True
        if self._saved and self._kind in ("number", "text") and trail.are_ids(self._earlier_keys().to_pylist()):
            self._ids = {key for key in self._saved.delivered if self._from_stored(key) != self._highest_delivered}

    @property
    def kind(self) -> Kind | None:
        """What the cursor's values are, once a row has shown it."""
        return self._kind

    @property
    def since(self) -> str | None:
        """The lowest cursor value wanted: the saved one or `START`, whichever is higher."""
        floor = self._saved.floor if self._saved else None
        if floor is None or self.start is None:
            return floor or self.start
        higher_start = self._bounds_key(self.start) and _below(self._key(floor), self._key(self.start))
        return self.start if higher_start else floor

    def prepare(self, head: Sequence[Batch]) -> None:
        """Learns from a table's first rows what kind of value the cursor holds."""
        if self.column is None or not any(batch.rows for batch in head):
            return
        columns = [{**batch.columns, **batch.extras} for batch in head]
        found = [as_text(named[self.column]).drop_null()[:50] for named in columns if self.column in named]
        if not found:
            names = list(dict.fromkeys(name for named in columns for name in named))
            raise InvalidConfig(
                f"CURSOR_COLUMN names {shown(self.column)}, but the columns are {listed(names)}."
                f"{suggestion(self.column, names)}"
            )
        if self._kind is None and len(values := pa.concat_arrays(found)):
            times = parse_times(values)
            if arrays.matches(values, numbers.FINITE).all():
                self._kind = "number"
            elif times.by_order:
                raise InvalidConfig(f"The dates in CURSOR_COLUMN, {shown(self.column)}, must start with the year.")
            elif times.valid.any():
                self._kind = "local time" if times.local[times.valid].all() else "time"
            else:
                self._kind = "text"

    def read(self, columns: Mapping[str, Column], rows: int) -> tuple[pa.Array, pa.Array]:
        """The cursor's values as text, and as keys that sort rightly, null where missing or unlike the rest."""
        values = as_text(columns.get(self.column or "", pa.nulls(rows, pa.string())))
        return values, self._keys(values)

    def start_pass(self, may_be_cut: bool) -> None:
        """`may_be_cut` says that rows below those read may stay unread."""
        self._may_be_cut = may_be_cut
        self._high: tuple[Key, str] | None = None
        self._recent: list[tuple[pa.Array, dict[str, pa.Array]]] = []
        delivered = self._saved.delivered if self._saved else {}
        self._expected = Counter({(key, row): n for key, rows in delivered.items() for row, n in rows.items()})
        self._least: Key | None = None
        """Rows below this are no longer held in `_recent`."""
        self._most_rows = trail.ROWS
        self._ids_met: set[str] = set()
        self.misjudged = False
        """A key that was taken for an id has two rows, so this pass may have left out a new one."""

    def select(self, keys: pa.Array | None, times: Ints, rows: Mapping[str, pa.Array]) -> Mask:
        wanted = np.ones(len(times), np.bool_)
        if not len(times):
            return wanted
        for bound, setting, is_start in ((self.start, "START", True), (self.end, "END", False)):
            if bound is not None and keys is not None and self._bounds_key(bound):
                wanted &= self._at_least(keys, self._key(bound, setting)) == is_start
            elif bound is not None:
                wanted &= (times >= instant_of(bound, self._zone, setting)) == is_start
        if keys is None or self._saved is None:
            return wanted
        if self._saved.floor is not None:
            wanted &= self._at_least(keys, self._key(self._saved.floor))
        if self._highest_delivered is not None:
            doubtful = wanted & arrays.to_mask(pc.less_equal(keys, self._scalar(self._highest_delivered)))
            entries = list(_entries(keys, rows, doubtful, self._saved.numbers or ()))
            self._check_ids([key for key, _ in entries if key in self._ids])
            for row, entry in zip(np.flatnonzero(doubtful), entries, strict=True):
                if self._expected[entry] > 0 or entry[0] in self._ids:
                    self._expected[entry] -= 1
                    wanted[row] = False
        return wanted

    def advance(self, values: pa.Array, keys: pa.Array, rows: Mapping[str, pa.Array], taken: Mask) -> None:
        """Notes the rows that went to the output."""
        if not self.remembering or not taken.any():
            return
        taken_keys = arrays.keep(keys, taken)
        top = pc.max(taken_keys)
        if self._high is None or _below(self._high[0], top.as_py()):
            first = int(arrays.to_mask(pc.equal(taken_keys, top)).argmax())
            self._high = top.as_py(), arrays.keep(values, taken)[first].as_py()
        self._recent.append(_part(keys, rows, taken))
        if self._trails:
            self._most_rows = trail.rows_that_fit(rows, len(keys))
        if not self._may_be_cut:
            self._least = self._trail_under(self._recent_keys()) if self._trails else self._floor()
            parts = (_part(held, columns, self._at_least(held, self._least)) for held, columns in self._recent)
            self._recent = [part for part in parts if len(part[0])]
        self._check_size(sum(len(held) for held, _ in self._recent))

    def finish(self, was_cut: bool) -> None:
        """Moves `mark` over the rows of a finished table."""
        if self._high is None or self._kind is None:
            return
        floor = self.mark.floor if self.mark else None
        lowest = None if floor is None else self._key(floor)
        if not (was_cut and self._may_be_cut):
            wanted = self._trailing_floor(lowest, was_cut) if self._trails else self._floor()
            if wanted is not None and (lowest is None or _below(lowest, wanted)):
                floor, lowest = self._high[1] if wanted == self._high[0] else self._spelled(wanted), wanted
        earlier = self.mark.delivered if self.mark else {}
        delivered = {key: Counter(rows) for key, rows in earlier.items() if not _below(self._from_stored(key), lowest)}
        known = self.mark.numbers if self.mark and delivered else ()
        present = (number_columns(rows) for _, rows in self._recent)
        once_numbers = None if known is None else tuple(sorted(set(known).union(*present)))
        for keys, rows in self._recent:
            for key, row in _entries(keys, rows, self._at_least(keys, lowest), once_numbers or ()):
                delivered.setdefault(key, Counter())[row] += 1
        self._check_size(sum(map(len, delivered.values())))
        self.mark = Mark(kind=self._kind, floor=floor, delivered=dict(delivered), numbers=once_numbers)

    def _check_ids(self, ids: Sequence[str]) -> None:
        if len(set(ids) - self._ids_met) < len(ids):
            self._ids, self.misjudged = set(), bool(self._ids_met)
        self._ids_met.update(ids)

    def _earlier_keys(self) -> pa.Array:
        """One for each row that the mark remembers."""
        delivered = self.mark.delivered if self.mark else {}
        keys = arrays.strings([key for key, rows in delivered.items() for _ in range(sum(rows.values()))])
        return keys if self._kind == "text" else keys.cast(_KEY_TYPE)

    def _trailing_floor(self, saved: Key | None, was_cut: bool) -> Key | None:
        assert self._high is not None
        unmet = +self._expected
        renewed = set(map(_stored, self._recent_keys().to_pylist())) if unmet else set()
        changed = renewed & {key for key, _ in unmet}
        self._forget(unmet, changed - {_stored(self._high[0])} if was_cut else changed)  # its ties may be unread
        if was_cut and len(changed) == len(renewed) > 1:
            return self._high[0]  # or rows that change in every run would fill every page
        keys = pa.concat_arrays([self._earlier_keys(), self._recent_keys()])
        start = self._key(self.start, "START") if self.start and self._bounds_key(self.start) else None
        floor = highest(saved, start, self._trail_under(keys))
        if self._kind == "number" and trail.are_ids(ids := arrays.keep(keys, self._at_least(keys, floor)).to_pylist()):
            floor = trail.before_first_gap(ids, floor)
        return self._high[0] if _below(self._high[0], floor) else floor  # rows above it may be unread

    def _forget(self, unmet: Counter[tuple[str, str]], keys: Collection[str]) -> None:
        """What these keys' rows were before they changed, which would otherwise count as further rows."""
        if self.mark and keys:
            earlier = self.mark.delivered
            left = {key: {row: n - unmet[key, row] for row, n in earlier[key].items()} for key in keys}
            kept = {key: dict(+Counter(rows)) for key, rows in left.items()}
            self.mark = self.mark.model_copy(update={"delivered": earlier | kept})

    def _recent_keys(self) -> pa.Array:
        return pa.concat_arrays([keys for keys, _ in self._recent])

    def _trail_under(self, keys: pa.Array) -> Key | None:
        latest_time = self._high[0] if self._high and self._kind in ("time", "local time") else None
        return highest(self._least, trail.floor_of(keys, self._most_rows, latest_time))

    def _floor(self) -> Key:
        assert self._high is not None
        high = self._high[0]
        if isinstance(high, str):
            if self._lookback:
                raise InvalidConfig("LOOKBACK needs a CURSOR_COLUMN that holds times or numbers.")
            return high
        return _EXACT.subtract(high, self._lookback * (1 if self._kind == "number" else SECOND))

    def _spelled(self, key: Key) -> str:
        return (
            _stored(key) if self._kind in ("number", "text") else format_instant(int(key), self._kind == "local time")
        )

    def _from_stored(self, text: str) -> Key:
        return text if self._kind == "text" else Decimal(text)

    def _bounds_key(self, bound: str) -> bool:
        """Whether `START` or `END` is a value of the cursor. Otherwise it bounds the timestamp."""
        return self._kind in ("time", "local time") or numbers.is_finite(bound) or parse_instant(bound) is None

    def _keys(self, values: pa.Array) -> pa.Array:
        if self._kind == "number":
            return arrays.nullify(values, ~arrays.matches(values, _KEY_NUMBER)).cast(_KEY_TYPE)
        if self._kind in ("time", "local time"):
            times = parse_times(values)
            like_the_rest = times.local == (self._kind == "local time")
            return arrays.from_numpy(times.nanoseconds, times.valid & like_the_rest).cast(_KEY_TYPE)
        return values

    def _key(self, text: str, setting: str = "The state's cursor") -> Key:
        key: Key | None = self._keys(arrays.strings([text]))[0].as_py()
        if key is None and self._kind in ("time", "local time"):
            instant = instant_of(text, self._zone, setting)
            return Decimal(instant + (offset_at(instant, self._zone or "UTC") if self._kind == "local time" else 0))
        if key is None:
            raise InvalidConfig(f"{setting} is not a {self._kind}, as the values of CURSOR_COLUMN are.")
        return key

    def _scalar(self, key: Key) -> pa.Scalar:
        return arrays.text_scalar(key) if isinstance(key, str) else arrays.strings([_stored(key)]).cast(_KEY_TYPE)[0]

    def _at_least(self, keys: pa.Array, key: Key | None) -> Mask:
        if key is None:
            return np.ones(len(keys), np.bool_)
        return arrays.to_mask(pc.greater_equal(keys, self._scalar(key)))

    def _check_size(self, rows: int) -> None:
        if rows > limits.CURSOR_TIES:
            raise LimitExceeded(
                f"The state would have to remember more than {limits.CURSOR_TIES:,} rows to tell them from new ones. "
                "Choose a finer CURSOR_COLUMN, a shorter LOOKBACK, or no MAX_RECORDS."
            )


def _below(key: Key, other: Key | None) -> bool:
    return other is not None and key < other  # type: ignore[operator]  # the keys of one cursor are of one type


def _stored(key: Key) -> str:
    return key if isinstance(key, str) else f"{key.normalize(_EXACT):f}"


def _part(keys: pa.Array, rows: Mapping[str, pa.Array], mask: Mask) -> tuple[pa.Array, dict[str, pa.Array]]:
    if mask.all():
        return keys, dict(rows)
    return arrays.keep(keys, mask), {name: arrays.keep(column, mask) for name, column in rows.items()}


def _entries(
    keys: pa.Array, rows: Mapping[str, pa.Array], mask: Mask, once_numbers: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each row's key and fingerprint."""
    if mask.any():
        keys, columns = _part(keys, rows, mask)
        yield from zip(map(_stored, keys.to_pylist()), fingerprints(columns, len(keys), once_numbers), strict=True)

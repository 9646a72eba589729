import errno
import io
import random
import tempfile
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from extractors.errors import AmbiguousInput, OutputFailed
from extractors.table import sorting
from extractors.table.batch import Table
from extractors.table.equal_times import EqualTimes
from tests.support.files import SECOND, T0
from tests.support.memory_source import run_chunks, run_reader

ROWS = [
    {"time": T0 + offset, "stand": stand, "v": value}
    for offset, stand, value in [(0, "A", 1.5), (SECOND, "A", 2.5), (0, "B", 3.5)]
]


@pytest.fixture(params=["one chunk", "a chunk a row"])
def chunks(request, chunk_bytes, monkeypatch):
    if request.param == "one chunk":
        return lambda rows: [rows]
    chunk_bytes(1)
    monkeypatch.setattr(sorting, "_RUN_ENTRIES", 4)
    monkeypatch.setattr(sorting, "_SAMPLES_PER_RUN", 2)
    return lambda rows: [[row] for row in rows]


def test_a_local_run_keeps_them(chunks, tmp_path):
    assert run_chunks(chunks(ROWS), tmp_path).columns["timestamp"] == [T0, T0 + SECOND, T0]


def test_a_hosted_run_fails_and_names_what_would_separate_them(chunks, tmp_path):
    with pytest.raises(AmbiguousInput, match=r"2024-05-14T08:00:00Z.*differ in 'stand'\."):
        run_chunks(chunks(ROWS), tmp_path, hosted=True)
    assert not list(tmp_path.iterdir())


def test_tags_separate_them_and_exact_repeats_are_harmless(chunks, tmp_path):
    result = run_chunks(chunks(ROWS * 2), tmp_path, hosted=True, tag_columns="stand")
    assert result.columns["timestamp"] == [T0, T0 + SECOND, T0] * 2
    assert result.manifest[0]["tagColumns"] == {"stand": "stand"}


def test_events_are_spread_onto_free_nanoseconds(chunks, tmp_path):
    offsets = [0, 1, 0, 5 * SECOND, 0, 5 * SECOND] + [n * SECOND for n in range(10, 30)]
    rows = [{"time": T0 + offset, "n": n} for n, offset in enumerate(offsets)]
    columns = run_chunks(chunks(rows), tmp_path, table={"kind": "events"}, hosted=True).columns
    assert [time - T0 for time in columns["timestamp"]] == [0, 3, 1, 5 * SECOND, 2, 5 * SECOND + 1, *offsets[6:]]
    assert columns["timestamp_original"] == [row["time"] for row in rows]


@pytest.mark.parametrize(("last", "placed"), [(9, 9), (-1, -1), (0, 3)])
def test_events_in_order_are_spread_alike_whatever_follows(last, placed, chunks, tmp_path):
    rows = [{"time": T0 + 10 + offset, "n": n} for n, offset in enumerate([0, 0, 0, 7, 7, last])]
    columns = run_chunks(chunks(rows), tmp_path, table={"kind": "events"}, hosted=True).columns
    assert [time - T0 - 10 for time in columns["timestamp"]] == [0, 1, 2, 7, 8, placed]


@pytest.mark.parametrize("start", [T0, (T0 | (2**30 - 1)) - 5])
def test_spreading_gives_each_row_the_next_free_time_of_its_series(start, chunks, tmp_path):
    draw = random.Random(1).choice
    rows = [{"time": start + draw([0, 0, 0, 3, 8, 50, 70]), "stand": draw("AB"), "n": n} for n in range(120)]
    expected, free = {}, {}
    for row in sorted(rows, key=lambda row: row["time"]):
        expected[row["n"]] = max(row["time"], free.get(row["stand"], 0))
        free[row["stand"]] = expected[row["n"]] + 1
    columns = run_chunks(chunks(rows), tmp_path, on_equal_time="spread", tag_columns="stand").columns
    assert columns["timestamp"] == [expected[n] for n in range(120)]


def test_rows_of_one_instant_are_spread_in_flat_memory(monkeypatch):
    monkeypatch.setattr(sorting, "_RUN_ENTRIES", 1 << 14)
    batch, count = pa.record_batch({"timestamp": np.tile([T0 + 10**6, T0], 5000)}), 50
    watcher = EqualTimes("spread", [], None)
    tracemalloc.start()
    try:
        for _ in range(count):
            watcher.apply(batch)
        assert watcher.needs_another_pass()
        watcher.start_pass()
        lasts = [watcher.apply(batch)[0][-1].as_py() for _ in range(count)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        watcher.close()
    assert lasts == [T0 + 5000 * n - 1 for n in range(1, count + 1)]
    assert peak < 5e6  # their entries take 16 MB


def test_parts_of_a_stream_do_not_collide_with_each_other(tmp_path):
    def read(*_):
        for _ in range(3):
            yield Table("rows", [[{"time": T0, "n": 1}, {"time": T0, "n": 2}]], kind="events", stream=True)

    assert run_reader(read, tmp_path, hosted=True).columns["timestamp"] == [T0 + n for n in range(6)]


def test_a_later_part_is_spread_around_the_times_that_are_taken(chunks, tmp_path):
    draw = random.Random(2).choice
    parts = [[{"time": T0 + draw(range(0, 30, 3)), "stand": draw("AB")} for _ in range(20)] for _ in range(4)]
    expected, taken = [], set()
    for part in parts:
        placed = [row["time"] for row in part]
        for n in sorted(range(20), key=placed.__getitem__):
            while (placed[n], part[n]["stand"]) in taken:
                placed[n] += 1
            taken.add((placed[n], part[n]["stand"]))
        expected += placed

    def read(*_):
        return (Table("rows", chunks(part), kind="events", stream=True, tags=["stand"]) for part in parts)

    assert run_reader(read, tmp_path, hosted=True).columns["timestamp"] == expected


@pytest.mark.parametrize("files_that_fit", [0, 1])
def test_full_scratch_space_is_a_clear_error(files_that_fit, tmp_path, monkeypatch):
    class Full(io.FileIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    kinds = iter([io.FileIO] * files_that_fit + [Full])
    monkeypatch.setattr(sorting, "_RUN_ENTRIES", 1)
    monkeypatch.setattr(
        "extractors.table.sorting.scratch_file",
        lambda: io.BufferedRandom(next(kinds)(tempfile.mkstemp(dir=tmp_path)[0], "r+")),
    )
    with pytest.raises(OutputFailed, match="scratch space: No space left"):
        run_chunks([ROWS], tmp_path / "out", on_equal_time="spread")

import numpy as np
import pytest

from extractors.preview.plot import draw
from extractors.preview.tables import previewed
from extractors.runtime.environment import Environment
from extractors.runtime.job import Job
from extractors.runtime.source import Checkpoint, Source
from extractors.sources import file
from extractors.table.batch import Table
from tests.support.files import ROOT, T0, cli
from tests.support.memory_source import MemorySettings


def lines_of(*arguments):
    done = cli("preview", *arguments)
    assert done.returncode == 0, done.stderr
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_it_shows_the_layout_the_time_and_each_column(tmp_path):
    lines = lines_of("file", "--source", ROOT / "docs/examples/hotfire.csv", "--plot", tmp_path / "a.png")
    assert lines[:6] == [
        "hotfire: 200 rows, 6 channels",
        "Layout separated by ',', a header and a units row, data from line 7",
        "Time from 'Date', 'Time' as date and time",
        "Range 2024-05-14T09:30:00Z to 2024-05-14T09:30:09.95Z (9.95 s)",
        "Rate 20 Hz; no gaps",
        "Equal times none",
    ]
    assert any(line.startswith("Fuel flow float64 kg/s 2 0 4.6") and line.endswith("▁▁▁") for line in lines)
    assert (tmp_path / "a.png").read_bytes()[:4] == b"\x89PNG"


def test_it_finds_gaps_and_suggests_tags_and_prints_data_as_text(tmp_path):
    seconds = [0, 1, 2, 3, 63, 64]
    rows = "".join(f"{1715673600 + s},{stand},{s}.5,\x1b[2J[red]\n" for s in seconds for stand in "AB")
    (tmp_path / "a.csv").write_text("time,stand,*,note\n" + rows)
    lines = lines_of("file", "--source", tmp_path / "a.csv")
    assert "Rate 1 Hz; gaps: 1, the longest 1 min from 2024-05-14T08:00:03Z" in lines
    assert "Equal times 6 rows repeat an earlier row's timestamp; suggested: TAG_COLUMNS=stand" in lines
    assert r"note text 0 \x1b[2J[red] \x1b[2J[red]" in lines


def test_it_names_the_value_that_makes_numbers_text(tmp_path):
    rows = "".join(f"{T0 + n},{psi},007,shut\n" for n, psi in enumerate(["1.5", "", "2", "over", "3"]))
    (tmp_path / "a.csv").write_text("time,psi,code,valve\n" + rows)
    assert "Text 'psi' holds numbers, but also 'over'" in lines_of("file", "--source", tmp_path / "a.csv")


def test_a_failing_run_fails_its_preview_alike(tmp_path):
    (tmp_path / "a.csv").write_text("time,n\n")
    assert cli("preview", "file", "--source", tmp_path / "a.csv").returncode == 65


def test_it_acknowledges_nothing_and_saves_no_state(tmp_path):
    def read(*_):
        yield Table("rows", [[{"time": T0, "n": 1}]])
        yield Checkpoint(commit=lambda: pytest.fail("acknowledged"))

    settings = {"state_url": str(tmp_path / "state.json"), "cursor_column": "n"}
    job = Job(Source("memory", "Memory", "For tests.", MemorySettings, read), None, settings, Environment(), dry=True)
    with previewed(job) as [table]:
        assert table.rows().collect().rows() == [(T0, 1)]
    assert not list(tmp_path.iterdir())


def test_the_plot_keeps_spikes_when_it_thins(tmp_path):
    values = {77_777: 99, 12_345: -5}
    (tmp_path / "a.csv").write_text(
        "time,$v^\n" + "".join(f"{T0 + n * 10**6},{values.get(n, 0)}\n" for n in range(100_000))
    )
    with previewed(Job(file.SOURCE, None, {"source": tmp_path / "a.csv"}, Environment(), dry=True)) as tables:
        [line] = draw(tables, tmp_path / "a.png").axes[0].lines
    drawn = line.get_ydata()
    assert (np.min(drawn), np.max(drawn), len(drawn) <= 2400) == (-5, 99, True)

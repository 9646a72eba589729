import re
import runpy
import shlex
import sqlite3
from contextlib import closing

import pytest

from extractors.testing import Result
from tests.support.files import ROOT, cli
from tests.support.images import BUILD_OPTIONS, podman, podman_environment
from tests.support.manual import code_blocks, run_block

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A working directory that has the examples."""
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def commands(block):
    return [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]


def test_generated_pages_match_the_declarations():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run `make generate`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_commands_run_and_print_what_it_shows(clone):
    printed = ""
    for _, *arguments in commands(code_blocks("README.md", "sh")[1]) + commands(
        code_blocks("docs/preview.md", "sh")[0]
    ):
        done = cli(*arguments)
        assert done.returncode == 0, done.stderr
        printed += "".join(line.rstrip() + "\n" for line in done.stdout.splitlines())
    assert code_blocks("README.md", "text")[0] in printed
    assert list(Result(clone / "out").columns) == ["timestamp", "Thrust", "Pc"]
    run_block("README.md", 0)
    assert Result(clone / "out").table.shape == (200, 7)


def test_the_readme_sync_reads_each_row_once(clone):
    [(_, *sync)] = commands(code_blocks("README.md", "sh")[3].replace("$DATABASE_URL", "sqlite:///plant.db"))
    for number in (1, 2):
        with closing(sqlite3.connect("plant.db")) as connection, connection:
            connection.execute("create table if not exists readings (id integer, time text)")
            connection.execute("insert into readings values (?, '2024-05-14T08:00:00Z')", [number])
        assert cli(*sync).returncode == 0
    assert Result(clone / "out").columns["id"] == [1, 2]


def test_the_job_file_of_the_settings_page_is_the_example():
    assert code_blocks("docs/settings.md", "yaml") == [(ROOT / "docs/examples/hotfire.yaml").read_text()]


@pytest.mark.images
def test_the_readme_container_commands_run(clone):
    block = code_blocks("README.md", "sh")[2].replace("$PWD", str(clone))
    (_, *build), (_, *run) = commands(block)
    (clone / "out").mkdir()
    assert cli(*build, *BUILD_OPTIONS, env=podman_environment()).returncode == 0
    podman(run[0], "--pull=never", "--network=none", *run[1:])
    assert Result(clone / "out").table.shape == (200, 7)

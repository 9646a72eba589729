# ruff: noqa: F811
import ast
import functools
import json
import re
import runpy
import uuid
from collections.abc import Iterator

import nominal.experimental.extractor
import pytest
from pydantic import SecretStr

from extractors import authoring
from extractors.testing import Result, run
from tests.support import manual
from tests.support.apis import rows
from tests.support.brokers import started
from tests.support.databases import postgres  # noqa: F401
from tests.support.files import ROOT, SECOND, T0
from tests.support.http import server  # noqa: F401
from tests.support.images import image
from tests.support.manual import command, example
from tests.support.platform import tenant  # noqa: F401
from tests.support.platform.tenant import DATASET, TOKEN
from tests.support.stores import s3_server  # noqa: F401
from tests.support.streams import numbered

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HOTFIRE_START = T0 + 27_000 * SECOND


@functools.cache
def all_tests():
    return [path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py")]


@functools.cache
def claims():
    """Each call of `example` or `command` in a test, as its function, page and snippet."""
    calls = (node for text in all_tests() if "support.manual" in text for node in ast.walk(ast.parse(text)))
    return [
        (getattr(manual, call.func.id), *(argument.value for argument in call.args))
        for call in calls
        if isinstance(call, ast.Call)
        and getattr(call.func, "id", None) in ("example", "command")
        and [type(argument) for argument in call.args] == [ast.Constant] * 2
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_is_run_by_a_test(page):
    name = page.relative_to(ROOT).as_posix()
    claimed = [find(name, snippet) for find, claimed_page, snippet in claims() if claimed_page == name]
    blocks = [block for block in manual.examples(name) if block not in claimed]
    unclaimed = [part.text for block in blocks for part in block.commands or [block] if part not in claimed]
    assert not unclaimed, "See tests/support/manual.py. No test runs:\n" + "".join(unclaimed)


def test_every_example_file_is_used_by_a_test_or_an_example():
    users = "".join([*all_tests(), *(b.text for page in PAGES for b in manual.examples(page))])
    users += "".join(path.read_text() for path in (ROOT / "docs/examples").glob("*.yaml") if path.name in users)
    assert [path.name for path in (ROOT / "docs/examples").iterdir() if path.name not in users] == []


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


def test_the_readme_commands_run_and_print_what_it_shows(tmp_path):
    printed = example("README.md", "extractors list").shell(tmp_path).stdout
    assert example("README.md", "200 rows, 6 channels").text in re.sub(r"(?m) +$", "", printed)
    assert list(Result(tmp_path / "out").columns) == ["timestamp", "Thrust", "Pc"]


def test_the_readme_program_runs(tmp_path, monkeypatch):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    table = example("README.md", "import extractors").module().table
    assert (table.shape, table[0][0].as_py()) == ((200, 7), HOTFIRE_START)
    assert Result(tmp_path / "out").table.equals(table)


def test_the_readme_sync_reads_each_row_once(postgres, tmp_path):
    table = f"t{uuid.uuid4().hex}"
    sync = example("README.md", "run database").swap({"readings": table})
    postgres.execute(f"create table {table} (id serial primary key, taken timestamptz)")
    for _ in range(2):
        postgres.execute(f"insert into {table} (taken) values ('2024-05-14T08:00:00Z')")
        sync.shell(tmp_path, DATABASE_URL=postgres.url)
    assert Result(tmp_path / "out").columns == {"timestamp": [T0, T0], "id": [1, 2]}


@pytest.mark.images
def test_the_readme_container_drains_a_queue(tmp_path):
    broker = started("rabbitmq")
    feed = broker.feed()
    feed.send(numbered(3))
    example("README.md", "build rabbitmq").swap({"readings": feed.name}).shell(tmp_path, AMQP_URL=broker.url)
    assert (Result(tmp_path / "out").columns["n"], broker.waiting(feed.name)) == ([0, 1, 2], 0)


@pytest.mark.images
def test_the_container_of_the_images_page_converts_a_file(tmp_path):
    example("docs/images.md", "build file").shell(tmp_path)
    table = Result(tmp_path / "out").table
    assert (table.shape, table[0][0].as_py()) == ((200, 7), HOTFIRE_START)


def test_the_preview_page_draws_its_plot(tmp_path):
    example("docs/preview.md", "--plot").shell(tmp_path)
    assert (tmp_path / "hotfire.png").read_bytes()[:4] == b"\x89PNG"


def test_the_job_file_of_the_settings_page_is_the_example():
    assert example("docs/settings.md", "type: file").text == (ROOT / "docs/examples/hotfire.yaml").read_text()


@pytest.mark.images
def test_the_platform_page_uploads_from_the_command_and_from_a_container(server, tenant, tmp_path):
    (tmp_path / "job.yaml").write_text(f"type: http\nurl: {server.route('/rows', rows(2))}\n")
    command("docs/platform.md", "run job.yaml").shell(tmp_path, DATASET_RID=DATASET, HOME=tenant.home())
    in_container = command("docs/platform.md", "docker run").swap({"extractors/http": image("http")})
    in_container.shell(tmp_path, DATASET_RID=DATASET, NOMINAL_URL=tenant.url, UPLOAD_TOKEN=TOKEN)
    assert [file.table["id"].to_pylist() for file in tenant.files] == [[0, 1], [0, 1]]


@pytest.mark.images
def test_the_delivery_page_keeps_state_and_copies_in_an_object_store(server, s3_server, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "job.yaml").write_text(f"url: {server.route('/rows', rows(2))}\ncursor_column: id\n")
    jobs, lake = s3_server.new_bucket(), s3_server.new_bucket()
    block = example("docs/delivery.md", "STORE_CREDENTIALS")
    here = {re.search(r"\{.*\}", block.text)[0]: json.dumps(s3_server.credentials), "extractors/http": image("http")}
    block.swap(here | {"s3://jobs": f"s3://{jobs}", "s3://lake": f"s3://{lake}"}).shell(tmp_path)
    result = Result(tmp_path / "out")
    assert (result.columns["id"], s3_server.keys(jobs)) == ([0, 1], ["pumps.json"])
    assert s3_server.keys(lake) == [f"pumps/{result.files[0].name}"]


def test_the_source_of_the_architecture_page_runs(tmp_path):
    names = {**vars(nominal.experimental.extractor), **vars(authoring), "SecretStr": SecretStr, "Iterator": Iterator}
    names = {name: value for name, value in names.items() if not name.startswith("_")}
    pump = example("docs/architecture.md", "class PumpSettings").module(
        **names, fetch_pages=lambda settings: [[{"time": T0, "pump": settings.url}]]
    )
    result = run(pump.convert, tmp_path, url="p1")
    assert (result.columns, result.manifest[0]["tagColumns"]) == ({"timestamp": [T0], "pump": ["p1"]}, {"pump": "pump"})

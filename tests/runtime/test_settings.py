import json
import logging
import traceback
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import SecretStr

from extractors.errors import AccessDenied, InvalidConfig, LimitExceeded, RequestRejected
from extractors.model import Model
from extractors.runtime.environment import Environment
from extractors.runtime.job import guarded
from extractors.runtime.settings import Settings
from extractors.runtime.spellings import unwrap
from extractors.sources.file import convert
from extractors.testing import run
from tests.support.files import T0


class Retry(Model):
    attempts: int = 1


class Pump(Settings):
    spellings = {"pump.url": "url", "address": "url", "url": "url"}  # noqa: RUF012

    url: str = "default"
    token: SecretStr | None = None
    body: Any = None
    retry: Retry = Retry()


def load(tmp_path, text, variables=None, **given):
    (tmp_path / "job.yaml").write_text(text)
    return Pump.load("pump", tmp_path / "job.yaml", given, Environment.of(variables or {}))


def test_a_parameter_beats_the_job_which_beats_the_default(tmp_path):
    found = [
        load(tmp_path, job, url=url).url
        for job, url in [("address: job", "given"), ("address: job", ""), ("url:", None)]
    ]
    assert found == ["given", "job", "default"]


def test_the_first_listed_spelling_wins(tmp_path):
    assert load(tmp_path, "{url: c, address: b, pump: {url: a}}").url == "a"
    assert load(tmp_path, "{url: c, address: b, pump: {url: ''}}").url == "b"


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"type": "cloud_storage", "bucket": "b"}, ("cloud-storage", {"bucket": "b"})),
        ({"source": {"type": "mongo", "collection": "c"}}, ("mongodb", {"collection": "c"})),
        ({"type": "file", "path": "logs/*.csv"}, ("file-set", {"path": "logs/*.csv"})),
        ({"source": "run.csv"}, (None, {"source": "run.csv"})),
        (
            [{"implementation": "a.b:StreamExtractor", "arguments": {"connector": "kafka", "max_records": 5}}],
            ("kafka", {"batch_size": 5}),
        ),
    ],
)
def test_envelopes_are_unwrapped(job, expected):
    assert unwrap(job) == expected


def test_yaml_scalars_stay_as_written(tmp_path):
    body = load(tmp_path, "body: [NO, 0017, 1.10, 12:30, 2024-05-14, 3, 0.5, true, null]").body
    assert body == ["NO", "0017", "1.10", "12:30", "2024-05-14", 3, 0.5, True, None]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("adress: x", "Unknown setting 'adress'. Did you mean 'address'?"),
        ("retry: {atempts: 2}", "Did you mean 'attempts'?"),
        ("max_records: many", "MAX_RECORDS: "),
        ("url: a\nurl: b", "line 2: the key 'url' is given twice"),
        ("type: http", "for the source 'http'"),
        ("url: ${NOWHERE}", "${NOWHERE} is not set"),
        ('body: {a: "\\ud800"}', "BODY holds something that is not valid UTF-8"),
        ("- 1\n- 2", "a mapping"),
        ("token: [hunter2hunter2", "not valid YAML"),
    ],
)
def test_a_wrong_job_is_explained_without_quoting_it(job, message, tmp_path):
    with pytest.raises(InvalidConfig) as failure:
        load(tmp_path, job)
    assert message in str(failure.value)
    assert "hunter2" not in str(failure.value)


def test_a_job_that_aliases_make_huge_is_refused(tmp_path):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(LimitExceeded):
        load(tmp_path, "\n".join(["a0: &a0 [1]", *levels]))


def test_variables_come_from_vars_then_the_environment(tmp_path):
    settings = load(tmp_path, "url: ${A}/${B}/${C:-c}/$${D}", {"A": "env", "B": "${A}"}, vars='{"A": "007"}')
    assert settings.url == "007/${A}/c/${D}"


@pytest.mark.parametrize("mark", ["_NOMINAL_OUTPUT_FORMAT", "EXTRACTORS_HOSTED"])
@pytest.mark.parametrize("job", ["url: ${KEY}", "vars: {A: '${KEY}'}"])
def test_a_hosted_job_cannot_see_the_environment(mark, job, tmp_path):
    with pytest.raises(InvalidConfig, match="hosted"):
        load(tmp_path, job, {"KEY": "platform", mark: "1"})


def test_a_hosted_job_reaches_only_its_inputs(tmp_path):
    (tmp_path / "other.csv").write_text(f"time,n\n{T0},1\n")
    assert run(convert, tmp_path / "local", path=tmp_path / "other.csv").columns["n"] == [1]
    with pytest.raises(AccessDenied):
        run(convert, tmp_path / "hosted", hosted=True, path=tmp_path / "other.csv")


@pytest.mark.parametrize("kind", [RequestRejected, KeyError])
def test_secrets_are_masked_by_value_wherever_they_turn_up(kind, tmp_path, caplog):
    secrets = ["to/ken 12345", "p%40ssword99", "from-the-vars"]
    load(tmp_path, "url: db://me:p%40ssword99@host/${V}", token=secrets[0], vars=json.dumps({"V": secrets[2]}))

    def leak():
        try:
            raise OSError(f"sent to%2Fken%2012345 and p@ssword99 and {secrets}")
        except OSError as error:
            logging.getLogger("some.library").exception("failed with %s", secrets[0])
            raise kind(f"refused {secrets[2]} \x1b[2J") from error

    with pytest.raises((RequestRejected, RuntimeError)) as failure:
        guarded(leak)
    shown = "".join(traceback.format_exception(failure.value)) + caplog.text
    assert "refused ***" in shown
    assert "sent *** and ***" in shown
    assert not any(secret in shown for secret in [*secrets, "\x1b"])


def _workbook(path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Run 2")
    for row in (["time", "psi"], ["2024-05-14T08:00:00Z", 7]):
        sheet.append(row)
    book.save(path)


@pytest.mark.parametrize(
    ("file_format", "write"),
    [
        ("csv", lambda path: path.write_text(f"time,psi\n{T0},7\n")),
        ("json", lambda path: path.write_text(f'[{{"time": {T0}, "psi": 7}}]')),
        ("jsonl", lambda path: path.write_text(f'{{"time": {T0}, "psi": 7}}\n')),
        ("xml", lambda path: path.write_text(f'<log><row time="{T0}" psi="7"/></log>')),
        ("parquet", lambda path: pq.write_table(pa.table({"time": [T0], "psi": [7]}), path)),
        ("excel", _workbook),
    ],
)
def test_a_file_job_names_the_format_whatever_the_suffix(file_format, write, tmp_path):
    write(tmp_path / "run.yaml")
    job = {"type": "file", "path": str(tmp_path / "run.yaml"), "file_format": file_format}
    (tmp_path / "job.json").write_text(json.dumps(job | ({"sheet_name": "Run 2"} if file_format == "excel" else {})))
    assert run(convert, tmp_path / "out", config=tmp_path / "job.json").columns == {"timestamp": [T0], "psi": [7]}

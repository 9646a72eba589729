"""The promises that every source keeps. A source joins by subclassing a suite and giving it a `subject` fixture."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from nominal.experimental.extractor import Extractor

from extractors.errors import AccessDenied, ExtractionError, InvalidConfig, NoData, SourceUnavailable
from extractors.runtime.checking import check_job
from extractors.runtime.environment import Environment
from extractors.runtime.job import Job
from extractors.testing.running import Result, as_variables, run

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Subject:
    """A source with fresh data behind it. `empty` and the rest are laid over `settings`."""

    convert: Extractor[Any]
    settings: Settings
    expected: Mapping[str, Sequence[Any]]
    """The exact values of some or all columns, for at least three rows."""
    empty: Settings | Callable[[], Settings]
    """Finds no rows. A function is called just before the run."""
    broken: Settings
    """Fails with any `ExtractionError` once the run has begun."""
    empty_is_normal: bool = True
    hosted: Settings = field(default_factory=dict)
    """What a hosted run needs besides, such as `acknowledge: False`."""
    unreachable: Settings = field(default_factory=dict)
    """Points at a closed loopback port, with few retries."""
    denied: Settings = field(default_factory=dict)
    """Has wrong credentials."""
    secrets: Sequence[str] = ()
    """Every secret in any of the above."""


@dataclass(frozen=True)
class Probe:
    """Runs a subject as a container would, and checks all that each run lets out."""

    subject: Subject
    folder: Path
    output: pytest.CaptureFixture[str]
    log: pytest.LogCaptureFixture

    def succeed(self, changes: Settings, hosted: bool = False) -> Result:
        result = run(self.subject.convert, self.folder / "out", hosted=hosted, **{**self.subject.settings, **changes})
        self._assert_no_secret()
        return result

    def fail(self, changes: Settings, kind: type[ExtractionError]) -> str:
        out, report = self.folder / "out", self.folder / "termination-log"
        out.mkdir(exist_ok=True)
        variables = as_variables(self.subject.convert, {**self.subject.settings, **changes}, self.folder)
        with pytest.raises(SystemExit) as stop:
            self.subject.convert.run(env=variables | {"OUTPUT_DIR": str(out)}, termination_log_path=report)
        assert report.exists(), self.output.readouterr().err
        error = json.loads(report.read_text())
        if kind is not ExtractionError:
            assert (error["code"], stop.value.code, error["retryable"]) == (
                kind.code,
                kind.exit_code,
                kind.retryable,
            ), error
        assert not list(out.iterdir()), "a failed run left something behind"
        self._assert_no_secret(error["message"])
        return str(error["message"])

    def assert_rows(self, result: Result, count: int | None = None) -> None:
        columns = result.columns
        assert {name: columns.get(name) for name in self.subject.expected} == {
            name: list(values[:count]) for name, values in self.subject.expected.items()
        }
        for table in result.tables.values():
            assert (table.column_names[0], str(table.schema[0].type), table[0].null_count) == ("timestamp", "int64", 0)

    def _assert_no_secret(self, message: str = "") -> None:
        written = b"".join(path.read_bytes() for path in (self.folder / "out").rglob("*") if path.is_file())
        shown = "".join([message, self.log.text, *self.output.readouterr()]).encode() + written
        assert not [secret for secret in self.subject.secrets if secret.encode() in shown]


class Conformance:
    @pytest.fixture
    def probe(
        self,
        subject: Subject,
        tmp_path_factory: pytest.TempPathFactory,
        capfd: pytest.CaptureFixture[str],
        caplog: pytest.LogCaptureFixture,
    ) -> Probe:
        caplog.set_level(logging.INFO)
        return Probe(subject, tmp_path_factory.mktemp("conformance"), capfd, caplog)

    def test_gives_exact_rows(self, probe: Probe) -> None:
        probe.assert_rows(probe.succeed({}))

    def test_runs_in_the_registered_platform_environment(self, probe: Probe) -> None:
        result = probe.succeed(probe.subject.hosted, hosted=True)
        probe.assert_rows(result)
        assert {path.name for path in result.directory.iterdir()} - {"manifest.json"} == {
            path.name for path in result.files
        }

    def test_stops_at_max_records_and_says_so(self, probe: Probe) -> None:
        probe.assert_rows(probe.succeed({"max_records": 2}), count=2)
        assert "MAX_RECORDS" in probe.log.text

    def test_an_empty_source_gives_an_empty_table_or_no_data(self, probe: Probe) -> None:
        empty = probe.subject.empty
        changes = empty() if callable(empty) else empty
        if probe.subject.empty_is_normal:
            table = probe.succeed(changes).table
            assert (table.num_rows, table.column_names[0]) == (0, "timestamp")
        else:
            probe.fail(changes, NoData)

    def test_a_failure_leaves_nothing(self, probe: Probe) -> None:
        probe.fail(probe.subject.broken, ExtractionError)

    def test_an_unknown_setting_is_refused_with_the_nearest(self, probe: Probe) -> None:
        assert "'timezone'" in probe.fail({"timezoen": "UTC"}, InvalidConfig)

    def test_check_consumes_nothing(self, probe: Probe) -> None:
        subject = probe.subject
        source = subject.convert.source  # type: ignore[attr-defined]
        assert check_job(Job(source, None, subject.settings, Environment(os.environ), dry=True))
        probe.assert_rows(probe.succeed({}))


class NetworkConformance(Conformance):
    def test_an_unreachable_source_is_retryable(self, probe: Probe) -> None:
        probe.fail(probe.subject.unreachable, SourceUnavailable)


class AuthConformance(NetworkConformance):
    def test_wrong_credentials_are_denied_and_never_shown(self, probe: Probe) -> None:
        assert probe.subject.secrets
        probe.fail(probe.subject.denied, AccessDenied)

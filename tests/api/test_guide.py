"""The three extractors of the guide, as printed there."""

import hashlib
import hmac
import json
import sqlite3
import struct
from contextlib import closing

import pytest

from extractors.errors import AccessDenied
from extractors.testing import AuthConformance, Conformance, Subject, run
from tests.support.files import T0
from tests.support.http import Reply, server  # noqa: F401
from tests.support.manual import example
from tests.support.servers import free_port

logger = example("docs/custom-extractors.md", "class LoggerSettings").module()
meters = example("docs/custom-extractors.md", "class MeterSettings").module()
outbox = example("docs/custom-extractors.md", "class OutboxSettings").module()
TIMES = [T0, T0 + 1, T0 + 2]


def fill_outbox(path, bodies):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("create table if not exists outbox (id integer primary key, body text)")
        connection.executemany("insert into outbox (body) values (?)", [[body] for body in bodies])
    return {"database": str(path), "idle_seconds": 0.3}


def left_in_outbox(path):
    with closing(sqlite3.connect(path)) as connection:
        return [body for (body,) in connection.execute("select body from outbox")]


class TestLogger(Conformance):
    @pytest.fixture
    def subject(self, tmp_path):
        data = b"".join(struct.pack("<qfB", time, 1.5, n) for n, time in enumerate(TIMES))
        for name, content in {"good": data, "empty": b"", "cut": data[:-1]}.items():
            (tmp_path / name).write_bytes(content)
        good, empty, cut = ({"source": tmp_path / name} for name in ("good", "empty", "cut"))
        return Subject(
            logger.convert, good, {"timestamp": TIMES, "thrust": [1.5] * 3, "valve": [0, 1, 2]}, empty, cut, False
        )


class TestMeters(AuthConformance):
    @pytest.fixture
    def subject(self, server):  # noqa: F811
        def answer(request):
            signature = hmac.new(b"right-signing-key", request.headers["X-Time"].encode(), hashlib.sha256).hexdigest()
            if request.headers["X-Signature"] != signature:
                return Reply(b"no", 401)
            times = [time for time in TIMES if time >= int(request.query.get("since", 0))][
                int(request.query["page"]) - 1 :
            ]
            return {"readings": [{"time": time, "meter": "A", "kw": 0.1} for time in times[:1]]}

        return Subject(
            meters.convert,
            {"url": server.route("/readings", answer), "key": "right-signing-key"},
            {"timestamp": TIMES, "kw": [0.1] * 3},
            empty={"url": server.route("/none", {"readings": []})},
            broken={"url": server.route("/bad", Reply(b"no", 400))},
            unreachable={"url": f"http://127.0.0.1:{free_port()}", "retry": {"max_attempts": 1}},
            denied={"key": "wrong-signing-key"},
            secrets=["right-signing-key", "wrong-signing-key"],
        )

    def test_state_comes_for_free(self, subject, tmp_path):
        settings = {**subject.settings, "state_url": tmp_path / "state.json", "cursor_column": "time"}
        assert [run(meters.convert, tmp_path / name, **settings).table.num_rows for name in "ab"] == [3, 0]


class TestOutbox(Conformance):
    @pytest.fixture
    def subject(self, tmp_path):
        settings = fill_outbox(tmp_path / "good.db", [json.dumps({"time": time, "n": 1}) for time in TIMES])
        empty, broken = fill_outbox(tmp_path / "empty.db", []), fill_outbox(tmp_path / "bad.db", ["{"])
        return Subject(outbox.convert, settings, {"timestamp": TIMES}, empty, broken)

    def test_runs_in_the_registered_platform_environment(self, probe):
        """Its database is no upload, so the platform's rules keep it out."""
        with pytest.raises(AccessDenied):
            probe.succeed({"acknowledge": False}, hosted=True)

    def test_delivered_messages_are_acknowledged(self, subject, tmp_path):
        run(outbox.convert, tmp_path / "out", **subject.settings, max_records=2)
        assert left_in_outbox(tmp_path / "good.db") == [json.dumps({"time": TIMES[2], "n": 1})]

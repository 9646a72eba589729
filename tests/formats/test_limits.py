import bz2
import gzip

import pytest

from extractors import limits
from tests.formats.test_containers import zipped
from tests.support.capped import capped_cli

ROW = b"1715673600,1\n"


def nested_gzip(data, layers):
    return nested_gzip(gzip.compress(data), layers - 1) if layers else data


OVERSIZED = {
    "long-line.csv": lambda: b"time,n\n" + ROW * 20 + b"x" * (limits.RECORD_BYTES + 9),
    "long-header.csv": lambda: b"x" * (limits.RECORD_BYTES + 9),
    "long-record.json": lambda: b'[{"a": "' + b"x" * (limits.RECORD_BYTES + 9) + b'"}]',
    "wide.csv": lambda: (b"1," * 1_000_000 + b"1\n") * 2,
    "wide.jsonl": lambda: b"".join(b'{"time": 1715673600, "k%d": 1}\n' % n for n in range(200_000)),
    "deep.json": lambda: b"[" * 1_000_000,
    "deep.jsonl": lambda: b'{"time": 1715673600}\n' + b'{"a":' * 100_000 + b"1" + b"}" * 100_000,
    "deep-enough-to-parse.jsonl": lambda: b'{"a":' * 150 + b"1" + b"}" * 150,
    "bomb.txt.bz2": lambda: bz2.compress((b"0" * 999 + b"\n") * 4000) * 2500,
    "bomb.zip": lambda: zipped({"a.csv": b"\n" * (limits.EXPANSION_ALLOWANCE_BYTES + 1)}),
    "layers.csv.gz": lambda: nested_gzip(ROW, 9),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_input_past_a_limit_is_refused_quickly(name, tmp_path):
    (tmp_path / name).write_bytes(OVERSIZED[name]())
    done = capped_cli("run", "file", "--source", tmp_path / name, "-o", tmp_path / "out", "--timestamp-column", "@now")
    (tmp_path / name).unlink()
    assert (done.returncode, done.stderr.split(":")[0]) == (67, "LIMIT_EXCEEDED"), done.stderr
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("source", ["file", "file-to-csv"])
def test_a_full_disk_fails_and_leaves_nothing(source, tmp_path):
    (tmp_path / "a.csv").write_text("time,n\n" + "".join(f"{1715673600 + n},{n / 7}\n" for n in range(50_000)))
    done = capped_cli("run", source, "--source", tmp_path / "a.csv", "-o", tmp_path / "out", file_bytes=50_000)
    assert (done.returncode, done.stderr.split(":")[0]) == (74, "OUTPUT_FAILED"), done.stderr
    assert not list((tmp_path / "out").iterdir())

"""The commands of docs/databases.md."""

import subprocess

import psycopg
import pytest

from extractors.testing import Result
from tests.support.databases import PASSWORD, USER
from tests.support.files import T0
from tests.support.manual import command
from tests.support.servers import program
from tests.support.sql import SqliteFile
from tests.support.sshd import sshd  # noqa: F401


@pytest.fixture
def plant(postgres):
    """The address of a database that has the table `readings`."""
    postgres.execute("drop database if exists manual", "create database manual")
    with psycopg.connect(postgres.url, dbname="manual") as connection:
        connection.execute("create table readings as select timestamptz '2024-05-14 08:00Z' as time, 14.5 as psi")
    return f"127.0.0.1:{postgres.port}/manual"


def test_a_table_of_a_server(plant, tmp_path):
    typed = command("docs/databases.md", '--password "$PASSWORD"').swap({"ann@db/plant": f"{USER}@{plant}"})
    typed.shell(tmp_path, PASSWORD=PASSWORD)
    assert Result(tmp_path / "out").columns == {"timestamp": [T0], "psi": [14.5]}


def test_a_query_of_a_file(tmp_path):
    SqliteFile(tmp_path / "plant.sqlite").execute("create table runs (n)", "insert into runs values (4), (5)")
    command("docs/databases.md", "plant.sqlite").shell(tmp_path)
    assert Result(tmp_path / "out").columns["n"] == [5]


def test_a_table_through_a_tunnel(plant, tmp_path, request):
    host = request.getfixturevalue("sshd")
    listing = subprocess.run([program("ssh-keygen"), "-lf", host.folder / "host.pub"], capture_output=True, text=True)
    ours = {
        "ann@db.internal/plant": f"{USER}:{PASSWORD}@{plant}",
        "deploy@bastion.example.com": f"{host.username}@127.0.0.1:{host.port}",
        "~/.ssh/id_ed25519": host.folder / "ed25519",
        "SHA256:...": listing.stdout.split()[1],
    }
    command("docs/databases.md", "--ssh-tunnel").swap(ours).shell(tmp_path)
    assert Result(tmp_path / "out").columns == {"timestamp": [T0], "psi": [14.5]}

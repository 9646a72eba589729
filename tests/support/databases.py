"""Real PostgreSQL, MySQL, MariaDB and MongoDB servers, as context managers and as fixtures."""

import atexit
import functools
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import debian
from tests.support.servers import accepts, free_port, program, serving, wait_until
from tests.support.unprivileged import ACCOUNT, AS_ACCOUNT, call, server_folder

USER, PASSWORD = "tester", "quartz-heron-77"


@dataclass(frozen=True)
class Server:
    port: int
    folder: Path
    password = PASSWORD

    @property
    def url(self):
        return f"{self.scheme}://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{self.database}"


class SqlServer(Server):
    def execute(self, *statements):
        """The last statement's rows."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None


class Postgres(SqlServer):
    scheme, database = "postgresql", "postgres"

    def connect(self):
        import psycopg

        return psycopg.connect(self.url, autocommit=True, options="-c TimeZone=UTC")


class MySql(SqlServer):
    scheme, database = "mysql", "plant"

    def connect(self):
        import pymysql

        login = {
            "user": USER,
            "password": PASSWORD,
            "database": self.database,
            "init_command": "set time_zone = '+00:00'",
        }
        return pymysql.connect(host="127.0.0.1", port=self.port, autocommit=True, local_infile=True, **login)


class Mongo(Server):
    scheme, database = "mongodb", "plant"

    def connect(self):
        import pymongo

        return pymongo.MongoClient(self.url)


@contextmanager
def postgres_server(certificates=None):
    with server_folder() as folder:
        (folder / "password").write_text(PASSWORD)
        options = ["-U", USER, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"]
        call(folder, program("initdb"), "-D", "data", *options)
        server = Postgres(free_port(), folder)
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", server.port, "-k", "", "-c", "fsync=off"]
        if certificates:
            for ours, theirs in (("server.pem", "server.crt"), ("server.key", "server.key")):
                shutil.chown(shutil.copy(certificates / ours, folder / "data" / theirs), ACCOUNT.pw_uid)
            command += ["-c", "ssl=on"]
        with serving(command, folder, lambda: server.execute("select 1"), **AS_ACCOUNT) as process:
            try:
                yield server
            finally:
                process.send_signal(3)  # its children have sessions of their own, and only it can end them
                process.wait()


@contextmanager
def mysql_server():
    with server_folder() as folder:
        base = [program("mysqld"), "--no-defaults", f"--datadir={folder}/data", "--innodb-flush-method=nosync"]
        call(folder, *base, "--initialize-insecure")
        yield from _serve_mysql(folder, [*base, "--mysqlx=OFF", "--performance-schema=OFF"])


@contextmanager
def mariadb_server():
    """Debian's, since conda-forge has none. That package starts no service."""
    debian.install("mariadb-server-core")
    with server_folder() as folder:
        (folder / "data").mkdir()
        shutil.chown(folder / "data", ACCOUNT.pw_uid, ACCOUNT.pw_gid)
        base = ["/usr/sbin/mariadbd", "--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
        base += ["--character-set-server=utf8mb4", "--max-allowed-packet=64M", "--innodb-flush-method=nosync"]
        scripts = sorted(Path("/usr/share/mysql").glob("*_system_tables*.sql"))
        setup = "create database mysql;\nuse mysql;\n" + "".join(script.read_text() for script in scripts)
        subprocess.run([*base, "--bootstrap"], input=setup.encode(), capture_output=True, check=True, **AS_ACCOUNT)
        yield from _serve_mysql(folder, [*base, "--skip-name-resolve"])


def _serve_mysql(folder, command):
    (folder / "setup.sql").write_text(
        f"create database plant;\ncreate user {USER} identified by '{PASSWORD}';\n"
        f"grant all on *.* to {USER} with grant option;\n"
    )
    server = MySql(free_port(), folder)
    command += ["--bind-address=127.0.0.1", f"--port={server.port}", f"--socket={folder}/socket", "--skip-log-bin"]
    command += ["--default-time-zone=+05:30"]  # so that a reader which left the session's zone alone would be wrong
    command += ["--local-infile=ON", f"--init-file={folder}/setup.sql", f"--secure-file-priv={folder}"]
    with serving(command, folder, lambda: server.execute("select 1"), **AS_ACCOUNT):
        yield server


@contextmanager
def mongo_server(cache_gigabytes=0.25):
    import pymongo

    with server_folder() as folder:
        server = Mongo(free_port(), folder)
        command = [program("mongod"), "--dbpath", ".", "--bind_ip", "127.0.0.1", "--port", server.port, "--auth"]
        command += ["--nounixsocket", "--wiredTigerCacheSizeGB", cache_gigabytes]
        with serving(command, folder, lambda: accepts(server.port)):
            with pymongo.MongoClient("127.0.0.1", server.port) as client:
                wait_until(lambda: client.admin.command("hello")["isWritablePrimary"])
                client.admin.command("createUser", USER, pwd=PASSWORD, roles=["root"])
            with pymongo.MongoClient("127.0.0.1", server.port, username=USER, password=PASSWORD) as client:
                roles = [{"role": "root", "db": "admin"}]
                client[server.database].command("createUser", USER, pwd=PASSWORD, roles=roles)
            yield server


@functools.cache
def _shared(start):
    """pytest makes a fixture anew for each module that imports it, and these servers are slow to start."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(start())


@pytest.fixture
def postgres():
    return _shared(postgres_server)


@pytest.fixture
def mysql():
    return _shared(mysql_server)


@pytest.fixture
def mariadb():
    return _shared(mariadb_server)


@pytest.fixture
def mongo():
    return _shared(mongo_server)

import os
import signal
import subprocess
import sys

import pytest

from extractors.errors import AccessDenied, InvalidConfig, RequestRejected, SourceNotFound, SourceUnavailable
from extractors.sources.database import convert, reading
from extractors.testing import run
from tests.support.databases import PASSWORD, USER, postgres_server
from tests.support.http import certificates  # noqa: F401
from tests.support.relay import relay
from tests.support.servers import free_port, wait_until
from tests.support.sql import SERVERS

servers = pytest.mark.parametrize("db", SERVERS, indirect=True)
postgres_only = pytest.mark.parametrize("db", ["postgres"], indirect=True)
mysql_only = pytest.mark.parametrize("db", ["mysql"], indirect=True)


def many_rows(db, powers, columns="repeat('x', 200) as filler"):
    """A query for 100 ** powers rows. The hint keeps MySQL from joining them all before it sends any."""
    db.execute("create table THE_TABLE (n int)")
    db.insert(*map(str, range(100)))
    return f"select /*+ NO_BNL() */ {columns} from " + ", ".join(f"THE_TABLE t{index}" for index in range(powers))


@servers
@pytest.mark.parametrize("cut_after", [300_000, 9_000_000])
def test_a_connection_lost_in_mid_result_is_never_a_short_table(db, cut_after):
    with relay(db.server.port, cut_after) as cutting, pytest.raises(SourceUnavailable):
        db.extract(many_rows(db, 3), url=cutting.url(db.server.url))
    assert not [path for path in db.folder.rglob("*") if path.is_file()]


@postgres_only
def test_a_backend_that_is_ended_in_mid_result_is_retryable(db):
    query = "select repeat('x', 200), case when n = 50000 then pg_terminate_backend(pg_backend_pid()) end"
    with pytest.raises(SourceUnavailable):
        db.extract(f"{query} from generate_series(1, 90000) n")


@servers
def test_an_error_in_mid_result_is_the_servers_own(db, caplog):
    query = many_rows(
        db, 2, "repeat('x', 900) as filler, exp(case when t0.n + t1.n = 198 then 9999 else 1 end + 0e0) e"
    )
    with pytest.raises(RequestRejected, match=r"overflow|out of range"):
        db.extract(query)
    assert not [record for record in caplog.records if record.name.startswith("psycopg")]


@servers
def test_max_records_ends_an_endless_result(db):
    """Which also shows that the result is streamed, even with a parameter."""
    query = many_rows(db, 6, "repeat(%(letter)s, 200) as filler")
    assert db.extract(query, params={"letter": "x"}, max_records=5).columns["filler"] == ["x" * 200] * 5


@servers
def test_a_hosted_run_has_its_host_checked(db, monkeypatch):
    checked = []
    monkeypatch.setattr("extractors.runtime.network.allowed_addresses", checked.append)
    for hosted in (False, True):
        db.extract("select 1 as n", hosted=hosted)
    assert checked == ["127.0.0.1"]


@servers
def test_the_result_is_one_snapshot(db, monkeypatch):
    """Rows committed once the run has begun are not in it."""
    db.readings("1, '2024-05-14 08:00:00', 1.5, 'open'")
    narrow = reading.narrow
    monkeypatch.setattr(reading, "narrow", lambda *given: db.execute("delete from THE_TABLE") or narrow(*given))
    assert db.extract().columns["id"] == [1]
    assert db.execute("select count(*) from THE_TABLE") == [(0,)]


@servers
def test_sigterm_ends_a_waiting_run_and_its_query(db):
    query, waiting = {
        "postgres": ("select pg_sleep(500)", "pg_stat_activity where wait_event = 'PgSleep'"),
        "mysql": ("select sleep(500)", "information_schema.processlist where state = 'User sleep'"),
    }[db.engine]

    def sleepers():
        return db.execute(f"select count(*) from {waiting}")[0][0]

    arguments = ["run", "database", "--url", db.server.url, "--query", query, "-o", db.folder / "out"]
    with subprocess.Popen([sys.executable, "-m", "extractors", *arguments]) as process:
        try:
            wait_until(sleepers)
        finally:
            process.terminate()
        assert process.wait(120) == 128 + signal.SIGTERM
    wait_until(lambda: not sleepers())


@servers
def test_a_missing_database_and_a_forbidden_table(db):
    db.readings()
    with pytest.raises(SourceNotFound, match="absent"):
        db.extract(url=db.server.url.rpartition("/")[0] + "/absent")
    password = "p@ss:w/rd#é %41"
    db.execute(f"create user u_THE_TABLE {'password' if db.engine == 'postgres' else 'identified by'} '{password}'")
    if db.engine == "mysql":
        db.execute("grant create on plant.* to u_THE_TABLE")
    url = db.server.url.replace(f"{USER}:{PASSWORD}", f"u_{db.table}")
    assert db.extract("select 1 as n", url=url, password=password).columns["n"] == [1]
    with pytest.raises(AccessDenied, match="denied"):
        db.extract(url=url, password=password)


@servers
@pytest.mark.parametrize("key", ["database.url", "connection_string", "url", "dsn"])
def test_each_spelling_of_the_url_beats_those_after_it(db, key):
    order = ["database.url", "connection_string", "url", "dsn"]
    scheme = {"postgres": "postgres+psycopg2", "mysql": "mariadb+pymysql"}[db.engine]
    urls = {name: "''" if order.index(name) < order.index(key) else "sqlite:///wrong" for name in order}
    urls[key] = f"{scheme}://{db.server.url.partition('://')[2]}"
    (db.folder / "job.yaml").write_text(
        f"source:\n  type: database\n  database:\n    url: {urls.pop('database.url')}\n"
        + "".join(f"  {name}: {url}\n" for name, url in urls.items())
        + "  query: select %(n)s as n\n  query_params: {n: 41}\n  batch_size: 500\n"
    )
    assert run(convert, db.folder / "out", config=db.folder / "job.yaml").columns["n"] == [41]


@postgres_only
@pytest.mark.parametrize("variable", ["PGPASSWORD", "PGPASSFILE", "HOME"])
def test_only_a_local_run_uses_libpqs_own_credentials(db, monkeypatch, variable):
    (db.folder / ".pgpass").write_text(f"*:*:*:*:{PASSWORD}\n")
    (db.folder / ".pgpass").chmod(0o600)
    value = {"PGPASSWORD": PASSWORD, "PGPASSFILE": str(db.folder / ".pgpass"), "HOME": str(db.folder)}[variable]
    monkeypatch.setenv(variable, value)
    url = db.server.url.replace(f":{PASSWORD}", "")
    assert db.extract("select 1 as n", url=url).columns["n"] == [1]
    with pytest.raises(AccessDenied):
        db.extract("select 1 as n", url=url, hosted=True)
    assert os.environ[variable] == value


@postgres_only
@pytest.mark.parametrize("option", ["passfile={}/a", "sslkey={}/a", "service=plant", "hostaddr=127.0.0.1", "host={}"])
def test_a_hosted_url_reaches_no_file_or_socket(db, option):
    with pytest.raises(AccessDenied, match="hosted"):
        db.extract("select 1", url=f"{db.server.url}?{option.format(db.folder)}", hosted=True)


@postgres_only
def test_libpq_options_and_several_hosts(db):
    url = db.server.url.replace("@", f"@{str(db.folder).replace('/', '%2F')},") + "?application_name=it's%20me"
    query = "select current_setting('application_name') as v"
    assert db.extract(query, url=url).columns["v"] == ["it's me"]
    with pytest.raises(InvalidConfig, match="sslmoed"):
        db.extract(query, url=f"{db.server.url}?sslmoed=require")


@mysql_only
def test_mysql_over_its_socket_but_not_when_hosted(db):
    url = f"{db.server.url}?unix_socket={db.server.folder}/socket&charset=utf8"
    assert db.extract("select 1 as n", url=url).columns["n"] == [1]
    with pytest.raises(AccessDenied, match="hosted"):
        db.extract("select 1 as n", url=url, hosted=True)


@mysql_only
def test_mysql_verifies_the_certificate_when_asked(db):
    def n(options):
        return db.extract("select 1 as n", url=f"{db.server.url}?{options}").columns["n"]

    authority = f"ssl_ca={db.server.folder}/data/ca.pem"
    assert n(authority) == n("ssl-mode=REQUIRED") == n("ssl_disabled=true") == [1]
    for options in ("ssl_verify_cert=true", f"{authority}&ssl_verify_identity=true"):
        with pytest.raises(AccessDenied, match="certificate"):
            n(options)
    for options in ("local_infile=1", "read_default_file=my.cnf", "ssl_mode=maybe"):
        with pytest.raises(InvalidConfig):
            n(options)


@mysql_only
def test_mysql_neither_reads_nor_writes_files(db):
    db.readings("1, '2024-05-14 08:00:00', 1.5, 'open'")
    target = db.server.folder / f"{db.table}.txt"
    for query in (
        f"select * from THE_TABLE into outfile '{target}'",
        f"load data local infile '{target}' into table t",
    ):
        with pytest.raises(RequestRejected):
            db.extract(query)
    assert not target.exists()


@servers
@pytest.mark.parametrize("is_view", [False, True])
def test_a_late_change_of_type_reads_a_table_again_and_a_view_only_once(db, monkeypatch, is_view):
    db.execute(
        "create table THE_TABLE_all as " + many_rows(db, 2, "t0.n * 100 + t1.n as n, repeat('x', 500) as filler"),
        "alter table THE_TABLE_all add amount decimal(30, 20) default 0.5",
        "insert into THE_TABLE_all values (10000, 'y', 1.12345678901234567891)",
        "create view THE_TABLE_view as select * from THE_TABLE_all",
    )
    queries, fetcher = [], reading.Fetcher

    def counted(*given):
        if queries:
            db.execute("delete from THE_TABLE_all")
        queries.append(given)
        return fetcher(*given)

    monkeypatch.setattr(reading, "Fetcher", counted)
    columns = db.extract(table=f"{db.table}_{'view' if is_view else 'all'}").columns
    assert sorted(columns["n"]) == list(range(10_001))
    assert set(columns["amount"]) == {"0.50000000000000000000", "1.12345678901234567891"}
    assert len(queries) == (1 if is_view else 2)


def test_postgresql_streams_over_verified_tls(certificates, tmp_path):  # noqa: F811
    with postgres_server(certificates) as server:
        query = "select repeat('x', n * 900) as v, ssl from generate_series(1, 99) n, pg_stat_ssl"
        query += " where pid = pg_backend_pid() order by n"
        url = f"{server.url}?sslmode=verify-full&sslrootcert="
        columns = run(convert, tmp_path, url=f"{url}{certificates / 'ca.pem'}", query=query).columns
        assert (list(map(len, columns["v"])), set(columns["ssl"])) == (list(range(900, 90_000, 900)), {1})
        with pytest.raises(AccessDenied, match="certificate"):
            run(convert, tmp_path, url=f"{url}{certificates / 'client.pem'}", query=query)


@postgres_only
def test_mistakes_in_a_login_are_not_taken_for_an_outage(db):
    url = db.server.url
    with pytest.raises(AccessDenied, match="password authentication failed"):
        db.extract(
            url=url.replace(f":{db.server.port}", f":{db.server.port},127.0.0.1:{free_port()}"), password="x" * 9
        )
    with pytest.raises(InvalidConfig, match="connect_timeout"):
        db.extract(url=f"{url}?connect_timeout=soon")
    with pytest.raises(InvalidConfig, match="host name"):
        db.extract(url=url.replace("127.0.0.1", "db..invalid"))


@servers
def test_a_second_pass_reads_the_first_ones_snapshot(db, monkeypatch):
    """The last row turns the column to text, so the table is read again."""
    db.execute("create table THE_TABLE (v decimal(30, 1), filler text)")
    db.insert(*["1.5, repeat('x', 60000)"] * 100, "12345678901234567890123.5, ''")
    fetcher, passes = reading.Fetcher, []

    def after_a_write(*given):
        passes.append(db.insert("2.5, ''"))
        return fetcher(*given)

    monkeypatch.setattr(reading, "Fetcher", after_a_write)
    assert db.extract().columns["v"] == ["1.5"] * 100 + ["12345678901234567890123.5"]
    assert len(passes) == 2

"""One statement, from the connection to its table."""

import importlib
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from extractors.clients import ssh
from extractors.clients.databases.bounds import watch_for_late_rows
from extractors.clients.databases.fetching import Fetcher
from extractors.errors import ExtractionError, InvalidConfig, RequestRejected, listed
from extractors.runtime.run import Run
from extractors.sources.database.address import address_of
from extractors.sources.database.engine import Engine, Field, output_names
from extractors.sources.database.narrowing import narrow, own_share
from extractors.sources.database.settings import DatabaseSettings
from extractors.sources.database.statement import Statement, parse_query, table_parts, whole_table
from extractors.table.batch import Chunk, Table


def read(settings: DatabaseSettings, run: Run) -> Iterator[Table]:
    watch_for_late_rows(settings, run)
    with ExitStack() as cleanup:
        engine, name, statement, fields = _prepare(settings, run, cleanup)
        with _explained(engine):
            narrowed = narrow(statement, fields, engine)
            # To stop a query early, as MAX_RECORDS does, may end its snapshot.
            can_reread = not settings.max_records and engine.can_reread(narrowed.statement)

        def chunks() -> Iterator[Chunk]:
            with _explained(engine):
                for chunk in engine.rows(narrowed.statement, fields):
                    yield partial(own_share, chunk, narrowed.share_by, run.shard) if narrowed.share_by else chunk

        fetchers: list[Fetcher[Chunk]] = []

        def fetch() -> Iterable[Chunk]:
            if fetchers:
                fetchers[-1].stop(seconds=None)
            fetchers.append(Fetcher(chunks(), engine.cancel))
            return fetchers[-1]

        try:
            yield Table(
                name,
                fetch if can_reread else fetch(),
                live=True,
                ordered_by_cursor=narrowed.ordered_by_cursor,
                restartable=can_reread and engine.restarts,
            )
        finally:
            if fetchers and not fetchers[-1].stop():
                cleanup.pop_all()


def check(settings: DatabaseSettings, run: Run) -> str:
    with ExitStack() as cleanup:
        engine, name, statement, fields = _prepare(settings, run, cleanup)
        with _explained(engine):
            narrow(statement, fields, engine)
        return f"{engine.title} answers, and {name} has the columns {listed(output_names(fields))}."


def _prepare(settings: DatabaseSettings, run: Run, cleanup: ExitStack) -> tuple[Engine, str, Statement, list[Field]]:
    address = address_of(settings)
    address.check_hosts(run.hosted and not settings.ssh_tunnel)
    try:
        engine: Engine = importlib.import_module(f"{__package__}.{address.engine}").ENGINE(address, settings, run)
    except ImportError as error:
        raise InvalidConfig(f"The driver did not load: {error}. Install extractors with [database].") from error
    tunnel = None
    if settings.ssh_tunnel:
        tunnel = cleanup.enter_context(ssh.tunnel(settings, ssh.Endpoint(address.host, address.port), run))
    with _explained(engine):
        engine.connect(tunnel, cleanup)
        name, statement = _statement(engine)
        fields = engine.describe(statement)
    if not fields:
        raise RequestRejected("QUERY returns no columns.")
    return engine, name, statement, fields


def _statement(engine: Engine) -> tuple[str, Statement]:
    """The table's name, and what selects it."""
    settings, query = engine.settings, engine.settings.query
    if query and not re.fullmatch(r"[\w.]+", query.strip()):
        statement, used = parse_query(query, settings.params, engine.dialect)
        name = Path(settings.source).stem if settings.source else "query"
    else:
        table = (query or "").strip() or settings.table or engine.default_table()
        statement, used = whole_table(table, engine.dialect), set()
        name = table_parts(table)[-1].strip('"')
    if unused := sorted(settings.params.keys() - used):
        engine.run.note(f"PARAMS gives {listed(unused)}, which the query does not use.")
    return name, statement


@contextmanager
def _explained(engine: Engine) -> Iterator[None]:
    try:
        yield
    except ExtractionError:
        raise
    except Exception as error:
        if not (meaning := engine.classify(error)):
            raise
        kind, reason = meaning
        raise kind(f"{engine.title} at {engine.address}: {' '.join(reason.split()).rstrip('.')}.") from error

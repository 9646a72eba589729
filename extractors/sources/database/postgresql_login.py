"""Connecting to PostgreSQL, in a hosted run with nothing but what the job gives."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from extractors.clients.ssh import Endpoint
from extractors.errors import AccessDenied, InvalidConfig, shown
from extractors.runtime.run import Run
from extractors.sources.database.address import Address
from extractors.sources.database.engine import CONNECT_SECONDS

_FILE_OPTIONS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_HOSTED_OPTIONS = (
    *_FILE_OPTIONS,
    *("sslmode", "sslpassword", "sslsni", "sslnegotiation", "ssl_min_protocol_version", "channel_binding"),
    *("application_name", "connect_timeout", "options", "target_session_attrs", "load_balance_hosts"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
)
_NO_FILE = f"{os.devnull}/none"
_NOTHING_AMBIENT = {
    **dict.fromkeys(("passfile", *_FILE_OPTIONS), _NO_FILE),
    "gssencmode": "disable",
    "require_auth": "!gss,!sspi",
}


def log_in(address: Address, tunnel: Endpoint | None, run: Run) -> psycopg.Connection[Any]:
    text = _connection_string(address, tunnel, run)
    with _without_libpq_variables(run.hosted):
        try:
            return psycopg.connect(text, autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor)
        except UnicodeError:
            raise InvalidConfig("URL holds a host name that cannot be one, or text that is not UTF-8.") from None


def _connection_string(address: Address, tunnel: Endpoint | None, run: Run) -> str:
    given = dict(address.options)
    for name, value in given.items():
        if run.hosted and name not in _HOSTED_OPTIONS:
            raise AccessDenied(f"A hosted run does not take the option {shown(name)} in URL.")
        if not name.isidentifier():
            raise InvalidConfig(f"URL has the unknown option {shown(name)}.")
        if name in _FILE_OPTIONS and (name, value) != ("sslrootcert", "system"):
            given[name] = str(run.local_path(value))
    keys = {"connect_timeout": str(CONNECT_SECONDS), "application_name": "extractors", "keepalives_idle": "60"}
    keys |= (_NOTHING_AMBIENT if run.hosted else {}) | given
    keys |= {
        "host": ",".join(host for host, _ in address.hosts),
        "port": ",".join(str(port or "") for _, port in address.hosts),
        "user": address.user,
        "password": address.password,
        "dbname": address.database,
        "client_encoding": "UTF8",
    }
    if tunnel:  # the host's name stays, for its certificate
        keys |= {"hostaddr": tunnel.host, "port": str(tunnel.port)}
    escaped = {name: re.sub(r"['\\]", r"\\\g<0>", value) for name, value in keys.items() if value}
    return " ".join(f"{name}='{value}'" for name, value in escaped.items())


@contextmanager
def _without_libpq_variables(hosted: bool) -> Iterator[None]:
    """libpq cannot be told to ignore them."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if hosted and name.startswith("PG")}
    try:
        yield
    finally:
        os.environ.update(hidden)

"""Connection URLs, in the forms that SQLAlchemy and libpq accept."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote

from extractors.errors import AccessDenied, InvalidConfig, listed, shown, suggestion
from extractors.runtime.network import check_host
from extractors.runtime.redaction import add_secret

if TYPE_CHECKING:
    from extractors.sources.database.settings import DatabaseSettings

_ENGINES = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "sqlite3": "sqlite",
    "mssql": "sqlserver",
    "sqlserver": "sqlserver",
    "oracle": "oracle",
}
_PORTS = {"postgresql": 5432, "mysql": 3306, "sqlserver": 1433, "oracle": 1521}

_SCHEME = re.compile(r"\s*(?P<name>\w+)(?:\+\w+)?://(?P<rest>.*?)\s*", re.DOTALL)
_SERVER = re.compile(
    # A password may hold a bare @ or /, but `host:5432/db?user=a@b` has none.
    r"(?:(?P<user>[^:/?]*)(?::(?!\d+[/?][^@]*=[^@]*@)(?P<password>[^@]*(?:@[^@/?]*)*))?@)?"
    r"(?P<hosts>[^/?@]*)(?:/(?P<database>[^?]*))?(?:\?(?P<options>.*))?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:\[\]]*))(?::(?P<port>\d{1,5}))?")
_NETWORK_NAME = re.compile(r"[\w.:%-]+(?:\\\w+)?")
_SECRET_OPTIONS = ("password", "pwd", "sslpassword", "ssl_key_password", "wallet_password")


@dataclass(frozen=True)
class Address:
    engine: str
    database: str = ""
    hosts: tuple[tuple[str, int | None], ...] = ()
    """One, except for PostgreSQL, which tries each in turn."""
    user: str = ""
    password: str = field(default="", repr=False)
    options: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def host(self) -> str:
        return self.hosts[0][0] or "localhost"

    @property
    def port(self) -> int:
        return self.hosts[0][1] or _PORTS[self.engine]

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.hosts else self.database

    def require_options_among(self, known: Collection[str]) -> None:
        for name in self.options:
            if name not in known:
                raise InvalidConfig(f"URL has the unknown option {shown(name)}.{suggestion(name, known)}")

    def check_hosts(self, hosted: bool) -> None:
        for host, _ in self.hosts if hosted else ():
            if not _NETWORK_NAME.fullmatch(host):
                raise AccessDenied("A hosted run connects only over TCP, so URL must name a host.")
            check_host(host.partition("\\")[0], hosted)


def address_of(settings: "DatabaseSettings") -> Address:
    address = parse_url(settings.url) if settings.url else Address("sqlite", str(settings.source))
    if settings.engine and _ENGINES.get(settings.engine.lower()) != address.engine:
        raise InvalidConfig(f"The database's type is given as {shown(settings.engine)}, but URL is {address.engine}.")
    if settings.attach and address.engine != "sqlite":
        raise InvalidConfig("attach is for SQLite files only.")
    if settings.ssh_tunnel and len(address.hosts) != 1:
        raise InvalidConfig("SSH_TUNNEL needs a URL with exactly one host.")
    return replace(address, password=settings.password.get_secret_value()) if settings.password else address


def parse_url(url: str) -> Address:
    """No message repeats the URL, since one that cannot be read may hold a password anywhere."""
    found = _SCHEME.fullmatch(url)
    engine = found and _ENGINES.get(found["name"].lower())
    if not found or not engine:
        raise InvalidConfig(f"URL must start with one of {listed(f'{name}://' for name in _ENGINES)}.")
    if engine == "sqlite":
        path = found["rest"].partition("?")[0]
        if not path.startswith("/") or path in ("/", "/:memory:"):
            raise InvalidConfig("A SQLite URL is sqlite:///relative/path or sqlite:////absolute/path.")
        return Address(engine, unquote(path[1:].removeprefix("file:")))
    server = _SERVER.fullmatch(found["rest"])
    if not server:
        raise _unreadable()
    options = {name.lower(): value for name, value in parse_qsl((server["options"] or "").replace("+", "%2B"))}
    for secret in (server["password"], *map(options.get, _SECRET_OPTIONS)):
        add_secret(secret)
    port = options.pop("port", None)
    hosts = tuple(_host(text, port) for text in options.pop("host", server["hosts"]).split(","))
    if len(hosts) > 1 and engine != "postgresql":
        raise InvalidConfig("Only a PostgreSQL URL may list several hosts.")
    database = options.pop("dbname", unquote(server["database"] or ""))
    user, password = (options.pop(name, unquote(server[name] or "")) for name in ("user", "password"))
    return Address(engine, database, hosts, user, password, options)


def is_true(option: str | None) -> bool:
    return (option or "").lower() in ("true", "yes", "on", "1")


def _host(text: str, port: str | None) -> tuple[str, int | None]:
    found = _HOST.fullmatch(text)
    port = (found and found["port"]) or port
    if not found or (port and not (port.isdecimal() and 0 < int(port) < 65536)):
        raise _unreadable()
    return unquote(found["ipv6"] or found["name"]), int(port) if port else None


def _unreadable() -> InvalidConfig:
    return InvalidConfig(
        "URL is not of the form engine://user:password@host:port/database. A password with odd characters can go in "
        "PASSWORD instead."
    )

"""Reaching a collection, and what the driver's errors mean."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import unquote

import bson.errors
from pymongo import MongoClient, errors, uri_parser
from pymongo.collection import Collection
from pymongo.server_description import ServerDescription

from extractors.clients import ssh
from extractors.errors import (
    AccessDenied,
    InvalidConfig,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
    shown,
    suggestion,
)
from extractors.runtime.network import check_host
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run
from extractors.sources.mongodb.settings import MongoSettings

_DEFAULTS = {"appname": "extractors", "serverSelectionTimeoutMS": 10_000}
_FILE_OPTIONS = ("tlscafile", "tlscertificatekeyfile", "tlscrlfile")
_GIVEN_CREDENTIALS = ("DEFAULT", "SCRAM-SHA-1", "SCRAM-SHA-256", "PLAIN", "MONGODB-X509")
_DENIED = (13, 18, 8000)
_PASSING = (6, 7, 43, 50, 89, 91, 136, 175, 189, 237, 262, 11600, 11601, 11602, 13436)


@contextmanager
def open_collection(settings: MongoSettings, run: Run) -> Iterator[Collection[Any]]:
    written = _vetted_options(settings.url, run)
    with ExitStack() as cleanup, explained():
        url, parsed = settings.url, _parse(settings.url)
        options: dict[str, Any] = {name: value for name, value in _DEFAULTS.items() if name.lower() not in written}
        if settings.password:
            options["password"] = settings.password.get_secret_value()
        if settings.ssh_tunnel:
            if len(parsed["nodelist"]) > 1 or parsed["fqdn"]:
                raise InvalidConfig("SSH_TUNNEL needs a mongodb:// URL with exactly one host.")
            near = cleanup.enter_context(ssh.tunnel(settings, ssh.Endpoint(*parsed["nodelist"][0]), run))
            assert near is not None
            url = re.sub(r"^(mongodb://(?:[^/?]*@)?)[^/?]*", rf"\g<1>{near.host}:{near.port}", url)
            options["directConnection"] = True  # the addresses that a replica set announces lie past the tunnel
        elif run.hosted:
            for host, port in parsed["nodelist"]:
                if port is None:
                    raise AccessDenied("A hosted run connects only over TCP, so URL must name a host.")
                check_host(host, hosted=True)
            options["server_selector"] = _allowed_members
        if not (database := settings.database or parsed["database"]):
            raise InvalidConfig("Give DATABASE, or end URL with /name.")
        client: MongoClient[Any] = cleanup.enter_context(MongoClient(url, **options))
        names = client[database].list_collection_names(authorizedCollections=True)
        if settings.collection not in names:
            raise SourceNotFound(
                f"The database {shown(database)} has no collection {shown(settings.collection)} that this user may "
                f"read.{suggestion(settings.collection, names)}"
            )
        yield client[database][settings.collection]


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except errors.OperationFailure as error:
        kind = (
            AccessDenied if error.code in _DENIED else SourceUnavailable if error.code in _PASSING else RequestRejected
        )
        raise kind(f"MongoDB: {str((error.details or {}).get('errmsg', error)).rstrip('.')}.") from error
    except errors.ConnectionFailure as error:
        reason = re.split(r" \(configured timeouts|, Timeout: ", str(error))[0]
        kind = AccessDenied if "CERTIFICATE_VERIFY_FAILED" in reason else SourceUnavailable
        raise kind(f"Cannot read from MongoDB: {reason}.") from error
    except (errors.ConfigurationError, errors.InvalidName, bson.errors.InvalidDocument, OverflowError) as error:
        raise InvalidConfig(f"MongoDB: {str(error).rstrip('.')}.") from error
    except (errors.ProtocolError, bson.errors.InvalidBSON) as error:
        raise SourceUnavailable(f"The reply is not MongoDB's: {str(error).rstrip('.')}. Check URL.") from error


def _vetted_options(url: str, run: Run) -> dict[str, str]:
    """Read ahead of the driver, which opens the files that a URL names as it parses it."""
    pairs = [pair.partition("=") for pair in re.split("[&;]", url.partition("?")[2])]
    options = [(unquote(name).lower(), unquote(value.replace("+", " "))) for name, _, value in pairs]
    for name, value in options:
        if name in _FILE_OPTIONS:
            run.local_path(value)
        elif name.endswith("password"):
            add_secret(value)
        elif name == "authmechanismproperties":
            for item in value.split(","):
                add_secret(item.partition("TOKEN:")[2])
        elif name == "authmechanism" and run.hosted and value not in _GIVEN_CREDENTIALS:
            raise AccessDenied(f"A hosted run uses only the credentials given to it, which rules out {shown(value)}.")
    return dict(options)


def _parse(url: str) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="error"):  # the driver only warns of a misspelled option, such as tls
            return uri_parser.parse_uri(url, warn=True)
    except (errors.ConfigurationError, ValueError, OSError, UserWarning) as error:
        if re.search("resolution lifetime|nameservers", str(error)):
            raise SourceUnavailable(f"Cannot look up the host of URL: {error}") from None
        # The driver may quote a piece of a password that it took for a host or a port.
        reason = str(error) if isinstance(error, UserWarning | OSError) else re.sub(r"[:'\"].*", "", str(error))
        raise InvalidConfig(
            f"URL is not a MongoDB connection string: {reason.rstrip('.')}. A password with odd characters can go in "
            "PASSWORD instead."
        ) from None


def _allowed_members(members: list[ServerDescription]) -> list[ServerDescription]:
    for member in members:
        check_host(member.address[0], hosted=True)
    return members

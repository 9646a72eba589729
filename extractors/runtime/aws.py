"""All use of AWS: its settings, credentials, clients and errors. boto3 is imported only when a client is made."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
)
from extractors.model import Model, Shared
from extractors.runtime.network import check_host, refuse_link_local
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run

_SESSION_ARGUMENTS = {
    "aws_access_key_id": "access_key_id",
    "aws_secret_access_key": "secret_access_key",
    "aws_session_token": "session_token",
    "aws_account_id": "account_id",
    "region_name": "region",
    "region": "region",
    "profile_name": "profile_name",
    "endpoint_url": "endpoint_url",
}
_GIVE_KEYS = "Set ACCESS_KEY_ID and SECRET_ACCESS_KEY"


class AwsOptions(Model):
    """No parameter is named `AWS_...`, or the platform's own credentials would arrive as the job's."""

    spellings: ClassVar[dict[str, str]] = {
        f"{holder}{theirs}": ours
        for holder in ("", "session_args.", "credentials.")
        for theirs, ours in _SESSION_ARGUMENTS.items()
    }

    region: Annotated[
        Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9-]{0,62}$")] | None,
        Shared("The AWS region, such as eu-west-1. Default: that of the AWS environment or profile."),
    ] = None
    access_key_id: Annotated[
        SecretStr | None, Shared("An AWS access key id. Default: boto3's own search, except in a hosted run.")
    ] = None
    secret_access_key: Annotated[SecretStr | None, Shared("The secret that goes with ACCESS_KEY_ID.")] = None
    session_token: Annotated[SecretStr | None, Shared("The token that goes with a temporary ACCESS_KEY_ID.")] = None
    assume_role_arn: Annotated[
        str | None, Shared("The ARN of an AWS role to assume, again whenever it expires. Default: none.")
    ] = None
    assume_role_external_id: Annotated[
        SecretStr | None, Shared("The external id that ASSUME_ROLE_ARN asks for, if any.")
    ] = None
    endpoint_url: Annotated[
        str | None, Shared("The http(s) address of a service that stands in for AWS. Default: AWS itself.")
    ] = None
    sts_endpoint_url: str | None = None
    """Where roles are assumed. By default `endpoint_url`, unless that is an address of AWS."""
    profile_name: str | None = None
    account_id: str | None = None
    max_attempts: Annotated[int, Field(ge=1, le=100)] = 8
    """Tries of each request, with growing pauses between them, while AWS throttles or fails."""

    @field_validator("endpoint_url", "sts_endpoint_url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url and not (urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname):
            raise ValueError("expected an http or https URL")
        return url

    @model_validator(mode="after")
    def _keys_are_whole(self) -> Self:
        if bool(self.access_key_id) != bool(self.secret_access_key) or (self.session_token and not self.access_key_id):
            raise ValueError("ACCESS_KEY_ID and SECRET_ACCESS_KEY go together, and SESSION_TOKEN needs both")
        return self


class Aws:
    """One identity, from which any number of clients are made. Clients may be shared among threads."""

    def __init__(self, options: AwsOptions, run: Run, default_region: str | None = None) -> None:
        self._options, self._hosted = options, run.hosted
        self._lock = threading.Lock()  # a session is not safe among threads
        with aws_errors("AWS"):
            own = self._new_session(default_region)
            self._session = self._assume_role(own) if options.assume_role_arn else own

    @property
    def region(self) -> str | None:
        return self._session.region_name  # type: ignore[no-any-return]

    def client(self, service: str, **config: Any) -> Any:
        """`config` holds arguments of `botocore.config.Config`. Call the client within `aws_errors`."""
        with aws_errors(service):
            return self._client(self._session, service, self._options.endpoint_url, config)

    def credentials(self) -> Any:
        """The present `access_key`, `secret_key` and `token`, for a library that signs its own requests."""
        with aws_errors("AWS"):
            if (found := self._session.get_credentials()) is None:
                raise AccessDenied(f"No AWS credentials were found. {_GIVE_KEYS}.")
            frozen = found.get_frozen_credentials()
        add_secret(frozen.secret_key)
        add_secret(frozen.token)
        return frozen

    def _new_session(self, default_region: str | None) -> Any:
        import boto3

        options = self._options
        if self._hosted and options.profile_name:
            raise AccessDenied(f"A hosted run cannot use an AWS profile. {_GIVE_KEYS}.")
        return boto3.Session(
            aws_access_key_id=_plain(options.access_key_id),
            aws_secret_access_key=_plain(options.secret_access_key),
            aws_session_token=_plain(options.session_token),
            aws_account_id=options.account_id if options.access_key_id else None,
            profile_name=options.profile_name,
            botocore_session=self._core_session(options.region or default_region),
        )

    def _core_session(self, region: str | None) -> Any:
        """Hosted, it reads no variable and no file, and has nowhere to look for credentials."""
        from botocore.configprovider import BOTOCORE_DEFAUT_SESSION_VARIABLES, ConstantProvider
        from botocore.credentials import CredentialResolver
        from botocore.session import Session

        session = Session()
        if self._hosted:
            fixed = {name: default for name, (_, _, default, _) in BOTOCORE_DEFAUT_SESSION_VARIABLES.items()}
            fixed |= {"config_file": os.devnull, "credentials_file": os.devnull}
            fixed |= {"ignore_configured_endpoint_urls": True}
            del fixed["ca_bundle"]  # whom to trust is the host's to say
            for name, value in fixed.items():
                session.get_component("config_store").set_config_provider(name, ConstantProvider(value))
            session.register_component("credential_provider", CredentialResolver([]))
        if region:
            session.get_component("config_store").set_config_variable("region", region)
        return session

    def _assume_role(self, own: Any) -> Any:
        import boto3
        from botocore.credentials import CredentialProvider, CredentialResolver, DeferredRefreshableCredentials

        options = self._options
        stands_in = ".amazonaws.com" not in (options.endpoint_url or "")
        endpoint = options.sts_endpoint_url or (options.endpoint_url if stands_in else None)
        sts = self._client(own, "sts", endpoint, {} if own.region_name else {"region_name": "us-east-1"})
        request = {"RoleArn": options.assume_role_arn, "RoleSessionName": "extractors"}
        if options.assume_role_external_id:
            request["ExternalId"] = _plain(options.assume_role_external_id)

        def assume() -> dict[str, str]:
            with aws_errors(f"the role {options.assume_role_arn} (ASSUME_ROLE_ARN)"):
                granted = sts.assume_role(**request)["Credentials"]
            add_secret(granted["SecretAccessKey"])
            add_secret(granted["SessionToken"])
            return {
                "access_key": granted["AccessKeyId"],
                "secret_key": granted["SecretAccessKey"],
                "token": granted["SessionToken"],
                "expiry_time": granted["Expiration"].isoformat(),
            }

        class Role(CredentialProvider):  # type: ignore[misc]
            def load(self) -> Any:
                return DeferredRefreshableCredentials(assume, "assume-role")

        core = self._core_session(own.region_name)
        core.register_component("credential_provider", CredentialResolver([Role()]))
        return boto3.Session(botocore_session=core, profile_name=options.profile_name)

    def _client(self, session: Any, service: str, endpoint: str | None, config: dict[str, Any]) -> Any:
        from botocore.config import Config

        retries = {"mode": "standard", "total_max_attempts": self._options.max_attempts}
        defaults = {"retries": retries, "connect_timeout": 10, "read_timeout": 60, "max_pool_connections": 32}
        with self._lock:
            client = session.client(service, endpoint_url=endpoint, config=Config(**defaults | config))
        if self._hosted:  # for each request, because S3 redirects and bucket names choose other hosts
            client.meta.events.register("before-send", _check_address)
            pools = client._endpoint.http_session._pool_classes_by_scheme  # botocore has no public hook on connecting
            pools.update({scheme: _checking_peers(pool) for scheme, pool in pools.items()})
        return client


def leave_unparsed(client: Any, operation: str) -> None:
    """Its answers then hold their JSON as `Unparsed`. botocore's parser would take most of a run's time."""

    def set_aside(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
        if response_dict["status_code"] == 200:
            customized_response_dict["Unparsed"], response_dict["body"] = response_dict["body"], b"{}"

    client.meta.events.register(f"before-parse.*.{operation}", set_aside)


def _check_address(request: Any, **_: Any) -> None:
    check_host(urlsplit(request.url).hostname, hosted=True)


def _checking_peers(pool: Any) -> Any:
    """A name can resolve to another address the second time, so each connection is checked before anything is sent."""

    class Connection(pool.ConnectionCls):  # type: ignore[misc]
        def _new_conn(self) -> Any:
            with ExitStack() as unchecked:
                connection = unchecked.enter_context(super()._new_conn())
                refuse_link_local(self.host, connection.getpeername()[0])
                unchecked.pop_all()
            return connection

    return type(pool.__name__, (pool,), {"ConnectionCls": Connection})


def _plain(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


# AWS sends most errors with status 400, so the words in the code count before the status does.
_CODE_WORDS: dict[type[ExtractionError], tuple[str, ...]] = {
    AccessDenied: (
        *("AccessDenied", "AuthFailure", "Authentication", "AuthorizationHeader", "Unauthorized", "UnrecognizedClient"),
        *("Signature", "ExpiredToken", "InvalidToken", "InvalidClientTokenId", "InvalidAccessKeyId", "InvalidSecurity"),
    ),
    SourceUnavailable: (
        *("Throttl", "ThroughputExceeded", "RequestLimitExceeded", "TooManyRequests", "SlowDown", "OverLimit"),
        *("Unavailable", "InternalError", "InternalServer", "InternalFailure", "RequestTimeout"),
    ),
    SourceNotFound: ("NotFound", "NoSuch", "NonExistent", "DoesNotExist"),
}
_STATUSES = {401: AccessDenied, 403: AccessDenied, 404: SourceNotFound, 408: SourceUnavailable, 429: SourceUnavailable}


def error_code(error: BaseException) -> str:
    """AWS's own name for an error, such as `NoSuchKey`, or nothing."""
    response = getattr(error, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


@contextmanager
def aws_errors(what: str) -> Iterator[None]:
    """Turns botocore's errors into ours. `what` names the thing being reached, such as `the table 'runs'`."""
    from botocore import exceptions as boto
    from urllib3.exceptions import HTTPError

    try:
        yield
    except boto.ClientError as error:
        code, status = error_code(error), error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
        kind = next((kind for kind, words in _CODE_WORDS.items() if any(word in code for word in words)), None)
        kind = kind or _STATUSES.get(status, SourceUnavailable if status >= 500 else RequestRejected)
        reason = str(error.response.get("Error", {}).get("Message") or "no reason given")[:1000].rstrip(".")
        advice = {
            AccessDenied: " Check the credentials, ASSUME_ROLE_ARN and what they are allowed to do.",
            SourceNotFound: " Check the name and REGION.",
        }.get(kind, "")
        raise kind(f"AWS answered {code or status} for {what}: {reason}.{advice}") from error
    except (boto.NoCredentialsError, boto.PartialCredentialsError) as error:
        raise AccessDenied(f"No AWS credentials were found for {what}. {_GIVE_KEYS}.") from error
    except (boto.CredentialRetrievalError, boto.SSOError, boto.TokenRetrievalError) as error:
        raise AccessDenied(f"Cannot get AWS credentials for {what}: {error}") from error
    except boto.NoRegionError as error:
        raise InvalidConfig(f"REGION is required for {what}.") from error
    except (
        boto.ConnectionError,
        boto.HTTPClientError,
        boto.IncompleteReadError,
        boto.ChecksumError,
        boto.FlexibleChecksumError,
        HTTPError,
    ) as error:
        if isinstance(refusal := getattr(error, "kwargs", {}).get("error"), AccessDenied):
            raise refusal from None
        raise SourceUnavailable(f"Cannot reach {what}: {error}") from error
    except boto.BotoCoreError as error:
        raise InvalidConfig(f"The settings for {what} are wrong: {error}") from error

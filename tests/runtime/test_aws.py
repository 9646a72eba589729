# ruff: noqa: F811
from datetime import UTC, datetime, timedelta

import pytest

from extractors import errors
from extractors.runtime import aws
from extractors.runtime.aws import Aws, AwsOptions, aws_errors
from extractors.runtime.environment import Environment
from extractors.runtime.redaction import scrub
from extractors.runtime.run import Run
from extractors.runtime.settings import Settings
from tests.support.aws import KEY_ID, SECRET, aws_error, pointed_at
from tests.support.http import Reply, server  # noqa: F401

ROLE = "arn:aws:iam::123456789012:role/reader"


class Job(Settings, AwsOptions):
    pass


def list_tables(settings, hosted=False):
    client = Aws(AwsOptions(**settings), Run(Environment(hosted=hosted))).client("dynamodb")
    with aws_errors("the tables"):
        client.list_tables()
    return client


def signer(seen):
    return seen.headers["Authorization"].split("Credential=")[1].split("/")[0]


def granting(*lifetimes):
    """Plays STS and DynamoDB."""
    grants = enumerate(lifetimes, 1)

    def answer(seen):
        if "X-Amz-Target" in seen.headers:
            return {}
        number, seconds = next(grants)
        return (
            f"<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>assumed-{number}</AccessKeyId>"
            f"<SecretAccessKey>assumed-secret-{number}</SecretAccessKey><SessionToken>assumed-token</SessionToken>"
            f"<Expiration>{(datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()}</Expiration>"
            "</Credentials></AssumeRoleResult></AssumeRoleResponse>"
        )

    return answer


@pytest.fixture
def machine_credentials(monkeypatch, tmp_path):
    (tmp_path / "credentials").write_text("[lab]\naws_access_key_id=from-file\naws_secret_access_key=dummy\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "from-environment")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")


@pytest.mark.parametrize("holder", [None, "session_args", "credentials"])
@pytest.mark.parametrize("region", ["region", "region_name"])
def test_session_arguments_in_each_spelling(holder, region):
    given = {"aws_access_key_id": "id", "aws_secret_access_key": "key", "aws_session_token": "t", region: "eu-west-1"}
    job = Job.load("x", {holder: given} if holder else given, {}, Environment())
    secrets = [secret.get_secret_value() for secret in (job.access_key_id, job.secret_access_key, job.session_token)]
    assert (secrets, job.region) == (["id", "key", "t"], "eu-west-1")


@pytest.mark.parametrize("given", [{"access_key_id": "id"}, {"endpoint_url": "ftp://x"}, {"region": "x.example/#"}])
def test_wrong_settings_are_refused(given):
    with pytest.raises(errors.InvalidConfig, match=next(iter(given)).upper()):
        Job.load("x", given, {}, Environment())


@pytest.mark.parametrize("hosted", [False, True])
def test_a_role_is_assumed_with_its_external_id_and_again_before_it_expires(server, hosted):
    url = server.route("/", granting(700, 700, 3600))
    client = list_tables(pointed_at(url) | {"assume_role_arn": ROLE, "assume_role_external_id": "ours"}, hosted)
    client.list_tables()
    client.list_tables()
    signers = [signer(seen) for seen in server.requests]
    assert (signers[0], signers.count(KEY_ID), signers[-2:]) == (KEY_ID, 3, ["assumed-3", "assumed-3"])
    assert (server.requests[0].form["RoleArn"], server.requests[0].form["ExternalId"]) == (ROLE, "ours")
    assert scrub("assumed-secret-2 assumed-token") == "*** ***"


def test_a_role_that_may_not_be_assumed_is_named(server):
    refusal = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>No</Message></Error></ErrorResponse>"
    with pytest.raises(errors.AccessDenied, match="role/reader"):
        list_tables(pointed_at(server.route("/", Reply(refusal, 403))) | {"assume_role_arn": ROLE})


@pytest.mark.parametrize(("profile", "expected"), [(None, "from-environment"), ("lab", "from-file")])
def test_a_local_run_finds_the_machines_credentials(server, machine_credentials, profile, expected):
    list_tables({"endpoint_url": server.route("/", {}), "region": "us-east-1", "profile_name": profile})
    assert signer(server.requests[0]) == expected


@pytest.mark.parametrize("extra", [{}, {"profile_name": "lab"}, {"assume_role_arn": ROLE}])
def test_a_hosted_run_never_uses_the_machines_credentials(server, machine_credentials, extra):
    with pytest.raises(errors.AccessDenied, match="Set ACCESS_KEY_ID"):
        list_tables({"endpoint_url": server.route("/", {}), "region": "us-east-1", **extra}, hosted=True)
    assert not server.requests


def test_a_hosted_run_ignores_the_machines_profile_and_token(server, machine_credentials, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "no-such-profile")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the-platforms")
    list_tables(pointed_at(server.route("/", {})), hosted=True)
    assert (signer(server.requests[0]), server.requests[0].headers["X-Amz-Security-Token"]) == (KEY_ID, None)


@pytest.mark.parametrize("guard", ["check_host", "refuse_link_local"])
def test_a_hosted_run_checks_the_host_and_then_the_peer_before_it_sends(server, monkeypatch, guard):
    def refuse(*hosts, **_):
        raise errors.AccessDenied(hosts[-1])

    monkeypatch.setattr(aws, guard, refuse)
    with pytest.raises(errors.AccessDenied, match=r"127\.0\.0\.1"):
        list_tables(pointed_at(server.route("/", {})), hosted=True)
    assert not server.requests


@pytest.mark.parametrize(
    ("code", "status", "kind"),
    [
        ("AccessDeniedException", 400, errors.AccessDenied),
        ("ExpiredTokenException", 400, errors.AccessDenied),
        ("InvalidSignatureException", 400, errors.AccessDenied),
        ("ResourceNotFoundException", 400, errors.SourceNotFound),
        ("ProvisionedThroughputExceededException", 400, errors.SourceUnavailable),
        ("Unheard", 503, errors.SourceUnavailable),
        ("ValidationException", 400, errors.RequestRejected),
    ],
)
def test_errors_get_their_codes(server, code, status, kind):
    with pytest.raises(kind, match=f"{code} for the tables: Because"):
        list_tables(pointed_at(server.route("/", aws_error(code, "Because", status))))


def test_a_missing_region_is_named(server):
    with pytest.raises(errors.InvalidConfig, match="REGION"):
        list_tables({"endpoint_url": server.url, "access_key_id": KEY_ID, "secret_access_key": SECRET})

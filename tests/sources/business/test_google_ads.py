import base64
import json
import threading

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from extractors import errors
from extractors.testing import AuthConformance
from tests.support.business import TOKEN, GoogleAds, days_ago, iso
from tests.support.files import at
from tests.support.http import Reply, server  # noqa: F401

ads = GoogleAds.fixture()


class TestGoogleAds(AuthConformance):
    @pytest.fixture
    def subject(self, ads):
        ads.add("2024-04-30", clicks="1")
        ads.add("2024-05-01", clicks="3", impressions="9007199254740993", costMicros="1230001", conversions=0.5)
        ads.add("2024-05-01", "9223372036854775807")
        ads.add("2024-05-31", clicks="4", costMicros="1")
        ads.add("2024-06-01", clicks="1")
        expected = {
            "timestamp": [at(2024, 4, 30, 15), at(2024, 4, 30, 15), at(2024, 5, 30, 15)],
            "date": ["2024-05-01", "2024-05-01", "2024-05-31"],
            "campaign_id": ["7", "9223372036854775807", "7"],
            "currency": ["JPY"] * 3,
            "clicks": [3, 0, 4],
            "impressions": [9007199254740993, 0, 0],
            "cost": [1.230001, 0.0, 0.000001],
            "conversions": [0.5, 0.0, 0.0],
        }
        return ads.subject(expected, broken={"customer_id": "2222222222"})


@pytest.mark.parametrize(
    "accounts",
    [
        {"customer_id": "999-999-9999"},
        {"customer_id": "1111111111, 222-222-2222,1111111111", "login_customer_id": "999-999-9999"},
    ],
)
def test_each_account_has_its_own_zone_and_currency(ads, accounts):
    ads.add("2024-05-14"), ads.add("2024-05-14", customer="2222222222")
    result = ads.run(developer_token="dummy-developer", **accounts)
    assert result.columns["timestamp"] == [at(2024, 5, 13, 15), at(2024, 5, 14, 4)]
    assert (result.columns["customer_id"], result.columns["currency"]) == (["1111111111", "2222222222"], ["JPY", "USD"])
    assert list(result.manifest[0]["tagColumns"]) == ["customer_id", "campaign_id"]
    assert {seen.headers["developer-token"] for seen in ads.server.requests} == {"dummy-developer"}


def test_an_error_gives_its_cause(ads):
    with pytest.raises(errors.AccessDenied, match="USER_PERMISSION_DENIED: Set the manager"):
        ads.run(customer_id="2222222222")


def test_a_customer_id_cannot_change_the_address(ads):
    with pytest.raises(errors.InvalidConfig, match="customer id"):
        ads.run(customer_id="1/../2")


def test_a_quota_is_waited_for_unless_the_wait_is_too_long(ads):
    def exhausted(delay):
        cause = {
            "errorCode": {"quotaError": "RESOURCE_EXHAUSTED"},
            "details": {"quotaErrorDetails": {"retryDelay": delay}},
        }
        return [ads.error(429, "RESOURCE_EXHAUSTED", "Exhausted", [{"errors": [cause]}])]

    ads.add("2024-05-14")
    ads.faults = exhausted("0.01s")
    assert ads.run().table.num_rows == 1
    ads.faults = exhausted("9000s")
    with pytest.raises(errors.SourceUnavailable, match="9,000 s"):
        ads.run()


def test_a_conversion_credited_to_an_old_day_is_delivered(ads):
    day = iso(days_ago(80))[:10]
    metrics, _ = ads.add(day, conversions=1), ads.add(day, "8", conversions=5)
    assert ads.poll(start=iso(days_ago(200)))["conversions"] == [1, 5]
    metrics["conversions"] = 2
    assert ads.poll()["conversions"] == [2]


def test_a_refresh_token(ads):
    url = ads.server.route(
        "/token", {"access_token": TOKEN, "expires_in": 3599}, Reply({"error": "invalid_grant"}, 400)
    )
    credentials = {"refresh_token": "dummy-refresh", "client_id": "app", "client_secret": "dummy-secret"}
    ads.run(token=None, token_url=url, **credentials)
    assert ads.server.requests[0].form == {"grant_type": "refresh_token", **credentials}
    with pytest.raises(errors.AccessDenied, match="invalid_grant"):
        ads.run(token=None, token_url=url, **credentials)


@pytest.mark.parametrize("form", ["file", "mapping", "text"])
def test_a_service_account_signs_its_request_for_a_token(ads, tmp_path, form):
    signer = rsa.generate_private_key(65537, 2048)
    pem = signer.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    url = ads.server.route("/token", {"access_token": TOKEN})
    key = {"client_email": "reader@example.com", "private_key": pem.decode(), "token_uri": url}
    (tmp_path / "key.json").write_text(json.dumps(key))
    if form == "file":
        ads.run(token=None, service_account=tmp_path / "key.json", hosted=True)
    else:
        job = {"customer_id": 1111111111, "service_account": key if form == "mapping" else json.dumps(key)}
        (tmp_path / "job.json").write_text(json.dumps(job))
        ads.run_example(tmp_path / "job.json")
    signed, _, signature = ads.server.requests[0].form["assertion"].rpartition(".")
    signer.public_key().verify(
        base64.urlsafe_b64decode(signature + "=="), signed.encode(), padding.PKCS1v15(), hashes.SHA256()
    )
    claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
    assert claims.pop("exp") - claims.pop("iat") == 3600
    assert claims == {
        "iss": "reader@example.com",
        "scope": "https://www.googleapis.com/auth/adwords",
        "aud": "https://oauth2.googleapis.com/token",
    }


def test_missing_or_damaged_credentials_are_named(ads, tmp_path):
    with pytest.raises(errors.InvalidConfig, match="exactly one of"):
        ads.run(token=None)
    (tmp_path / "key.json").write_text('{"client_email": "reader@example.com", "private_key": "damaged"}')
    with pytest.raises(errors.InvalidConfig, match="SERVICE_ACCOUNT is not"):
        ads.run(token=None, service_account=tmp_path / "key.json")


def test_a_large_account_is_read_to_its_end_before_its_turn(ads, monkeypatch):
    monkeypatch.setattr("extractors.clients.business.window._CHUNK_ROWS", 2)
    ads.add("2024-05-01", "first")
    for campaign in range(30):
        ads.add("2024-05-01", str(campaign), "2222222222")
    plain, last_page_asked, overlapped = ads.answer, threading.Event(), []

    def answer(seen):
        if seen.json.get("pageToken") == "28":
            last_page_asked.set()
        if "1111111111" in seen.path:
            overlapped.append(last_page_asked.wait(30))
        return plain(seen)

    monkeypatch.setattr(ads, "answer", answer)
    assert ads.run(customer_id="9999999999").columns["campaign_id"] == ["first", *map(str, range(30))]
    assert overlapped == [True]

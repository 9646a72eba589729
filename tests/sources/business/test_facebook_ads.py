import hmac
import json
import logging

import pytest

from extractors import errors
from extractors.runtime.checking import check_job
from extractors.runtime.environment import Environment
from extractors.runtime.job import Job
from extractors.sources import facebook_ads
from extractors.testing import AuthConformance
from tests.support.business import TOKEN, Facebook, days_ago, iso
from tests.support.files import at
from tests.support.http import server  # noqa: F401

facebook = Facebook.fixture()


class TestFacebookAds(AuthConformance):
    @pytest.fixture
    def subject(self, facebook):
        facebook.add("2024-05-01", impressions="900", clicks="12", spend="10.07", reach="600", frequency="1.5")
        facebook.add("2024-05-02")
        facebook.add("2024-05-31", spend="0.1")
        facebook.add("2024-06-01")
        expected = {
            "timestamp": [at(2024, 4, 30, 22), at(2024, 5, 1, 22), at(2024, 5, 30, 22)],
            "campaign_id": ["23850000000000001"] * 3,
            "currency": ["EUR"] * 3,
            "impressions": [900, 0, 0],
            "clicks": [12, 0, 0],
            "spend": [10.07, 0.0, 0.1],
            "reach": [600, None, None],
            "frequency": [1.5, None, None],
        }
        return facebook.subject(expected, broken={"account_id": "7"})


def test_an_action_listed_under_several_types_counts_once(facebook):
    pixel = {"offsite_conversion.fb_pixel_purchase": 2, "offsite_conversion.fb_pixel_lead": 1}
    facebook.add("2024-05-01", pixel | {"link_click": 9, "lead": 4, "purchase": 3, "omni_purchase": 3, "like": 50})
    facebook.add("2024-05-02", pixel | {"onsite_conversion.lead_grouped": 5})
    facebook.add("2024-05-03")
    columns = facebook.run().columns
    assert [columns[name] for name in ("link_clicks", "leads", "purchases")] == [[9, 0, 0], [4, 6, 0], [3, 2, 0]]


@pytest.mark.parametrize("code", [2, 4, 17, 613, 80000, 80004])
def test_rate_limits_and_passing_faults_arrive_as_codes(facebook, code):
    facebook.add("2024-05-01")
    facebook.faults = [facebook.error(code)] * 2
    assert facebook.run().table.num_rows == 1
    facebook.faults = [facebook.error(code)] * 3
    with pytest.raises(errors.SourceUnavailable, match=str(code)):
        facebook.run()


@pytest.mark.parametrize(
    ("header", "usage"),
    [
        ("X-Business-Use-Case-Usage", {"42": [{"type": "ads_insights", "estimated_time_to_regain_access": 45}]}),
        ("X-Ad-Account-Usage", {"acc_id_util_pct": 100, "reset_time_duration": 2700}),
    ],
)
def test_the_stated_time_to_regain_access_is_honoured(facebook, header, usage):
    facebook.faults = [facebook.error(80000, headers={header: json.dumps(usage)})]
    with pytest.raises(errors.SourceUnavailable, match="2,700 s"):
        facebook.run()


@pytest.mark.parametrize(("code", "kind"), [(200, errors.AccessDenied), (3018, errors.RequestRejected)])
def test_other_codes(facebook, code, kind):
    facebook.faults = [facebook.error(code, "The reason.")]
    with pytest.raises(kind, match="The reason"):
        facebook.run()


@pytest.mark.parametrize("limit", [{"most_days": 4}, {"largest_page": 100}])
def test_a_request_that_is_too_large_is_made_smaller(facebook, limit):
    days = [f"2024-05-{day:02}" for day in range(1, 12)]
    for day in days:
        facebook.add(day)
    vars(facebook).update(limit)
    assert facebook.run(end="2024-05-12").columns["date"] == days


def spans_asked(facebook):
    firsts = (seen.query for seen in facebook.server.requests if "after" not in seen.query)
    ranges = (json.loads(query["time_range"]) for query in firsts if "time_range" in query)
    return sorted((int(days["since"][-2:]), int(days["until"][-2:])) for days in ranges)


@pytest.mark.parametrize("by_campaign", [False, True])
def test_days_that_fill_several_pages_are_listed_in_parts_and_each_row_comes_once(facebook, by_campaign):
    rows = [(f"2024-05-{day:02}", campaign) for day in range(1, 8) for campaign in "789"]
    for day, campaign in sorted(rows, key=lambda row: row[by_campaign]):
        facebook.add(day, campaign_id=campaign)
    columns = facebook.run(end="2024-05-08").columns
    assert sorted(zip(columns["date"], columns["campaign_id"], strict=True)) == rows
    assert spans_asked(facebook) == [(1, 2), (1, 7), (3, 4), (5, 6), (7, 7)]


@pytest.mark.parametrize(
    ("settings", "usage"),
    [
        ({"concurrency": 1}, {}),
        ({}, {"X-FB-Ads-Insights-Throttle": '{"app_id_util_pct":2.5,"acc_id_util_pct":61.25}'}),
        ({}, {"X-Business-Use-Case-Usage": '{"42":[{"call_count":1,"total_cputime":50}]}'}),
    ],
)
def test_near_a_rate_limit_the_days_are_one_listing(facebook, settings, usage):
    for day in range(1, 8):
        facebook.add(f"2024-05-{day:02}")
    facebook.usage = usage
    assert facebook.run(end="2024-05-08", **settings).table.num_rows == 7
    assert spans_asked(facebook) == [(1, 7)]


def test_a_check_asks_for_no_parts(facebook):
    for day in range(1, 8):
        facebook.add(f"2024-05-{day:02}")
    assert check_job(Job(facebook_ads.SOURCE, None, facebook.job, Environment({}), dry=True))
    assert spans_asked(facebook) == [(1, 31)]


def test_the_token_is_in_no_address_and_no_log(facebook, caplog):
    caplog.set_level(logging.DEBUG)
    for day in ("01", "02", "03"):
        facebook.add(f"2024-05-{day}")
    facebook.run(app_secret="dummy-app-secret")
    proof = hmac.digest(b"dummy-app-secret", TOKEN.encode(), "sha256").hex()
    assert {seen.query["appsecret_proof"] for seen in facebook.server.requests} == {proof}
    assert TOKEN not in caplog.text + "".join(seen.target for seen in facebook.server.requests)


def test_a_day_that_changes_weeks_later_is_delivered_again(facebook):
    row = facebook.add(iso(days_ago(27))[:10], spend="1")
    assert [facebook.poll()["spend"] for _ in range(2)] == [[1], []]
    row["spend"] = "0.75"
    assert facebook.poll()["spend"] == [0.75]

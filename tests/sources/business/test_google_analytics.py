import pytest

from extractors import errors
from extractors.testing import AuthConformance
from tests.support.business import Analytics, days_ago, iso
from tests.support.files import ROOT, at
from tests.support.http import server  # noqa: F401

analytics = Analytics.fixture()


class TestGoogleAnalytics(AuthConformance):
    @pytest.fixture
    def subject(self, analytics):
        analytics.add("2024-05-01", sessions="12", screenPageViews="40", bounceRate="0.25")
        analytics.add("2024-05-01", sessionSource="007", country="NA", bounceRate="1")
        analytics.add("2024-05-31", sessionMedium="")
        expected = {
            "timestamp": [at(2024, 5, 1, 5), at(2024, 5, 1, 5), at(2024, 5, 31, 5)],
            "sessionSource": ["google", "007", "google"],
            "sessionMedium": ["cpc", "cpc", ""],
            "country": ["Peru", "NA", "Peru"],
            "sessions": [12, 0, 0],
            "screenPageViews": [40, 0, 0],
            "bounceRate": [0.25, 1.0, 0.0],
        }
        return analytics.subject(expected, broken={"metrics": "visits"})


def test_metrics_are_typed_by_their_headers_even_with_no_rows(analytics):
    result = analytics.run(dimensions="customEvent:plan", metrics="sessions,totalRevenue,averageSessionDuration")
    assert result.types == {
        "timestamp": "int64",
        **dict.fromkeys(["date", "property_id", "customEvent:plan", "currency"], "string"),
        "sessions": "int64",
        "totalRevenue": "double",
        "averageSessionDuration": "double",
    }
    assert list(result.manifest[0]["tagColumns"]) == ["property_id", "customEvent:plan"]
    assert result.manifest[0]["units"] == {"averageSessionDuration": "s"}


def test_a_quiet_yesterday_need_not_have_headers(analytics):
    analytics.add("2024-05-14", sessions="3")
    analytics.faults = [{"metadata": {"timeZone": "UTC"}}]
    analytics.server.route(
        "/v1beta/properties/123/metadata", {"metrics": [{"apiName": "sessions", "type": "TYPE_INTEGER"}]}
    )
    result = analytics.run(metrics="sessions")
    assert (result.columns["sessions"], result.types["sessions"]) == ([3], "int64")


def test_hours_and_filters(analytics):
    analytics.add("2024-05-14", dateHour="2024051423")
    only = {"filter": {"fieldName": "country", "stringFilter": {"value": "Peru"}}}
    columns = analytics.run(dimensions="dateHour", dimension_filter=only).columns
    assert (columns["timestamp"], columns["date"]) == ([at(2024, 5, 15, 4)], ["2024-05-14"])
    assert analytics.server.requests[-1].json["dimensionFilter"] == only


def test_a_report_that_changes_between_pages_fails(analytics):
    for _ in range(3):
        analytics.add("2024-05-14")
    analytics.metadata = lambda first, last: analytics.add("2024-05-15") and {}
    with pytest.raises(errors.SourceUnavailable, match="changed between its pages"):
        analytics.run()


def test_traffic_that_arrives_today_does_not_fail_a_long_report(analytics):
    def metadata(first, last):
        if first <= today <= last and len(analytics.rows) < 5:
            analytics.add(today, sessions="0")
        return {}

    today, analytics.metadata = iso(days_ago(1))[:10], metadata
    for sessions in "123":
        analytics.add(iso(days_ago(20))[:10], sessions=sessions)
    assert analytics.run(start=None, end=None).columns["sessions"][:3] == [1, 2, 3]


def test_sampling_is_avoided_where_it_can_be_and_reported_where_not(analytics, caplog):
    analytics.add("2024-05-02", date="(other)"), analytics.add("2024-05-03")
    gaps = {"samplingMetadatas": [{"samplesReadCount": "1000", "samplingSpaceSize": "9000"}]}
    gaps |= {"dataLossFromOtherRow": True, "subjectToThresholding": True}
    analytics.metadata = lambda first, last: gaps if first <= "2024-05-02" <= last else {}
    assert analytics.run().columns["date"] == ["2024-05-02", "2024-05-03"]
    assert [message for message in caplog.messages if message.startswith("The report")] == [
        "The report for 2024-05-02 is sampled. It is estimated from 1,000 of 9,000 events.",
        "The report for 2024-05-02 is thresholded. Rows with few users may be withheld.",
        "The report for 2024-05-02 is condensed. Rare values are gathered under (other).",
    ]


def test_a_restricted_metric_is_not_passed_off_as_zero(analytics):
    hidden = {"schemaRestrictionResponse": {"activeMetricRestrictions": [{"metricName": "totalRevenue"}]}}
    analytics.metadata = lambda first, last: hidden
    with pytest.raises(errors.AccessDenied, match="totalRevenue"):
        analytics.run(metrics="totalRevenue")


def test_a_day_that_changes_is_delivered_again(analytics):
    day = iso(days_ago(3))[:10]
    row, _ = analytics.add(day, sessions="1"), analytics.add(day, country="Chile", sessions="9")
    assert analytics.poll()["sessions"] == [1, 9]
    row["sessions"] = "2"
    assert analytics.poll()["sessions"] == [2]


@pytest.mark.parametrize("dimensions", ["date,country", "dateHour,country"])
def test_a_row_that_leaves_the_report_is_delivered_as_zeros(analytics, dimensions):
    def poll():
        columns = analytics.poll(dimensions=dimensions)
        return list(zip(columns["date"], columns["country"], columns["sessions"], strict=True))

    day, old = (iso(days_ago(days))[:10] for days in (3, 20))
    analytics.add(old, dateHour=old.replace("-", "") + "23", sessions="1")
    row = analytics.add(day, dateHour=day.replace("-", "") + "23", country="(not set)", sessions="4")
    assert poll() == [(old, "Peru", 1), (day, "(not set)", 4)]
    row["country"] = "Chile"
    assert [poll(), poll()] == [[(day, "Chile", 4), (day, "(not set)", 0)], []]
    row["country"] = "(not set)"
    assert poll() == [(day, "(not set)", 4), (day, "Chile", 0)]


def test_the_example(analytics):
    analytics.add("2024-05-14", totalRevenue="19.99")
    columns = analytics.run_example(ROOT / "docs/examples/google-analytics.yaml").columns
    assert (columns["totalRevenue"], columns["currency"]) == ([19.99], ["PEN"])

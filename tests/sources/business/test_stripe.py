from decimal import Decimal

import pytest

from extractors import errors
from extractors.sources.stripe import extract
from extractors.testing import AuthConformance, Result
from tests.support.business import PAYER_EMAIL, PAYER_NAME, TOKEN, Stripe, days_ago, iso
from tests.support.files import SECOND, T0
from tests.support.http import Reply, server  # noqa: F401
from tests.support.manual import command

NOON = T0 // SECOND
stripe = Stripe.fixture()


class TestStripe(AuthConformance):
    @pytest.fixture
    def subject(self, stripe):
        for second, amount in enumerate([1999, 1, 250000]):
            stripe.add(NOON - second, amount)
        expected = {"timestamp": [T0, T0 - SECOND, T0 - 2 * SECOND], "gross": [19.99, 0.01, 2500.0]}
        return stripe.subject(expected | {"net": [19.69, -0.29, 2499.7]}, broken={"account": "acct_closed"})


def test_each_currency_has_its_own_decimals_and_fees_are_in_the_settlement_currency(stripe):
    stripe.add(NOON, 500, "jpy", settled=(320, 45, "usd"), amount_captured=400)
    stripe.add(NOON - 1, 5120, "kwd", settled=(2600, 90, "jpy"))
    stripe.add(NOON - 2, 500, "ugx", balance_transaction=None, status="failed", amount_captured=0)
    result = stripe.run(keep_types=True)
    names = "currency", "gross", "captured", "settlement_currency", "fee", "net", "status"
    assert list(zip(*map(result.columns.get, names), strict=True)) == [
        ("JPY", 500, 400, "USD", Decimal("0.45"), Decimal("2.75"), "succeeded"),
        ("KWD", Decimal("5.12"), Decimal("5.12"), "JPY", 90, 2510, "succeeded"),
        ("UGX", 5, 0, None, None, None, "failed"),
    ]
    assert result.manifest[0]["tagColumns"] == {"currency": "currency"}


def test_an_amount_that_a_float_would_change_stays_exact(stripe):
    stripe.add(NOON, 2**63 - 1)
    assert Decimal(stripe.run().columns["gross"][0]) == Decimal("92233720368547758.07")


def test_all_pages_are_read_even_within_one_second(stripe):
    for _ in range(230):
        stripe.add(NOON)
    assert stripe.run().columns["id"] == [f"ch_{number}" for number in range(230)]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_busy_span_keeps_its_order_however_its_charges_bunch(stripe, monkeypatch, concurrency):
    monkeypatch.setattr(extract, "_MOST_PART_CHARGES", 150)
    monkeypatch.setattr(extract, "_PARTS", 3)
    for age in [*range(90), *[90] * 30, *[100] * 260, *range(400, 90_000, 500), *[1_000_000] * 100]:
        stripe.add(NOON - age)
    assert stripe.run(concurrency=concurrency).columns["id"] == [charge["id"] for charge in stripe.charges]


def test_max_records_reads_page_by_page(stripe):
    for age in range(900):
        stripe.add(NOON - age)
    assert stripe.run(max_records=150).table.num_rows == 150
    cursors = [seen.query.get("starting_after") for seen in stripe.server.requests]
    assert cursors[:3] == [None, "ch_99", "ch_199"]


def test_a_failed_refund_is_found_by_its_own_event(stripe):
    charge = stripe.add(days_ago(20), amount_refunded=1000)
    assert stripe.poll()["refunded"] == [10]
    charge["amount_refunded"] = 0
    stripe.announce({"object": "refund", "created": days_ago(9), "charge": charge["id"]}, "refund.failed")
    assert stripe.poll()["refunded"] == [0]


def test_a_conflict_and_whatever_stripe_says_to_retry_are_retried(stripe):
    stripe.add(NOON)
    stripe.faults = [Reply({"error": {}}, 409), Reply({"error": {}}, 400, {"Stripe-Should-Retry": "true"})]
    assert stripe.run().columns["id"] == ["ch_0"]


def test_an_empty_result_has_the_same_columns(stripe):
    empty = stripe.run().types
    stripe.add(NOON)
    assert empty == stripe.run().types


def test_payers_are_left_out_unless_asked_for(stripe):
    stripe.add(NOON)
    assert PAYER_NAME not in str(stripe.run().columns)
    columns = stripe.run(include_payer=True).columns
    assert (columns["payer_name"], columns["payer_email"]) == ([PAYER_NAME], [PAYER_EMAIL])


def test_no_error_names_a_payer(stripe):
    stripe.add(NOON, amount_captured={"name": PAYER_NAME})
    stripe.faults = [Reply({"error": {"code": "odd", "message": PAYER_EMAIL, "charge": {"name": PAYER_NAME}}}, 400)]
    for kind, words in [(errors.RequestRejected, "odd"), (errors.MalformedInput, r"data\[0]\.amount_captured")]:
        with pytest.raises(kind, match=words) as failure:
            stripe.run(include_payer=True)
        assert not [text for text in (PAYER_NAME, PAYER_EMAIL) if text in f"{failure.value}{failure.value.__cause__}"]


def test_rate_limits_are_waited_out(stripe):
    stripe.add(NOON)
    stripe.faults = [Reply({"error": {"code": "rate_limit"}}, status) for status in (429, 400)]
    assert stripe.run().columns["id"] == ["ch_0"]


def test_pages_that_lead_nowhere_fail(stripe):
    stripe.faults = [{"data": [stripe.add(NOON)], "has_more": True}] * 2
    with pytest.raises(errors.MalformedInput, match="more pages"):
        stripe.run()


def test_a_refund_or_dispute_long_after_its_charge_is_found_by_its_event(stripe):
    refunded, _, disputed, _ = (stripe.add(days_ago(0) // 1000 * 1000 - days * 86_400) for days in (100, 100, 70, 50))
    assert len(stripe.poll(start=iso(days_ago(120)))["id"]) == 4
    refunded["amount_refunded"], disputed["disputed"] = 250, True
    stripe.announce(refunded)
    stripe.announce({"object": "dispute", "created": days_ago(0), "charge": disputed["id"]})
    stripe.announce(stripe.add(days_ago(200)))
    columns = stripe.poll()
    # The charge that shares a second comes too, so that each keeps its place when times are spread.
    assert (columns["id"], columns["refunded"], columns["disputed"]) == (
        ["ch_0", "ch_1", "ch_2"],
        [2.5, 0, 0],
        [0, 0, 1],
    )
    assert stripe.poll()["id"] == []


def test_all_is_read_again_when_the_events_have_expired(stripe, monkeypatch):
    charge = stripe.add(days_ago(100))
    with monkeypatch.context() as earlier:
        then = days_ago(31)
        earlier.setattr("time.time_ns", lambda: then * SECOND)
        stripe.poll(start=iso(days_ago(120)))
    charge["amount_refunded"] = 1000
    assert stripe.poll()["refunded"] == [10.0]


def test_the_example(stripe):
    stripe.add(NOON)
    shown = command("docs/business-sources.md", "run stripe")
    shown.swap({"your-api-key": TOKEN, "-o out": f"-o out --base-url {stripe.server.url}"}).shell(stripe.folder)
    assert Result(stripe.folder / "out").columns["gross"] == [10.0]
    assert stripe.server.requests[0].headers["Stripe-Version"] == "2026-12-16.endive"

from decimal import Decimal

import pytest

from extractors import errors
from extractors.testing import AuthConformance
from tests.support.business import DAY, PAYER_EMAIL, PAYER_NAME, PayPal, days_ago, iso
from tests.support.files import SECOND, T0, at
from tests.support.http import Reply, server  # noqa: F401

NOON = T0 // SECOND
paypal = PayPal.fixture()


class TestPayPal(AuthConformance):
    @pytest.fixture
    def subject(self, paypal):
        paypal.add(NOON, "0.30", "-0.10")
        paypal.add(NOON + 1, "-1500", None, "JPY")
        paypal.add(NOON + 2, "9.00", "-0.35", "EUR", "USD")
        expected = {
            "timestamp": [T0, T0 + SECOND, T0 + 2 * SECOND],
            "id": [f"{number:017}" for number in range(3)],
            "gross": [0.3, -1500.0, 9.0],
            "fee": [-0.1, None, -0.35],
            "net": [0.2, -1500.0, None],
            "currency": ["USD", "JPY", "EUR"],
            "status": ["S"] * 3,
        }
        return paypal.subject(expected, broken={"start": "2020-01-01"})


def test_a_long_window_is_cut_with_no_gap_or_overlap(paypal):
    edge = at(2024, 2, 1) // SECOND
    seconds = [edge - 31 * DAY, edge - 1, edge, edge + 31 * DAY - 1, edge + 31 * DAY]
    for second in [*seconds, at(2024, 6, 1) // SECOND]:
        paypal.add(second)
    assert paypal.run(start="2024-01-01").columns["timestamp"] == [second * SECOND for second in seconds]


def test_all_pages_are_read_and_a_crowded_window_is_halved(paypal):
    paypal.most = 600
    for number in range(1100):
        paypal.add(NOON + number // 550 * DAY)
    assert paypal.run().columns["id"] == [f"{number:017}" for number in range(1100)]
    paypal.most = 500
    with pytest.raises(errors.LimitExceeded, match="one second"):
        paypal.run()


def test_pages_that_do_not_add_up_fail(paypal):
    paypal.faults = [{"transaction_details": [], "total_items": 3, "total_pages": 1}]
    with pytest.raises(errors.SourceUnavailable, match="do not add up"):
        paypal.run()


def test_transactions_reported_or_changed_late_are_not_lost(paypal, caplog):
    older, _ = paypal.add(days_ago(20)), paypal.add(days_ago(0.05), "7.00")
    assert paypal.poll()["gross"] == [10.0]
    assert "not yet reported" in caplog.text
    paypal.refreshed, older["transaction_status"] = days_ago(0), "V"
    assert paypal.poll()["status"] == ["V", "S"]


def test_a_start_within_paypals_delay_is_an_empty_poll(paypal):
    assert paypal.run(start=iso(days_ago(0.01)), end=None).table.num_rows == 0


@pytest.mark.parametrize("start", [2, 0.05])
def test_a_closed_window_that_is_not_yet_fully_reported_is_never_short(paypal, start):
    with pytest.raises(errors.SourceUnavailable, match="not yet reported"):
        paypal.run(start=iso(days_ago(start)), end=iso(days_ago(0.01)))


def test_payers_are_not_even_requested_unless_asked_for(paypal):
    paypal.add(NOON, "12345678901234567890.12")
    assert "payer_name" not in paypal.run().columns
    assert paypal.server.requests[-1].query["fields"] == "transaction_info"
    columns = paypal.run(include_payer=True, keep_types=True, balance_affecting_only=False).columns
    assert (columns["payer_name"], columns["payer_email"]) == ([PAYER_NAME], [PAYER_EMAIL])
    assert columns["net"] == [Decimal("12345678901234567889.48")]
    assert paypal.server.requests[-1].query["balance_affecting_records_only"] == "N"


@pytest.mark.parametrize(("status", "kind"), [(400, errors.RequestRejected), (500, errors.SourceUnavailable)])
def test_no_error_names_a_payer(paypal, status, kind):
    details = [{"field": "page_size", "issue": f"{PAYER_NAME} is wrong", "value": PAYER_EMAIL}]
    paypal.faults = [Reply({"name": "INVALID_REQUEST", "message": PAYER_EMAIL, "details": details}, status)] * 3
    with pytest.raises(kind, match="'INVALID_REQUEST page_size'") as failure:
        paypal.run()
    assert not [text for text in (PAYER_NAME, PAYER_EMAIL) if text in f"{failure.value}{failure.value.__cause__}"]


def test_a_transaction_with_no_id_is_kept_and_an_amount_too_fine_is_refused(paypal):
    del paypal.add(NOON)["transaction_id"]
    assert paypal.run().columns["id"] == [None]
    paypal.add(NOON, "0.1234567")
    with pytest.raises(errors.MalformedInput, match="cannot hold exactly"):
        paypal.run()

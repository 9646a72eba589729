"""PayPal's settings and client."""

import re
from typing import Annotated, ClassVar

from pydantic import SecretStr

from extractors.clients.business.api import error_body, refuse
from extractors.clients.business.window import BusinessSettings, LookbackDays, lookback
from extractors.clients.http import Client, OAuth2, Response
from extractors.errors import LimitExceeded, SourceUnavailable
from extractors.runtime.run import Run

_ADVICE = "Check CLIENT_ID, CLIENT_SECRET and SANDBOX, and that the app has the Transaction Search feature."
_CODE = re.compile(r"[A-Z_]+|[a-z]+_[a-z_]+|[0-9a-f]{10,}")


class TooManyTransactions(LimitExceeded):
    pass


class NotYetReported(SourceUnavailable):
    pass


class PayPalSettings(BusinessSettings):
    identity: ClassVar[tuple[str, ...]] = ("sandbox", "include_payer", "balance_affecting_only")

    client_id: str
    client_secret: SecretStr
    sandbox: bool = False
    include_payer: bool = False
    balance_affecting_only: bool = True
    lookback_days: Annotated[LookbackDays, lookback(31)] = 31

    @property
    def url(self) -> str:
        return self.base_url or ("https://api-m.sandbox.paypal.com" if self.sandbox else "https://api-m.paypal.com")


def build_client(settings: PayPalSettings, run: Run) -> Client:
    def inspect(response: Response) -> None:
        if response.status < 400:
            return
        error = error_body(response)
        if error.get("name") == "RESULTSET_TOO_LARGE":
            raise TooManyTransactions("PayPal has more transactions in one second than it will list.")
        if "start date is not available" in str(error.get("message")):
            raise NotYetReported("PayPal has no report yet for the dates from START. It keeps the last three years.")
        # Only codes, because an error's free text could name a payer.
        details = [detail.get(key) for detail in error.get("details") or [] for key in ("field", "issue")]
        said = [error.get("name"), *details, error.get("debug_id")]
        refuse(response, " ".join(str(part) for part in said if _CODE.fullmatch(str(part))), settings, _ADVICE)

    auth = OAuth2.of_client(f"{settings.url}/v1/oauth2/token", settings.client_id, settings.client_secret, basic=True)
    return Client(settings, run, settings.url, auth, inspect, _ADVICE)

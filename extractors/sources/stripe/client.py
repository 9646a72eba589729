"""Stripe's settings and client."""

from typing import Annotated, ClassVar

from pydantic import Field, SecretStr

from extractors.clients.business.api import error_body, refuse
from extractors.clients.business.window import BusinessSettings, LookbackDays, lookback
from extractors.clients.http import Bearer, Client, Response, TryAgain
from extractors.runtime.run import Run

_ADVICE = "Check API_KEY. It must read charges and balance transactions and, with STATE_URL, events."


class StripeSettings(BusinessSettings):
    identity: ClassVar[tuple[str, ...]] = ("account", "include_payer")
    spellings: ClassVar[dict[str, str]] = {"secret_key": "api_key", "token": "api_key", "stripe_account": "account"}

    api_key: SecretStr
    account: Annotated[str, Field(pattern=r"^acct_\w+$")] | None = None
    """A connected account."""
    include_payer: bool = False
    api_version: Annotated[str, Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(\.[a-z]+)?$")] = "2026-12-16.endive"
    lookback_days: Annotated[LookbackDays, lookback(1)] = 1

    @property
    def url(self) -> str:
        return f"{self.base_url or 'https://api.stripe.com'}/v1"


def build_client(settings: StripeSettings, run: Run) -> Client:
    def inspect(response: Response) -> None:
        if response.status < 400:
            return
        error = error_body(response).get("error")
        error = error if isinstance(error, dict) else {}
        if response.status == 400 and error.get("code") == "rate_limit":
            raise TryAgain("its rate limit is reached", throttled=True)
        if response.status == 409 or response.headers.get("stripe-should-retry") == "true":
            raise TryAgain(f"it answered {response.status}", throttled=response.status == 429)
        # Only codes, because the rest of an error can hold a whole payment.
        said = [error.get("type"), error.get("code"), error.get("param"), response.headers.get("request-id")]
        refuse(response, " ".join(str(part) for part in said if part), settings, _ADVICE)

    return Client(settings, run, settings.url, Bearer(settings.api_key), inspect, _ADVICE)

"""Google Ads' settings and client."""

import re
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from extractors.clients.business.google import GoogleSettings, google_client
from extractors.clients.business.window import BusinessSettings, LookbackDays, lookback
from extractors.clients.http import Client
from extractors.runtime.run import Run


def _digits(text: str) -> str:
    if not re.fullmatch("[0-9]+", digits := text.strip().replace("-", "")):
        raise ValueError("expected a customer id, such as 123-456-7890")
    return digits


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else re.findall(r'[^\s,"\[\]]+', str(value))


CustomerId = Annotated[str, AfterValidator(_digits)]


class GoogleAdsSettings(BusinessSettings, GoogleSettings):
    identity: ClassVar[tuple[str, ...]] = ("customer_id",)
    spellings: ClassVar[dict[str, str]] = {"customer_ids": "customer_id"}

    customer_id: Annotated[tuple[CustomerId, ...], Field(min_length=1), BeforeValidator(_several)]
    login_customer_id: CustomerId | None = None
    developer_token: SecretStr | None = None
    api_version: Annotated[str, Field(pattern=r"^v[0-9]+$")] = "v26"
    lookback_days: Annotated[LookbackDays, lookback(91)] = 91
    """A conversion counts on the day of its click, up to 90 days before."""

    @property
    def url(self) -> str:
        return f"{self.base_url or 'https://googleads.googleapis.com'}/{self.api_version}"


def build_client(settings: GoogleAdsSettings, run: Run) -> Client:
    return google_client(settings, run, settings.url, "adwords")

"""The Marketing API's settings and client. Its errors are told apart by code, since most have the status 400."""

import re
from functools import partial
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field, SecretStr

from extractors.clients.business.api import error_body, quota_wait
from extractors.clients.business.window import BusinessSettings, LookbackDays, lookback
from extractors.clients.http import Bearer, Client, Response, TryAgain, shown_url
from extractors.errors import AccessDenied, RequestRejected, SourceNotFound, shown
from extractors.runtime.redaction import scrub
from extractors.runtime.run import Run

_RATE_LIMITS = {4, 17, 32, 341, 613, *range(80000, 80015)}
_DENIALS = {10, 102, 190, *range(200, 300)}
_PASSING_FAULTS = {1, 2}
_NO_SUCH_OBJECT, _TOO_MUCH_DATA = (100, 33), (100, 1487534)
_STATED_WAITS = [
    ("x-business-use-case-usage", "estimated_time_to_regain_access", 60),
    ("x-ad-account-usage", "reset_time_duration", 1),
]
_USAGE_HEADERS = ("x-fb-ads-insights-throttle", "x-ad-account-usage", "x-business-use-case-usage", "x-app-usage")
_PERCENT_USED = re.compile(r'"(?:\w+_util_pct|call_count|total_cputime|total_time)"\s*:\s*([0-9]+)')
_MOST_PERCENT_USED = 50
_ADVICE = "Check TOKEN, and that it has the ads_read permission for the account."


class TooMuchData(RequestRejected):
    pass


def _account(text: str) -> str:
    if not (found := re.fullmatch("(?:act_)?([0-9]+)", text.strip())):
        raise ValueError("expected an ad account's id, such as act_1234567890")
    return found[1]


class FacebookAdsSettings(BusinessSettings):
    identity: ClassVar[tuple[str, ...]] = ("account_id",)
    spellings: ClassVar[dict[str, str]] = {"access_token": "token", "ad_account_id": "account_id"}

    account_id: Annotated[str, AfterValidator(_account)]
    token: SecretStr
    app_secret: SecretStr | None = None
    """For an app that requires proof of its secret with each call."""
    api_version: Annotated[str, Field(pattern=r"^v[0-9]+\.[0-9]+$")] = "v27.0"
    lookback_days: Annotated[LookbackDays, lookback(29)] = 29
    """A day's insights may change for 28 days after it."""

    @property
    def url(self) -> str:
        return f"{self.base_url or 'https://graph.facebook.com'}/{self.api_version}/act_{self.account_id}"


def build_client(settings: FacebookAdsSettings, run: Run) -> Client:
    """The token goes in a header, and so is in no URL that a log might hold."""
    return Client(settings, run, settings.url, Bearer(settings.token), partial(_inspect, settings), _ADVICE)


def is_near_a_limit(response: Response) -> bool:
    """Each answer says how much of each rate limit is used. Requests sent together use it up sooner."""
    usage = "".join(response.headers.get(name, "") for name in _USAGE_HEADERS)
    return any(float(percent) >= _MOST_PERCENT_USED for percent in _PERCENT_USED.findall(usage))


def _inspect(settings: FacebookAdsSettings, response: Response) -> None:
    error = error_body(response).get("error") if b'"error"' in response.content else None
    if not isinstance(error, dict):
        return
    code, message = error.get("code"), scrub(str(error.get("error_user_msg") or error.get("message")))
    said = f"error {shown(code)}, {shown(message, 300)}"
    answered = f"{shown_url(response.url)} answered {said}."
    if code in _RATE_LIMITS:
        raise TryAgain(f"it answered {said}", _time_to_regain_access(response) or quota_wait(response, settings))
    if (code, error.get("error_subcode")) == _TOO_MUCH_DATA or "reduce the amount of data" in message:
        raise TooMuchData(answered)
    if code in _PASSING_FAULTS or error.get("is_transient"):
        raise TryAgain(f"it answered {said}")
    if code in _DENIALS:
        raise AccessDenied(f"{answered} {_ADVICE}")
    if (code, error.get("error_subcode")) == _NO_SUCH_OBJECT:
        raise SourceNotFound(f"{answered} Check ACCOUNT_ID.")
    raise RequestRejected(answered)


def _time_to_regain_access(response: Response) -> float:
    waits = [
        float(number) * seconds
        for header, field, seconds in _STATED_WAITS
        for number in re.findall(rf'"{field}"\s*:\s*([0-9]+(?:\.[0-9]+)?)', response.headers.get(header, ""))
    ]
    return max(waits, default=0)

"""A refresh token that its issuer may replace each time that it is used.

A replacement is stored at once, since the old token is spent even if the run then fails or is only a check. It is
encrypted with the token that the job gives, so the file is of no use without the job's own secret.
"""

import base64
import hmac
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from cryptography.fernet import Fernet, InvalidToken

from extractors.clients.http.settings import HttpSettings
from extractors.errors import AccessDenied, ExtractionError, MalformedInput
from extractors.runtime.destinations import open_location
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run
from extractors.runtime.settings import Settings
from extractors.runtime.storage import Location

_ADVICE = "Set auth.token_store to a folder or object-store URL that lasts between runs."


class _Issued(NamedTuple):
    generation: int
    token: str


class RefreshToken:
    def __init__(self, given: str, settings: HttpSettings, run: Run) -> None:
        self._run, self._latest = run, _Issued(0, given)
        key, name = (hmac.digest(given.encode(), purpose, "sha256") for purpose in (b"key", b"name"))
        self._cipher = Fernet(base64.urlsafe_b64encode(key))
        self._places = _places(f"refresh-token-{name.hex()[:16]}", settings, run)

    def latest(self) -> str:
        """Read afresh, because another run may have spent the last one."""
        for place in self._places:
            with suppress(AccessDenied):  # a job whose token is never replaced need not be allowed there
                if (sealed := place.read()) is not None:
                    self._latest = max(self._latest, self._opened(sealed, place))
        add_secret(self._latest.token)
        return self._latest.token

    def replace(self, token: str) -> None:
        self._latest = _Issued(self._latest.generation + 1, token)
        sealed, kept = self._cipher.encrypt(msgspec.json.encode(self._latest)), []
        for place in self._places:
            try:
                place.write(sealed)
                kept.append(str(place))
            except ExtractionError as error:  # this run has its access, so failing would only lose its rows too
                self._run.note(str(error))
        self._run.note(
            f"The server replaced the refresh token. Later runs need the new one, which is in {' and '.join(kept)}."
            if kept
            else f"The server replaced the refresh token, and the new one could not be stored. {_ADVICE}"
        )

    def _opened(self, sealed: bytes, place: Location) -> _Issued:
        try:
            return msgspec.json.decode(self._cipher.decrypt(sealed), type=_Issued)
        except InvalidToken:
            raise MalformedInput(f"{place} is damaged. Restore it, or give the job a new refresh token.") from None


def _beside(url: str, name: str) -> str:
    """A URL that ends at its bucket keeps it, since a bucket of the file's name could be anyone's."""
    with_key = re.sub(r"^\w+://[^/?]+(?=\?|$)", r"\g<0>/", url)
    return re.sub(r"[^/\\?]*(\?.*)?$", rf"{name}\1", with_key, count=1)


def _places(name: str, settings: HttpSettings, run: Run) -> list[Location]:
    """By default both beside the state and in the user's home, so that a job may gain or move its state."""
    urls = []
    if store := settings.auth and settings.auth.token_store:
        urls.append(re.sub(r"/*(\?.*)?$", rf"/{name}\1", store, count=1))
    else:
        if state_url := getattr(settings, "state_url", None):
            urls.append(_beside(state_url, name))
        if not run.hosted and os.access(home := os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 (pathlib may raise)
            urls.append(str(Path(home, ".local/state/extractors", name)))
    return [open_location(url, run, settings if isinstance(settings, Settings) else None) for url in urls]

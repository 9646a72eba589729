"""The Sheets API's settings and client."""

import re
from typing import Annotated, ClassVar

from pydantic import Field, field_validator

from extractors.clients.business.google import GoogleSettings, google_client
from extractors.clients.http import Client
from extractors.runtime.run import Run
from extractors.runtime.settings import CursorSettings

_ID_OR_ADDRESS = re.compile(
    r"^([\w-]+)$|https://docs\.google\.com/spreadsheets/(?:u/[0-9]+/)?d/([\w-]{2,}).*", re.ASCII
)


class GoogleSheetsSettings(CursorSettings, GoogleSettings):
    identity: ClassVar[tuple[str, ...]] = ("spreadsheet_id", "sheet", "range")
    spellings: ClassVar[dict[str, str]] = {"url": "spreadsheet_id", "sheet_name": "sheet"}

    spreadsheet_id: str
    sheet: str | None = None
    range: str | None = None
    header_row: Annotated[int, Field(ge=0)] | None = None

    @field_validator("spreadsheet_id")
    @classmethod
    def _id_or_address(cls, text: str) -> str:
        if not _ID_OR_ADDRESS.fullmatch(text.strip()):
            raise ValueError("expected a spreadsheet's id, or its address at docs.google.com")
        return text.strip()

    @property
    def url(self) -> str:
        key = _ID_OR_ADDRESS.sub(r"\1\2", self.spreadsheet_id)
        return f"{self.base_url or 'https://sheets.googleapis.com'}/v4/spreadsheets/{key}"

    @property
    def sheet_id(self) -> int | None:
        """The sheet that an address points at."""
        found = re.search(r"[#?&]gid=([0-9]+)", self.spreadsheet_id)
        return int(found[1]) if found else None


def build_client(settings: GoogleSheetsSettings, run: Run) -> Client:
    return google_client(settings, run, settings.url, "spreadsheets.readonly")

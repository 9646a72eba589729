"""A sheet or range of a Google spreadsheet, read as a workbook is."""

from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor, parameter

from extractors.clients.business.google import SERVICE_ACCOUNT_DESCRIPTION
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source
from extractors.sources.google_sheets import extract
from extractors.sources.google_sheets.client import GoogleSheetsSettings

SOURCE = Source(
    id="google-sheets",
    title="Google Sheets",
    description="A sheet or range of a Google spreadsheet, read as a workbook is.",
    settings=GoogleSheetsSettings,
    read=extract.extract,
)


@manifest_extractor(**TIMESTAMPS)
@input("service_account", file_suffixes=["json"], default=None, description=SERVICE_ACCOUNT_DESCRIPTION)
@parameter("spreadsheet_id", default=None, description="The spreadsheet's id, or its address. Required.")
@parameter("sheet", default=None, description="The sheet's name. Default: the only one with data.")
@parameter(
    "range",
    default=None,
    description="Cells such as A3:F or Sheet1!A3:F99, or a named range. Default: the whole sheet.",
)
@parameter(
    "header_row",
    default=None,
    description="The sheet's row that holds the column names, counting from 1; 0 for none. Default: found.",
)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    service_account: Path | None,
    spreadsheet_id: str | None,
    sheet: str | None,
    range: str | None,
    header_row: str | None,
    job: Invocation,
) -> None:
    job.publish(
        ctx,
        service_account=service_account,
        spreadsheet_id=spreadsheet_id,
        sheet=sheet,
        range=range,
        header_row=header_row,
    )

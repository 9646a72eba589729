"""The settings of every stream and queue."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from extractors.formats.options import FormatOptions
from extractors.model import Names, Shared
from extractors.runtime.settings import ConsumingSettings, Seconds, StopSettings


class StreamSettings(ConsumingSettings, StopSettings):
    spellings: ClassVar[dict[str, str]] = {"record_format": "data_format", "idle_timeout": "idle_seconds"}
    bare_values: ClassVar[bool] = False
    """A JSON payload such as `21.5` is a reading, in the column `value`, rather than a bad record."""

    data_format: Annotated[
        Literal["json", "csv", "text"], Shared("What each message holds: json, csv or text. Default: json.")
    ] = "json"
    split_arrays: bool = True
    """A JSON array of objects gives a row for each; if false, one row with the array in `data`."""
    csv_columns: Names = ()
    """The names of the cells, where CSV messages have no header line."""
    delimiter: str = ","
    batch_timeout: Seconds = 5
    """A batch that has not reached `batch_size` messages ends this long after its first."""
    reconnect: bool = True
    reconnect_delay: Annotated[float, Field(ge=0, le=86_400)] = 3
    max_reconnects: Annotated[int, Field(ge=0)] = 10
    """Attempts in a row."""
    spool_dir: str | None = None
    """Where messages wait for their part when the broker's window is small."""

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, text: str) -> str:
        try:
            return FormatOptions(delimiter=text).delimiter or ","
        except ValueError:
            raise ValueError("expected one ASCII character, or tab, or space") from None

"""Any job as a daily partitioned Dagster asset. It needs the extra `dagster`."""

import json
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import dagster as dg
import msgspec
import pyarrow.parquet as pq

from extractors.api.functions import JobLike, resolve
from extractors.catalog.discovery import load
from extractors.errors import ExtractionError, InvalidConfig
from extractors.model import Numeral
from extractors.runtime.environment import CommandVariables
from extractors.runtime.settings import StopSettings, WindowSettings
from extractors.scratch import scratch_folder

_PARTITION_VALUE = re.compile(r"(?<!\$)\$\{(DAY|NEXT_DAY|START|END)\}")
_IN_AN_ACCOUNTS_ZONE = ("facebook-ads", "google-ads", "google-analytics")
_LAST_ZONE = "Etc/GMT+12"


class Credentials(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Values for the `${NAME}`s of jobs, such as `{"TOKEN": dg.EnvVar("STRIPE_KEY")}`. They are masked in all logs."""

    values: dict[str, str]


def daily_asset(
    name: str,
    job: JobLike,
    *,
    start_date: str,
    output_dir: str | os.PathLike[str],
    timezone: str | None = None,
    snapshot: bool = False,
    **options: Any,
) -> dg.AssetsDefinition:
    """An asset whose partition for a day is that day's rows, in `output_dir/name/DAY`. `options` go to `dagster.asset`.

    It needs `Credentials` under the resource key `credentials`. With no `timezone`, a day is the source's own. A
    `snapshot` keeps whatever the source holds when the day is run.
    """
    source_id, settings = resolve(job)
    loaded = load(source_id)
    model = loaded.source.settings
    own_zone = None
    if not snapshot and not _PARTITION_VALUE.search(_as_json(settings)):
        if issubclass(model, WindowSettings):
            # A bare date is read in the source's zone. Midnight in another zone would pick an account's next day.
            bounds = ("${START}", "${END}") if timezone else ("${DAY}", "${NEXT_DAY}")
            settings |= dict(zip(("start", "end"), bounds, strict=True))
            own_zone = None if timezone else _zone_of(source_id, settings)
        elif not issubclass(model, StopSettings):
            raise InvalidConfig(
                f"Every day of {name} would get the same rows. Put ${{DAY}} in its path or query, or set snapshot."
            )
    if not issubclass(model, StopSettings):
        settings.pop("state_url", None)  # Dagster keeps track of the days, and a day that runs again must be whole

    partitions = dg.DailyPartitionsDefinition(start_date=start_date, timezone=timezone or "UTC")

    def one_day(context: dg.AssetExecutionContext, credentials: Credentials) -> dg.MaterializeResult[Any]:
        window, day = context.partition_time_window, context.partition_key
        if own_zone and _now() < (end := window.end.replace(tzinfo=own_zone)):
            raise dg.Failure(
                f"{day} may not end at the source until {end.astimezone(UTC):%Y-%m-%d %H:%M} UTC. Run it after that, "
                "or give daily_asset the source's timezone."
            )
        values = {"DAY": day, "START": window.start.isoformat(), "END": window.end.isoformat()}
        values["NEXT_DAY"] = window.end.date().isoformat()
        folder = Path(output_dir, name, day)
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder() as scratch:
            job_file = scratch / "job.json"
            job_file.write_text(_PARTITION_VALUE.sub(lambda found: values[found[1]], _as_json(settings)))
            variables = {"CONFIG": str(job_file), "OUTPUT_DIR": str(folder)}
            try:
                loaded.convert.run(env=CommandVariables(variables, {**os.environ, **credentials.values}), exit=False)
            except ExtractionError as error:
                raise dg.Failure(f"{error.code}: {error}", allow_retries=error.retryable) from None
        return dg.MaterializeResult(metadata={"path": str(folder), **_row_count(folder)})

    declare = dg.asset(name=name, partitions_def=partitions, **{"description": loaded.source.description, **options})
    asset: dg.AssetsDefinition = declare(one_day)
    return asset


def _zone_of(source_id: str, settings: dict[str, Any]) -> ZoneInfo:
    """Where only a run can tell, the zone in which days end last."""
    name = settings.get("timezone") or (_LAST_ZONE if source_id in _IN_AN_ACCOUNTS_ZONE else "UTC")
    return ZoneInfo(name if name in available_timezones() else _LAST_ZONE)


def _now() -> datetime:
    return datetime.now(UTC)


def _as_json(settings: dict[str, Any]) -> str:
    def numerals(value: Any) -> Any:
        return msgspec.Raw(value.encode()) if isinstance(value, Numeral) else str(value)

    return msgspec.json.encode(settings, enc_hook=numerals).decode()


def _row_count(folder: Path) -> dict[str, int]:
    manifest = folder / "manifest.json"
    listed = json.loads(manifest.read_text())["outputs"] if manifest.exists() else None
    files = list(folder.iterdir()) if listed is None else [folder / output["relativePath"] for output in listed]
    tables = [path for path in files if path.suffix == ".parquet"]
    return {"dagster/row_count": sum(pq.read_metadata(path).num_rows for path in tables)} if tables else {}

"""An expiry plan: which objects a later step should delete, and from when. It reads no store and deletes nothing."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from nominal.core.container_image import FileOutputFormat
from nominal.experimental.extractor import SingleFileExtractorContext, parameter, single_file_extractor
from pydantic import BeforeValidator, Field

from extractors.model import Model
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.run import Run
from extractors.runtime.settings import Document, Settings
from extractors.runtime.source import Source
from extractors.table import arrays
from extractors.table.batch import Table
from extractors.table.datetimes import SECOND


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):  # `false` would pass as 0 hours, which expires everything
        raise ValueError("expected a whole number")
    return value


def _object_kind(value: Any) -> Any:
    return str(value).upper().replace("RELATIONHIP", "RELATIONSHIP")  # as Nodestream's manual spells it


Hours = Annotated[int, Field(ge=0, le=2_000_000), BeforeValidator(_not_a_boolean)]


class Configuration(Model):
    object_type: Annotated[str, Field(min_length=1)]
    expiry_in_hours: Hours = 24
    enabled: bool = True
    batch_size: Annotated[int, Field(gt=0, lt=2**63), BeforeValidator(_not_a_boolean)] = 100
    custom_query: str | None = None


class TtlSettings(Settings):
    graph_object_type: Annotated[Literal["NODE", "RELATIONSHIP"], BeforeValidator(_object_kind)]
    configurations: Annotated[tuple[Configuration, ...], Document]
    override_expiry_in_hours: Hours | None = None


def read(settings: TtlSettings, run: Run) -> Iterator[Table]:
    plan = [entry for entry in settings.configurations if entry.enabled]
    if disabled := len(settings.configurations) - len(plan):
        run.counts["disabled configurations left out"] = disabled
    override = settings.override_expiry_in_hours
    hours = np.array([entry.expiry_in_hours if override is None else override for entry in plan], np.int64)
    columns = {
        "graph_object_type": arrays.strings([settings.graph_object_type] * len(plan)),
        "object_type": arrays.strings([entry.object_type for entry in plan]),
        "expiry_in_hours": arrays.from_numpy(hours),
        "cutoff": arrays.from_numpy(run.started - hours * 3600 * SECOND).view(pa.timestamp("ns", "UTC")),
        "batch_size": arrays.from_numpy(np.array([entry.batch_size for entry in plan], np.int64)),
        "custom_query": arrays.strings([entry.custom_query for entry in plan]),
    }
    yield Table("ttl", [pa.RecordBatch.from_arrays(list(columns.values()), list(columns))], time_column="@now")


SOURCE = Source(
    id="ttl",
    title="Time to live",
    description="An expiry plan: one row for each enabled configuration, with its cutoff time. It deletes nothing.",
    settings=TtlSettings,
    read=read,
    empty_is_normal=True,
)


@single_file_extractor(output_format=FileOutputFormat.PARQUET, **TIMESTAMPS)
@parameter("graph_object_type", default=None, description="NODE or RELATIONSHIP. Required.")
@parameter(
    "configurations",
    default=None,
    description="A JSON or YAML list. Each item has object_type, and may have expiry_in_hours (default 24), "
    "enabled (true), batch_size (100) and custom_query. Required.",
)
@parameter(
    "override_expiry_in_hours", default=None, description="Hours that replace every expiry_in_hours. Default: none."
)
@common(SOURCE)
def convert(
    ctx: SingleFileExtractorContext,
    *,
    graph_object_type: str | None,
    configurations: str | None,
    override_expiry_in_hours: str | None,
    job: Invocation,
) -> None:
    ctx.set_output(
        job.write(
            ctx.output_dir,
            "parquet",
            graph_object_type=graph_object_type,
            configurations=configurations,
            override_expiry_in_hours=override_expiry_in_hours,
        )
    )

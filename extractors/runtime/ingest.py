"""Sending one file to a dataset, or an image to the registry.

`Dataset.add_from_io` and `register_image` wait for ever on a connection that stalls, and hold 1.5 GB of parts. The
SDK's uploader does neither, but has no public way to use what it stored, so this module alone touches private names.
"""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nominal.core import Dataset, DatasetFile, FileTypes, NominalClient
from nominal.core._utils.grpc_tools import translate_grpc_errors
from nominal.core.container_image import ContainerImage, ContainerResources, TimestampMetadata
from nominal.core.containerized_extractor import ContainerizedExtractor
from nominal.experimental.ingest import MultipartUploader
from nominal.protos.registry.v2 import registry_pb2
from nominal_api import api, ingest_api

from extractors.runtime.outputs import Output
from extractors.table.layout import TIMESTAMP

PART_BYTES = 8 << 20
STALL_SECONDS = 30.0
_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 8
_FILE_TYPES = {
    ".parquet": FileTypes.PARQUET,
    ".csv": FileTypes.CSV,
    ".jsonl": FileTypes.JOURNAL_JSONL,
    ".tar": FileTypes.TAR,
}
_UNSAFE_IN_A_NAME = re.compile(r"[%{}']")  # the SDK refuses these, and outputs' names hold none of the others

# These quote signed addresses when a part fails. The run's own error gives the reason.
for _name in (MultipartUploader.__module__, "nominal.core._utils.multipart"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


def store(client: NominalClient, path: Path) -> str:
    """Returns the file's address in the platform's storage."""
    with MultipartUploader.create(
        client,
        max_storage_workers=_PARTS_AT_ONCE,
        small_file_route_max_bytes=None,
        timeout=STALL_SECONDS,
        file_retry_timeout=None,
    ) as uploader:
        return uploader.enqueue_file(
            path,
            file_type=_FILE_TYPES[path.suffix],
            name=_UNSAFE_IN_A_NAME.sub("_", path.name),
            part_size=max(PART_BYTES, path.stat().st_size // _MOST_PARTS + 1),
        ).result()


def ingest(dataset: Dataset, address: str, output: Output) -> DatasetFile:
    """Starts the ingest of a stored output."""
    source = ingest_api.IngestSource(s3=ingest_api.S3IngestSource(address))
    target = ingest_api.DatasetIngestTarget(existing=ingest_api.ExistingDatasetIngestDestination(dataset.rid))
    unit = ingest_api.EpochTimestamp(api.TimeUnit.NANOSECONDS)
    if output.is_log:
        time = ingest_api.JournalTimestampMetadata(epoch_of_time_unit=unit, field_name=TIMESTAMP)
        journal = ingest_api.JournalJsonOpts(source=source, target=target, timestamp_metadata=time)
        options = ingest_api.IngestOptions(journal_json=journal)
    else:
        kind = ingest_api.TimestampType(absolute=ingest_api.AbsoluteTimestamp(epoch_of_time_unit=unit))
        table: dict[str, Any] = {
            "source": source,
            "target": target,
            "timestamp_metadata": ingest_api.TimestampMetadata(series_name=TIMESTAMP, timestamp_type=kind),
            "tag_columns": dict(output.tags) or None,
            "exclude_columns": [],
            "channel_name_overrides": {},
        }
        options = (
            ingest_api.IngestOptions(csv=ingest_api.CsvOpts(**table))
            if output.path.suffix == ".csv"
            else ingest_api.IngestOptions(parquet=ingest_api.ParquetOpts(**table, is_archive=False))
        )
    clients = dataset._clients
    response = clients.ingest.ingest(clients.auth_header, ingest_api.IngestRequest(options=options))
    return dataset._handle_ingest_response(response)


def register_image(
    extractor: ContainerizedExtractor,
    address: str,
    tag: str,
    resources: ContainerResources,
    declared: Mapping[str, Any],
) -> ContainerImage:
    """Registers a stored archive. `declared` are an extractor's `registration_kwargs()`."""
    time = TimestampMetadata(declared["default_timestamp_column"], declared["default_timestamp_type"])
    request = registry_pb2.CreateImageRequest(
        workspace_rid=extractor._workspace_rid,
        extractor_rid=extractor.rid,
        object_path=address,
        tag=tag,
        resources=resources._to_proto(),
        default_timestamp_metadata=time._to_proto(),
        file_output_format=declared["output_format"]._to_proto(),
        inputs=[spec._to_proto() for spec in declared["inputs"]],
        parameters=[spec._to_proto() for spec in declared["parameters"]],
        exit_code_mappings=[spec._to_proto() for spec in declared["exit_code_mappings"]],
    )
    with translate_grpc_errors():
        image = extractor._clients.registry.CreateImage(request).image
    return ContainerImage._from_proto(extractor._clients, extractor._workspace_rid, image)

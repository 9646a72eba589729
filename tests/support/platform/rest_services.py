"""Uploads, ingests and the catalog. Requests and replies pass through the SDK's own types."""

import json
import re
import shutil
import uuid
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlsplit

import zstandard
from conjure_python_client import ConjureDecoder, ConjureEncoder
from nominal_api import api, datasource_api, ingest_api
from nominal_api import scout_catalog as catalog

from tests.support.platform.tenant import DATASET, TOKEN

_WHEN = "2024-05-14T08:00:00Z"
_STATUSES = {
    "queued": api.Queued(),
    "ingesting": api.Ingesting(),
    "success": api.SuccessResult(),
    "deleted": api.Deleted(),
    "error": api.ErrorResult("Ingest:Failed", "the file was refused"),
}
_ROUTES = []


def _route(method, pattern):
    def register(function):
        _ROUTES.append((method, re.compile(pattern), function))
        return function

    return register


class RestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.tenant, address = self.server.tenant, urlsplit(self.path)
        self.query, self.body = (
            dict(parse_qsl(address.query)),
            self.rfile.read(int(self.headers["Content-Length"] or 0)),
        )
        if self.headers["Content-Encoding"] == "zstd":
            self.body = zstandard.decompress(self.body)
        if self.command != "PUT" and self.headers["Authorization"] != f"Bearer {TOKEN}":  # a part's address is signed
            return self._reply(401, {"errorCode": "UNAUTHORIZED"})
        if self.command == "PUT" and self.tenant.stalled_parts:
            self.tenant.stalled_parts -= 1
            self.close_connection = True
            return self.rfile.read()  # no reply, until the client gives up
        for word, statuses in self.tenant.faults.items():
            if statuses and word in address.path:
                return self._reply(statuses.pop(0), {"errorCode": "INTERNAL"})
        for method, pattern, function in _ROUTES:
            if method == self.command and (found := pattern.fullmatch(unquote(address.path).removeprefix("/api"))):
                return self._reply(200, function(self, *found.groups()))
        return self._reply(404, {"errorCode": "NOT_FOUND"})

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass

    def _reply(self, status, value):
        data = json.dumps(ConjureEncoder().default(value)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", '"dummy"')
        self.end_headers()
        self.wfile.write(data)

    def _request(self, kind):
        return ConjureDecoder().decode(json.loads(self.body), kind)

    @_route("POST", "/upload/v1/multipart-upload")
    def initiate(self):
        upload, name = uuid.uuid4().hex, self._request(ingest_api.InitiateMultipartUploadRequest).filename
        self.tenant.uploads[upload] = name
        self.tenant.object(upload).mkdir()
        return ingest_api.InitiateMultipartUploadResponse("uploads", f"{upload}/{name}", upload)

    @_route("POST", r"/upload/v1/multipart-upload/(\w+)")
    def sign_part(self, upload):
        return ingest_api.SignPartResponse(
            60, {}, f"{self.tenant.url}/parts/{upload}/{self.query['partNumber']}?signature=dummy"
        )

    @_route("POST", r"/upload/v1/multipart-upload/(\w+)/abort")
    def abort(self, upload):
        del self.tenant.uploads[upload]

    @_route("PUT", r"/parts/(\w+)/(\d+)")
    def put_part(self, upload, number):
        self.tenant.object(f"{upload}/{number}").write_bytes(self.body)

    @_route("GET", r"/upload/v1/multipart-upload/(\w+)")
    def list_parts(self, upload):
        parts = self.tenant.object(upload).iterdir()
        return [ingest_api.PartWithSize(part.name, int(part.name), part.stat().st_size) for part in parts]

    @_route("POST", r"/upload/v1/multipart-upload/(\w+)/complete")
    def complete(self, upload):
        with self.tenant.object(self.query["key"]).open("wb") as whole:
            for part in self._request(list[ingest_api.Part]):
                path = self.tenant.object(f"{upload}/{part.part_number}")
                self.tenant.part_sizes.append(path.stat().st_size)
                with path.open("rb") as file:
                    shutil.copyfileobj(file, whole)
                path.unlink()
        return ingest_api.CompleteMultipartUploadResponse(f"s3://{self.query['key']}")

    @_route("POST", "/ingest/v1/ingest")
    def ingest(self):
        options = self._request(ingest_api.IngestRequest).options
        self.tenant.ingest_requests.append(self.body.decode())
        chosen, file_id, job = (
            options.containerized or options.journal_json or options.parquet or options.csv,
            None,
            None,
        )
        assert chosen.target.existing.dataset_rid == DATASET
        if options.containerized:
            sources = {name: source.s3.path for name, source in chosen.sources.items()}
            job = self.tenant.run_job(chosen.extractor_rid, sources, chosen.arguments)
        else:
            path, time = self.tenant.object(chosen.source.s3.path), chosen.timestamp_metadata
            assert path.suffix == {"journalJson": ".jsonl"}.get(options.type, f".{options.type}")
            if options.journal_json:
                timestamp, tags = (time.field_name, time.epoch_of_time_unit.time_unit.name), {}
            else:
                timestamp = time.series_name, time.timestamp_type.absolute.epoch_of_time_unit.time_unit.name
                tags = chosen.tag_columns or {}
            file_id = self.tenant.ingest(path, timestamp, tags).id
        details = ingest_api.IngestDetails(dataset=ingest_api.IngestDatasetFileDetails(DATASET, file_id))
        return ingest_api.IngestResponse(details, job)

    @_route("GET", "/ingest/v1/ingest-job/(.+)")
    def get_job(self, job):
        status = ingest_api.IngestJobStatus["FAILED" if self.tenant.jobs[job].status else "COMPLETED"]
        return ingest_api.IngestJob("user", job, ingest_api.IngestType.CONTAINERIZED, "org", status)

    @_route("GET", "/catalog/v1/ingest-job/(.+)/files")
    def files_of_job(self, job):
        return catalog.DatasetFilesPage([self._polled(file) for file in self.tenant.files if file.job == job])

    @_route("GET", "/catalog/v1/dataset/.+/file/(.+)")
    def get_file(self, file_id):
        return next(self._polled(file) for file in self.tenant.files if file.id == file_id)

    @_route("POST", "/catalog/v1/dataset-files/batchGet")
    def get_files(self):
        wanted = self._request(catalog.BatchGetDatasetFilesRequest).file_ids
        return {file.id: self._polled(file) for file in self.tenant.files if file.id in wanted}

    @_route("POST", "/catalog/v1/datasets/multiple")
    def get_datasets(self):
        dataset = catalog.EnrichedDataset(
            allow_streaming=False,
            channel_search_split_tag_keys=[],
            display_name="Test",
            granularity=api.Granularity.NANOSECONDS,
            ingest_date=_WHEN,
            is_archived=False,
            labels=[],
            last_ingest_status=api.IngestStatusV2(success=api.SuccessResult()),
            name="Test",
            origin_metadata=catalog.DatasetOriginMetadata(),
            properties={},
            retention_policy=catalog.RetentionPolicy(catalog.RetentionPolicyType.KEEP_FOREVER),
            rid=DATASET,
            timestamp_type=catalog.WeakTimestampType.ABSOLUTE,
            typed_properties={},
            uuid="1",
        )
        return [dataset] if DATASET in self._request(catalog.GetDatasetsRequest).dataset_rids else []

    @_route("POST", "/data-source/v1/data-sources/search-channels")
    def search_channels(self):
        found = [datasource_api.ChannelMetadata(DATASET, name) for name in sorted(self.tenant.channels())]
        return datasource_api.SearchChannelsResponse(found)

    def _polled(self, file):
        self.tenant.on_poll()
        status = file.statuses.pop(0) if len(file.statuses) > 1 else file.statuses[0]
        handle = catalog.Handle(s3=catalog.S3Handle("uploads", file.name))
        reported = api.IngestStatusV2(**{status: _STATUSES[status]})
        return catalog.DatasetFile(DATASET, handle, file.id, reported, file.name, _WHEN)

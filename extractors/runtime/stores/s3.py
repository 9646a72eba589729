"""S3, and stores that speak its protocol."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any
from urllib.parse import quote

from botocore import UNSIGNED
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest

from extractors.errors import ExtractionError, SourceNotFound
from extractors.limits import MIB
from extractors.runtime.aws import Aws, aws_errors, error_code
from extractors.runtime.run import Run
from extractors.runtime.stores.address import Address
from extractors.runtime.stores.credentials import StoreCredentials
from extractors.runtime.stores.store import Changed, Object, Store
from extractors.runtime.stores.transport import Transport

_LARGEST_COPY = 5 * 1024 * MIB
_COPY_PART_BYTES = 1024 * MIB
_FAILED_CONDITIONS = ("PreconditionFailed", "ConditionalRequestConflict", "InvalidRange", "412")
_CREDENTIAL_SECONDS = 60


class S3Store(Store):
    def __init__(self, address: Address, credentials: StoreCredentials, run: Run) -> None:
        super().__init__(address)
        self._bucket, self._anonymous, self._hosted = address.bucket, credentials.anonymous, run.hosted
        self._aws = Aws(credentials, run)
        # Many compatible stores know only the checksums that S3 has always required.
        self._client = self._aws.client(
            "s3",
            signature_version=UNSIGNED if credentials.anonymous else "s3v4",
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        self._client.meta.events.register("before-parse.s3.ListObjectsV2", _without_dates)
        self._reads_directly = True
        self._signer: tuple[float, Any] = (0.0, None)

    def list(self, prefix: str, delimiter: str = "") -> Iterator[Object]:
        with self._errors(prefix):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(
                Bucket=self._bucket, Prefix=prefix, **({"Delimiter": delimiter} if delimiter else {})
            ):
                yield from (Object(item["Key"], item["Size"], item["ETag"]) for item in page.get("Contents", ()))

    def stat(self, key: str) -> Object | None:
        with suppress(SourceNotFound), self._errors(key):
            head = self._client.head_object(Bucket=self._bucket, Key=key)
            return Object(key, head["ContentLength"], head["ETag"])
        return None

    def write(self, key: str, file: IO[bytes], size: int) -> None:
        from boto3.s3.transfer import TransferConfig

        with self._errors(key):
            self._client.upload_fileobj(file, self._bucket, key, Config=TransferConfig(max_concurrency=4))

    def _read(self, item: Object, byte_range: str) -> bytes:
        # boto3 spends longer on a request than a small object takes to parse. It takes over at any refusal, such as
        # for a bucket in another region. A key with dots for a folder's name would be normalised on the way.
        if self._reads_directly and "/." not in f"/{item.key}":
            try:
                return self._read_directly(item, byte_range)
            except ExtractionError:
                self._reads_directly = False
        with self._errors(item.key):
            answer = self._client.get_object(Bucket=self._bucket, Key=item.key, Range=byte_range, IfMatch=item.version)
            data: bytes = answer["Body"].read()
            return data

    def _read_directly(self, item: Object, byte_range: str) -> bytes:
        path = f"/{quote(item.key, safe='/~')}"
        request = AWSRequest("GET", self._transport.endpoint + path)
        if not self._anonymous:
            if time.monotonic() >= self._signer[0]:
                signer = S3SigV4Auth(self._aws.credentials(), "s3", self._aws.region or "us-east-1")
                self._signer = time.monotonic() + _CREDENTIAL_SECONDS, signer
            self._signer[1].add_auth(request)
        headers = {**dict(request.headers.items()), "Range": byte_range, "If-Match": item.version}
        return self._transport.send("GET", path, headers, self.url_of(item.key)).data

    @functools.cached_property
    def _transport(self) -> Transport:
        with self._errors(""):
            url = self._client.generate_presigned_url("get_object", {"Bucket": self._bucket, "Key": "k"})
        return Transport(url.partition("?")[0].removesuffix("/k"), attempts=2, hosted=self._hosted)

    def _copy(self, item: Object, key: str) -> None:
        target = {"Bucket": self._bucket, "Key": key}
        source = {"CopySource": {"Bucket": self._bucket, "Key": item.key}, "CopySourceIfMatch": item.version}
        with self._errors(key):
            if item.size <= _LARGEST_COPY:
                _if_supported(self._client.copy_object, target | source, IfNoneMatch="*")
                return
            upload = target | {"UploadId": self._client.create_multipart_upload(**target)["UploadId"]}
            try:
                parts = []
                for number, start in enumerate(range(0, item.size, _COPY_PART_BYTES), 1):
                    span = f"bytes={start}-{min(start + _COPY_PART_BYTES, item.size) - 1}"
                    part = self._client.upload_part_copy(**upload, **source, PartNumber=number, CopySourceRange=span)
                    parts.append({"PartNumber": number, "ETag": part["CopyPartResult"]["ETag"]})
                whole = upload | {"MultipartUpload": {"Parts": parts}}
                _if_supported(self._client.complete_multipart_upload, whole, IfNoneMatch="*")
            except BaseException:
                self._client.abort_multipart_upload(**upload)
                raise

    def _delete(self, item: Object) -> None:
        with self._errors(item.key):
            _if_supported(self._client.delete_object, {"Bucket": self._bucket, "Key": item.key}, IfMatch=item.version)

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        with aws_errors(self.url_of(key)):
            try:
                yield
            except Exception as error:
                if error_code(error) in _FAILED_CONDITIONS:
                    raise Changed(f"{self.url_of(key)} changed meanwhile.") from error
                raise


def _if_supported(call: Any, arguments: dict[str, Any], **condition: str) -> None:
    try:
        call(**arguments, **condition)
    except Exception as error:
        if error_code(error) != "NotImplemented":
            raise
        call(**arguments)


def _without_dates(response_dict: dict[str, Any], **_: Any) -> None:
    """Parsing each object's date is most of the cost of a listing."""
    response_dict["body"] = response_dict["body"].replace(b"LastModified>", b"Unread>")

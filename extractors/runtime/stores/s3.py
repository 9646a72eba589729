"""S3, and stores that speak its protocol."""

import functools
import hashlib
import hmac
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any
from urllib.parse import quote, urlsplit

from botocore import UNSIGNED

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
        self._signer: _Signer | None = None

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

    def _read(self, item: Object, byte_range: str, size: int) -> bytes:
        # boto3 spends longer on a request than a small object takes to parse. It takes over at any refusal, such as
        # for a bucket in another region. A key with dots for a folder's name would be normalised on the way.
        if self._reads_directly and "/." not in f"/{item.key}":
            try:
                return self._read_directly(item, byte_range, size)
            except ExtractionError:
                self._reads_directly = False
        with self._errors(item.key):
            answer = self._client.get_object(Bucket=self._bucket, Key=item.key, Range=byte_range, IfMatch=item.version)
            data: bytes = answer["Body"].read()
            return data

    def _read_directly(self, item: Object, byte_range: str, size: int) -> bytes:
        path, headers = f"/{quote(item.key, safe='/~')}", {"Range": byte_range, "If-Match": item.version}
        if not self._anonymous:
            if not self._signer or time.time() >= self._signer.made + _CREDENTIAL_SECONDS:
                self._signer = _Signer(
                    self._transport.endpoint, self._aws.credentials(), self._aws.region or "us-east-1"
                )
            headers |= self._signer.headers(path)
        return self._transport.read(path, headers, self.url_of(item.key), size)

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


class _Signer:
    """Signature Version 4 for a GET with no query. botocore's works out anew all that such requests share."""

    def __init__(self, endpoint: str, credentials: Any, region: str) -> None:
        self.made, parts = time.time(), urlsplit(endpoint)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(self.made))
        scope, no_body = f"{stamp[:8]}/{region}/s3/aws4_request", hashlib.sha256().hexdigest()
        self._key = f"AWS4{credentials.secret_key}".encode()
        for word in scope.split("/"):
            self._key = hmac.digest(self._key, word.encode(), "sha256")
        self._headers = {"Host": parts.netloc.rpartition("@")[2], "x-amz-content-sha256": no_body, "x-amz-date": stamp}
        self._headers |= {"x-amz-security-token": credentials.token} if credentials.token else {}
        names = ";".join(self._headers).lower()
        listed = "".join(f"{name.lower()}:{value}\n" for name, value in self._headers.items())
        self._around_path = f"GET\n{parts.path}", f"\n\n{listed}\n{names}\n{no_body}"
        self._heading = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n"
        self._claim = f"AWS4-HMAC-SHA256 Credential={credentials.access_key}/{scope}, SignedHeaders={names}"

    def headers(self, path: str) -> dict[str, str]:
        request = hashlib.sha256(path.join(self._around_path).encode()).hexdigest()
        signature = hmac.new(self._key, (self._heading + request).encode(), "sha256").hexdigest()
        return {**self._headers, "Authorization": f"{self._claim}, Signature={signature}"}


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

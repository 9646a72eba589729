"""A response's bytes, with their content encoding undone in bounded memory."""

import io
from collections.abc import Iterable, Iterator

import httpx
import msgspec
from isal import isal_zlib

from extractors import limits
from extractors.clients.http.faults import TryAgain, transport_fault
from extractors.clients.http.messages import shown_url
from extractors.errors import LimitExceeded, MalformedInput

_GZIP_MAGIC = 0x1F
_ZLIB_METHOD = 8
_VALUES = msgspec.json.Decoder(msgspec.Raw)


def raw_blocks(response: httpx.Response) -> Iterator[bytes]:
    try:
        yield from response.iter_raw()
    except httpx.TransportError as error:
        raise transport_fault(error, response.url) from None


def decoded(blocks: Iterable[bytes], response: httpx.Response) -> Iterator[bytes]:
    """httpx's own decoders neither bound their output nor notice a cut."""
    encoding = response.headers.get("content-encoding", "").lower()
    return _unpacked(blocks, encoding, shown_url(response.url)) if encoding else iter(blocks)


def _unpacked(blocks: Iterable[bytes], encoding: str, where: str) -> Iterator[bytes]:
    if encoding in ("br", "zstd", "compress") or "," in encoding:
        raise MalformedInput(f"{where} answered in the encoding {encoding!r}. Remove the Accept-Encoding header.")
    if encoding not in ("gzip", "x-gzip", "deflate"):
        yield from blocks
        return
    inflater, packed, unpacked = None, 0, 0
    for block in blocks:
        packed += len(block)
        while block or (inflater and not inflater.eof):
            if inflater is None or inflater.eof:
                bits = 31 if block[0] == _GZIP_MAGIC else 15 if block[0] & 15 == _ZLIB_METHOD else -15
                inflater = isal_zlib.decompressobj(bits)
            try:
                data = inflater.decompress(block, limits.MIB)
            except isal_zlib.error as error:  # type: ignore[misc]  # its stub declares an instance
                raise MalformedInput(f"The compressed answer of {where} is damaged: {error}.") from None
            unpacked += len(data)
            if unpacked > max(limits.EXPANSION_ALLOWANCE_BYTES, packed * limits.EXPANSION_RATIO):
                raise LimitExceeded(f"The answer of {where} expands more than {limits.EXPANSION_RATIO} times.")
            block = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if data:
                yield data
            elif not block:
                break
    if inflater and not inflater.eof:
        raise TryAgain("its compressed answer was cut short")


def require_json_end(content: bytes, response: httpx.Response) -> None:
    """Where the end of the connection is the end of the body, only the content can show a cut."""
    headers = response.headers
    is_unframed = "content-length" not in headers and "transfer-encoding" not in headers
    if is_unframed and "json" in headers.get("content-type", "") and content.startswith((b"{", b"[")):
        try:
            _VALUES.decode_lines(content)
        except (msgspec.DecodeError, RecursionError) as error:
            if "truncated" in str(error):
                raise TryAgain("its answer was cut short") from None


def take(blocks: Iterator[bytes], size: int) -> bytes:
    """Whole blocks, until there are more than `size` bytes or no more blocks."""
    content = io.BytesIO()  # joining would hold the bytes twice
    for block in blocks:
        content.write(block)
        if content.tell() > size:
            break
    return content.getvalue()

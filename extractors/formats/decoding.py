"""Text in any encoding as UTF-8, which is what the readers parse."""

import codecs
import re
from collections.abc import Iterator

import numpy as np
from charset_normalizer import from_bytes

from extractors.errors import MalformedInput
from extractors.formats.stream import CHUNK_BYTES, Stream

_SAMPLE_BYTES = 1 << 20
_DETECTED = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SAMPLE_END = re.compile(rb"(?s)(?:....)*(?=[\0-\x7f])")  # so that the sample does not end inside a character


def as_utf8(stream: Stream, encoding: str | None) -> Stream:
    """With no byte-order mark. Bytes that are already UTF-8 pass unchecked, for `require_utf8` on a worker."""
    encoding = encoding or _detected(stream)
    if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
        stream = Stream.of_blocks(stream.name, _transcoded(stream, encoding))
    if stream.peek(3) == codecs.BOM_UTF8:
        stream.read(3)
    if stream.peek(64).count(0) > 3:
        raise MalformedInput(f"{stream.name} is in no known format. If it is text, set ENCODING, such as to utf-16-le.")
    return stream


def require_utf8(data: bytes, name: str, first_line: int) -> None:
    if np.frombuffer(data, np.uint8).max(initial=0) < 0x80:  # `isascii` would hold up the other threads
        return
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise _undecodable(name, "UTF-8", first_line + data.count(b"\n", 0, error.start)) from None


def _detected(stream: Stream) -> str:
    sample = stream.peek(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES and (end := _SAMPLE_END.match(sample, _SAMPLE_BYTES - 1024)):
        sample = sample[: end.end()]
    # With next to nothing sampled for plausibility, the first encoding that decodes all of the bytes wins.
    best = from_bytes(
        sample, steps=1, chunk_size=1, threshold=99, cp_isolation=_DETECTED, preemptive_behaviour=False
    ).best()
    return best.encoding if best else "utf-8"


def _transcoded(stream: Stream, encoding: str) -> Iterator[bytes]:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    while True:
        data = stream.read(CHUNK_BYTES)
        try:
            text = decoder.decode(data, final=not data)
            yield text.encode()
        except UnicodeError as error:
            raise _undecodable(stream.name, encoding, line + data.count(b"\n", 0, getattr(error, "start", 0))) from None
        if not data:
            return
        line += text.count("\n")


def _undecodable(name: str, encoding: str, line: int) -> MalformedInput:
    return MalformedInput(f"{name} line {line} is not valid {encoding}. Set ENCODING to its encoding, such as cp1252.")

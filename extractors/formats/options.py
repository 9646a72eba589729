"""The settings of sources that parse files."""

import codecs
from typing import Annotated, ClassVar

from pydantic import Field, field_validator

from extractors.model import Model, Shared

SUFFIX_FORMATS = {
    **dict.fromkeys(["csv", "tsv", "tab", "psv"], "csv"),
    "json": "json",
    **dict.fromkeys(["jsonl", "ndjson"], "jsonl"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods"], "excel"),
    "xml": "xml",
    **dict.fromkeys(["yaml", "yml"], "yaml"),
}
TEXT_SUFFIXES = ("txt", "log", "dat")
"""These may hold a table or just lines."""
COMPRESSED_SUFFIXES = ("gz", "gzip", "bz2", "xz", "zst", "zstd")
ARCHIVE_SUFFIXES = ("zip", "tar", "tgz", "tbz2", "txz")
FILE_SUFFIXES = (*SUFFIX_FORMATS, *TEXT_SUFFIXES, *COMPRESSED_SUFFIXES, *ARCHIVE_SUFFIXES)

_FORMAT_NAMES = {**SUFFIX_FORMATS, "excel": "excel", "text": "text", "txt": "text"}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


class FormatOptions(Model):
    spellings: ClassVar[dict[str, str]] = {"format": "file_format", "sheet_name": "sheet"}

    file_format: Annotated[
        str | None,
        Shared("csv, json, jsonl, parquet, excel, xml, yaml or text. Default: told from the file's name and content."),
    ] = None
    encoding: Annotated[
        str | None, Shared("The text encoding, such as cp1252 or shift_jis. Default: UTF-8, UTF-16 or Windows-1252.")
    ] = None
    delimiter: Annotated[
        str | None, Shared("One character, or tab, or space for aligned columns. Default: told from the content.")
    ] = None
    header_row: Annotated[
        Annotated[int, Field(ge=0)] | None,
        Shared("The line or row that holds the column names, counting from 1; 0 for none. Default: found."),
    ] = None
    sheet: Annotated[
        str | None, Shared("The workbook sheet or named table to read. Default: the only one with data.")
    ] = None
    records_path: Annotated[
        str | None,
        Shared(
            "Where the records are: a dotted JSON or YAML path such as result.samples ('.' is the whole document), "
            "or an XML record tag. Default: the only list of records."
        ),
    ] = None

    @field_validator("file_format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is None:
            return None
        words = [word for word in name.lower().split(".") if word and word not in COMPRESSED_SUFFIXES]
        if len(words) != 1 or words[0] not in _FORMAT_NAMES:
            raise ValueError("expected csv, json, jsonl, parquet, excel, xml, yaml or text")
        return _FORMAT_NAMES[words[0]]

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
            b"\0\0\0\0".decode(name or "utf-8")
        except (LookupError, UnicodeError):
            raise ValueError("expected a text encoding, such as utf-8, cp1252 or utf-16") from None
        return name and codecs.lookup(name).name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, text: str | None) -> str | None:
        text = text and _DELIMITER_NAMES.get(text.lower(), text)
        if text is not None and (len(text) != 1 or not text.isascii() or text in '"\r\n'):
            raise ValueError("expected one ASCII character, or tab, or space")
        return text

"""How a file of delimited text is laid out: what parts its cells, and what stands above its data."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from extractors import limits
from extractors.formats import footers
from extractors.formats.heading import Heading
from extractors.formats.rows import Row
from extractors.table.batch import Syntax

_COMMENT = re.compile(  # `#Fields:` leads the header of web and network logs; `#DIV/0!` is a cell
    rb"[ \t]*(?:#[Ff]ields:?[ \t]|#(?!N/A|NV\b|[A-Z/0]+[!?]|#+[,;\t|][^,;\t|\r\n])|//|%+ |; )"
)
_LONGEST_FOOTER = 1000
NO_DELIMITER = "\x1f"


class Dialect(NamedTuple):
    delimiter: str
    """A space stands for any run of spaces and tabs."""
    least_gap: int = 1
    """Spaces in a row that part two aligned cells."""
    whole_times: bool = False
    """The one space between a date and its time parts nothing."""

    @property
    def syntax(self) -> Syntax:
        return {",": Syntax.COMMA_SEPARATED, ";": Syntax.SEMICOLON_SEPARATED}.get(self.delimiter, Syntax.CELL)

    def comment_mark(self, record: bytes) -> int:
        """The length of the mark that starts a comment line, or 0."""
        mark, delimiter = _COMMENT.match(record), self.delimiter.encode()
        if not mark or mark[0].strip() == delimiter or (record[:2] == b"#" + delimiter and delimiter != b" "):
            return 0  # the last two are an empty first cell, and a column named "#"
        return mark.end()

    def split(self, record: str) -> list[str]:
        if self.delimiter != " " and '"' not in record:
            return [cell.strip() for cell in record.split(self.delimiter, limits.COLUMNS)]
        found = _cell_pattern(self).findall(record.strip() + "  " if self.delimiter == " " else record + self.delimiter)
        return [(quoted.replace('""', '"') or plain).strip() for quoted, plain in found]


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    heading: Heading
    data_offset: int
    data_line: int
    preamble: frozenset[bytes]
    """The lines above the data with their digits made alike, to know them again where files were concatenated."""
    skipped_lines: int
    hash_starts_data: bool
    """The first column holds text, such as `#12`, so only a line that does not fit the table is a comment."""
    is_table: bool
    """Convincing even in a file that may be plain text."""

    def skipped_as(self, record: bytes) -> str | None:
        """What to count a line as that does not fit the table, if it is no record."""
        if alike_digits(record) in self.preamble:
            return "repeated header lines skipped"
        row = Row(self.dialect.split(record[:_LONGEST_FOOTER].decode(errors="replace")))
        is_footer = footers.is_footer(row, self.heading.anchor, self.heading.is_timed, fits=False)
        return footers.COUNTED_AS if is_footer else None

    def __str__(self) -> str:
        delimiters = {" ": "aligned columns", "\t": "tab-separated", NO_DELIMITER: "one column"}
        header = (
            "no header" if self.heading.header is None else "a header" + " and a units row" * bool(self.heading.units)
        )
        delimiter = delimiters.get(self.dialect.delimiter, f"separated by {self.dialect.delimiter!r}")
        return f"{delimiter}, {header}, data from line {self.data_line}"


def alike_digits(line: bytes) -> bytes:
    return re.sub(rb"[0-9]+", b"0", line.removeprefix(b"\xef\xbb\xbf").strip())


@functools.cache
def _cell_pattern(dialect: Dialect) -> re.Pattern[str]:
    gap = re.escape(dialect.delimiter)
    if dialect.delimiter == " ":
        gap = r"(?:[ \t]{2,}|\t)" if dialect.least_gap > 1 else r"[ \t]+"
        gap = rf"(?!(?<=[0-9]) [0-9]{{1,2}}:){gap}" if dialect.whole_times else gap
    pad = "[ ]" if dialect.delimiter in " \t" else "[ \t]"
    return re.compile(rf'(?:{pad}*+"((?:[^"]|"")*+)"{pad}*?|(.*?)){gap}', re.DOTALL)

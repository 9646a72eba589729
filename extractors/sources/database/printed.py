"""Arrow batches in which the server printed the numbers and times that its driver would have rounded."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from extractors.clients.databases import values
from extractors.sources.database.engine import Field, Kind, output_names
from extractors.table.batch import Batch, Column
from extractors.table.text import as_text, plain_array

MOST_BATCH_ROWS = 16_384

_TIME_TYPES = {Kind.LOCAL_TIME: [pa.timestamp("us")], Kind.ZONED_TIME: [pa.timestamp("us", "UTC")]}


def decode(batch: pa.RecordBatch, fields: Sequence[Field], printed_times: Sequence[bool], keep_types: bool) -> Batch:
    batch.validate()  # Oracle's driver has been known to give columns of unequal lengths
    columns: dict[str, Column] = {}
    for name, array, field, is_time in zip(output_names(fields), batch.columns, fields, printed_times, strict=True):
        if field.kind is Kind.DECIMAL:
            columns[name] = values.decimals(pc.replace_substring_regex(as_text(array), r"^(-?)\.", r"\10."), keep_types)
        elif is_time:
            columns[name] = values.first_that_fits(_iso(array), _TIME_TYPES.get(field.kind, []) if keep_types else [])
        else:
            columns[name] = plain_array(array)
    return Batch(columns, batch.num_rows)


def _iso(printed: pa.Array) -> pa.Array:
    text = pc.ascii_ltrim(plain_array(printed), " ")  # where the sign of a year would be
    for pattern, replacement in ((r"^(\S+) (\S+) ?", r"\1T\2"), (r"(?:\.0+|(\.\d*[1-9])0*)($|[Z+-])", r"\1\2")):
        text = pc.replace_substring_regex(text, pattern, replacement, max_replacements=1)
    return text

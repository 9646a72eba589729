"""Arrow batches in which the server printed the numbers and times that its driver would have rounded."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from extractors.clients.databases import values
from extractors.sources.database.engine import Field, Kind, output_names
from extractors.table.batch import Batch, Column
from extractors.table.text import plain_array

BATCH_ROWS = 10_000


def decode(batch: pa.RecordBatch, fields: Sequence[Field], printed: Sequence[bool], keep_types: bool) -> Batch:
    columns = {
        name: _tidied(plain_array(array), field.kind, keep_types) if is_printed else plain_array(array)
        for name, array, field, is_printed in zip(output_names(fields), batch.columns, fields, printed, strict=True)
    }
    return Batch(columns, batch.num_rows)


def _tidied(text: pa.Array, kind: Kind, keep_types: bool) -> Column:
    if kind is Kind.DECIMAL:
        return values.decimals(pc.replace_substring_regex(text, r"^(-?)\.", r"\10."), keep_types)
    for pattern, replacement in ((r"^(\S+) (\S+) ?", r"\1T\2"), (r"(?:\.0+|(\.\d*[1-9])0*)($|[Z+-])", r"\1\2")):
        text = pc.replace_substring_regex(text, pattern, replacement, max_replacements=1)
    return text

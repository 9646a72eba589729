"""A table's final columns: their names, order, units and tags."""

import json
from collections.abc import Mapping

import pyarrow as pa

from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.flatten import UNIT_KEY
from extractors.table.names import Selection, look_up, unique_names
from extractors.table.options import ChannelOptions
from extractors.table.shaping import Knowledge, Shaped
from extractors.table.units import split_unit

TIMESTAMP = "timestamp"
ORIGINAL_TIMESTAMP = "timestamp_original"
TAGS_KEY = b"extractors.tags"
"""The key of a Parquet file's metadata that maps its tags to columns, as JSON."""


class Layout:
    def __init__(
        self,
        known: Knowledge,
        units: Mapping[str, str],
        tags: Mapping[str, str],
        selection: Selection,
        channels: ChannelOptions,
        keeps_original_time: bool,
    ) -> None:
        types = self.types = known.types
        self.left_out = known.null_objects()
        self._times = [TIMESTAMP, ORIGINAL_TIMESTAMP] if keeps_original_time else [TIMESTAMP]
        self._sources = [
            (name, text)
            for name, kind in types.items()
            if name not in self.left_out
            for text in (False, True)[: 1 + kind.split]
        ]
        tagged = set(tags.values())
        renamed = [selection.renamed.get(name, name) + ("_text" if text else "") for name, text in self._sources]
        prefixes = ["" if name in tagged else channels.channel_prefix for name, _ in self._sources]
        names = unique_names(map(str.__add__, prefixes, renamed), taken=self._times)
        fields = [pa.field(name, pa.int64(), nullable=False) for name in self._times]
        self.units: dict[str, str] = {}
        final_names: dict[str, str] = {}
        for (source, text), new, name in zip(self._sources, renamed, names, strict=True):
            given = next(filter(None, (look_up(channels.units, alias) for alias in (name, new, source))), None)
            unit = None if text or source in tagged else given or units.get(source) or split_unit(source)[1]
            kind = pa.string() if text else types[source].arrow
            fields.append(pa.field(name, kind, metadata={UNIT_KEY: unit} if unit else None))
            self.units |= {name: unit} if unit else {}
            final_names.setdefault(source, name)
        self.tags = {tag: final_names[column] for tag, column in tags.items() if column in final_names}
        self.schema = pa.schema(fields, {TAGS_KEY: json.dumps(self.tags)} if self.tags else None)

    def assemble(self, shaped: Shaped, times: Ints) -> pa.RecordBatch:
        columns = [arrays.from_numpy(times)] * len(self._times)
        for name, text in self._sources:
            column = (shaped.split_off if text else shaped.columns).get(name)
            columns.append(pa.nulls(len(times), self.schema.field(len(columns)).type) if column is None else column)
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

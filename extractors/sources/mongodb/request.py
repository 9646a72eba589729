"""What is asked of the server: the job's own filter or pipeline, narrowed to the run's cursor and shard."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from bson import Decimal128, ObjectId, json_util
from bson.codec_options import DatetimeConversion
from bson.errors import BSONError
from pymongo.collection import Collection

from extractors.clients.databases.bounds import Bounds, Range, take_share_of_window, wants_cursor_order
from extractors.errors import InvalidConfig, RequestRejected
from extractors.model import Numeral
from extractors.runtime.run import Run
from extractors.sources.mongodb.cursor import ReplyCursor
from extractors.sources.mongodb.settings import MongoSettings

Document = dict[str, Any]

_JSON = json_util.JSONOptions(tz_aware=True, datetime_conversion=DatetimeConversion.DATETIME_AUTO)
_OBJECT_ID = re.compile("[0-9a-f]{24}")
_HASH_RANGE = 1 << 30


@dataclass(frozen=True)
class Request:
    """A find or, where `stages` holds any, an aggregation, to whose results the rest applies."""

    stages: list[Document]
    conditions: list[Document]
    projection: Document
    sort: Document

    def open(self, collection: Collection[Any], batch_size: int = 0, limit: int = 0) -> Any:
        """A cursor over blocks of BSON documents."""
        match = {"$and": self.conditions} if len(self.conditions) > 1 else next(iter(self.conditions), {})
        if not self.stages:
            return ReplyCursor(
                collection,
                match,
                self.projection or None,
                sort=list(self.sort.items()) or None,
                limit=limit,
                batch_size=batch_size,
                allow_disk_use=bool(self.sort) or None,
            )
        after = {"$match": match, "$sort": self.sort, "$limit": limit}
        stages = [*self.stages, *({name: value} for name, value in after.items() if value)]
        return collection.aggregate_raw_batches(stages, allowDiskUse=True, batchSize=batch_size or None)


def own_request(settings: MongoSettings) -> Request:
    query, projection, pipeline = (
        _decoded(name, getattr(settings, name)) for name in ("query", "projection", "pipeline")
    )
    if any(name in ("$out", "$merge") for stage in pipeline for name in stage):
        raise RequestRejected("PIPELINE has a $out or $merge stage, but this source only reads.")
    compared = settings.cursor_column or settings.timestamp_column or ""
    is_computed = isinstance(projection.get(compared) or projection.get(compared.partition(".")[0]), str | dict)
    if not pipeline and not is_computed:
        return Request([], [query] if query else [], projection, settings.sort)
    # Here the cursor may be a computed field, so it is compared last.
    stages = [{"$match": query}, *pipeline, {"$sort": settings.sort}, {"$project": projection}]
    return Request([stage for stage in stages if stage in pipeline or all(stage.values())], [], {}, {})


def narrow(request: Request, collection: Collection[Any], settings: MongoSettings, run: Run) -> tuple[Request, bool]:
    """Also says whether the documents then come in the cursor's order."""
    conditions = list(request.conditions)
    if run.shard.count > 1 and not take_share_of_window(settings, run):
        hashed = {"$mod": [{"$toHashedIndexKey": f"${settings.shard_column or '_id'}"}, _HASH_RANGE]}
        conditions.append({"$expr": {"$eq": [{"$mod": [{"$abs": hashed}, run.shard.count]}, run.shard.index]}})
    if run.cursor and run.cursor.remembering and any("$limit" in stage for stage in request.stages):
        run.note(
            "PIPELINE limits its documents before the cursor picks the new ones. To read in pages, use MAX_RECORDS."
        )
    if bounds := Bounds.of(settings, run):
        conditions += _within(bounds)
    narrowed = replace(request, conditions=conditions)
    if not (settings.cursor_column and wants_cursor_order(settings, run)):
        return narrowed, False
    # The server sorts text apart from dates and numbers, and by its letters rather than its meaning.
    texts = replace(narrowed, conditions=[*conditions, {settings.cursor_column: {"$type": "string"}}], sort={})
    with texts.open(collection, limit=1) as found:
        return replace(narrowed, sort={settings.cursor_column: 1}), not any(found)


def _within(bounds: Bounds) -> Iterator[Document]:
    """A comparison holds only within one type, so ruling values out lets nulls and other types through."""
    ids = Range(*(ObjectId(text) if _OBJECT_ID.fullmatch(text or "") else None for text in (bounds.since, bounds.end)))
    numbers: Range[Any] = bounds.decimals()
    if any(number is not None and number % 1 for number in numbers):
        numbers = bounds.floats()  # 0.1 as a double is not the decimal 0.1
    else:
        numbers = Range(*(None if number is None else Decimal128(number) for number in numbers))
    ranges: list[Range[Any]] = [bounds.times(zoned=True), numbers, ids]
    for limits in ranges:
        for operator, value in zip(("$lt", "$gte"), limits, strict=True):
            if value is not None:
                yield {bounds.column: {"$not": {operator: value}}}
    for operator, day in zip(("$lt", "$gte"), bounds.days(), strict=True):
        if day:
            yield {"$nor": [{bounds.column: {operator: day, "$regex": r"^\d{4}-\d\d-\d\d"}}]}


def _decoded(setting: str, value: Any) -> Any:
    """Extended JSON, such as {"$date": ...}, as BSON values. Those that a Python caller gave stay as they are."""
    if isinstance(value, list):
        return [_decoded(setting, item) for item in value]
    if not isinstance(value, dict):
        return float(value) if isinstance(value, Numeral) else value
    document = {str(key): _decoded(setting, item) for key, item in value.items()}
    if "$regex" in document:  # an operator, which the driver would make a value of, dropping any beside it
        return document
    try:
        if isinstance(text := document.get("$date"), str):  # the driver reads only a few spellings
            return datetime.fromisoformat(text)
        for key in ("$numberLong", "$numberInt", "$numberDouble", "$numberDecimal"):
            if key in document:
                document[key] = str(value[key])
        return json_util.object_hook(document, _JSON)
    except (ValueError, TypeError, KeyError, ArithmeticError, BSONError) as error:
        raise InvalidConfig(
            f"{setting.upper()} has bad Extended JSON, {json.dumps(value, default=str)}: {error}"
        ) from None

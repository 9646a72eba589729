"""One collection, from the connection to its table."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pymongo.collection import Collection

from extractors.clients.databases.bounds import watch_for_late_rows
from extractors.clients.databases.fetching import Fetcher
from extractors.clients.databases.values import CHUNK_BYTES
from extractors.runtime.run import Run
from extractors.sources.mongodb import documents
from extractors.sources.mongodb.connection import explained, open_collection
from extractors.sources.mongodb.request import narrow, own_request
from extractors.sources.mongodb.settings import MongoSettings
from extractors.table.batch import Chunk, Table

_SAMPLED_DOCUMENTS = 20
_SMALL_DOCUMENT_BYTES = 200


def read(settings: MongoSettings, run: Run) -> Iterator[Table]:
    watch_for_late_rows(settings, run)
    request = own_request(settings)
    with open_collection(settings, run) as collection:
        narrowed, is_ordered = narrow(request, collection, settings, run)
        is_given = "batch_size" in settings.model_fields_set
        batch_size = settings.batch_size if is_given else _documents_in_a_chunk(collection)
        # One more than is wanted shows that there were more. With a cursor, the core may drop any number.
        limit = settings.max_records + 1 if settings.max_records and not (run.cursor or settings.on_bad_record) else 0

        def chunks() -> Iterator[Chunk]:
            with explained(), narrowed.open(collection, batch_size, limit) as replies:
                for reply in replies:
                    for data, starts in documents.blocks(reply):
                        yield partial(documents.decode, data, starts, settings.keep_types)

        fetcher = Fetcher(chunks(), collection.database.client.close)
        try:
            yield Table(settings.collection, fetcher, live=True, ordered_by_cursor=is_ordered)
        finally:
            fetcher.stop()


def check(settings: MongoSettings, run: Run) -> str:
    request = own_request(settings)
    with open_collection(settings, run) as collection, request.open(collection, limit=1) as replies:
        return f"MongoDB answers, and {settings.collection} has {'' if any(replies) else 'no '}documents to read."


def _documents_in_a_chunk(collection: Collection[Any]) -> int:
    """The driver holds several copies of a reply, so the server's own size of 16 MB costs much memory."""
    with collection.find_raw_batches(limit=_SAMPLED_DOCUMENTS) as replies:
        size = max(map(len, replies), default=0) // _SAMPLED_DOCUMENTS
    return max(CHUNK_BYTES // max(size, _SMALL_DOCUMENT_BYTES), 2)

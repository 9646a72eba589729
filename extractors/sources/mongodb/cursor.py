"""A faster cursor over raw replies. This is the one module that uses PyMongo's private names."""

from typing import Any

import bson
from bson import raw_bson
from pymongo.cursor import RawBatchCursor


class ReplyCursor(RawBatchCursor[Any]):
    """The driver's own makes an object of each document and drops it, which is half the cost of a whole run."""

    def _unpack_response(self, response: Any, *_: Any, **__: Any) -> list[Any]:
        reply = dict(raw_bson.RawBSONDocument(response.payload_document).items())
        if "cursor" in reply:
            reply["cursor"] = dict(raw_bson._RawArrayBSONDocument(reply["cursor"].raw).items())
            bson._convert_raw_document_lists_to_streams(reply)
        return [reply]

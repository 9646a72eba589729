"""The inner parts of asammdf that are used here."""

from extractors.clients.recordings.imports import import_deferring

import_deferring("asammdf", "polars", "canmatrix.formats")  # for its exports, and for bus databases as workbooks

from asammdf.blocks.mdf_v2 import MDF2  # noqa: E402
from asammdf.blocks.mdf_v3 import MDF3  # noqa: E402
from asammdf.blocks.mdf_v4 import MDF4  # noqa: E402
from asammdf.blocks.utils import DECOMPRESS_FUNC_MAP, DataBlockInfo  # noqa: E402
from asammdf.blocks.v4_constants import LOCATION_TEMPORARY_FILE  # noqa: E402

__all__ = ["DECOMPRESS_FUNC_MAP", "LOCATION_TEMPORARY_FILE", "MDF2", "MDF3", "MDF4", "DataBlockInfo"]

import pyarrow as pa
import pytest

from extractors.errors import NoData
from tests.support.files import extract


def test_a_run_leaves_the_hosts_allocator_as_it_was(tmp_path):
    before = pa.default_memory_pool().backend_name
    with pytest.raises(NoData):
        extract(tmp_path, "a.csv", "time,a\n")
    assert pa.default_memory_pool().backend_name == before

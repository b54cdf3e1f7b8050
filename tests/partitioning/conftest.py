import pytest

import shardmill
from partition_cases import small


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return shardmill.open_dataset(small(tmp_path_factory.mktemp("partitioning") / "small"))


@pytest.fixture
def root(tmp_path):
    """A workspace's folders, with the dataset `small`."""
    small(tmp_path / "data/shards/small")
    return tmp_path

"""A partition at an address says how to find a dataset that is not beside it."""

import numpy as np
import pytest

import shardmill
import support
from buckets import serving


def test_a_partition_that_was_uploaded_without_its_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    rows = {"features": np.zeros((8, 2), np.float32), "label": np.arange(8) % 2}
    folder = support.write(tmp_path / "data/shards/d", {"train": rows})
    entry = {"dataset": "d", "scheme": "iid", "clients": 2}
    support.run_entry("partition", tmp_path, tmp_path / "data/partitions/p", **entry)
    folder.rename(tmp_path / "moved")
    with serving(tmp_path) as server:
        partition, moved = (server.at("http", name)[0] for name in ("data/partitions/p", "moved"))
        with pytest.raises(shardmill.ShardmillError, match=r"not at .*/data/shards/d\. .*dataset="):
            shardmill.open_partition(partition)
        assert len(shardmill.open_partition(partition, dataset=moved)[1]["train"]) == 4

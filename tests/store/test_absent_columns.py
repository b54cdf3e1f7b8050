"""A split may lack the columns of labels."""

import json
from dataclasses import replace

import numpy as np
import pytest

import shardmill
import support
from shardmill import ShardmillError
from shardmill.store.manifest import read_manifest, write_manifest


def without_label(shard):
    return replace(shard, values={"features": shard.values["features"]})


@pytest.fixture
def path(tmp_path, format):
    rows = {"features": np.arange(12.0).reshape(6, 2), "label": np.arange(6) % 2}
    return support.write(
        tmp_path / "d", {"train": rows, "test": rows}, format=format, shard_size=48
    )


def rewrite(path, test_shards):
    manifest = read_manifest(path)
    splits = manifest.splits | {"test": test_shards(manifest.splits["test"])}
    write_manifest(replace(manifest, splits=splits), path)


def test_a_split_serves_the_columns_that_it_has(path):
    assert json.loads((path / "manifest.json").read_text())["format_version"] == 1
    rewrite(path, lambda shards: [without_label(shard) for shard in shards])
    assert json.loads((path / "manifest.json").read_text())["format_version"] == 2
    data = shardmill.open_dataset(path)
    assert list(next(iter(data["train"].loader(6)))) == ["features", "label"]
    assert list(next(iter(data["test"].loader(6)))) == list(data["test"][0]) == ["features"]
    assert data["test"]["features"].tolist() == data["train"]["features"].tolist()
    with pytest.raises(ShardmillError, match=r"no 'label'.*without labels"):
        data["test"].loader(columns=["features", "label"])


def test_the_shards_of_a_split_have_the_same_columns(path):
    rewrite(path, lambda shards: [without_label(shards[0]), *shards[1:]])
    with pytest.raises(ShardmillError, match="lacks columns"):
        shardmill.open_dataset(path)

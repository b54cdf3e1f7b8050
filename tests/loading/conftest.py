import numpy as np
import pytest

import shardmill
import support
from shardmill.store import writer
from shardmill.store.columns import Ragged, Traits

ROWS = 600
IDS = Traits(role="ids", served=True, pad=7, mask="attention_mask", group="tokens")


@pytest.fixture(scope="session")
def source():
    random = np.random.default_rng(0)
    lengths = random.integers(1, 90, ROWS)
    return {
        "image": random.integers(0, 256, (ROWS, 3, 8, 8), np.uint8),
        "input_ids": Ragged.from_lengths(
            random.integers(8, 999, lengths.sum(), np.uint16), lengths
        ),
        "label": np.repeat([0, 1, 2], [400, 150, 50]),
        "author": [f"author {row % 13}é" for row in range(ROWS)],
    }


@pytest.fixture(scope="session")
def store(source):
    """Writes `source` in many shards and blocks, so that few rows cross many edges."""

    def write(out, columns=source, **storage):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(writer, "BLOCK_BYTES", 2048)
            storage = {"shard_size": 50_000} | storage
            return support.write(out, {"train": columns}, {"input_ids": IDS}, **storage)

    return write


@pytest.fixture(scope="session")
def train(store, tmp_path_factory):
    return shardmill.open_dataset(store(tmp_path_factory.mktemp("mixed") / "data"))["train"]

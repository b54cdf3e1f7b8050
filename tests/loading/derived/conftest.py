from itertools import count

import numpy as np
import pytest

import shardmill
import support
from shardmill.store import writer
from shardmill.store.columns import Ragged, Traits

TRAITS = {
    "input_ids": Traits(role="ids", served=True, mask="attention_mask", group="tokens"),
    "labels": Traits(role="ids", served=True, pad=-100, group="tokens"),
}


@pytest.fixture(scope="session")
def documents(tmp_path_factory):
    """Stores lists of ids in several shards and blocks. The pad is 0, and the end of a text 1."""
    folder, numbers = tmp_path_factory.mktemp("documents"), count()

    def ragged(rows, dtype):
        return Ragged.from_rows(np.array(row, dtype) for row in rows)

    def documents(rows, labels=None, eos_id=1, dtype=np.uint16, **storage):
        columns = {"input_ids": ragged(rows, dtype)}
        if labels:
            columns["labels"] = ragged(labels, np.int32)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(writer, "BLOCK_BYTES", 512)
            path = support.write(
                folder / str(next(numbers)),
                {"train": columns},
                TRAITS,
                attributes={
                    "eos_id": eos_id,
                    "vocab_size": int(columns["input_ids"].values.max()) + 1,
                },
                **{"shard_size": 8000} | storage,
            )
        return shardmill.open_dataset(path)["train"]

    return documents


@pytest.fixture(scope="session")
def texts():
    """No id comes twice. Some texts are empty."""
    ids = count(2)
    lengths = np.random.default_rng(0).integers(0, 40, 700)
    return [[next(ids) for _ in range(length)] for length in lengths]

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.store import writer
from shardmill.store.columns import Ragged
from shardmill.store.files import Files
from shardmill.store.tables.stored import StoredTable
from support import write

STORAGES = [
    {"format": "hdf5"},
    {"format": "zarr"},
    {"format": "hdf5", "compression": "gzip"},
    {"format": "zarr", "compression": "zstd"},
]


@pytest.mark.parametrize("storage", STORAGES, ids=str)
@settings(max_examples=12)
@given(
    texts=st.lists(st.text(max_size=9), min_size=1, max_size=60),
    dtype=st.sampled_from(["uint8", "int16", "float16", "float64", "bool"]),
    shard_size=st.integers(700, 4000),
    block=st.integers(1, 600),
)
def test_any_rows_of_every_kind_come_back(
    tmp_path_factory, storage, texts, dtype, shard_size, block
):
    rng = np.random.default_rng(shard_size)
    fixed = rng.integers(0, 3, (len(texts), 2, 3)).astype(dtype)
    ragged = [rng.integers(0, 3, (len(text), 2)).astype(dtype) for text in texts]
    columns = {"fixed": fixed, "a/b.c": Ragged.from_rows(ragged), "text": texts}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "BLOCK_BYTES", block)
        out = tmp_path_factory.mktemp("d") / "d"
        write(out, {"train": columns}, shard_size=shard_size, **storage)
    table = StoredTable([(Files(out), "train")])
    rows = rng.integers(0, len(texts), 40)
    np.testing.assert_array_equal(table.read("fixed", rows), fixed[rows], strict=True)
    assert table.read("text", rows).strings() == [texts[row] for row in rows]
    for got, row in zip(table.read("a/b.c", rows), rows, strict=True):
        np.testing.assert_array_equal(got, ragged[row], strict=True)

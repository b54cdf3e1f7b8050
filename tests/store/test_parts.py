"""Parts of blocks are read alone, and checked by the checksums of their sectors."""

import json

import h5py
import numpy as np
import pytest
import xxhash
import zarr
from hypothesis import given
from hypothesis import strategies as st

import shardmill
import support
from shardmill import ShardmillError
from shardmill.store import writer
from shardmill.store.columns import Ragged
from shardmill.store.files import Files
from shardmill.store.paging import pager

ROWS = 400
RANDOM = np.random.default_rng(0)
LENGTHS = RANDOM.integers(0, 3000, ROWS) * (RANDOM.random(ROWS) < 0.9)
COLUMNS = {
    "image": RANDOM.integers(0, 256, (ROWS, 3, 71, 83), np.uint8),
    "steps": Ragged.from_lengths(RANDOM.random((LENGTHS.sum(), 3), np.float32), LENGTHS),
    "label": np.arange(ROWS) % 7,
}


def write(out, **storage):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "BLOCK_BYTES", 500_000)
        return support.write(out, {"train": COLUMNS}, shard_size=5 << 20, **storage)


@pytest.fixture(scope="module", params=["hdf5", "zarr"])
def folder(request, tmp_path_factory):
    return write(tmp_path_factory.mktemp("parts") / "d", format=request.param)


@pytest.fixture
def reads(monkeypatch, tmp_path):
    """The size of each read of a shard."""
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    sizes, read = [], Files.read
    monkeypatch.setattr(Files, "read", lambda *given: sizes.append(given[3]) or read(*given))
    return sizes


SOME_ROWS = st.lists(st.integers(0, ROWS - 1), max_size=30).map(lambda r: np.array(r, np.int64))
AHEAD = st.sampled_from([None, "same pages", "new pages"])


@given(st.lists(st.tuples(SOME_ROWS, AHEAD), max_size=4), st.sampled_from([0, 1e9]))
def test_any_rows_read_after_any_others_are_the_stored_ones(folder, turns, expected):
    table = shardmill.open_dataset(folder)["train"].table
    pages = table.pages(private=True)
    pages.expect(expected)
    for rows, ahead in turns:
        earlier = table.pages(private=True)
        if ahead == "new pages":
            earlier, pages = pages, earlier
            pages.expect(expected)
        if ahead:
            table.load(COLUMNS, rows[::2], pages)
            pages.start(earlier)
        for name, stored in COLUMNS.items():
            for row, found in zip(rows, table.gather(name, rows, pages), strict=True):
                assert np.array_equal(found, stored[row])


def test_the_sums_are_as_the_manual_says(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["format_version"] == 2
    entry = manifest["splits"]["train"][0]
    opener = h5py.File if manifest["format"] == "hdf5" else zarr.open_group
    shard, piece, expected = opener(folder / entry["path"], mode="r"), entry["values"]["image"], []
    for first in range(0, piece["length"], piece["block"]):
        block = shard["image"][first : first + piece["block"]].tobytes()
        sectors = [block[at : at + 8192] for at in range(0, len(block), 8192)]
        salt = xxhash.xxh3_64_intdigest(block)
        expected += [xxhash.xxh3_64_intdigest(sector) ^ salt for sector in sectors]
    assert shard["sector.sums"][: len(expected)].tolist() == expected


def test_a_client_reads_little_more_than_its_own_rows(folder, reads):
    client = shardmill.open_dataset(folder).partition("iid", clients=20)[3]["train"]
    loader = client.loader(4, shuffle=True, seed=0, stream_above=0)
    assert sum(len(batch["image"]) for batch in loader) == 20
    assert 1 < sum(reads) / COLUMNS["image"][:20].nbytes < 2.5


@pytest.mark.parametrize("other", ["a flipped bit", "a sound shard of other rows"])
def test_a_part_of_a_changed_shard_is_refused(tmp_path, other):
    path = write(tmp_path / "d")
    train = shardmill.open_dataset(path)["train"]
    piece = train.table.manifest.splits["train"][0].values["image"]
    data = bytearray((path / piece.file).read_bytes())
    data[piece.offsets[0] + 5] ^= 1
    if other != "a flipped bit":
        changed = COLUMNS | {"image": ~COLUMNS["image"]}
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(globals(), "COLUMNS", changed)
            data = (write(tmp_path / "e") / piece.file).read_bytes()
    (path / piece.file).write_bytes(data)
    with pytest.raises(ShardmillError, match=f"{piece.file} is damaged: the 24,576 bytes"):
        list(train.subset([0]).loader(1, stream_above=0))


def test_clients_of_compressed_shards_unpack_each_block_once(tmp_path, reads, monkeypatch):
    monkeypatch.setattr(pager, "UNPACKED_BYTES", 100_000)
    path = write(tmp_path / "d", format="zarr", compression="zstd")
    for number in range(20):  # Each opens it anew, as in a process of its own.
        client = shardmill.open_dataset(path)["train"].subset(slice(number, None, 20))
        found = [batch["image"].numpy() for batch in client.loader(8, columns=["image"])]
        assert np.array_equal(np.concatenate(found), COLUMNS["image"][number::20])
    assert sum(reads) < 1.5 * COLUMNS["image"].nbytes

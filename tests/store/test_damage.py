"""Damaged, rebuilt and hostile datasets give an error, and never other values."""

import fcntl
import json
import pickle
import shutil

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
import support
from shardmill import ShardmillError
from shardmill.store.columns import Ragged

STORAGE = [("hdf5", "none"), ("hdf5", "gzip"), ("zarr", "none"), ("zarr", "zstd")]
READS = [{}, {"stream_above": 0, "window": 1}]


def write(out, seed=0, **storage):
    random = np.random.default_rng(seed)
    columns = {
        "image": random.integers(0, 256, (60, 1, 9, 9), np.uint8),
        "steps": Ragged.from_lengths(random.random(120), np.full(60, 2)),
        "label": np.arange(60) % 3,
    }
    return support.write(out, {"train": columns}, shard_size=2000, **storage)


def read(path, **options):
    loader = shardmill.open_dataset(path)["train"].loader(7, columns=["image", "steps"], **options)
    return [[value.tolist() for value in batch.values()] for batch in loader]


@pytest.mark.parametrize(("format", "compression"), STORAGE)
@pytest.mark.parametrize("damage", ["deleted", "cut short", "flipped"])
def test_a_damaged_shard_is_named_with_the_remedy(tmp_path, format, compression, damage):
    path = write(tmp_path / "d", format=format, compression=compression)
    piece = shardmill.open_dataset(path).manifest.splits["train"][1].values["image"]
    file = path / piece.file
    data = bytearray(file.read_bytes())
    data[piece.offsets[0] + 40] ^= 1
    file.unlink()
    if damage != "deleted":
        file.write_bytes(data[:-1] if damage == "cut short" else data)
    if damage != "flipped":
        with pytest.raises(ShardmillError, match=piece.file):
            shardmill.open_dataset(path)
    for options in READS:
        with pytest.raises(ShardmillError, match=f"{piece.file}.*dvc checkout"):
            read(path, **options)
    with pytest.raises(ShardmillError, match=piece.file):
        single = shardmill.open_dataset(path)["train"].without("steps")
        [single[row] for row in range(60)]


@pytest.mark.parametrize(("format", "compression"), STORAGE)
@pytest.mark.parametrize("options", READS)
@pytest.mark.parametrize("warm", [False, True])
def test_a_rebuild_never_mixes_versions(tmp_path, monkeypatch, format, compression, options, warm):
    monkeypatch.setattr("shardmill.loading.feed.CHUNK_BYTES", 1)
    path = write(tmp_path / "d", format=format, compression=compression)
    expected = shardmill.open_dataset(path)["train"]["image"].tolist()
    train = shardmill.open_dataset(path)["train"]
    if warm:
        list(train.loader(1))
    batches, saved = iter(train.loader(1, **options)), pickle.dumps(train)
    seen = next(batches)["image"].tolist()
    write(path, seed=1, format=format, compression=compression)
    try:
        for batch in batches:
            seen += batch["image"].tolist()
    except ShardmillError as error:
        assert "rebuilt" in str(error) and "rev=" in str(error)
        assert not warm or options
    else:
        assert len(seen) == 60
    assert seen == expected[: len(seen)]
    with pytest.raises(ShardmillError, match="rebuilt"):
        pickle.loads(saved)


def test_a_read_only_folder_with_a_locked_file_opens(tmp_path):
    path = write(tmp_path / "d")
    expected, before = read(path), sorted(path.iterdir())
    with (path / "train-00000.h5").open("rb") as locked:
        fcntl.flock(locked, fcntl.LOCK_EX)
        for item in (*before, path):
            item.chmod(0o555)
        assert read(path) == expected
    path.chmod(0o755)
    assert sorted(path.iterdir()) == before


def forge(path, change):
    """Edit the manifest and give it a checksum that fits, as anyone could."""
    body = json.loads((path / "manifest.json").read_text())
    del body["checksum"]
    change(body)
    checksum = xxhash.xxh3_128_hexdigest(json.dumps(body, separators=(",", ":")).encode())
    (path / "manifest.json").write_text(json.dumps({"checksum": checksum, **body}))


@pytest.mark.parametrize("name", ["../outside.h5", "ABSOLUTE"])
def test_a_manifest_cannot_name_a_file_outside_its_folder(tmp_path, name):
    path = write(tmp_path / "d")
    outside = shutil.copy(path / "train-00000.h5", tmp_path / "outside.h5")
    name = name.replace("ABSOLUTE", str(outside))

    def redirect(body):
        body["files"][name] = body["files"]["train-00000.h5"]
        body["splits"]["train"][0]["values"]["image"]["file"] = name

    forge(path, redirect)
    with pytest.raises(ShardmillError, match="outside the dataset"):
        read(path)


def test_an_edited_or_newer_manifest_is_refused(tmp_path):
    path = write(tmp_path / "d")
    text = (path / "manifest.json").read_text()
    for edited in (text.replace('"uint8"', '"int8"'), text[:-9], "[" * 100_000, "[]", ""):
        (path / "manifest.json").write_text(edited)
        with pytest.raises(ShardmillError, match=r"manifest\.json is damaged"):
            read(path)
    (path / "manifest.json").write_text(text)
    forge(path, lambda body: body.update(format_version=3))
    with pytest.raises(ShardmillError, match="Upgrade shardmill"):
        read(path)


@pytest.fixture(scope="module", params=STORAGE[::3])
def sound(request, tmp_path_factory):
    format, compression = request.param
    path = write(tmp_path_factory.mktemp("sound") / "d", format=format, compression=compression)
    shutil.copy(path / "manifest.json", path / "sound.json")
    return path


ODD = st.sampled_from(
    [None, True, -1, 0, 1, 3, 2**31, 2**47, 2**70, 0.5, "", "x", [], [0], [9, 9], [2**20], {}]
) | st.sampled_from(["fixed", "ragged", "string", "int64", "O", ">f8", "float128", "zstd", "ids"])


def places(node, path=()):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [*(found for key in keys for found in places(node[key], (*path, key))), path]


@settings(max_examples=150)
@given(st.data())
def test_a_forged_manifest_reads_or_is_refused(sound, data):
    shutil.copy(sound / "sound.json", sound / "manifest.json")

    def change(body):
        part = data.draw(st.sampled_from(["columns", "splits", None]))
        *above, last = data.draw(
            st.sampled_from([p for p in places(body) if p and part in (p[0], None)])
        )
        for key in above:
            body = body[key]
        body[last] = data.draw(ODD)

    forge(sound, change)
    try:
        batches = read(sound, **data.draw(st.sampled_from(READS)))
    except ShardmillError as error:
        assert str(error)
    else:
        assert len(batches) <= 9

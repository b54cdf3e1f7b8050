"""A shard that is written into while it is in use gives an error, not other values or SIGBUS."""

import multiprocessing
import os
import shutil

import numpy as np
import pytest

import shardmill
import support

IMAGES = np.random.default_rng(0).integers(0, 256, (80, 1, 64, 64), np.uint8)
READS = {
    "loader": lambda train: np.concatenate([batch["image"] for batch in train.loader(7)]),
    "rows": lambda train: np.stack([train[row]["image"] for row in range(len(train))]),
    "list": lambda train: train[list(range(len(train)))]["image"],
    "column": lambda train: train.column("image"),
}


def opened(folder, format, shards=2):
    """The split, its last shard's file and where the images start in that."""
    size = IMAGES.nbytes // shards
    path = support.write(folder / "d", {"train": {"image": IMAGES}}, format=format, shard_size=size)
    data = shardmill.open_dataset(path)
    piece = data.manifest.splits["train"][-1].values["image"]
    return data["train"], path / piece.file, piece.offsets[0]


def overwrite(file, offset):
    before = file.stat()
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(bytes(100))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # As `cp -p` would.


def cut_short(file, offset):
    os.truncate(file, offset + 1)


def cut_short_and_restore(file, offset):
    copy = shutil.copy(file, file.with_name("copy"))
    cut_short(file, offset)
    copy.replace(file)


def in_a_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("damage", [overwrite, cut_short, cut_short_and_restore])
def test_a_shard_that_changes_between_reads_is_named(tmp_path, format, read, damage):
    train, file, offset = opened(tmp_path, format)
    assert np.array_equal(READS[read](train), IMAGES)
    damage(file, offset)

    def read_again():
        for _ in range(2):
            with pytest.raises(shardmill.ShardmillError, match=f"{file} was overwritten or cut"):
                READS[read](train)

    in_a_child(read_again)


def test_every_pass_checks_all_of_many_shards(tmp_path):
    train, file, offset = opened(tmp_path, "hdf5", shards=80)
    READS["loader"](train)
    train.table.check_unchanged()
    overwrite(file, offset)
    with pytest.raises(shardmill.ShardmillError, match=file.name):
        READS["loader"](train)


def test_a_change_within_a_pass_is_not_served(tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.loading.feed.CHUNK_BYTES", 1)
    train, file, offset = opened(tmp_path, "hdf5")
    READS["loader"](train)
    batches = iter(train.loader(1))
    next(batches)
    overwrite(file, offset)
    with pytest.raises(shardmill.ShardmillError, match=file.name):
        for row, batch in enumerate(batches, 1):
            assert np.array_equal(batch["image"][0], IMAGES[row])


@pytest.mark.parametrize("read", READS)
def test_touching_linking_or_removing_a_shard_in_use_does_no_harm(tmp_path, read):
    train, file, _ = opened(tmp_path, "hdf5")
    READS[read](train)
    for change in file.touch, lambda: (tmp_path / "link").hardlink_to(file), file.unlink:
        change()
        assert np.array_equal(READS[read](train), IMAGES)

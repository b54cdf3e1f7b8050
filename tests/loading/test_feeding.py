"""What becomes of a pass's chunks and threads when batches are kept or the process forks."""

import gc
import sys
import tracemalloc
from itertools import islice

import numpy as np
import pytest
import torch

import shardmill
from support import write


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    images = np.random.default_rng(0).integers(0, 256, (600, 3, 64, 64), np.uint8)
    folder = write(tmp_path_factory.mktemp("photos") / "d", {"train": {"image": images}})
    return shardmill.open_dataset(folder)["train"], images


@pytest.mark.parametrize("place", [0, 300])
def test_small_batches_do_not_keep_large_chunks_alive(photos, monkeypatch, place):
    monkeypatch.setattr("shardmill.store.buffers._KEPT_BYTES", 0)
    split, images = photos
    next(iter(split.loader(1)))
    tracemalloc.start()
    try:
        kept = [next(islice(split.loader(1), place, None))["image"] for _ in range(60)]
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 40 << 20  # Their chunks have 180 MiB.
    assert all(np.array_equal(image[0], images[place]) for image in kept)


def test_a_loop_that_drops_its_batches_gets_them_uncopied(photos, monkeypatch):
    monkeypatch.setattr("shardmill.loading.transfer._shared", {})  # Other tests may keep batches.
    loader = photos[0].loader(8)
    for _ in range(10):
        addresses = [batch["image"].data_ptr() for batch in loader]
    assert np.diff(addresses[:20]).tolist() == [photos[1][:8].nbytes] * 19


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("window", [{}, {"stream_above": 0, "window": 30_000}])
def test_a_pass_continued_in_a_forked_child_says_how_to_go_on(train, monkeypatch, window):
    monkeypatch.setattr("shardmill.loading.feed.CHUNK_BYTES", 2_000)
    loader = train.loader(8, columns=["index", "image"], **window)
    batches = iter(loader)
    seen = [next(batches)["index"] for _ in range(3)]

    def go_on():
        with pytest.raises(shardmill.ShardmillError, match=r"forked.*load_state_dict"):
            seen.extend(batch["index"] for batch in batches)
        loader.load_state_dict(loader.state_dict())
        rows = np.concatenate([*seen, *(batch["index"] for batch in loader)])
        sys.exit(rows.tolist() != list(range(600)))

    child = torch.multiprocessing.get_context("fork").Process(target=go_on)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    assert len(list(batches)) == len(loader) - 3

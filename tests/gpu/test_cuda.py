"""These need only torch, torchvision, NumPy, numba, xxhash, h5py and pytest: see `make gpu`."""

from itertools import islice

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import shardmill
from benchmarks import generated
from shardmill.loading import feed
from shardmill.store.columns import Ragged

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

AUGMENT = [v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()]
CONVERT = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])]
FAST = v2.Compose(AUGMENT + CONVERT)
BUSY_CYCLES = 5_000_000


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    random = np.random.default_rng(0)
    lengths = random.integers(1, 60, 4000)
    ids = Ragged.from_lengths(random.integers(1, 999, lengths.sum(), np.uint16), lengths)
    shard = generated.images(4000, (3, 32, 32)) | {"input_ids": ids}
    path = generated.write_train(tmp_path_factory.mktemp("gpu") / "data", [shard])
    return shardmill.open_dataset(path)["train"]


@pytest.fixture(autouse=True)
def many_chunks(monkeypatch):
    monkeypatch.setattr(feed, "CHUNK_BYTES", 400_000)


def make(train, device, seed=0, transform=FAST, **options):
    return train.loader(32, True, seed=seed, transform=transform, device=device, **options)


def assert_same(batches, expected):
    for batch in batches:
        assert all(value.is_cuda != key.endswith("_lengths") for key, value in batch.items())
    torch.testing.assert_close(batches, list(expected), rtol=0, atol=1e-6, check_device=False)


def copied_late(batch):
    """The copy runs long after the batch is dropped, so reused memory would show."""
    torch.cuda._sleep(BUSY_CYCLES)
    return {key: value.clone() for key, value in batch.items()}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"transform": None},
        {"transform": v2.Compose([*AUGMENT, v2.RandomInvert(), *CONVERT])},
        {"batching": "buckets", "lengths": True, "one_hot": True},
        {"stream_above": 0, "window": 4 << 20},
    ],
    ids=["fast", "plain", "slow", "buckets", "windowed"],
)
def test_held_batches_equal_the_cpus(train, options):
    assert_same(list(make(train, "cuda", **options)), make(train, "cpu", **options))


def test_a_slow_consumer_reads_what_was_sent(train):
    assert_same([copied_late(batch) for batch in make(train, "cuda")], make(train, "cpu"))


def test_a_consumer_on_its_own_stream_waits_for_the_copy(train):
    with torch.cuda.stream(torch.cuda.Stream()):
        batches = [copied_late(batch) for batch in make(train, "cuda")]
    torch.cuda.synchronize()
    assert_same(batches, make(train, "cpu"))


def test_two_loaders_at_once(train):
    pairs = zip(make(train, "cuda", 1), make(train, "cuda", 2), strict=True)
    copies = [[copied_late(batch) for batch in pair] for pair in pairs]
    for seed, batches in enumerate(zip(*copies, strict=True), 1):
        assert_same(list(batches), make(train, "cpu", seed))


def test_early_breaks_keep_memory_flat_and_later_passes_right(train):
    loader, before = make(train, "cuda"), torch.cuda.memory_allocated()
    for _ in range(50):
        list(islice(loader, 5))
    assert_same(list(loader), make(train, "cpu", epoch=50))
    assert torch.cuda.memory_allocated() - before < 8 << 20


def test_prefetch_is_bounded(train):
    before, batches = (
        torch.cuda.memory_allocated(),
        iter(make(shardmill.concat([train] * 20), "cuda")),
    )
    next(batches)
    torch.cuda._sleep(100 * BUSY_CYCLES)
    torch.cuda.synchronize()
    assert torch.cuda.memory_allocated() - before < 64 << 20


def test_cpu_batches_can_be_pinned(train):
    batches = list(make(train, "cpu", pin_memory=True))
    assert all(value.is_pinned() for batch in batches for value in batch.values())
    torch.testing.assert_close(batches, list(make(train, "cpu")))

"""What loaders do to the process that they run in, and to its children."""

import gc
import os
import pickle
import resource
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import shardmill

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("shardmill.loading.feed.CHUNK_BYTES", 20_000)


@pytest.mark.parametrize("window", [{}, {"stream_above": 0, "window": 30_000}])
def test_a_thousand_abandoned_passes_leave_nothing_behind(train, small_chunks, window):
    loader = train.loader(8, True, **window)

    def usage(passes):
        for _ in range(passes):
            next(iter(loader))
        list(loader)
        gc.collect()
        files = len(os.listdir("/dev/fd"))  # noqa: PTH208
        return np.array([threading.active_count(), files, tracemalloc.get_traced_memory()[0]])

    tracemalloc.start()
    try:
        before = usage(20)
        growth = usage(100 if window else 1000) - before
    finally:
        tracemalloc.stop()
    assert (growth <= [8, 0, 1 << 20]).all()  # The readers' pool may still be filling up.


def test_a_thousand_loaders_over_many_shards_need_few_descriptors(store, tmp_path):
    split = shardmill.open_dataset(store(tmp_path / "d", shard_size=1))["train"]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        passes = [iter(split.subset([n % 600, 0]).loader(1)) for n in range(1000)]
        assert sum(len(next(batches)["label"]) for batches in passes) == 1000
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(split.table.manifest.splits["train"]) > 256


def test_a_forked_child_reads_after_its_parent(train, source, small_chunks):
    def right():
        loaders = (train.loader(8), train.loader(8, stream_above=0, window=30_000))
        images = [np.concatenate([batch["image"] for batch in each]) for each in loaders]
        return all(np.array_equal(found, source["image"]) for found in images)

    assert right()
    child = torch.multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not right()))
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_split_works_in_a_stock_loader_with_workers(train, source, start):
    split = train.without("input_ids")
    assert len(pickle.dumps(split)) < 1000 and split[0]
    loader = DataLoader(split, 32, num_workers=1, multiprocessing_context=start, timeout=300)
    assert np.array_equal(torch.cat([batch["image"] for batch in loader]), source["image"])


def test_training_code_imports_nothing_of_the_pipeline(train):
    program = """
import sys, shardmill
data = shardmill.open_dataset(sys.argv[1])
list(data["train"].subsample(0.5, stratify=True).loader(8, True, batching="buckets"))
list(data.partition("dirichlet", clients=3, alpha=1)[0]["train"].loader(8))
print(*sys.modules)
"""
    command = [sys.executable, "-c", program, train.table.files.folder]
    modules = set(subprocess.check_output(command, text=True).split())
    assert "numba" in modules
    assert not modules & {"prefect", "dvc", "transformers", "pyarrow", "pydantic", "matplotlib"}


def test_cached_kernels_run_without_the_compiler(train):
    program = """
import sys, shardmill, torch
from torchvision.transforms import v2
steps = v2.Compose([v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32)])
train = shardmill.open_dataset(sys.argv[1])["train"]
for batch in train.loader(50, True, seed=0, transform=steps, batching="buckets"):
    print({name: tensor.tolist() for name, tensor in batch.items()})
print("numba.np.arraymath" in sys.modules)
"""
    command = [sys.executable, "-c", program, train.table.files.folder]
    first, second = (subprocess.check_output(command, text=True).splitlines() for _ in range(2))
    assert len(first) > 1 and second == [*first[:-1], "False"]

"""The loader at its extremes, against the obvious PyTorch code on the same rows held in memory.

That code is a stock `DataLoader` over a `TensorDataset`, or over lists with `pad_sequence` and a
mask. Each line is a shuffled epoch, with the making of the loader included and a warm page cache. A
second peer slices shuffled batches out of one tensor by hand: it checks and stores nothing, and
shows the limit. The cold start is a new process with an empty kernel cache.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

import shardmill
from benchmarks import generated, harness
from shardmill.store.columns import Ragged

# Name, a row's shape, rows, shards, batch sizes.
FIXED = [
    ("3 KB rows", (3, 32, 32), 20_000, 1, [1, 8, 256, 4096]),
    ("3 KB rows, 1,000 shards", (3, 32, 32), 20_000, 1000, [64]),
    ("20-byte rows", (1, 4, 5), 200_000, 1, [64, 4096]),
    ("1 MB rows", (1, 1000, 1000), 256, 2, [1, 32]),
    ("50 rows", (3, 32, 32), 50, 1, [10]),
]


def run(scratch: Path) -> None:
    for number, (name, shape, rows, shards, sizes) in enumerate(FIXED):
        parts = [generated.images(rows // shards, shape, seed) for seed in range(shards)]
        train = shardmill.open_dataset(generated.write_train(scratch / str(number), parts))["train"]
        memory = TensorDataset(train["image"], train["label"])
        for size in sizes:
            peers = {
                "DataLoader": partial(DataLoader, memory, size, True),
                "slices by hand": partial(_by_hand, memory, size),
            }
            _compare(f"{name}, batch {size:,}", rows, partial(train.loader, size, True), peers)
    _other_ways(scratch)
    _ragged(scratch)
    for cache in ("empty", "filled"):
        seconds = harness.call(f"{__name__}:first_batch", scratch=scratch)
        harness.figure(
            f"first batch with crop and normalise, kernel cache {cache}", f"{seconds:.2f} s"
        )


def first_batch(scratch: str) -> float:
    os.environ["NUMBA_CACHE_DIR"] = f"{scratch}/kernels"
    import numba

    from benchmarks.suites.gpu import TRANSFORM

    numba.config.reload_config()
    open_dataset, start = shardmill.open_dataset, time.perf_counter()
    next(iter(open_dataset(f"{scratch}/0")["train"].loader(64, True, transform=TRANSFORM)))
    return time.perf_counter() - start


def _other_ways(scratch: Path) -> None:
    rows = generated.images(20_000, (3, 32, 32))
    rows["image"] //= 16  # So that there is something to compress.
    memory = TensorDataset(*map(torch.from_numpy, rows.values()))
    stock = {"DataLoader": partial(DataLoader, memory, 64, True)}
    for format, codec in (("hdf5", "gzip"), ("zarr", "zstd")):
        path = generated.write_train(scratch / codec, [rows], format, compress=True)
        packed = shardmill.open_dataset(path)["train"]
        _compare(f"{codec}, batch 64", 20_000, partial(packed.loader, 64, True), stock)
    train = shardmill.open_dataset(scratch / "0")["train"]
    zarr = shardmill.open_dataset(generated.write_train(scratch / "zarr", [rows], "zarr"))["train"]
    hdf5 = {"shardmill on HDF5": partial(train.loader, 64, True)}
    _compare("Zarr, batch 64", 20_000, partial(zarr.loader, 64, True), hdf5)
    _compare("streamed, batch 64", 20_000, lambda: train.loader(64, True, stream_above=0), stock)
    _compare("balanced, batch 64", 20_000, lambda: train.loader(64, weights="balanced"), stock)
    _compare("a split in a stock DataLoader", 20_000, partial(DataLoader, train, 64, True), stock)
    single = {"TensorDataset": lambda: map(memory.__getitem__, range(5000))}
    _compare("train[i]", 5000, lambda: map(train.__getitem__, range(5000)), single)


def _ragged(scratch: Path) -> None:
    random = np.random.default_rng(0)
    for longest, rows, size in ((40, 50_000, 1), (40, 50_000, 64), (4000, 5000, 16)):
        lengths = random.integers(1, longest, rows)
        ids = Ragged.from_lengths(random.integers(1, 30_000, lengths.sum(), np.uint16), lengths)
        path = generated.write_train(scratch / f"ids-{size}", [{"input_ids": ids}])
        train = shardmill.open_dataset(path)["train"]
        lists = [torch.from_numpy(row.astype(np.int64)) for row in ids]
        peers = {"pad_sequence": partial(DataLoader, lists, size, True, collate_fn=_padded)}
        modes = [{}, {"batching": "buckets"}, {"batching": "exact"}, {"max_tokens": size * longest}]
        for mode in modes if size > 1 else modes[:1]:
            named = "".join(f", {key}={value}" for key, value in mode.items())
            work = f"up to {longest:,} ids, batch {size}{named}"
            _compare(work, rows, partial(train.loader, size, True, **mode), peers)


def _padded(rows: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    ids = pad_sequence(rows, batch_first=True)
    return ids, (ids != 0).long()


def _by_hand(memory: TensorDataset, size: int) -> Iterable[Any]:
    return (memory[rows] for rows in torch.randperm(len(memory)).split(size))


def _compare(work: str, rows: int, ours: Callable, peers: dict[str, Callable]) -> None:
    def rate(make: Callable) -> float:
        return rows / harness.seconds(lambda: deque(make(), 0), 3 if rows > 100 else 200)

    own = rate(ours)
    for name, make in peers.items():
        harness.ratio(work, own, name, rate(make), 1)

"""An epoch over more data than the process may hold, with a cold page cache.

6 GiB of 3×64×64 images, sorted by label, are read with default settings and batch 256. The peer
reads the same 1 MiB blocks in a random order with its best number of threads, and does nothing with
them. Each run is a new process that starts with the files evicted from the page cache, in a control
group of 1.5 GiB where one can be made. Each side gets its best of three runs, taken in turn.
Private memory is the peak of anonymous resident memory, PyTorch's own included.

Shuffle quality is the mean distance (total variation) between a batch's labels and the whole
split's, for 10 classes stored in order. A perfect shuffle has some too, by chance.
"""

import json
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from benchmarks import generated, harness

SHAPE, SHARD_ROWS, SHARDS, BATCH = (3, 64, 64), 10_920, 48, 256
MEMORY = 1536 << 20


def run(scratch: Path) -> None:
    path = generated.write_train(scratch / "large", _shards())
    os.sync()
    ours, bare = [], []
    with _memory_limit() as group:
        for threads in (2, 8, 32):
            bare.append(harness.call(f"{__name__}:bare", path=path, group=group, threads=threads))
            ours.append(harness.call(f"{__name__}:epoch", path=path, group=group))
    size, best = SHARDS * SHARD_ROWS * np.prod(SHAPE) / 1e6, min(x["seconds"] for x in ours)
    work = f"6 GiB, cold, {'1.5 GiB of memory' if group else 'memory not limited'}"
    harness.ratio(work, size / best, "bare reads", size / min(bare), 0.7, "MB/s")
    private, first = (max(x[name] for x in ours) for name in ("private", "first"))
    harness.figure("private memory", f"{private / 1e9:.2f} GB", "under 1 GB")
    harness.figure("from `open_dataset` to the first batch", f"{first:.2f} s", "under 1 s")
    _shuffle_quality(path)


def epoch(path: str, group: str | None) -> dict[str, float]:
    _start_cold(Path(path), group)
    from shardmill import open_dataset

    peak = [0]
    threading.Thread(target=harness.watch_memory, args=(peak,), daemon=True).start()
    start = time.perf_counter()
    batches = iter(open_dataset(path)["train"].loader(BATCH, shuffle=True))
    rows = len(next(batches)["image"])
    first = time.perf_counter() - start
    rows += sum(len(batch["image"]) for batch in batches)
    assert rows == SHARDS * SHARD_ROWS
    return {"seconds": time.perf_counter() - start, "first": first, "private": peak[0]}


def bare(path: str, group: str | None, threads: int) -> float:
    _start_cold(Path(path), group)
    blocks, row_bytes, local = [], int(np.prod(SHAPE)), threading.local()
    for shard in json.loads(Path(path, "manifest.json").read_text())["splits"]["train"]:
        piece = shard["values"]["image"]
        file = os.open(Path(path, piece["file"]), os.O_RDONLY)
        for row in range(0, piece["length"], piece["block"]):
            size = min(piece["block"], piece["length"] - row) * row_bytes
            blocks.append((file, piece["offsets"][0] + row * row_bytes, size))

    def read(number: int) -> None:
        file, offset, size = blocks[number]
        if not hasattr(local, "buffer"):
            local.buffer = memoryview(bytearray(1 << 20))
        os.preadv(file, [local.buffer[:size]], offset)

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, np.random.default_rng(0).permutation(len(blocks))))
    return time.perf_counter() - start


def _shards() -> Iterator[dict[str, np.ndarray]]:
    pixels = generated.images(SHARD_ROWS, SHAPE)["image"]
    for labels in np.split(np.repeat(np.arange(10), SHARDS * SHARD_ROWS // 10), SHARDS):
        pixels += 1
        yield {"image": pixels, "label": labels}


def _shuffle_quality(path: Path) -> None:
    from shardmill import open_dataset

    train = open_dataset(path)["train"]
    orders = {"window of 192 MiB": {}, "global shuffle": {"stream_above": 1 << 40}}
    for name, options in orders.items():
        loader = train.loader(BATCH, True, seed=0, columns=["label"], drop_last=True, **options)
        shares = [
            batch["label"].bincount(minlength=10) / BATCH for _ in range(3) for batch in loader
        ]
        distance = np.abs(np.array(shares) - 0.1).sum(1).mean() / 2
        harness.figure(f"labels of a batch, off from even: {name}", f"{distance:.1%}")


def _start_cold(path: Path, group: str | None) -> None:
    if group:
        Path(group, "cgroup.procs").write_text(str(os.getpid()))
    for file in filter(Path.is_file, path.rglob("*")):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def _memory_limit() -> Iterator[Path | None]:
    """A control group below this process's own, for version 1 or 2 of control groups."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controllers: place for _, controllers, place in lines}
    kind, limit = ("memory", "memory.limit_in_bytes") if "memory" in own else ("", "memory.max")
    group = Path("/sys/fs/cgroup", kind, own[kind].lstrip("/"), f"shardmill-{os.getpid()}")
    limited = None
    with suppress(OSError):
        group.mkdir()
        (group / limit).write_text(str(MEMORY))
        limited = group
    try:
        yield limited
    finally:
        with suppress(OSError):
            group.rmdir()

"""Shuffled epochs straight from SeaweedFS, an S3 server on loopback that shares the cores.

Every run starts with an empty cache. The rows are 1 GB of 3×32×32 images in batches of 256, 0.8 GB
of 1,024 int32 tokens in batches of 64, and 4,000 ImageNet JPEGs with a random resized crop to 224,
a flip and normalising. shardmill has default settings, and gets the median of three epochs, each
timed from opening. Bare reads fetch the same files in ranges of 1 MiB with obstore, at their best
number in flight, and only hash them. LitData and Mosaic Streaming have their best number of
workers, and are stopped 3 s after their first batch; the wait for that batch is then left out.
A relay adds the 30 ms to each request, and counts the bytes that ranks and clients read.

The first batch is timed in a new process, with imports left out and kernels compiled. The 1 TB is a
manifest of 8,192 shards that are hard links to eight, on the tests' own S3 server. That server also
stands in front of SeaweedFS to fail requests, and it is the one that restarts. The 100 GB sorted by
class have the loader's real order and no bytes.
"""

import os
import shutil
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, gettempdir
from typing import Any
from unittest.mock import patch

import numpy as np
import xxhash
from more_itertools import chunked
from obstore.store import S3Store

from benchmarks import generated, harness, mixing, streamed_rows
from benchmarks.peers.photo_loaders import recipe
from benchmarks.relay import Relay
from benchmarks.streamed_rows import BATCH, ROWS
from shardmill import Dataset, open_dataset
from shardmill.base.cache.blocks import flush
from shardmill.images.encoded import Encoding, as_columns, encode
from shardmill.store.columns import Column
from shardmill.store.manifest import read_manifest, write_manifest
from tests import buckets, s3

BUCKET, DELAY = "streamed", 0.03
AGAINST_LITDATA = {"images": 15, "tokens": 3, "photos": 2}
WIDE_ROWS, WIDE_SHAPE = 8_000, (3, 74, 74)
PEERS = "benchmarks.peers.streamers"


def run(scratch: Path) -> None:
    if not (weed := shutil.which("weed")):
        raise SystemExit("Put SeaweedFS's `weed` on PATH.")
    environment = {name: str(value) for name, value in s3.client_environment(scratch).items()}
    with patch.dict(os.environ, environment), s3.running(weed, BUCKET, volumes=200) as endpoint:
        theirs = Path(gettempdir(), "shardmill-benchmark-streamers")
        harness.call(f"{PEERS}:write", "streaming", folder=theirs)
        ours = write(scratch / "ours")
        upload(theirs, endpoint)
        upload(ours, endpoint)
        os.sync()
        first_batches(ours, endpoint)
        epochs(ours, endpoint)
        limited_cache(endpoint)
        bytes_read(endpoint)
        for ranks in (1, 8, 32):
            found = mixing.measure(ranks)
            work = f"classes in a batch of 256, 100 GB sorted by 1,000 classes, world size {ranks}"
            text = f"{found.mean_classes:.0f}, and {found.least_classes} at the least"
            harness.figure(work, text, "at least 150")
        faults(ours, endpoint)


def write(folder: Path) -> Path:
    generated.write_train(folder / "images", streamed_rows.arrays("images", ROWS["images"]))
    ids = Column(kind="fixed", dtype="int32", shape=(streamed_rows.LENGTH,), served=True)
    shards = streamed_rows.arrays("tokens", ROWS["tokens"])
    generated.write_train(folder / "tokens", shards, described={"input_ids": ids})
    generated.write_train(folder / "wide", [generated.images(WIDE_ROWS, WIDE_SHAPE)])
    files = streamed_rows.photos(ROWS["photos"])
    encoded = {f: encode(f.name, f.read_bytes(), Encoding(), Counter()) for f in set(files)}
    shards = (
        as_columns("image", [encoded[f] for f in some]) | {"label": np.arange(len(some)) % 10}
        for some in chunked(files, 1000)
    )
    image = Column(kind="ragged", dtype="uint8", **asdict(Encoding().traits()))
    generated.write_train(folder / "photos", shards, described={"image": image})
    return folder


def upload(folder: Path, endpoint: str) -> None:
    store = _store(endpoint)

    def put(file: Path) -> None:
        store.put(file.relative_to(folder).as_posix(), file, use_multipart=False)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(put, filter(Path.is_file, folder.rglob("*"))))


def first_batches(ours: Path, endpoint: str) -> None:
    def measure(size: str, **where: str) -> None:
        seconds = median(harness.call(f"{__name__}:first_batch", **where) for _ in range(3))
        harness.figure(f"from opening to the first batch, {size}", f"{seconds:.2f} s", "1 s")

    measure("1 GB", name="images", endpoint=endpoint)
    _terabyte(ours / "images", ours.parent / "served" / "terabyte")
    with buckets.serving(ours.parent / "served") as server:
        measure("1 TB", name="terabyte", endpoint=server.address, bucket="files")


def first_batch(**where: Any) -> float:
    start = time.perf_counter()
    with _opened(**where) as data:
        next(iter(_loader(data, "images")))
        return time.perf_counter() - start


def epochs(ours: Path, endpoint: str) -> None:
    delayed = Relay(endpoint, DELAY).address
    peers = harness.call(
        f"{PEERS}:rates", "streaming", bucket=BUCKET, endpoint=endpoint, delayed=delayed
    )
    for kind, target in AGAINST_LITDATA.items():
        runs = [{"endpoint": endpoint}, {"endpoint": delayed}]
        rate, slowed = harness.call(f"{__name__}:rates", kind=kind, runs=runs)
        if kind != "photos":  # Decoding sets their pace.
            bare = harness.call(f"{__name__}:bare", folder=ours / kind, endpoint=endpoint)
            harness.ratio(kind, rate, "bare ranged reads", ROWS[kind] / bare, 0.6)
        lit, mosaic = (peers[kind][name] for name in ("litdata", "mosaic"))
        late = f"{kind}, 30 ms a request"
        harness.ratio(kind, rate, f"LitData, {lit[0]} workers", lit[1], target)
        harness.ratio(kind, rate, f"Mosaic, {mosaic[0]} workers", mosaic[1], 1)
        harness.ratio(late, slowed, "with no delay", rate, 0.8)
        harness.ratio(late, slowed, "LitData", lit[2], round(0.8 * target, 1))
        harness.ratio(late, slowed, "Mosaic", mosaic[2], 1)


def rates(kind: str, runs: list[dict[str, Any]]) -> list[float]:
    """Rows a second for each way of opening, taken in turn."""
    seconds = [[_epoch(kind, **options) for options in runs] for _ in range(3)]
    return (ROWS[kind] / np.median(seconds, axis=0)).tolist()


def bare(folder: str, endpoint: str) -> float:
    store, local = _store(endpoint), Path(folder)
    spans = [
        (f"{local.name}/{file.name}", start)
        for file in local.glob("*.h5")
        for start in range(0, file.stat().st_size, 1 << 20)
    ]

    def read(number: int) -> None:
        name, start = spans[number]
        xxhash.xxh3_64().update(store.get_range(name, start=start, length=1 << 20))

    def read_all(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(read, np.random.default_rng(0).permutation(len(spans))))

    return min(harness.seconds(partial(read_all, n), 3, warm=False) for n in (4, 16))


def limited_cache(endpoint: str) -> None:
    limit = ROWS["images"] * int(np.prod(streamed_rows.SHAPE)) // 10
    runs = [{"endpoint": endpoint, "cache_limit": size} for size in (limit, 0)]
    small, none = harness.call(f"{__name__}:rates", kind="images", runs=runs)
    harness.ratio("images, a cache of a tenth of the data", small, "with no cache", none, 0.95)
    peak = 0
    with _opened("images", endpoint, cache_limit=limit) as data:
        for number, _ in enumerate(_loader(data, "images")):
            if number % 10 == 0:
                used = subprocess.check_output(["du", "-sB1", os.environ["SHARDMILL_CACHE"]])
                peak = max(peak, int(used.split()[0]))
    harness.figure("that cache's peak on disk", f"{peak / limit:.1%} of its limit", "at most 100%")


def bytes_read(endpoint: str) -> None:
    """All that the server sends counts, the manifest and the headers too."""
    for ranks in (2, 8, 32):
        shares = []
        for rank in {0, ranks // 2, ranks - 1}:
            relay = Relay(endpoint)
            with _opened("images", relay.address) as data:
                loader = _loader(data, "images", rank=rank, world_size=ranks)
                served = sum(batch["image"].numel() for batch in loader)
            shares.append(sum(relay.sent) / served)
        work = f"read by a rank of {ranks}, the most of three"
        harness.figure(work, f"{max(shares):.2f} times its share", "at most 1.3")
    relay = Relay(endpoint)
    with _opened("wide", relay.address) as data:
        client = data.partition("dirichlet", clients=20, alpha=0.5, seed=0)[0]["train"]
        served = sum(batch["image"].numel() for batch in client.loader(64, shuffle=True))
    work = "read by a client of 20, rows of 16 KB"
    harness.figure(work, f"{sum(relay.sent) / served:.2f} times its own", "at most 3")


def faults(ours: Path, endpoint: str) -> None:
    stored, seen = open_dataset(ours / "images")["train"], np.zeros(ROWS["images"], int)
    wrong = 0
    with (
        buckets.serving(upstream=endpoint, fail_every=20) as server,
        _opened("images", server.address) as data,
    ):
        loader = _loader(data, "images", columns=["index", "image"])
        for number, batch in enumerate(loader):
            if number == len(loader) // 3:
                threading.Thread(target=server.restart, args=(2.0,)).start()
            np.add.at(seen, rows := batch["index"].numpy(), 1)
            expected = stored.subset(rows).column("image")
            wrong += int((batch["image"].numpy() != expected).any(axis=(1, 2, 3)).sum())
    text = f"{(seen == 1).sum():,} of {len(seen):,} rows came once, {wrong} with other bytes"
    harness.figure("one request in 20 fails, and the server restarts", text, "every row once")


def _store(endpoint: str) -> S3Store:
    keys = {"access_key_id": s3.KEY, "secret_access_key": s3.SECRET}
    return S3Store(BUCKET, endpoint=endpoint, client_options={"allow_http": True}, **keys)


@contextmanager
def _opened(name: str, endpoint: str, bucket: str = BUCKET, **options: Any) -> Iterator[Dataset]:
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as cache,
        patch.dict(os.environ, SHARDMILL_CACHE=cache),
    ):
        storage = {"endpoint_url": endpoint}
        try:
            yield open_dataset(f"s3://{bucket}/{name}", storage_options=storage, **options)
        finally:
            flush()


def _loader(data: Dataset, kind: str, **options: Any) -> Any:
    transform = recipe("crop and flip") if kind == "photos" else None
    return data["train"].loader(BATCH[kind], shuffle=True, seed=0, transform=transform, **options)


def _epoch(kind: str, **options: Any) -> float:
    start, column = time.perf_counter(), "input_ids" if kind == "tokens" else "image"
    with _opened(kind, **options) as data:
        assert sum(len(batch[column]) for batch in _loader(data, kind)) == ROWS[kind]
        return time.perf_counter() - start


def _terabyte(source: Path, out: Path) -> None:
    manifest, shards, files = read_manifest(source), [], {}
    out.mkdir(parents=True)
    for number, shard in enumerate(manifest.splits["train"][:8] * 1024):
        name = f"train-{number:05}.h5"
        (out / name).hardlink_to(source / shard.path)
        values = {column: replace(piece, file=name) for column, piece in shard.values.items()}
        shards.append(replace(shard, path=name, values=values))
        files[name] = manifest.files[shard.path]
    write_manifest(replace(manifest, splits={"train": shards}, files=files), out)

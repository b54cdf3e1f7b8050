"""LitData and Mosaic Streaming on an S3 server, for `benchmarks/suites/streaming.py`."""

import io
import multiprocessing
import os
import shutil
import signal
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import litdata
import numpy as np
import streaming
import torch
from litdata.streaming import downloader
from litdata.streaming.writer import BinaryWriter
from PIL import Image
from torch.utils.data import DataLoader

from benchmarks import streamed_rows
from benchmarks.peers.photo_loaders import CORES, recipe
from benchmarks.streamed_rows import BATCH, LENGTH, ROWS, SHAPE

SECONDS = 3
"""An epoch that lasts longer is stopped, and its wait for the first batch is then left out."""
_MOSAIC_ROWS = 130_000
"""More than it gets through in that time."""
_TRANSFORM = recipe("crop and flip")

downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no option for this.


def write(folder: str) -> None:
    """Each kind of rows in each format, with its default size of chunks, unless it is there."""
    for kind in ROWS:
        for peer, writer in {"litdata": _write_litdata, "mosaic": _write_mosaic}.items():
            if not (out := Path(folder, peer, kind)).joinpath("index.json").exists():
                shutil.rmtree(out, ignore_errors=True)
                out.mkdir(parents=True)
                writer(kind, str(out))


def rates(bucket: str, endpoint: str, delayed: str) -> dict[str, dict[str, list[float]]]:
    """By kind and peer: the best number of workers, its rows a second, and those with the delay."""
    found: dict[str, dict[str, list[float]]] = {kind: {} for kind in ROWS}
    for kind in ROWS:
        for peer in ("litdata", "mosaic"):
            address = f"s3://{bucket}/{peer}/{kind}"
            counts = (CORES, 2 * CORES) if kind == "photos" else (0, CORES, 2 * CORES)
            tried = {count: _apart(peer, kind, address, endpoint, count) for count in counts}
            best = max(tried, key=tried.__getitem__)
            found[kind][peer] = [best, tried[best], _apart(peer, kind, address, delayed, best)]
    return found


def _rows(kind: str, count: int) -> Iterator[dict[str, Any]]:
    if kind == "photos":
        for number, file in enumerate(streamed_rows.photos(count)):
            yield {"image": file.read_bytes(), "label": number % 10}
        return
    for shard in streamed_rows.arrays(kind, count):
        if kind == "tokens":
            yield from ({"input_ids": ids} for ids in shard["input_ids"])
        else:
            pairs = zip(shard["image"], shard["label"].tolist(), strict=True)
            yield from ({"image": image, "label": label} for image, label in pairs)


def _write_litdata(kind: str, out: str) -> None:
    tokens = {"item_loader": litdata.TokensLoader(LENGTH)} if kind == "tokens" else {}
    writer = BinaryWriter(out, chunk_bytes="64MB", **tokens)
    for number, row in enumerate(_rows(kind, ROWS[kind])):
        writer[number] = torch.from_numpy(row["input_ids"]) if tokens else row
    writer.done()
    writer.merge()


def _write_mosaic(kind: str, out: str) -> None:
    columns = {
        "images": {"image": f"ndarray:uint8:{','.join(map(str, SHAPE))}", "label": "int"},
        "tokens": {"input_ids": f"ndarray:int32:{LENGTH}"},
        "photos": {"image": "bytes", "label": "int"},
    }
    with streaming.MDSWriter(out=out, columns=columns[kind]) as writer:
        for row in _rows(kind, min(ROWS[kind], _MOSAIC_ROWS)):
            writer.write(row)


def _decoded(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"image": _TRANSFORM(Image.open(io.BytesIO(row["image"])).convert("RGB"))}


class _MosaicPhotos(streaming.StreamingDataset):
    def __getitem__(self, number: int) -> dict[str, Any]:
        return _decoded(super().__getitem__(number))


def _loader(peer: str, kind: str, address: str, cache: str, workers: int) -> Iterable[Any]:
    options = {"batch_size": BATCH[kind], "num_workers": workers}
    options |= {"multiprocessing_context": "fork"} if workers else {}
    if peer == "mosaic":
        make = _MosaicPhotos if kind == "photos" else streaming.StreamingDataset
        data = make(remote=address, local=cache, shuffle=True, batch_size=BATCH[kind])
        return DataLoader(data, **options)
    data = litdata.StreamingDataset(
        address,
        cache_dir=cache,
        shuffle=True,
        item_loader=litdata.TokensLoader(LENGTH) if kind == "tokens" else None,
        transform=_decoded if kind == "photos" else None,
        storage_options={"endpoint_url": os.environ["S3_ENDPOINT_URL"]},
    )
    return litdata.StreamingDataLoader(data, **options)


def _apart(
    peer: str, kind: str, address: str, endpoint: str, workers: int, tries: int = 3
) -> float:
    """Rows a second, or 0 if every try fails. No download outlives a try's process group."""
    context, before = multiprocessing.get_context("fork"), set(Path("/dev/shm").iterdir())
    receiving, sending = context.Pipe(duplex=False)

    def run(cache: str) -> None:
        os.setpgid(0, 0)
        os.environ["S3_ENDPOINT_URL"] = endpoint
        start = time.perf_counter()
        sending.send(_rate(_loader(peer, kind, address, cache, workers), start))

    with TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        (process := context.Process(target=run, args=(cache,))).start()
        sending.close()
        try:
            return receiving.recv()
        except EOFError:  # Now and then Mosaic reads a shard that it has not wholly downloaded.
            if tries == 1:
                return 0.0
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.join()
            for left in set(Path("/dev/shm").glob("[0-9]" * 6 + "_*")) - before:  # Mosaic's memory.
                left.unlink(missing_ok=True)
    return _apart(peer, kind, address, endpoint, workers, tries - 1)


def _rate(loader: Iterable[Any], start: float) -> float:
    sizes, first = [], np.inf
    for batch in loader:
        sizes.append(len(next(iter(batch.values())) if isinstance(batch, dict) else batch))
        first = min(first, now := time.perf_counter())
        if now - first > SECONDS:
            return sum(sizes[1:]) / (now - first)
    return sum(sizes) / (now - start)

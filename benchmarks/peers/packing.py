"""Other ways to serve packed tokens, for `benchmarks/suites/packing.py`."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import harness
from benchmarks.peers.epochs import worker_counts

_TRIAL_ROWS = 1024


def litdata_seconds(folder: str, length: int, sizes: list[int]) -> list[tuple[int, float]]:
    """For each batch size, the best number of workers and the time of a shuffled epoch."""
    import litdata

    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = f"{folder}/litdata-cache"
    litdata.optimize(
        partial(_documents, folder),
        [0],
        f"{folder}/litdata",
        chunk_size=length * 8192,
        item_loader=litdata.TokensLoader(),
        num_workers=1,
        start_method="fork",
    )

    def loader(size: int, workers: int) -> Iterable[Any]:
        reader = litdata.TokensLoader(length)
        data = litdata.StreamingDataset(f"{folder}/litdata", item_loader=reader, shuffle=True)
        kept = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
        return litdata.StreamingDataLoader(data, batch_size=size, num_workers=workers, **kept)

    def trial(size: int, workers: int) -> float:
        batches = iter(loader(size, workers))
        return harness.seconds(lambda: deque(islice(batches, _TRIAL_ROWS // size), 0), 1)

    def best_epoch(size: int) -> tuple[int, float]:
        workers = min((0, *worker_counts()), key=partial(trial, size))
        batches = loader(size, workers)
        return workers, harness.seconds(lambda: deque(batches, 0), 3)

    return list(map(best_epoch, sizes))


def _documents(folder: str, _: int) -> Iterator[torch.Tensor]:
    tokens, ends = np.fromfile(f"{folder}/tokens.bin", np.uint16), np.load(f"{folder}/ends.npy")
    for document in np.split(tokens, ends[:-1]):
        yield torch.from_numpy(document.astype(np.int32))


def by_hand(file: Path, length: int, size: int, end: int) -> Iterator[dict[str, Any]]:
    """Shuffled blocks of a file in which every document has its end-of-text token already."""
    tokens = np.asarray(np.memmap(file, np.uint16, "r"))
    blocks = tokens[: len(tokens) // length * length].reshape(-1, length)
    order, steps = np.random.permutation(len(blocks)), np.arange(size * length)
    for first in range(0, len(order), size):
        stored = blocks[order[first : first + size]]
        starts = np.ones(stored.shape, bool)
        np.equal(stored[:, :-1], end, out=starts[:, 1:])
        firsts = np.flatnonzero(starts)
        positions = steps[: stored.size] - firsts.repeat(np.diff(firsts, append=stored.size))
        ids = stored.astype(np.int64)
        labels = ids.copy()
        labels.ravel()[firsts] = -100
        yield {
            "input_ids": torch.from_numpy(ids),
            "labels": torch.from_numpy(labels),
            "position_ids": torch.from_numpy(positions.reshape(ids.shape)),
            "use_cache": False,
        }


def trl_seconds(folder: str, length: int) -> tuple[dict[str, float], dict[str, int]]:
    """The time and the number of blocks, for each number of rows that is packed at once."""
    import datasets
    import pyarrow as pa
    from trl import pack_dataset

    datasets.disable_progress_bars()
    tokens, ends = np.fromfile(f"{folder}/tokens.bin", np.uint16), np.load(f"{folder}/ends.npy")
    ids = pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), tokens.astype(np.int32))
    data = datasets.Dataset(pa.table({"input_ids": ids}), fingerprint="rows")
    times, blocks = {}, {}
    for rows in 1000, 20_000, len(data):
        pack = partial(pack_dataset, data, length, map_kwargs={"batch_size": rows})
        blocks[f"{rows:,} at once"] = len(pack())
        times[f"{rows:,} at once"] = harness.seconds(pack, 1, warm=False)
    return times, blocks

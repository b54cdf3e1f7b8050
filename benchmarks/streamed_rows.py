"""The rows that all sides of the `streaming` suite get. No two blocks of them are alike."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import harness

ROWS = {"images": 349_000, "tokens": 196_000, "photos": 4_000}
BATCH = {"images": 256, "tokens": 64, "photos": 64}
SHAPE, LENGTH = (3, 32, 32), 1024
SHARD_BYTES = 128 << 20


def arrays(kind: str, rows: int) -> Iterator[dict[str, np.ndarray]]:
    """Images or tokens, a shard at a time."""
    random = np.random.default_rng(0)
    step = SHARD_BYTES // (int(np.prod(SHAPE)) + 8 if kind == "images" else 4 * LENGTH)
    for first in range(0, rows, step):
        count = min(step, rows - first)
        if kind == "images":
            pixels = random.integers(0, 256, (count, *SHAPE), np.uint8)
            yield {"image": pixels, "label": random.integers(0, 10, count)}
        else:
            yield {"input_ids": random.integers(0, 100_000, (count, LENGTH), np.int32)}


def photos(rows: int) -> list[Path]:
    files = sorted(harness.public_data("photos").iterdir())
    return [files[n] for n in np.random.default_rng(0).integers(len(files), size=rows)]

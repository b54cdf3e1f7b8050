"""The rows and steps that both sides of the `own_data` suite get."""

import gzip
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

FASHION = Path("/usr/share/datasets/fashion-mnist")
TOKEN_ROWS = 50_000


def fashion() -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((FASHION / f"train-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 28, 28), labels[8:].astype(np.int64)


def token_rows() -> Iterator[dict]:
    random = np.random.default_rng(0)
    ids = random.integers(0, 50_000, 1 << 16, np.int32)
    for number, length in enumerate(random.integers(16, 512, TOKEN_ROWS).tolist()):
        yield {"input_ids": ids[number : number + length], "label": number % 4}


def clean(row: dict) -> dict | None:
    text = row["text"].strip()
    return {"text": text, "lines": text.count("\n")} if len(text) > 1000 else None


def best(work: Callable[[], object], out: Path, repeats: int = 3) -> float:
    """The least seconds of `work`, each time with no `out`."""
    times = []
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    shutil.rmtree(out, ignore_errors=True)
    return min(times)

"""Read folders of small CSV files, and serve masked batches.

Reading: shardmill does a whole build (listing, parsing, statistics, shards and checksums). pandas
only reads the same generated files into float32 arrays. Each side gets its best of three runs, with
imports left out and the files in the page cache. Each build starts with an empty unit cache.

Batches: a shuffled epoch of features, labels for each step, and masks. The peer holds lists of
tensors in memory and calls `pad_sequence` in a bare loop, which is faster than a `DataLoader`, and
makes one mask where shardmill makes two. Its normalised case is scaled beforehand, untimed.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence

import shardmill
from benchmarks import harness
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.tasks import materialize
from shardmill.tasks.layout import unit_cache

FILES = 20_000

# The fewest and most steps, the channels, and whether labels have their own files.
CASES = [(5, 30, 3, False), (5, 30, 3, True), (20, 100, 6, False)]


def run(scratch: Path) -> None:
    folder, out = scratch / "files", scratch / "shards"
    for fewest, most, channels, paired in CASES:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        sequences = _sequences(fewest, most, channels)
        for number, lines in enumerate(sequences):
            if paired:
                (folder / f"y_{number}.csv").write_text("".join(f"{x[-1]}\n" for x in lines))
                lines = [line[:-2] for line in lines]
            (folder / f"x_{number}.csv").write_text("\n".join(lines) + "\n")
        labels = {"labels": "y_%d.csv"} if paired else {"label_column": -1}
        ours = _best(partial(_build, folder, out, "sequence-csv", features="x_%d.csv", **labels))
        theirs, count = _best(partial(_read_each, folder)), FILES * (1 + paired)
        shape = f"{fewest}–{most} steps × {channels}"
        work = f"{count:,} CSV files, {shape}" + (", labels paired" if paired else "")
        harness.ratio(work, count / ours, "pandas.read_csv loop", count / theirs, 5, "files/s")
        if not paired:
            _batches(shardmill.open_dataset(out)["train"], shape)


def _sequences(fewest: int, most: int, channels: int) -> list[list[str]]:
    """The lines of each file: numbers with four decimals, then a class."""
    random = np.random.default_rng(0)
    values = random.normal(0, 10, (50_000, channels)).round(4).tolist()
    lines = [f"{','.join(map(str, row))},{number % 4}" for number, row in enumerate(values)]
    starts = random.integers(0, len(lines) - most, FILES)
    stops = starts + random.integers(fewest, most + 1, FILES)
    return [lines[start:stop] for start, stop in zip(starts, stops, strict=True)]


def _best(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _build(path: Path, out: Path, reader: str, **options: Any) -> None:
    raw = {"input": path.name, "reader": reader, **options}
    for folder in (out, unit_cache(path.parent, "materialize", out.name)):
        shutil.rmtree(folder, ignore_errors=True)
    materialize.run(parse_entry("materialize", raw, Place("benchmark")), path.parent, out)


def _read_each(folder: Path) -> list[np.ndarray]:
    return [pd.read_csv(file, header=None).to_numpy(np.float32) for file in folder.iterdir()]


def _batches(train: shardmill.Split, shape: str) -> None:
    features, labels = ([*map(torch.tensor, train.column(x))] for x in ("features", "label"))

    def padded(size: int) -> Iterator[tuple[torch.Tensor, ...]]:
        order = torch.randperm(len(features)).tolist()
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            inputs = pad_sequence([features[row] for row in rows], batch_first=True)
            lengths = torch.tensor([labels[row].shape[0] for row in rows])
            mask = torch.arange(inputs.shape[1]) < lengths[:, None]
            yield inputs, pad_sequence([labels[row] for row in rows], batch_first=True), mask

    for size, normalize in ((32, None), (256, None), (32, "standard")):
        loader = train.loader(size, shuffle=True, normalize=normalize)
        ours = harness.seconds(lambda loader=loader: sum(1 for _ in loader), 9)
        theirs = harness.seconds(lambda size=size: sum(1 for _ in padded(size)), 9)
        work = f"masked batches of {size}, {shape}" + (", normalised" if normalize else "")
        harness.ratio(work, len(train) / ours, "lists with pad_sequence", len(train) / theirs, 3)

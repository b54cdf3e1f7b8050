"""Read folders of small CSV files and large tables, and serve masked batches.

Reading: shardmill does a whole build (listing, parsing, statistics, shards and checksums). pandas
only reads the same generated files into float32 arrays. Each side gets its best of three runs, with
imports left out and the files in the page cache. Each build starts with an empty unit cache. The
large tables are read with pandas' default parser and with its `pyarrow` engine, which uses all
cores, where that can read them.

Batches: a shuffled epoch of features, labels for each step, and masks. The peer holds lists of
tensors in memory and calls `pad_sequence` in a bare loop, which is faster than a `DataLoader`, and
makes one mask where shardmill makes two. Its normalised case is scaled beforehand, untimed.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence

import shardmill
from benchmarks import corpora, harness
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

    table = scratch / "long.csv"
    steps = (f"s{n},{t},{x}\n" for n, lines in enumerate(sequences) for t, x in enumerate(lines))
    table.write_text("id,t,a,b,c,d,e,f,y\n" + "".join(steps))
    options = {"id": "id", "time": "t", "label": "y", "label_per": "step"}
    _compare("long table", table, _group, "long-table", **options)

    lines = _sequences(50_000 - 1, 50_000 - 1, 20, 1)[0]
    table.write_text(",".join([*"abcdefghijklmnopqrst", "y\n"]) + ("\n".join(lines) + "\n") * 32)
    _compare("numeric CSV", table, pd.read_csv, "numeric-table", label="y")

    documents = [text.replace("\0", "") for text in corpora.texts(corpora.corpus())]
    words = (" ".join(text.split()) for text in documents)
    passages = [text[at : at + 200] for text in words for at in range(0, len(text), 200)]
    for kind, texts in (("documents", documents), ("passages", passages)):
        frame = pd.DataFrame({"text": texts, "y": np.arange(len(texts)) % 4})
        frame.to_csv(table, index=False, lineterminator="\r\n")
        _compare(f"CSV of {kind}", table, pd.read_csv, "table", text="text", label="y")


def _compare(
    what: str, table: Path, peer: Callable[..., object], reader: str, **options: Any
) -> None:
    size = table.stat().st_size / 1e6
    ours = size / _best(partial(_build, table, table.with_name("shards"), reader, **options))
    work, name = f"{what}, {size:.0f} MB", "pandas" + ", grouped" * (peer is _group)
    harness.ratio(work, ours, name, size / _best(partial(peer, table)), 1.5, "MB/s")
    with suppress(pd.errors.ParserError):  # It cannot read line breaks within quotes.
        theirs = size / _best(partial(peer, table, engine="pyarrow"))
        harness.figure(work, f"{ours / theirs:.2f}× {name} with pyarrow ({theirs:.0f} MB/s)")


def _sequences(fewest: int, most: int, channels: int, count: int = FILES) -> list[list[str]]:
    """The lines of each file: numbers with four decimals, then a class."""
    random = np.random.default_rng(0)
    values = random.normal(0, 10, (50_000, channels)).round(4).tolist()
    lines = [f"{','.join(map(str, row))},{number % 4}" for number, row in enumerate(values)]
    starts = random.integers(0, len(lines) - most, count)
    stops = starts + random.integers(fewest, most + 1, count)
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


def _group(table: Path, engine: Any = "c") -> list[np.ndarray]:
    frame = pd.read_csv(table, engine=engine).sort_values(["id", "t"])
    values = frame[[*"abcdefy"]].to_numpy(np.float32)
    return [values[rows] for rows in frame.groupby("id").indices.values()]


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

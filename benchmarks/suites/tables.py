"""From a CSV file to one shuffled, normalised epoch of train, in batches of 256.

Categories: UCI Adult's train rows, repeated to 600,000 with other weights; a fifth is held out, and
the eight columns of words come one-hot. Forecasts: generated hourly readings of 200 meters, in
order of time and with gaps; each one's last fifth is held out, and windows have 96 steps and a
horizon of 24. shardmill does a whole build with an empty unit cache, and then loads. The peer is
pandas with its `pyarrow` parser and scikit-learn, in memory, with a bare NumPy loop for batches; it
stores nothing. Each side gets its best of three runs, with imports left out.
"""

import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import shardmill
from benchmarks import harness
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.tasks import materialize
from shardmill.tasks.layout import unit_cache

BATCH, LENGTH, HORIZON = 256, 96, 24
PEER = "pandas and scikit-learn"


def run(scratch: Path) -> None:
    random, file = np.random.default_rng(0), scratch / "table.csv"
    adult = harness.public_data("adult/adult-train.csv")
    names = [*"abcdefghijklmn", "income"]
    frame = pd.concat([pd.read_csv(adult, names=names, skipinitialspace=True)] * 200)
    frame.assign(c=random.integers(10**4, 10**6, len(frame))).to_csv(file, index=False)
    entry = {"reader": "numeric-table", "label": "income", "categorical": True}
    ours = _ours(file, entry | {"split": {"test": 0.2}}, one_hot="categorical")
    _compare("table with categories", file, ours, "categories")

    hours = pd.date_range("2024-01-01", periods=8000, freq="h").astype(str)
    frame = pd.DataFrame({"time": hours.repeat(200), "meter": [f"m{n}" for n in range(200)] * 8000})
    frame[["load", "warmth"]] = random.normal(20, 5, (len(frame), 2)).round(3)
    frame[random.random(len(frame)) > 0.001].to_csv(file, index=False)
    entry = {"reader": "long-table", "id": "meter", "time": "time"}
    ours = _ours(file, entry | {"split": {"time": True, "test": 0.2}})
    _compare("forecast windows", file, ours, "forecast", length=LENGTH, horizon=HORIZON)


def _ours(file: Path, entry: dict[str, Any], **options: Any) -> dict[str, float]:
    out, runs = file.with_name("shards"), []
    parsed = parse_entry("materialize", {"input": file.name, **entry}, Place("benchmark"))
    for _ in range(3):
        for folder in (out, unit_cache(file.parent, "materialize", out.name)):
            shutil.rmtree(folder, ignore_errors=True)
        start = time.perf_counter()
        materialize.run(parsed, file.parent, out)
        train = shardmill.open_dataset(out)["train"]
        train = train.windows(LENGTH, HORIZON) if "time" in entry else train
        loader = train.loader(BATCH, shuffle=True, normalize="standard", **options)
        rows = sum(len(batch["features"]) for batch in loader)
        runs.append(time.perf_counter() - start)
    return {"seconds": min(runs), "rows": rows}


def _compare(what: str, file: Path, ours: dict[str, float], peer: str, **sizes: int) -> None:
    function = f"benchmarks.peers.frames:{peer}"
    runs = [harness.call(function, "tables", file=file, batch=BATCH, **sizes) for _ in range(3)]
    theirs = min(runs, key=lambda run: run["seconds"])
    if abs(ours["rows"] / theirs["rows"] - 1) > 0.01:
        raise RuntimeError(f"The two sides served {ours['rows']} and {theirs['rows']} rows.")
    rates = [side["rows"] / side["seconds"] for side in (ours, theirs)]
    work = f"{what}, {file.stat().st_size / 1e6:.0f} MB, to the end of the first epoch"
    harness.ratio(work, rates[0], PEER, rates[1], 1.5)

"""`inspect` and `diff` on 10 million generated rows, with their files and lines.

A table has 16 floats in a row, and a text 8 to 40 token ids. A hundredth of the rows are repeats.
Between the two versions a thousandth of the labels change, so that `diff` can skip no shard. The
plain read is one unshuffled pass of the loader over every split, in batches of 8,192; for `diff`,
over both versions. Each side runs in a new process and gets its best of three runs, with imports
left out unless the row says otherwise. Memory is the whole process's peak.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks import harness

ROWS = 10_000_000
KEPT = Path(tempfile.gettempdir()) / "shardmill-looking"
_PART = 250_000
_HERE = "benchmarks.suites.looking"


def run(scratch: Path) -> None:
    for kind in ("table", "text"):
        old, new = (_dataset(kind, edited) for edited in (False, True))
        jobs = {
            "inspect": (["inspect", old, "--out", scratch / "page.html"], [old]),
            "diff": (["diff", old, new], [old, new]),
        }
        for name, (arguments, paths) in jobs.items():
            runs = [(_timed("command", arguments), _timed("read", paths)) for _ in range(3)]
            ours, plain = (np.min(side, 0) for side in zip(*runs, strict=True))
            rows, work = ROWS * len(paths), f"`{name}`, {kind}"
            harness.ratio(work, rows / ours[0], "a plain read", rows / plain[0], 1 / 3)
            whole = f"{work}, with imports"
            harness.ratio(whole, rows / ours[1], "a plain read", rows / plain[1], 1 / 3)
            harness.figure(f"{work}, memory", f"{ours[2] / 1e6:,.0f} MB", "under 1,000 MB")


def command(arguments: list[str]) -> tuple[float, int]:
    from shardmill.cli import app

    import_module(f"shardmill.looking.{'page' if arguments[0] == 'inspect' else 'difference'}")
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        app(arguments, standalone_mode=False)
    return time.perf_counter() - start, _peak()


def read(arguments: list[str]) -> tuple[float, int]:
    from shardmill import open_dataset

    start = time.perf_counter()
    for path in arguments:
        splits = open_dataset(path).values()
        assert sum(len(batch["label"]) for x in splits for batch in x.loader(8192)) == ROWS
    return time.perf_counter() - start, _peak()


def _peak() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


def _timed(function: str, arguments: list[object]) -> tuple[float, float, int]:
    start = time.perf_counter()
    seconds, peak = harness.call(f"{_HERE}:{function}", arguments=arguments)
    return seconds, time.perf_counter() - start, peak


def _dataset(kind: str, edited: bool) -> Path:
    import pyarrow as pa

    from shardmill.ingest.arrow import record_batch
    from shardmill.ingest.building import write_source
    from shardmill.ingest.drafts import Storage
    from shardmill.ingest.source import CLASS, FEATURES, Source
    from shardmill.readers.text.token_columns import ids
    from shardmill.store.columns import Ragged

    def batches() -> Iterator[tuple[str, pa.RecordBatch]]:
        for part in range(ROWS // _PART):
            random, fresh = np.random.default_rng(part), _PART - _PART // 100
            again = np.random.default_rng(part // 4 + 100)
            if kind == "table":
                parts = random.random((fresh, 16), "f4"), again.random((_PART - fresh, 16), "f4")
                inputs = {"features": np.concatenate(parts)}
            else:
                lengths = random.integers(8, 41, fresh), again.integers(8, 41, _PART - fresh)
                both = zip((random, again), lengths, strict=True)
                tokens = np.concatenate(
                    [x.integers(50_000, size=n.sum(), dtype="u2") for x, n in both]
                )
                inputs = {"input_ids": Ragged.from_lengths(tokens, np.concatenate(lengths))}
            labels = random.integers(10, size=_PART)
            labels[::1000] = (labels[::1000] + edited) % 10
            origin = {
                "source_file": pa.repeat(f"{part:02}.csv", _PART),
                "source_line": np.arange(_PART),
            }
            yield (
                "train" if part % 10 else "test",
                record_batch(inputs | {"label": labels} | origin),
            )

    if not (out := KEPT / f"{kind}-{'new' if edited else 'old'}").exists():
        traits = {"features": FEATURES, "input_ids": ids(mask="attention_mask"), "label": CLASS}
        write_source(Source(batches(), traits, classes=10), out, Storage())
    return out

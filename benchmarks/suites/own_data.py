"""Store rows that a program holds, and run a step and `dedupe` over a corpus.

Each side starts from the same Python objects or JSON Lines files and ends with a dataset on disk,
and gets its best of two or three runs with imports left out. shardmill also writes checksums and
statistics. Hugging Face datasets gets typed features, a batched `map` and its better `num_proc`.
The step strips each document, counts its lines and drops short ones.
"""

import inspect
import shutil
from functools import partial
from pathlib import Path

from PIL import Image

import shardmill
from benchmarks import corpora, harness, own_rows
from benchmarks.own_rows import best
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.tasks import materialize
from shardmill.tasks.layout import STATE

_PEERS = "benchmarks.peers.own_writers"


def run(scratch: Path) -> None:
    corpus, out = corpora.corpus(), scratch / "peer"
    ours = seconds(scratch, corpus)
    theirs = harness.call(f"{_PEERS}:hugging_face", "own_data", out=out, corpus=corpus)
    lit = harness.call(f"{_PEERS}:litdata", "own_data", out=out)
    ffcv = harness.call(f"{_PEERS}:ffcv", "images", out=out)
    megabytes = sum(file.stat().st_size for file in corpus.glob("*.jsonl")) / 1e6
    fashion, tokens = (60_000, "rows/s"), (own_rows.TOKEN_ROWS, "rows/s")
    for job, work, (amount, unit), peer, time in (
        ("arrays", "Fashion-MNIST from arrays", fashion, "datasets, save_to_disk", None),
        ("arrays", "Fashion-MNIST from arrays", fashion, "FFCV's writer", ffcv),
        ("pictures", "the same from a generator of PIL images", fashion, "from_generator", None),
        ("tokens", "token ids from a generator", tokens, "from_generator", None),
        ("tokens", "token ids from a generator", tokens, "LitData's writer", lit),
        ("steps", "a step over documents", (megabytes, "MB/s"), "datasets.map", None),
        ("dedupe", "`dedupe` over documents", (megabytes, "MB/s"), "datasets.filter", None),
    ):
        harness.ratio(work, amount / ours[job], peer, amount / (time or theirs[job]), 2, unit)


def seconds(scratch: Path, corpus: Path) -> dict[str, float]:
    out, (images, labels) = scratch / "out", own_rows.fashion()
    (scratch / "steps").mkdir()
    (scratch / "steps/own.py").write_text(inspect.getsource(own_rows.clean))

    def write(rows: object) -> None:
        shardmill.write_dataset(out, {"train": rows})

    def build(**options: object) -> None:
        shutil.rmtree(scratch / STATE, ignore_errors=True)
        raw = {"input": str(corpus), "reader": "table", "text": "text", **options}
        materialize.run(parse_entry("materialize", raw, Place("benchmark")), scratch, out)

    def pairs() -> object:
        return zip(map(Image.fromarray, images), labels.tolist(), strict=True)

    jobs = {
        "arrays": partial(write, {"image": images, "label": labels}),
        "pictures": partial(write, pairs),
        "tokens": partial(write, own_rows.token_rows),
        "steps": partial(build, steps=["own.clean"]),
        "dedupe": partial(build, dedupe=True),
    }
    return {job: best(work, out) for job, work in jobs.items()}

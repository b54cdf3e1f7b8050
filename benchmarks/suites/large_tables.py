"""Build a dataset from one large CSV file, against pandas reading that file into memory.

shardmill does a whole build with an empty unit cache: it hashes and parses the file, numbers the
classes, takes statistics, and writes and checksums the shards. Text is stored and not tokenized.
pandas gets the faster of its `c` and `pyarrow` engines, and both sides use all cores. For the long
table it also sorts and groups the steps. Text is little work to parse and much to write, so there
pandas is also timed with storing its frame as uncompressed Feather. Each side gets its best of
three runs in a process of its own, with imports left out and the file in the page cache.

The pixels are Fashion-MNIST's. The documents are a dictionary, the Linux manual and Python sources,
with their quotes and line breaks, and the passages are 200 characters each of the same. The other
numbers are generated.
"""

import gzip
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import corpora, harness, own_rows
from benchmarks.own_rows import best

_NUMBERS = {"reader": "numeric-table", "label": "y"}
_TEXT = {"reader": "table", "text": "text", "label": "y"}
_LONG = {"reader": "long-table", "id": "id", "time": "t", "label": "y", "label_per": "step"}

CASES = {
    "decimals.csv": ("20 columns with four decimals", _NUMBERS),
    "floats.csv": ("20 columns at full precision", _NUMBERS),
    "pixels.csv": ("784 columns of pixels", _NUMBERS),
    "pixels.csv.gz": ("the same with gzip", _NUMBERS),
    "long.csv": ("a long table of 20,000 sequences", _LONG),
    "documents.csv": ("documents", _TEXT),
    "passages.csv": ("passages", _TEXT),
}


def run(scratch: Path) -> None:
    for name, (what, _) in CASES.items():
        table = _table(name)
        size = table.stat().st_size / 1e6
        ours = size / harness.call(f"{__name__}:build", table=table, scratch=scratch)
        peers = harness.call(f"{__name__}:with_pandas", table=table, scratch=scratch)
        for peer, seconds in peers.items():
            harness.ratio(f"{what}, {size:.0f} MB", ours, peer, size / seconds, 1.5, "MB/s")


def build(table: str, scratch: str) -> float:
    from shardmill.params import parse_entry
    from shardmill.params.parsing import Place
    from shardmill.tasks import materialize

    raw, root = {"input": table, **CASES[Path(table).name][1]}, Path(scratch) / "workspace"
    entry = parse_entry("materialize", raw, Place("benchmark"))
    return best(partial(materialize.run, entry, root, root / "shards"), root)


def with_pandas(table: str, scratch: str) -> dict[str, float]:
    import pandas as pd

    options, out = CASES[Path(table).name][1], Path(scratch) / "frame"

    def grouped(frame: pd.DataFrame) -> list[np.ndarray]:
        frame = frame.sort_values(["id", "t"])
        values = frame.drop(columns=["id", "t"]).to_numpy(np.float32)
        return [values[rows] for rows in frame.groupby("id").indices.values()]

    def stored(frame: pd.DataFrame) -> None:
        out.mkdir()
        frame.to_feather(out / "rows", compression="uncompressed")

    def seconds(then: Callable[[pd.DataFrame], Any]) -> float:
        # The pyarrow engine cannot read line breaks within quotes.
        engines = ["c"] if Path(table).stem == "documents" else ["c", "pyarrow"]
        reads = (partial(pd.read_csv, table, engine=engine) for engine in engines)
        return min(best(lambda read=read: then(read()), out) for read in reads)

    if options is _LONG:
        return {"pandas, grouped": seconds(grouped)}
    both = {"pandas, with to_feather": seconds(stored)} if options is _TEXT else {}
    return {"pandas.read_csv": seconds(len)} | both


def _table(name: str) -> Path:
    """A file of `CASES`. It is made once, and kept beside the corpora."""
    if not (path := corpora.FOLDER / "tables" / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        aside = path.with_suffix(".partial")
        if path.suffix == ".gz":
            with _table(path.stem).open("rb") as plain, gzip.open(aside, "wb", 1) as packed:
                shutil.copyfileobj(plain, packed)
        else:
            aside.write_bytes(_content(path.stem).encode())
        aside.rename(path)
    return path


def _content(kind: str) -> str:
    import pandas as pd

    random, repeats, end = np.random.default_rng(0), 1, "\n"
    if kind == "pixels":
        images, labels = own_rows.fashion()
        frame = pd.DataFrame(images.reshape(len(images), -1)).add_prefix("p").assign(y=labels)
    elif kind in ("decimals", "floats"):
        frame = pd.DataFrame(random.normal(0, 10, (50_000, 20))).add_prefix("x")
        frame, repeats = (frame.round(4), 32) if kind == "decimals" else (frame, 12)
    elif kind == "long":
        lengths = random.integers(20, 101, 20_000)
        frame = pd.DataFrame(random.normal(0, 10, (lengths.sum(), 6)).round(4)).add_prefix("x")
        frame.insert(0, "t", np.concatenate([*map(np.arange, lengths)]))
        frame.insert(0, "id", np.repeat([f"s{n}" for n in range(len(lengths))], lengths))
    else:
        texts = [text.replace("\0", "") for text in corpora.texts(corpora.corpus())]
        if kind == "passages":
            words = (" ".join(text.split()) for text in texts)
            texts = [text[at : at + 200] for text in words for at in range(0, len(text), 200)]
        frame, end = pd.DataFrame({"text": texts}), "\r\n"
    if "y" not in frame:
        frame["y"] = random.integers(0, 4, len(frame))
    header, body = frame.to_csv(index=False, lineterminator=end).split(end, 1)
    return header + end + body * repeats

"""Packed batches and packing, on GPT-2's tokens of two corpora of real documents.

An epoch is shuffled blocks of 1,024 tokens, with packing and the making of the loader included and
a warm page cache. LitData has its best number of workers, kept between epochs, and gives ids alone.
The loader by hand indexes an `np.memmap` whose documents have their end-of-text tokens already, and
makes the same keys with NumPy. Neither checks a checksum or serves the last, short block.

For whole rows, the documents are cut at blank lines into rows of about a chat's length, and fitted
into 2,048 tokens. TRL's `pack_dataset` has its table in memory and its quickest batch size. It
copies the tokens, which shardmill leaves to the loader, so a second line adds an epoch to
shardmill's time alone.
"""

import json
import random
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import shardmill
from benchmarks import corpora, harness
from benchmarks.peers.packing import by_hand
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.tasks import materialize, tokenize

LENGTH, WHOLE_LENGTH, SIZES = 1024, 2048, [8, 64]


def run(scratch: Path) -> None:
    for name in ("documents", "web"):
        blocks(scratch / name, name)
        whole_rows(scratch / f"{name}-rows", name)


def blocks(folder: Path, name: str) -> None:
    folder.mkdir()
    data = _build(folder, corpora.corpus(name))
    train, end = data["train"], data.attributes["eos_id"]
    tokens = _write_flat(folder, train, end)
    peers = harness.call(
        "benchmarks.peers.packing:litdata_seconds",
        "packing",
        folder=folder,
        length=LENGTH,
        sizes=SIZES,
    )
    millions = tokens / 1e6
    for size, (workers, litdata) in zip(SIZES, peers, strict=True):
        ours = millions / harness.seconds(partial(_epoch, train, LENGTH, True, size))
        batches = partial(by_hand, folder / "tokens.bin", LENGTH, size, end)
        plain = millions / harness.seconds(lambda batches=batches: deque(batches(), 0))
        work = f"{name}, packed, batch {size}"
        harness.ratio(
            work, ours, f"LitData, {workers} workers", millions / litdata, 3, "M tokens/s"
        )
        harness.ratio(work, ours, "np.memmap by hand", plain, 2, "M tokens/s")


def whole_rows(folder: Path, name: str) -> None:
    folder.mkdir()
    rows = (json.dumps({"text": text}) + "\n" for text in _passages(name))
    (folder / "rows.jsonl").write_text("".join(rows))
    data = _build(folder, folder / "rows.jsonl", max_length=WHOLE_LENGTH - 1)
    train = data["train"]
    tokens = _write_flat(folder, train, data.attributes["eos_id"])
    times, counts = harness.call(
        "benchmarks.peers.packing:trl_seconds", "packing", folder=folder, length=WHOLE_LENGTH
    )
    best, pack = min(times, key=times.get), partial(train.packed, WHOLE_LENGTH, cut=False)
    peer = f"TRL, {best}", len(train) / times[best]
    work = f"{name}, {len(train):,} whole rows"
    harness.ratio(work, len(train) / harness.seconds(pack), *peer, 10)
    served = harness.seconds(partial(_epoch, train, WHOLE_LENGTH, False, 8))
    harness.ratio(f"{work}, and an epoch", len(train) / served, *peer, 1)
    ours, theirs = (1 - tokens / WHOLE_LENGTH / count for count in (len(pack()), counts[best]))
    harness.figure(f"{work}, padding", f"{ours:.2%}; TRL {theirs:.2%}")


def _epoch(train: shardmill.Split, length: int, cut: bool, size: int) -> None:
    deque(train.packed(length, cut).loader(size, shuffle=True), 0)


def _passages(name: str) -> Iterator[str]:
    draws = random.Random(0)
    for text in corpora.texts(corpora.corpus(name)):
        passage, wanted = "", draws.lognormvariate(6.5, 0.8)
        for paragraph in text.split("\n\n"):
            passage += f"{paragraph}\n\n"
            if len(passage) >= wanted:
                yield passage
                passage, wanted = "", draws.lognormvariate(6.5, 0.8)


def _build(folder: Path, source: Path, **options: int) -> shardmill.Dataset:
    place, text = Place("benchmark"), {"text": "text", "tokenizer": "openai-community/gpt2"}
    entry = {"input": str(source), "reader": "table", **text, **options}
    tokenize.run(parse_entry("tokenize", entry, place), folder, folder / "tokens")
    entry = {"input": "tokens", "reader": "tokens"}
    materialize.run(parse_entry("materialize", entry, place), folder, folder / "shards")
    return shardmill.open_dataset(folder / "shards")


def _write_flat(folder: Path, train: shardmill.Split, end: int) -> int:
    """The peers' input: all tokens with the end of each document, and where those ends are."""
    ids = train.read("input_ids")
    tokens = np.insert(ids.values.astype(np.uint16), ids.offsets[1:], end)
    tokens.tofile(folder / "tokens.bin")
    np.save(folder / "ends.npy", (ids.lengths + 1).cumsum())
    return len(tokens)

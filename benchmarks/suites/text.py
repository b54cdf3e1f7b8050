"""Tokenizing and padded batches, against Hugging Face datasets and in-memory lists.

Tokenizing: every distinct sentence of SNLI dev, SST, CANARD, WNUT and Tiny Shakespeare, once, in
one shuffled table. `datasets.map` gets the table in memory, a warm tokenizer, and the better
`num_proc`. shardmill starts each run with no word remembered, and also writes and checksums its
files. Each side gets its best run. Loading the tokenizer, which both leave to transformers, is left
out of the ratio; the next line gives the times with it.

Batches: shuffled SNLI dev pairs with BERT's ids, 64 a batch. The lists hold tensors, are batched by
hand with no DataLoader, and pad the ids alone. shardmill gives ids, both masks and labels.

Memory: the peak resident size of a new process that runs the stage on a TSV file. The sentences
above are too few for that, so each row is four of them, drawn at random, and a new word.
"""

import json
import re
import shutil
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

import shardmill
from benchmarks import harness
from shardmill.ingest.building import building
from shardmill.ingest.drafts import Storage
from shardmill.ingest.units import UNIT_BYTES, Facts
from shardmill.ingest.writing import write_shards
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.readers.text import conll, nli, sst
from shardmill.tasks import materialize, tokenize
from shardmill.tasks.text_rows import tokenized

BERT = "google-bert/bert-base-uncased"
TARGETS = {
    BERT: 4,
    "FacebookAI/roberta-base": 2,
    "openai-community/gpt2": 2,
    "google-t5/t5-small": 2,
    "FacebookAI/xlm-roberta-base": 2,
}
MAX_LENGTH, BATCH_SIZE, REPEATS = 128, 64, 2
SNLI = "snli/snli_1.0_dev.jsonl.gz"


def run(scratch: Path) -> None:
    texts = sentences(scratch)
    tokenizing(scratch, texts)
    batching(scratch)
    memory(scratch, texts)


def sentences(scratch: Path) -> pa.Array:
    with zipfile.ZipFile(harness.public_data("sst/trainDevTestTrees_PTB.zip")) as archive:
        archive.extractall(scratch / "sst")
    pairs, texts = _table(nli, harness.public_data(SNLI)), []
    texts += pairs["premise"].to_pylist() + pairs["hypothesis"].to_pylist()
    texts += _table(sst, scratch / "sst")["text"].to_pylist()
    texts += map(" ".join, _table(conll, harness.public_data("wnut17"))["words"].to_pylist())
    for turn in json.loads(harness.public_data("canard/dev.json").read_text()):
        texts += [*turn["History"], turn["Question"], turn["Rewrite"]]
    plays = harness.public_data("shakespeare/tinyshakespeare.txt").read_text()
    texts += [re.sub(r"\s+", " ", speech) for speech in plays.split("\n\n")]
    distinct = pa.array(dict.fromkeys(texts))
    return distinct.take(np.random.default_rng(0).permutation(len(distinct)))


def tokenizing(scratch: Path, texts: pa.Array, targets: dict[str, int] = TARGETS) -> None:
    parquet.write_table(pa.table({"text": texts}), file := scratch / "texts.parquet")
    options = {"file": file, "models": [*targets], "max_length": MAX_LENGTH, "repeats": REPEATS}
    peer = harness.call("benchmarks.peers.hf_text:tokenize", peers="text", **options)
    for model, target in targets.items():
        runs = [_tokenize(file, model, scratch / "work") for _ in range(REPEATS + 1)]
        ours, whole = map(min, zip(*runs, strict=True))
        processes, theirs = min(peer[model]["mapping"].items(), key=lambda item: item[1])
        work = f"{model.partition('/')[2]}, {texts.nbytes / 1e6:.1f} MB"
        name = f"datasets.map, num_proc={processes}"
        harness.ratio(work, len(texts) / ours, name, len(texts) / theirs, target)
        theirs += peer[model]["loading"]
        harness.figure(f"{work}, with loading", f"{whole:.2f} s; datasets.map {theirs:.2f} s")


def batching(scratch: Path) -> None:
    import torch
    from torch.nn.utils.rnn import pad_sequence

    entry = _entry(input=str(harness.public_data(SNLI)), reader="nli", tokenizer=BERT)
    tokenize.run(entry, scratch, scratch / "tokens")
    entry = parse_entry("materialize", {"input": "tokens", "reader": "tokens"}, Place("benchmark"))
    materialize.run(entry, scratch, scratch / "shards")
    train = shardmill.open_dataset(scratch / "shards")["train"]
    lists = [torch.from_numpy(row.astype(np.int64)) for row in train.column("input_ids")]

    def from_lists() -> None:
        order = torch.randperm(len(lists)).tolist()
        for start in range(0, len(order), BATCH_SIZE):
            pad_sequence([lists[n] for n in order[start : start + BATCH_SIZE]], batch_first=True)

    pairs = _table(nli, harness.public_data(SNLI))
    pairs = pairs.filter(pc.is_valid(pairs["label"]))  # The build drops the others too.
    columns = {"a": pairs["premise"], "b": pairs["hypothesis"], "label": train.column("label")}
    parquet.write_table(pa.table(columns), file := scratch / "pairs.parquet")
    options = {"file": file, "model": BERT, "batch_size": BATCH_SIZE}
    peer = harness.call("benchmarks.peers.hf_text:batches", peers="text", **options)
    workers = min(peer, key=peer.get)

    for batching in (None, "buckets"):
        loader = train.loader(BATCH_SIZE, shuffle=True, seed=0, batching=batching)
        ours = len(train) / harness.seconds(lambda loader=loader: sum(1 for _ in loader), 51)
        work = f"SNLI pairs, {batching or 'random'}"
        harness.ratio(work, ours, "pad_sequence", len(train) / harness.seconds(from_lists, 21), 3)
        name = f"datasets with its collator, {workers} workers"
        harness.ratio(work, ours, name, len(train) / peer[workers], 40)
        masks = [batch["attention_mask"] for batch in loader]
        real = sum(int(mask.sum()) for mask in masks) / sum(mask.numel() for mask in masks)
        harness.figure(f"{work}: padding", f"{1 - real:.1%}")


def memory(scratch: Path, texts: pa.Array, sizes: tuple[int, ...] = (100, 1000)) -> None:
    file, random, written = scratch / "large.tsv", np.random.default_rng(0), 0
    texts = pc.replace_substring_regex(texts, r'["\t\r\n]', " ")
    plain = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    file.write_text("text\n")
    for megabytes in sizes:
        with file.open("ab") as out:
            while out.tell() < megabytes * 10**6:
                words = pa.array(np.arange(written, written := written + 20_000)).cast(pa.string())
                drawn = map(texts.take, random.integers(len(texts), size=(4, len(words))))
                table = pa.table({"text": pc.binary_join_element_wise(*drawn, words, " ")})
                csv.write_csv(table, out, plain)
        peak, took = harness.call("benchmarks.suites.text:measured", file=file)
        text = f"peak {peak:,.0f} MB, {megabytes / took:.0f} MB/s"
        harness.figure(f"the stage with BERT, {megabytes:,} MB", text)


def measured(file: str) -> tuple[float, float]:
    took = _tokenize(Path(file), BERT, Path(file).with_name("work"))[0]
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(peak[1]) * 1024 / 1e6, took


def _tokenize(file: Path, model: str, folder: Path) -> tuple[float, float]:
    """The seconds once the tokenizer is loaded, and in all."""
    options = {"reader": "table", "text": "text", "keep": [], "max_length": MAX_LENGTH}
    start = time.perf_counter()
    with building(folder / "out") as site:
        passes = tokenized(_entry(input=str(file), tokenizer=model, **options), folder, site)
        loaded = time.perf_counter()
        site.finish(passes, write_shards(passes, Storage()))
    end = time.perf_counter()
    shutil.rmtree(folder)
    return end - loaded, end - start


def _entry(**options):
    return parse_entry("tokenize", options, Place("benchmark"))


def _table(reader, path: Path) -> pa.Table:
    source = reader.read(path, reader.Options())
    units = source.plan(UNIT_BYTES)
    return pa.Table.from_batches(batch for unit in units for _, batch in unit.read(Facts()))

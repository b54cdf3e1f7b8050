"""Tokenizing real documents, against `tokenizers`, gigatoken and tokie, all on every core.

"Documents" are Debian's `dict-gcide` and `linux-doc`, and torch's Python sources. "Web" is the
Debian Administrator's Handbook as HTML in all its languages, and torch's C++ headers; nothing was
tuned to it. Each is eight JSON Lines files of shuffled documents.

shardmill goes from the files to finished, checksummed shards, with nothing remembered or cached,
and gets the better of two runs. `encode_batch_fast` gets the first file's texts in memory and
stores nothing; its ids are those that all others are compared with. Loading a tokenizer is left out
on all sides. The second table gives shardmill's seconds for that, without the import of
transformers. gigatoken and tokie store nothing either, and gigatoken takes GPT-2 alone.
"""

import json
import shutil
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import shardmill
from benchmarks import corpora, harness
from benchmarks.peers.fast_tokenizers import different
from shardmill.ingest.building import building
from shardmill.ingest.drafts import Storage
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.tasks import tokenize
from shardmill.text import pretrained

TARGETS = {
    "openai-community/gpt2": 15,
    "HuggingFaceTB/SmolLM2-135M-Instruct": 15,
    "google-bert/bert-base-uncased": 8,
    "google-t5/t5-small": 4,
    "FacebookAI/xlm-roberta-base": 4,
}
REPEATS = 2


def run(scratch: Path) -> None:
    for name in corpora.CORPORA:
        for model in TARGETS:
            compare(scratch, name, model)


def compare(scratch: Path, name: str, model: str) -> None:
    from transformers import AutoTokenizer

    folder, tokenizer = corpora.corpus(name), AutoTokenizer.from_pretrained(model)
    files = sorted(folder.glob("*.jsonl"))
    megabytes = [file.stat().st_size / 1e6 for file in files]
    texts = [json.loads(line)["text"] for line in files[0].read_bytes().splitlines()]
    backend, saved, expected = tokenizer.backend_tokenizer, scratch / "t.json", scratch / "ids.npz"
    backend.no_truncation()
    backend.save(str(saved))
    start = time.perf_counter()
    encodings = backend.encode_batch_fast(texts, add_special_tokens=False)
    theirs = megabytes[0] / (time.perf_counter() - start)
    ids = [np.array(encoding.ids, np.int32) for encoding in encodings]
    np.savez(expected, ids=np.concatenate(ids), ends=np.cumsum(list(map(len, ids))))
    del encodings

    took, loading = min(_build(folder, model, scratch / "shards") for _ in range(REPEATS))
    work = f"{name}, {sum(megabytes):.0f} MB, {model.partition('/')[2]}"
    harness.ratio(work, sum(megabytes) / took, "encode_batch_fast", theirs, TARGETS[model], "MB/s")

    head, tail = _special_tokens(tokenizer)
    train = shardmill.open_dataset(scratch / "shards")["train"]
    rows = (row[head : len(row) - tail] for row in train.column("input_ids"))
    notes = [f"other ids in {different(rows, expected)} of {len(texts):,} documents"]
    notes += [f"loading takes {loading:.1f} s"]
    for peer in ("gigatoken", "tokie"):
        function = f"benchmarks.peers.fast_tokenizers:with_{peer}"
        found = harness.call(
            function, "documents", tokenizer=saved, folder=folder, expected=expected
        )
        if found:
            named = peer + f" (other ids in {found[1]})" * bool(found[1])
            harness.ratio(work, sum(megabytes) / took, named, sum(megabytes) / found[0], 1, "MB/s")
    harness.figure(work, "; ".join(notes))


def _special_tokens(tokenizer) -> tuple[int, int]:
    """How many come before a text, and after it."""
    marks = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    return marks.index(0), marks[::-1].index(0)


def _build(folder: Path, model: str, out: Path) -> tuple[float, float]:
    """The seconds of a build without loading the tokenizer, and those of loading it."""
    options = {"input": str(folder), "reader": "table", "text": "text", "tokenizer": model}
    entry = parse_entry("tokenize", options, Place("benchmark"))
    load, loading = pretrained.open_pretrained, []

    def timed(*arguments):
        start = time.perf_counter()
        tokenizer = load(*arguments)
        loading.append(time.perf_counter() - start)
        return tokenizer

    shutil.rmtree(out, ignore_errors=True)
    start = time.perf_counter()
    with patch.object(pretrained, "open_pretrained", timed), building(out) as site:
        tokenize.store(entry, Storage(), out.parent, site)
    return time.perf_counter() - start - sum(loading), sum(loading)

"""Write a dataset of sentence pairs or triples in the `nli-hdf5` layout."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import h5py
import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import LABEL
from shardmill.readers.text import nli_layout, resources
from shardmill.readers.text.nli_layout import (
    EXAMPLE,
    FULL_DICT,
    LABEL_DICT,
    WORD_DICT,
    WORD_VECTORS,
    read_dictionary,
)
from shardmill.readers.text.token_columns import EMBEDDING
from shardmill.store.columns import Ragged
from shardmill.store.files import Files
from shardmill.store.manifest import ASSETS
from shardmill.store.staging import staged
from shardmill.store.table import Table
from shardmill.store.tables.windows import open_table
from shardmill.text import pretrained, streams
from shardmill.text.sentences import TEXT_LENGTHS
from shardmill.text.steps import INPUT_IDS
from shardmill.text.tokenizer import TOKENIZER, Tokenizer
from shardmill.text.vectors import VECTORS

_ROWS_AT_ONCE = 16_384


def export(path: Path, out: Path, batch_size: int = 32) -> str:
    """Write `SPLIT.hdf5` for each split, and the vocabularies, into the new folder `out`."""
    if batch_size < 1:
        raise ShardmillError("The batch size must be 1 or more.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ShardmillError(f"{out} is there already. Remove it, or name a new folder.")
    files = Files(path)
    manifest = files.manifest
    sentences = _Sentences.of(files)
    tables = {
        split: open_table([(files, split)]) for split in manifest.splits if manifest.rows(split)
    }
    side_files = {
        name: files.asset(name).read_bytes()
        for name in nli_layout.SIDE_FILES
        if f"{ASSETS}/{name}" in manifest.files
    }
    if sentences.tokenizer:
        side_files = sentences.fit(tables, side_files)
    with staged(out) as folder:
        batches = {s: _write_split(t, sentences, folder / s, batch_size) for s, t in tables.items()}
        if LABEL_DICT not in side_files:
            classes = ["_".join(str(name).split()) for name in manifest.classes or ()]
            labels = _labels(next(iter(tables.values())))
            counts = np.bincount(
                labels[labels != nli_layout.HIDDEN], minlength=len(classes)
            ).tolist()
            side_files[LABEL_DICT] = nli_layout.dictionary_file(classes, counts)
        for name, data in side_files.items():
            (folder / name).write_bytes(data)
        if "word_ids" in manifest.attributes.get("stream_sizes", ()) and (
            f"{ASSETS}/{VECTORS}" in manifest.files
        ):
            with h5py.File(folder / WORD_VECTORS, "w") as file:
                file["word_vecs"] = np.load(files.asset(VECTORS))
    return "; ".join(f"{s}: {tables[s].rows:,} rows in {n:,} batches" for s, n in batches.items())


@dataclass
class _Sentences:
    """Each sentence of a dataset's rows as `[CLS] pieces [SEP]`, in the layout's three streams."""

    names: list[str]
    tokenizer: Tokenizer | None
    """None for a dataset that came from the layout, and has every stream."""
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    """For each stream, its id of each of the tokenizer's ids."""

    @classmethod
    def of(cls, files: Files) -> "_Sentences":
        manifest = files.manifest
        names, label = manifest.attributes.get("texts", ()), manifest.columns.get(LABEL)
        apart = TEXT_LENGTHS in manifest.columns or INPUT_IDS not in manifest.columns
        if len(names) not in (2, 3) or not apart or not label or label.role != "class":
            raise ShardmillError(
                f"{files.folder} does not hold pairs or triples of sentences with a class each, "
                "which the nli-hdf5 layout needs. Tokenize two text columns with `separate: true`."
            )
        if TOKENIZER not in manifest.attributes:
            return cls(names, None)
        tokenizer = pretrained.reopen_pretrained(files.asset(TOKENIZER), manifest.checksum)
        if tokenizer.template(1).slots != (tokenizer.start, None, tokenizer.separator):
            raise ShardmillError(
                f"The nli-hdf5 layout has each sentence as [CLS] … [SEP], and the tokenizer of "
                f"{files.folder} does not. Tokenize with one like BERT's."
            )
        return cls(names, tokenizer)

    def fit(self, tables: dict[str, Table], stored: dict[str, bytes]) -> dict[str, bytes]:
        """Take the vocabularies of the tokenize stage, or fit them. Returns their files."""
        assert self.tokenizer
        if FULL_DICT in stored:
            files = next(iter(tables.values())).files
            words, full = (read_dictionary(files.asset(name)) for name in (WORD_DICT, FULL_DICT))
        elif train := tables.get("train"):
            parts = _parts(np.arange(train.rows))
            ids = (text.values for rows in parts for text in self.ids(train, rows))
            seen = streams.occurrences(ids, self.tokenizer.size)
            vocabulary = streams.Vocabulary.fit(self.tokenizer, seen)
            words = full = vocabulary.tokens
            stored = streams.dictionaries(vocabulary, vocabulary)
        else:
            raise ShardmillError("The layout's vocabularies come from a train split. Add one.")
        self.tables = {
            "word_ids": streams.lookup(self.tokenizer, words),
            "full_ids": streams.lookup(self.tokenizer, full),
        }
        return stored

    def ids(self, table: Table, rows: np.ndarray, stream: str = "ids") -> list[Ragged]:
        if self.tokenizer and stream != "ids":
            lookup = self.tables[stream]
            return [Ragged(lookup[text.values], text.offsets) for text in self.ids(table, rows)]
        if not self.tokenizer or INPUT_IDS not in table.columns:
            return [cast(Ragged, table.read(f"{name}_{stream}", rows)) for name in self.names]
        joined = cast(Ragged, table.read(INPUT_IDS, rows))
        lengths = np.asarray(table.read(TEXT_LENGTHS, rows), np.int64)
        texts = self.tokenizer.template(len(self.names)).split(joined, lengths)
        single = self.tokenizer.template(1)
        return [single.join([text], self.tokenizer.dtype) for text in texts]

    def lengths(self, table: Table) -> np.ndarray:
        """As [sentence, row]."""
        if INPUT_IDS in table.columns:
            return np.asarray(table.read(TEXT_LENGTHS), np.int64).T + 2
        return np.stack([table.lengths(f"{name}_ids") for name in self.names])


def _labels(table: Table) -> np.ndarray:
    if LABEL in table.columns:
        return np.asarray(table.read(LABEL), np.int64)
    return np.full(table.rows, nli_layout.HIDDEN, np.int64)


def _parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))


def _write_split(table: Table, sentences: _Sentences, stem: Path, batch_size: int) -> int:
    lengths = sentences.lengths(table)
    order = np.lexsort(lengths[::-1])
    lengths = lengths[:, order]
    runs = np.flatnonzero(np.diff(lengths, prepend=-1).any(axis=0))
    within = np.arange(table.rows) - np.repeat(runs, np.diff(runs, append=table.rows))
    starts = np.flatnonzero(within % batch_size == 0)
    # Rows that came from the layout keep their numbers, which side resources go by.
    numbers = np.asarray(table.read(EXAMPLE)) if not sentences.tokenizer else np.arange(table.rows)
    width = int(lengths.max()) + 1
    with h5py.File(f"{stem}.hdf5", "w") as file:
        file[LABEL] = _labels(table)[order]
        file[EXAMPLE] = numbers[order].astype(np.int64)
        file["batch_idx"], file["batch_l"] = starts, np.diff(starts, append=table.rows)
        for keys, length in zip(nli_layout.KEYS, lengths, strict=False):
            file[keys.length] = length[starts]
        for stream in nli_layout.KEYS[0].ids:
            names = [keys.ids[stream] for keys in nli_layout.KEYS[: len(lengths)]]
            arrays = [file.create_dataset(name, (table.rows, width), np.int64) for name in names]
            for places in _parts(np.arange(table.rows)):
                texts = sentences.ids(table, order[places], stream)
                for array, text in zip(arrays, texts, strict=True):
                    padded = np.zeros((len(text), width), np.int64)
                    padded[np.arange(width) < text.lengths[:, None]] = text.values
                    array[places[0] : places[-1] + 1] = padded
    if EMBEDDING in table.columns:
        if not np.array_equal(table.lengths(EMBEDDING, order), (lengths - 1).sum(axis=0) + 1):
            raise ShardmillError(
                "The layout keeps encoder outputs for [CLS] A [SEP] B [SEP], and this encoder "
                "joins sentences another way. Drop `embed`, or use a model like BERT."
            )
        with h5py.File(f"{stem}.bert.hdf5", "w") as file:
            for number, rows in enumerate(np.split(order, starts[1:])):
                states = cast(Ragged, table.read(EMBEDDING, rows)).values
                file[nli_layout.cache_key(number)] = states.reshape(len(rows), -1, states.shape[-1])
    for name, kind in table.manifest.attributes.get("resources", {}).items():
        values = zip(numbers.tolist(), cast(Ragged, table.read(name)).strings(), strict=True)
        resources.write_resource(stem, name, kind, dict(values))
    return len(starts)

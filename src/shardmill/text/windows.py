"""Texts that are stored once, and cut into windows when they are loaded."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ShardmillError, unknown
from shardmill.readers.arrow import to_arrow
from shardmill.readers.classes import place_of
from shardmill.readers.holdout import Holdout
from shardmill.readers.source import LABEL
from shardmill.store.columns import Traits
from shardmill.text import steps
from shardmill.text.passes import Batches
from shardmill.text.steps import INPUT_IDS
from shardmill.text.tokenizer import Tokenizer

RUNS = "tokens"
TOO_SHORT = "texts too short for a window"
MOST_JOINED_BYTES = 128 << 20

_REST_OF_WORD = re.compile(r"(?<=\S)\S{0,40}(?!\S)")


@dataclass(frozen=True)
class Runs:
    """Each text's ids, whole and with no special tokens."""

    tokenizer: Tokenizer
    column: str
    window: int

    @property
    def traits(self) -> dict[str, Traits]:
        return {RUNS: Traits(role="ids", pad=self.tokenizer.pad)}

    def windows(self, stride: int, shifted: bool, classes: bool) -> dict[str, Any]:
        """The manifest's `windows` attribute."""
        start, length = (1, self.window) if shifted else (self.window, None)
        label = {"start": start, "length": length}
        cuts = {
            INPUT_IDS: {"source": RUNS, "start": 0, "length": self.window},
            LABEL: {"source": RUNS, **label, "role": "class" if classes else "ids"},
        }
        return {"stride": stride, "cuts": cuts}

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch:
        runs = self.tokenizer.texts(batch[self.column])
        if INPUT_IDS in batch.schema.names:
            raise steps.name_taken(INPUT_IDS)
        counts[TOO_SHORT] += int((runs.lengths <= self.window).sum())
        steps.count_unknown(counts, self.tokenizer, runs)
        return steps.extended(batch, {RUNS: runs})


def unlabelled(batches: Batches) -> Batches:
    """The rows without their labels, since a window's label is its next token."""
    return ((split, steps.extended(batch, {}, replaced=[LABEL])) for split, batch in batches)


def joined(batches: Batches, key: str, columns: Sequence[str]) -> Batches:
    """One row for each run of rows with one `key`. Its other columns are those of the first."""
    for split, group in groupby(batches, itemgetter(0)):
        held: list[pa.RecordBatch] = []  # The last run, which the next batch may go on with.
        for _, batch in group:
            if key not in batch.schema.names:
                raise unknown("column (in `join`)", key, batch.schema.names)
            last = _run_starts(batch[key])[-1]
            if last or (held and held[0][key][0] != batch[key][0]):
                yield split, _merged(pa.concat_batches([*held, batch[:last]]), key, columns)
                held = []
            held.append(batch[last:])
            if sum(part[name].nbytes for part in held for name in columns) > MOST_JOINED_BYTES:
                raise ShardmillError(
                    f"{place_of(held[0], 0, split, 0)} starts a text of over "
                    f"{MOST_JOINED_BYTES >> 20} MiB. Give `join` a column with more values."
                )
        yield split, _merged(pa.concat_batches(held), key, columns)


def _run_starts(column: pa.Array) -> list[int]:
    return [0, *(n for n, (a, b) in enumerate(pairwise(column.to_pylist()), 1) if a != b)]


def _merged(batch: pa.RecordBatch, key: str, columns: Sequence[str]) -> pa.RecordBatch:
    starts = _run_starts(batch[key])
    if LABEL in batch.schema.names and (odd := {*_run_starts(batch[LABEL])} - {*starts}):
        raise ShardmillError(
            f"{place_of(batch, min(odd), '', 0)} is joined to a row with another label. Give "
            "them one label, or drop `label` or `join`."
        )
    rows = batch.take(starts)
    for name in columns:
        runs = pa.ListArray.from_arrays([*starts, len(batch)], batch[name])
        rows = _with_texts(rows, name, pc.binary_join(runs, pa.scalar("\n", batch[name].type)))
    return rows


def hold_out_ends(
    batches: Batches, holdout: Holdout, column: str, least: int, whole_words: bool
) -> Batches:
    """Give validation and test the end of each train text, so that no window spans two splits.

    A text whose smallest part would have fewer than `least` characters goes whole to one split.
    """
    shares = {"train": 1 - holdout.validation - holdout.test}
    shares |= {name: share for name in ("validation", "test") if (share := getattr(holdout, name))}
    for split, batch in batches:
        sizes = np.asarray(pc.utf8_length(batch[column]).fill_null(0))
        long = (sizes * min(shares.values()) >= least + 1) & (split == "train")
        yield from holdout.divide(split, batch.take(to_arrow(np.flatnonzero(~long))))
        if long.any():
            batch = batch.take(to_arrow(np.flatnonzero(long)))
            edges = np.rint(np.outer(np.cumsum([0, *shares.values()]), sizes[long])).astype(int)
            texts = batch[column].to_pylist()
            if whole_words:
                edges = [list(map(_word_end, texts, places)) for places in edges]
            for name, (starts, stops) in zip(shares, pairwise(edges), strict=True):
                parts = [text[a:b] for text, a, b in zip(texts, starts, stops, strict=True)]
                yield name, _with_texts(batch, column, pa.array(parts))


def _word_end(text: str, place: int) -> int:
    """`place`, or the end of the word that it lies in."""
    rest = _REST_OF_WORD.match(text, place)
    return rest.end() if rest else place


def _with_texts(batch: pa.RecordBatch, column: str, texts: pa.Array) -> pa.RecordBatch:
    field, place = batch.schema.field(column), batch.schema.get_field_index(column)
    return batch.set_column(place, field, texts.cast(field.type))

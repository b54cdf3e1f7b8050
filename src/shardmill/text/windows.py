"""Texts that are stored once, and cut into windows when they are loaded."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError, unknown
from shardmill.ingest.arrow import to_arrow
from shardmill.ingest.batch_steps import extended, require_free
from shardmill.ingest.classes import place_of
from shardmill.ingest.holdout import Holdout
from shardmill.ingest.source import LABEL
from shardmill.ingest.units import Batches, Facts
from shardmill.store.columns import Traits
from shardmill.text import steps
from shardmill.text.options import CHARACTERS, Tokenizing
from shardmill.text.steps import INPUT_IDS

RUNS = "tokens"
TOO_SHORT = "texts too short for a window"
MOST_JOINED_BYTES = 128 << 20

_REST_OF_WORD = re.compile(r"(?<=\S)\S{0,40}(?!\S)")


class Runs(steps.TextStep):
    """Each text's ids, uncut and with no special tokens."""

    @property
    def traits(self) -> dict[str, Traits]:
        return {RUNS: Traits(role="ids", pad=self.tokenizer.pad)}

    def windows(self) -> dict[str, Any]:
        """The manifest's `windows` attribute."""
        window = self.options.window
        start, length = (1, window) if self.options.targets == "shifted" else (window, None)
        role = "class" if self.options.tokenizer == CHARACTERS else "ids"
        cuts = {
            INPUT_IDS: {"source": RUNS, "start": 0, "length": window},
            LABEL: {"source": RUNS, "start": start, "length": length, "role": role},
        }
        return {"stride": self.options.stride, "cuts": cuts}

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch:
        require_free([INPUT_IDS], batch.schema.names)
        runs = self.tokenizer.texts(batch[self.columns[0]])
        counts[TOO_SHORT] += int((runs.lengths <= (self.options.window or 0)).sum())
        self.count_unknown(counts, runs)
        return extended(batch, {RUNS: runs})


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
    holdout: Holdout, column: str, options: Tokenizing, batches: Batches, facts: Facts
) -> Batches:
    """Give validation and test the end of each train text, so that no window spans two splits.

    A text whose smallest part would be too short for a window goes uncut to one split.
    """
    least = (options.window or 0) + 2  # With its label, and one character lost in rounding.
    shares = {"train": 1 - holdout.validation - holdout.test}
    shares |= {name: share for name in ("validation", "test") if (share := getattr(holdout, name))}
    for split, batch in batches:
        sizes = np.asarray(pc.utf8_length(batch[column]).fill_null(0))
        long = (sizes * min(shares.values()) >= least) & (split == "train")
        yield from holdout.divide(split, batch.take(to_arrow(np.flatnonzero(~long))))
        if long.any():
            batch = batch.take(to_arrow(np.flatnonzero(long)))
            edges = np.rint(np.outer(np.cumsum([0, *shares.values()]), sizes[long])).astype(int)
            texts = batch[column].to_pylist()
            if options.tokenizer != CHARACTERS:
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

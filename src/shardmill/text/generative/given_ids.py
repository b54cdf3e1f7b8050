"""Ids that were tokenized elsewhere, with the columns that transformers puts beside them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.batch_steps import extended
from shardmill.ingest.classes import place_of
from shardmill.ingest.holdout import with_input_key
from shardmill.ingest.source import INPUT_KEY
from shardmill.ingest.units import Batches, Facts
from shardmill.readers.text.token_columns import TOKENS, ids
from shardmill.store.columns import Ragged, Traits
from shardmill.text import steps
from shardmill.text.spans import shorten
from shardmill.text.steps import INPUT_IDS, LABELS, MASK, NO_LABEL, TARGETS, TOKEN_TYPES, ragged

GIVEN_MASK = f"{MASK}, as given"
"""What the input's mask is renamed to, since the loader makes one of that name."""
BESIDE = {MASK: GIVEN_MASK, TOKEN_TYPES: TOKEN_TYPES, LABELS: LABELS}


def rename_mask(batches: Batches, facts: Facts) -> Batches:
    for split, batch in batches:
        yield split, batch.rename_columns([BESIDE.get(name, name) for name in batch.schema.names])


def key_by_unpadded(column: str, batches: Batches, facts: Facts) -> Batches:
    """Have `split` keep equal ids together, however far each was padded."""
    for split, batch in batches:
        rows = _unpadded(batch, {INPUT_IDS: ragged(batch, column), GIVEN_MASK: ragged(batch, MASK)})
        keys = with_input_key(record_batch(rows), [INPUT_IDS])[INPUT_KEY]
        yield split, batch.append_column(INPUT_KEY, keys)


def labels_align(column: str, batches: Batches) -> bool:
    """Whether every row has a label for each id, as for a decoder, and none under its padding."""
    aligned = True
    for batch in (batch for _, batch in batches if len(batch)):
        tokens, labels = ragged(batch, column), ragged(batch, LABELS)
        aligned = aligned and np.array_equal(tokens.offsets, labels.offsets)
        if aligned and MASK in batch.schema.names:
            mask = ragged(batch, MASK).values
            idle = (labels.values == NO_LABEL) | (labels.values == tokens.values)
            aligned = len(mask) == len(idle) and bool((idle | (mask != 0)).all())
    return aligned


@dataclass(frozen=True)
class GivenIds(steps.TextStep):
    """Adds no token. Padding that a mask marks is taken off, since the loader pads."""

    beside: tuple[str, ...]
    """The values of `BESIDE` that the rows have."""
    aligned: bool
    """What `labels_align` says."""

    @property
    def traits(self) -> dict[str, Traits]:
        others = {TOKEN_TYPES: ids(), LABELS: ids(NO_LABEL, TOKENS if self.aligned else TARGETS)}
        given = {name: traits for name, traits in others.items() if name in self.beside}
        return {INPUT_IDS: ids(self.tokenizer.pad, mask=MASK), **given}

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch:
        size = self.tokenizer.size
        tokens = self._checked(batch, self.columns[0], size)
        limits = {GIVEN_MASK: 2, TOKEN_TYPES: 256, LABELS: size}
        rows = {name: self._checked(batch, name, limits[name]) for name in self.beside}
        apart = {} if self.aligned or LABELS not in rows else {LABELS: rows.pop(LABELS)}
        rows = _unpadded(batch, {INPUT_IDS: tokens, **rows})
        lengths = rows[INPUT_IDS].lengths
        kept = np.minimum(lengths, self.options.max_length or lengths)
        steps.count_cuts(counts, lengths - kept)
        rows = {name: shorten(values, kept, self.side) for name, values in rows.items()}
        self.count_unfit(counts, rows[INPUT_IDS])
        return extended(batch, rows | apart, [*self.columns, *self.beside])

    def _checked(self, batch: pa.RecordBatch, name: str, limit: int) -> Ragged:
        rows, labels = ragged(batch, name), name == LABELS and name in self.beside
        wrong = ((rows.values < 0) | (rows.values >= limit)) & ~(labels & (rows.values == NO_LABEL))
        if wrong.any():
            row = int(rows.offsets.searchsorted(wrong.argmax(), "right")) - 1
            raise ShardmillError(
                f"{place_of(batch, row, '', 0)} has {rows.values[wrong.argmax()]} in {name!r}, "
                f"which takes 0 to {limit - 1}. Set `tokenizer` to the one that made the ids."
            )
        dtype = np.int32 if labels else np.min_scalar_type(limit - 1)
        return Ragged(rows.values.astype(dtype), rows.offsets)


def _unpadded(batch: pa.RecordBatch, rows: Mapping[str, Ragged]) -> dict[str, Ragged]:
    lengths = rows[INPUT_IDS].lengths
    for name, values in rows.items():
        if (uneven := values.lengths != lengths).any():
            raise ShardmillError(
                f"{place_of(batch, int(uneven.argmax()), '', 0)} has more or fewer values in "
                f"{name!r} than it has ids. Give each id one."
            )
    if GIVEN_MASK not in rows:
        return dict(rows)
    real = rows[GIVEN_MASK].values != 0
    offsets = np.concatenate([[0], real.cumsum()])[rows[GIVEN_MASK].offsets]
    return {
        name: Ragged(each.values[real], offsets)
        for name, each in rows.items()
        if name != GIVEN_MASK
    }

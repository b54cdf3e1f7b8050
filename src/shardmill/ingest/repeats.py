"""Drop rows that repeat another exactly, over all units and splits."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill.base.errors import ShardmillError, unknown
from shardmill.ingest.arrow import from_arrow, is_ragged, is_text, to_arrow
from shardmill.ingest.holdout import model_inputs
from shardmill.ingest.own.comparing import as_pixels
from shardmill.ingest.passes import Passes
from shardmill.ingest.source import INPUT_KEY, TraitsOf
from shardmill.ingest.units import Batches, Facts
from shardmill.store.columns import Ragged

_REPEAT, _LEAK = 1, 2
_COUNTS = {
    _REPEAT: "rows dropped: dedupe, a repeat within its split",
    _LEAK: "rows dropped: dedupe, also in a held-out split",
}
_PRECEDENCE = {"test": 0, "validation": 1, "train": 3}
_BUCKET_BITS = 4
"""Keys are sorted a sixteenth at a time, so that sorting adds little to their own 16 bytes."""

Keys = list[tuple[str, np.ndarray]]
"""For each batch of a unit, its split and a `[rows, 2]` array of 128-bit keys."""


def dedupe(passes: Passes, columns: Sequence[str] | None, cheap: bool = False) -> None:
    """Of the rows that are equal in `columns`, or else in the model's input, keep the first of
    the split that comes first among test, validation, any others and train.

    `cheap` rows are read twice, which takes less time and disk than keeping them.
    """
    source = passes.source
    measure = partial(_unit_keys, list(columns or ()), source.traits_of(), bool(source.infer))
    units = list(passes.survey(measure, "Finding repeats", cheap))
    passes.change(_without, each=list(_verdicts(units)))


def _verdicts(units: list[Keys]) -> Iterator[tuple[bytes, bytes]]:
    """For each unit, the numbers of the rows that go, and why each does."""
    parts = [part for unit in units for part in unit]
    splits = sorted({split for split, _ in parts}, key=lambda s: (_PRECEDENCE.get(s, 2), s))
    ranks = np.array([splits.index(split) for split, _ in parts], np.int64)
    starts = np.cumsum([0, *(len(keys) for _, keys in parts)])
    verdicts = np.zeros(starts[-1], np.uint8)
    for bucket in range(1 << _BUCKET_BITS if parts else 0):
        rows, found = [], []
        for part in np.argsort(ranks, kind="stable"):
            keys = parts[part][1]
            within = np.flatnonzero(keys[:, 0] >> np.uint64(64 - _BUCKET_BITS) == bucket)
            rows.append(within + starts[part])
            found.append(keys[within])
        numbers, first = _firsts(np.concatenate(rows), np.concatenate(found))
        own, kept = (ranks[starts.searchsorted(n, "right") - 1] for n in (numbers, first))
        verdicts[numbers] = np.where(own == kept, _REPEAT, _LEAK)
    edges = starts[np.cumsum([0, *map(len, units)])]
    for start, stop in pairwise(edges):
        going = np.flatnonzero(verdicts[start:stop])
        yield going.tobytes(), verdicts[start:stop][going].tobytes()


def _firsts(rows: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose key an earlier one has, and the first row with each of those keys."""
    high = np.sort(keys[:, 0])
    suspects = np.flatnonzero(np.isin(keys[:, 0], high[1:][high[1:] == high[:-1]]))
    order = suspects[np.lexsort(keys[suspects].T)]
    rows, keys = rows[order], keys[order]
    again = np.zeros(len(rows), bool)
    again[1:] = (keys[1:] == keys[:-1]).all(1)
    first = np.maximum.accumulate(np.where(again, 0, np.arange(len(rows))))
    return rows[again], rows[first[again]]


def _without(batches: Batches, facts: Facts, verdicts: tuple[bytes, bytes]) -> Batches:
    going, start = np.frombuffer(verdicts[0], np.int64), 0
    for verdict, what in _COUNTS.items():
        facts.counts[what] += verdicts[1].count(verdict)
    for split, batch in batches:
        stop = start + len(batch)
        low, high = going.searchsorted([start, stop])
        if high > low:
            batch = batch.take(to_arrow(np.delete(np.arange(len(batch)), going[low:high] - start)))
        start = stop
        yield split, batch


def _unit_keys(columns: list[str], traits_of: TraitsOf, decode: bool, batches: Batches) -> Keys:
    found: list[tuple[str, list[np.ndarray]]] = []
    for split, batch in batches:
        if len(batch):
            names = _compared(columns, batch.schema, traits_of)
            parts = as_pixels(batch, names, traits_of) if decode else [batch]
            images = [x for x, traits in traits_of(batch.schema).items() if traits.role == "image"]
            if not found or found[-1][0] != split:
                found.append((split, []))
            found[-1][1].extend(_keys(part, names, images) for part in parts)
    return [(split, np.concatenate(keys)) for split, keys in found]


def _compared(columns: list[str], schema: pa.Schema, traits_of: TraitsOf) -> list[str]:
    known = [name for name in schema.names if name != INPUT_KEY]
    if strangers := [name for name in columns if name not in known]:
        raise unknown("column (in `dedupe`)", strangers[0], known)
    if not (names := columns or model_inputs(schema, traits_of(schema))):
        raise ShardmillError("`dedupe` finds no input of a model here. Give it a list of columns.")
    return sorted(names)


def _keys(batch: pa.RecordBatch, names: Sequence[str], images: Sequence[str]) -> np.ndarray:
    each = np.concatenate([_hashed(_comparable(batch[name], name in images)) for name in names], 1)
    return each if len(names) == 1 else _hashed(Ragged(each, np.arange(len(each) + 1)))


def _comparable(array: pa.Array, image: bool) -> Ragged:
    """Rows whose bytes are equal where their values are, whatever type each unit has."""
    if is_ragged(array.type) and is_text(array.type.value_type):
        array = pc.binary_join(array.cast(pa.large_list(pa.string())), "\0")
    values = from_arrow(array)
    rows = values if isinstance(values, Ragged) else Ragged(values, np.arange(len(values) + 1))
    items = rows.values
    if is_text(array.type) or (image and items.dtype == np.uint8):  # No unit has another type.
        return rows
    floats = np.add(items, 0, dtype=np.float64)  # -0 is 0.
    if items.dtype.kind == "f":
        floats[np.isnan(floats)] = np.nan
    elif (huge := np.abs(floats) >= 2**53).any():
        floats.view(np.uint64)[huge] = items[huge]
    return Ragged(floats, rows.offsets)


def _hashed(rows: Ragged) -> np.ndarray:
    items = np.ascontiguousarray(rows.values)
    data, ends = items.reshape(-1).view(np.uint8).data, (rows.offsets * items[:1].nbytes).tolist()
    digests = b"".join([xxhash.xxh3_128_digest(data[a:b]) for a, b in pairwise(ends)])
    return np.frombuffer(digests, np.uint64).reshape(-1, 2)

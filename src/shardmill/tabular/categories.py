"""Number the values of categorical columns, from the rows that are in train once all are split."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_ragged, list_lengths, record_batch, to_arrow
from shardmill.ingest.classes import canonical, lookalikes
from shardmill.ingest.holdout import with_input_key
from shardmill.ingest.passes import Passes
from shardmill.ingest.source import INPUT_KEY
from shardmill.ingest.units import Batches, Facts
from shardmill.readers.tables.column_types import FEATURE
from shardmill.readers.tables.features import category_values
from shardmill.store.columns import CATEGORICAL, CATEGORIES, Ragged

MOST_VALUES = 1_000_000

Values = list[str | None]
"""A column's values by id. The first is None, which stands for all that train lacks."""


def number_categories(passes: Passes) -> None:
    """Give the rows the column `CATEGORICAL`, and the dataset the attribute `CATEGORIES`."""
    if not (columns := passes.source.categorical):
        return
    seen: dict[str, set[str]] = {name: set() for name in columns}
    for unit in passes.survey(partial(_in_train, columns), "Finding categories"):
        for name, values in unit.items():
            seen[name] |= values
            if len(seen[name]) > MOST_VALUES:
                raise ShardmillError(
                    f"Column {name!r} has over {MOST_VALUES:,} values, too many for "
                    "`categorical`. Put it in `keep` or `ignore`."
                )
    if not all(seen.values()):
        raise ShardmillError(
            "`categorical` takes its values from train, which has no rows. Check `split`, and "
            "which files are taken for train."
        )
    found: dict[str, Values] = {name: [None, *sorted(seen[name], key=_rank)] for name in columns}
    passes.source.attributes[CATEGORIES] = found
    for name, twins in zip(found, map(lookalikes, found.values()), strict=True):
        if twins:  # They stay apart, since case may tell codes from each other.
            pair = " and ".join(map(repr, next(iter(twins.items()))))
            passes.source.counts[f"values of {name} that look alike, such as {pair}"] = len(twins)
    passes.change(partial(_numbered, columns, found))


def key_by_categories(columns: Mapping[str, str], batches: Batches, facts: Facts) -> Batches:
    """Give a plain table's rows their `INPUT_KEY`, with each distinct value hashed only once."""
    for split, batch in batches:
        hashes = np.empty((len(batch), len(columns)), np.uint64)
        for at, (values, codes) in enumerate(_values(batch, name) for name in columns.values()):
            own = [xxhash.xxh3_64_intdigest(value.lower().encode()) for value in values]
            hashes[:, at] = np.array(own, np.uint64)[codes]
        numbers = {FEATURE: batch[FEATURE]} if FEATURE in batch.schema.names else {}
        inputs = record_batch(numbers | {CATEGORICAL: hashes.view(np.uint8)})
        keys = with_input_key(inputs, inputs.schema.names)[INPUT_KEY]
        yield split, batch.append_column(INPUT_KEY, keys)


def _rank(value: str) -> tuple[bool, float, str]:
    """Numbers go by their size, and before words."""
    number = canonical(value)
    return (False, number, value) if isinstance(number, int | float) else (True, 0, value)


def _values(batch: pa.RecordBatch, column: str) -> tuple[list[str], np.ndarray]:
    if column not in batch.schema.names:
        raise ShardmillError(f"A step has dropped {column!r}. Take it out of `categorical`.")
    array = batch[column]
    return category_values(array.flatten() if is_ragged(array.type) else array)


def _in_train(columns: Mapping[str, str], batches: Batches) -> dict[str, set[str]]:
    seen: dict[str, set[str]] = {name: set() for name in columns}
    for split, batch in batches:
        for name, column in columns.items() if split == "train" else ():
            seen[name].update(_values(batch, column)[0])
    return seen


def _numbered(
    columns: Mapping[str, str], found: Mapping[str, Values], batches: Batches, facts: Facts
) -> Batches:
    known = {name: {value: n for n, value in enumerate(found[name])} for name in columns}
    for split, batch in batches:
        if CATEGORICAL in batch.schema.names:
            raise ShardmillError(
                f"The input has a column {CATEGORICAL!r}, and `categorical` makes one. Rename it, "
                "or leave it out with `ignore`."
            )
        ids = []
        for name, column in columns.items():
            values, codes = _values(batch, column)
            ids.append(np.array([known[name].get(value, 0) for value in values], np.int64)[codes])
            facts.counts[f"values of {name} that train lacks"] += int((ids[-1] == 0).sum())
        made: np.ndarray | Ragged = np.stack(ids, 1)
        if is_ragged(batch[column].type):  # Shards hold no lists of text.
            made = Ragged.from_lengths(np.stack(ids, 1), list_lengths(batch[column]))
            batch = batch.drop_columns(list(columns.values()))
        yield split, batch.append_column(CATEGORICAL, to_arrow(made))

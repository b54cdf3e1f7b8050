"""Store numbers as float32, unless that would blur them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from shardmill.errors import ShardmillError
from shardmill.readers.arrow import from_arrow, to_arrow
from shardmill.readers.tabular.cells import Cells, ColumnRef
from shardmill.readers.tabular.replay import after_all
from shardmill.store.columns import Ragged

Precision = Literal["auto", "float32", "float64"]
Batches = Iterable[tuple[str, pa.RecordBatch]]

MOST_ERROR = 0.01
MOST_ERROR_IN_RANGE = 0.001


def narrowed(
    batches: Batches, names: Sequence[str], precision: Precision, counts: Counter[str]
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """The batches with the float64 columns `names` in the type that `precision` asks for.

    `auto` keeps float64 for a column if float32 would move any of its values by `MOST_ERROR`, or
    by `MOST_ERROR_IN_RANGE` of its channel's range.
    """
    extremes: dict[str, np.ndarray] = {}

    def surveyed() -> Iterator[tuple[str, pa.RecordBatch]]:
        for split, batch in batches:
            for name in set(names) & set(batch.schema.names):
                found = _extremes(batch[name])
                extremes[name] = np.fmax(extremes.get(name, found), found)
            yield split, batch

    if precision == "auto":
        stream: Batches = after_all(surveyed(), lambda block: block[1].nbytes)
    else:
        stream = batches
    for split, batch in stream:
        for name in set(names) & set(batch.schema.names):
            if blurred := _blurred(extremes[name]) if precision == "auto" else 0:
                counts[f"channels of {name} that need float64"] = blurred
            elif precision != "float64":
                batch = batch.set_column(batch.schema.names.index(name), name, _single(batch[name]))
        yield split, batch


def of_one_type(batches: Batches, name: str) -> Iterator[tuple[str, pa.RecordBatch]]:
    """The batches with a ragged column of int64 or float64 as float64, if it is that in any."""
    types: set[pa.DataType] = set()

    def surveyed() -> Iterator[tuple[str, pa.RecordBatch]]:
        for split, batch in batches:
            types.update(field.type for field in batch.schema if field.name == name)
            yield split, batch

    for split, batch in after_all(surveyed(), lambda block: block[1].nbytes):
        if len(types) > 1:
            floats = batch[name].cast(pa.large_list(pa.float64()), safe=False)
            batch = batch.set_column(batch.schema.names.index(name), name, floats)
        yield split, batch


def check_exact(cells: Cells, columns: Sequence[ColumnRef], values: np.ndarray) -> None:
    """Refuse whole numbers, such as times in nanoseconds, that even float64 has rounded."""
    if not (large := np.abs(values) >= 2**53).any():
        return
    for row, at in np.argwhere(large)[:10_000].tolist():
        text = str(cells[column := columns[at]][row].as_py()).strip()
        if re.fullmatch(r"-?[0-9]{16,20}", text) and int(text) != int(values[row, at]):
            raise ShardmillError(
                f"{cells.place(row)}, column {cells.name(column)!r}: {text} has more digits than a "
                "float holds. Store the column exactly with `time` or `keep`, leave it out with "
                "`ignore`, or set `dtype: float64` to round it."
            )


def _extremes(array: pa.Array) -> np.ndarray:
    """By channel: the largest rounding error, the greatest value and the negated least."""
    stored = from_arrow(array)
    values = stored.values if isinstance(stored, Ragged) else stored
    channels = np.ascontiguousarray(values.reshape(len(values), -1).T)
    with np.errstate(over="ignore"):
        errors = np.abs(channels - channels.astype(np.float32))
    greatest, least = np.fmax.reduce(channels, 1), np.fmin.reduce(channels, 1)
    return np.array([np.fmax.reduce(errors, 1), greatest, -least])


def _blurred(extremes: np.ndarray) -> int:
    error, spread = extremes[0], extremes[1] + extremes[2]
    # A spread that small is the noise of a computed constant, such as 0.1 + 0.2 beside 0.3.
    varies = spread > 1e-12 * np.abs(extremes[1])
    return int(((error >= MOST_ERROR) | (varies & (error > MOST_ERROR_IN_RANGE * spread))).sum())


def _single(array: pa.Array) -> pa.Array:
    stored = from_arrow(array)
    try:
        with np.errstate(over="raise"):
            if isinstance(stored, Ragged):
                return to_arrow(Ragged(stored.values.astype(np.float32), stored.offsets))
            return to_arrow(stored.astype(np.float32))
    except FloatingPointError:
        raise ShardmillError("A value is too large for float32. Set `dtype: float64`.") from None

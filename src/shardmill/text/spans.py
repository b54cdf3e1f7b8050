"""Cut and join ragged rows without a loop over them."""

from collections.abc import Sequence

import numpy as np

from shardmill.store.columns import Ragged


def positions(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each span, end to end."""
    ends = np.cumsum(lengths)
    found = np.repeat(starts - (ends - lengths), lengths)
    found += np.arange(len(found))
    return found


def spans(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
    """A row for each span of `values`."""
    return Ragged.from_lengths(values[positions(starts, lengths)], lengths)


def take(rows: Ragged, chosen: np.ndarray) -> Ragged:
    return spans(rows.values, rows.offsets[chosen], rows.lengths[chosen])


def shorten(rows: Ragged, lengths: np.ndarray, side: str) -> Ragged:
    """Rows cut to `lengths`, each losing its "start" or its "end"."""
    if lengths.sum() == len(rows.values):
        return rows
    starts = rows.offsets[:-1] if side == "end" else rows.offsets[1:] - lengths
    return spans(rows.values, starts, lengths)


def side_by_side(parts: Sequence[Ragged | int], rows: int, dtype: np.dtype) -> Ragged:
    """Each row's parts, end to end. A number is a part of length one in every row."""
    lengths = [part.lengths if isinstance(part, Ragged) else 1 for part in parts]
    total = np.asarray(sum(lengths, np.zeros(rows, np.int64)))
    joined = Ragged.from_lengths(np.empty(total.sum(), dtype), total)
    starts = joined.offsets[:-1].copy()
    for part, length in zip(parts, lengths, strict=True):
        if isinstance(part, Ragged):
            joined.values[positions(starts, part.lengths)] = part.values
        else:
            joined.values[starts] = part
        starts += length
    return joined

"""Cut and join ragged rows without a loop over them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardmill.base.jit import copy_bytes, kernel
from shardmill.store.columns import Ragged


def positions(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each span, end to end."""
    ends = np.cumsum(lengths)
    found = np.repeat(starts - (ends - lengths), lengths)
    found += np.arange(len(found))
    return found


def spans(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
    """A row for each span of `values`."""
    rows = Ragged.from_lengths(np.empty((lengths.sum(), *values.shape[1:]), values.dtype), lengths)
    _copy(rows.values, rows.offsets[:-1], values, starts, lengths)
    return rows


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
            _copy(joined.values, starts, part.values, part.offsets[:-1], part.lengths)
        else:
            joined.values[starts] = part
        starts += length
    return joined


def _copy(
    target: np.ndarray, places: np.ndarray, values: np.ndarray, starts: Any, lengths: np.ndarray
) -> None:
    """Copy each span of `values` to its place in `target`."""
    values = np.ascontiguousarray(values, target.dtype)
    plan = np.array([places, starts, lengths], np.int64)
    plan = plan[:, plan[2] != 0] if not plan[2].all() else plan
    if plan.size and (plan.min() < 0 or (plan[1] + plan[2]).max() > len(values)):
        raise IndexError("A span lies outside its values.")
    plan = np.ascontiguousarray(plan * (target.itemsize * math.prod(target.shape[1:])))
    _copy_spans(target.ctypes.data, values.ctypes.data, plan)


@kernel
def _copy_spans(target: int, source: int, plan: np.ndarray) -> None:
    for span in range(plan.shape[1]):
        copy_bytes(target + plan[0, span], source + plan[1, span], plan[2, span])

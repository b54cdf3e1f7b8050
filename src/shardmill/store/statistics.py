"""Per-channel statistics and the last ids of rows, measured shard by shard and merged in order."""

from collections.abc import Sequence
from math import prod

import numpy as np

from shardmill.store.columns import Column, Ragged
from shardmill.store.manifest import Stats

MEASURED_ROLES = ("image", "features", "target")

LAST_IDS = "last_ids"
"""The attribute with ranges that hold every last id of `input_ids`. An empty row's is -1."""

_SLAB_VALUES = 1 << 17


def measure(column: Column, items: np.ndarray) -> np.ndarray:
    """Rows of count, mean, summed squared deviation, least and greatest, over finite values."""
    if column.role == "image":
        cube = items.reshape(len(items), column.shape[0], prod(column.shape[1:]))
    else:
        cube = items.reshape(-1, column.shape[-1] if column.shape else 1, 1)
    step = max(1, _SLAB_VALUES // prod(cube.shape[1:]))
    slabs = (cube[start : start + step] for start in range(0, max(len(cube), 1), step))
    return _merge(np.array([_moments(slab) for slab in slabs]))


def measure_levels(levels: np.ndarray, count: int) -> np.ndarray:
    """`measure` for `count` values to a channel, from how often a sample has each level."""
    values, seen = np.arange(levels.shape[1]), levels > 0
    shares = levels / np.maximum(levels.sum(1, keepdims=True), 1)
    mean = (shares * values).sum(1)
    spread = count * (shares * np.square(values - mean[:, None])).sum(1)
    least, greatest = np.where(seen, values, np.inf).min(1), np.where(seen, values, -np.inf).max(1)
    return np.array([np.full(len(levels), count), mean, spread, least, greatest])


def summarise(column: Column, parts: Sequence[np.ndarray]) -> Stats:
    """The statistics of all that `measure` saw; `std` is the population deviation."""
    count, mean, squares, least, greatest = _merge(np.array(parts))
    whole_image = column.role == "image" and np.dtype(column.dtype).kind in "iu"
    scale = np.iinfo(column.dtype).max if whole_image else 1
    figures = [mean, np.sqrt(squares / np.maximum(count, 1)), least, greatest]
    mean, std, least, greatest = np.where(count > 0, np.array(figures) / scale, 0).tolist()
    return Stats(mean, std, least, greatest, count.astype(np.int64).tolist())


def last_ids(rows: Ragged) -> np.ndarray:
    """The distinct ids that rows end with."""
    lasts, filled = np.full(len(rows), -1), rows.lengths > 0
    lasts[filled] = rows.values[rows.offsets[1:][filled] - 1]
    return np.unique(lasts)


def id_ranges(parts: Sequence[np.ndarray], end: int | None) -> list[list[int]]:
    """The least and greatest of some `last_ids` below and above `end`. That and -1 stand alone."""
    ids = np.unique(np.concatenate(parts))
    runs = np.split(ids, ids.searchsorted([0] if end is None else [0, end, end + 1]))
    return [[int(run[0]), int(run[-1])] for run in runs if len(run)]


def _moments(cube: np.ndarray) -> np.ndarray:
    channels = cube.transpose(1, 0, 2).reshape(cube.shape[1], -1)
    if cube.dtype == np.uint8 and cube.size:
        size = channels.shape[1]
        total = channels.sum(1, np.uint64 if size > 1 << 24 else np.uint32).astype(np.float64)
        squared = np.square(channels, dtype=np.uint16).sum(1, "u8" if size > 1 << 16 else "u4")
        spread = squared - total * total / size
        count = np.full(len(channels), size)
        return np.array([count, total / size, spread, channels.min(1), channels.max(1)])
    # NumPy is quick along the axis that is contiguous, so long as that is long.
    values = channels.astype(np.float64, order="C" if len(channels) < 200 else "F")
    count = np.full(len(values), values.shape[1])
    least, greatest = values.min(1, initial=np.inf), values.max(1, initial=-np.inf)
    if gaps := not np.isfinite([least, greatest]).all():
        real = np.isfinite(values)
        count, values[~real] = real.sum(1), np.nan
        least = np.fmin.reduce(values, 1, initial=np.inf)
        greatest = np.fmax.reduce(values, 1, initial=-np.inf)
        values[~real] = 0
    mean = values.sum(1) / np.maximum(count, 1)
    values -= mean[:, None]
    if gaps:
        values[~real] = 0
    return np.array([count, mean, np.square(values, out=values).sum(1), least, greatest])


def _merge(parts: np.ndarray) -> np.ndarray:
    counts, means, spreads, least, greatest = parts.transpose(1, 0, 2)
    count = counts.sum(0)
    mean = (counts * means).sum(0) / np.maximum(count, 1)
    spread = (spreads + counts * np.square(means - mean)).sum(0)
    return np.array([count, mean, spread, least.min(0), greatest.max(0)])

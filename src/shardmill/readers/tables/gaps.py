"""Missing values: refused, masked or filled, as the user chose."""

from collections import Counter
from collections.abc import Callable
from typing import Literal

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import Ragged

Missing = Literal["error", "mask", "forward", "interpolate"] | float


def filled(
    steps: Ragged, missing: Missing, counts: Counter[str], place: Callable[[int, int], str]
) -> Ragged:
    """Float64 `[step, channel]` sequences, with NaN only under `mask`. No fill crosses a sequence.

    `place(step, channel)` says where a value lies.
    """
    gaps = np.isnan(steps.values)
    if not gaps.any():
        return steps
    if missing == "error":
        raise ShardmillError(
            f"{place(*np.argwhere(gaps)[0])} has no value. Fill it in, or set `missing` to `mask`, "
            "to a number or, for sequences, to `forward` or `interpolate`."
        )
    counts[f"missing values {'masked' if missing == 'mask' else 'filled'}"] += int(gaps.sum())
    if missing == "mask":
        return steps
    values = steps.values.copy()
    if not isinstance(missing, str):
        values[gaps] = missing
        return Ragged(values, steps.offsets)
    for channel in np.flatnonzero(gaps.any(0)).tolist():
        holes = np.flatnonzero(gaps[:, channel])
        known = np.concatenate([[-1], np.flatnonzero(~gaps[:, channel]), [len(values)]])
        following = known.searchsorted(holes)
        before, after = known[following - 1], known[following]
        owners = steps.offsets.searchsorted(holes, "right") - 1
        opens, closes = before < steps.offsets[owners], after >= steps.offsets[owners + 1]
        if (bare := opens & closes).any():
            raise ShardmillError(
                f"{place(holes[bare.argmax()], channel)} has no value, and its sequence has none "
                "to fill it from. Set `missing` to `mask` or to a number."
            )
        before = np.where(opens, after, before)
        after = np.where(closes, before, after) if missing == "interpolate" else before
        low, high = values[before, channel], values[after, channel]
        shares = (holes - before) / np.maximum(after - before, 1)
        values[holes, channel] = low + (high - low) * shares
    return Ragged(values, steps.offsets)


def without_missing_ends(steps: Ragged, counts: Counter[str]) -> Ragged:
    """Formats with one width for all series pad the short ones with missing values."""
    if not np.isnan(steps.values[steps.offsets[1:] - 1]).all(1).any():
        return steps
    lasts = last_rows(~np.isnan(steps.values).all(1), steps.offsets)
    inside = np.arange(len(steps.values)) <= lasts.repeat(steps.lengths)
    counts["empty steps cut from the ends of series"] += int((~inside).sum())
    return Ragged.from_lengths(steps.values[inside], lasts + 1 - steps.offsets[:-1])


def last_rows(given: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each sequence's last row that the mask `given` marks, or else its first row."""
    marked = np.where(given, np.arange(len(given)), 0)
    return np.maximum(np.maximum.reduceat(marked, offsets[:-1]), offsets[:-1])

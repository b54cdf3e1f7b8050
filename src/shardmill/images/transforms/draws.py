"""Random numbers with no state: each is a hash of a row's key, a step's number and a count."""

import math

import numpy as np

from shardmill.base.jit import inline, kernel
from shardmill.base.keys import derive

GATE = -1
"""The count of the draw that decides whether a step is applied."""


@inline
def unit(key: np.uint64, count: int) -> float:
    """Uniform from 0 up to, but never, 1."""
    return float(np.int64(derive(key, count) >> np.uint64(11))) * 2.0**-53


@kernel
def units(keys: np.ndarray, number: int, count: int) -> np.ndarray:
    """One draw of one step, for each row."""
    out = np.empty(len(keys))
    for row in range(len(keys)):
        out[row] = unit(derive(keys[row], number), count)
    return out


@kernel
def view_keys(keys: np.ndarray, view: int) -> np.ndarray:
    """The rows' keys for a view. The first draws as it would alone."""
    out = np.empty_like(keys)
    for row in range(len(keys)):
        out[row] = derive(keys[row], -view) if view else keys[row]
    return out


@inline
def between(key: np.uint64, count: int, low: float, high: float) -> float:
    """Uniform from `low` to `high`, and a float32 value as torchvision's draws are."""
    return np.float64(np.float32(low + (high - low) * unit(key, count)))


@inline
def below(key: np.uint64, count: int, stop: int) -> int:
    """One of the whole numbers from 0 to `stop - 1`."""
    return int(unit(key, count) * stop)


@inline
def sides(
    key: np.uint64, count: int, areas: tuple[float, float], log_ratios: tuple[float, float]
) -> tuple[int, int]:
    """The sides of a rectangle, the first over the second being the ratio. Takes two counts."""
    area = between(key, count, areas[0], areas[1])
    ratio = math.exp(between(key, count + 1, log_ratios[0], log_ratios[1]))
    return _side(area * ratio), _side(area / ratio)


@inline
def _side(square: float) -> int:
    """What is too large for an integer, or is no number, becomes a side that fits no image."""
    return int(np.rint(math.sqrt(square))) if square < 2.0**62 else 2**31

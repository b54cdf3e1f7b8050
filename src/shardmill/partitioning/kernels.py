"""The loops of partitioning, each linear in the rows.

They take contiguous int64 and float64 arrays and allocate nothing, so that each compiles once and
quickly. Callers import this module late: checking params.yaml should not wait for numba.
"""

import numpy as np

from shardmill.base.jit import kernel, prefetch

_AHEAD = 16
"""How many steps early a random place is asked for. Millions of rows do not fit a cache."""


@kernel
def tally(keys: np.ndarray, out: np.ndarray) -> None:
    """Count the keys that `out` has a place for."""
    for key in keys:
        if 0 <= key < len(out):
            out[key] += 1


@kernel
def group(keys: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """A stable counting sort of positions. `ends[k]` comes in as the start of key k's run."""
    for i in range(len(keys)):
        key, soon = keys[i], keys[min(i + _AHEAD, len(keys) - 1)]
        if 0 <= soon < len(ends):
            prefetch(out.ctypes.data + 8 * ends[soon], 1)
        if 0 <= key < len(ends):
            out[ends[key]] = i
            ends[key] += 1


@kernel
def shuffle(values: np.ndarray, offsets: np.ndarray, draws: np.ndarray) -> None:
    """Fisher-Yates within each run, from one uniform draw for each value."""
    for run in range(len(offsets) - 1):
        start = offsets[run]
        for i in range(start, offsets[run + 1]):
            soon = min(i + _AHEAD, len(draws) - 1)
            prefetch(values.ctypes.data + 8 * (start + np.int64(draws[soon] * (soon - start))), 1)
            j = start + np.int64(draws[i] * (i - start + 1))
            values[i], values[j] = values[j], values[i]


@kernel
def apportion(
    totals: np.ndarray, weights: np.ndarray, offsets: np.ndarray, draws: np.ndarray, out: np.ndarray
) -> None:
    """Round the running sum of each run's quotas, shifted by one uniform draw."""
    for run in range(len(totals)):
        total = 0.0
        for i in range(offsets[run], offsets[run + 1]):
            total += weights[i]
        if total > 0:
            so_far, given = 0.0, np.int64(0)
            for i in range(offsets[run], offsets[run + 1]):
                so_far += weights[i]
                edge = np.int64(so_far / total * totals[run] + draws[run])
                edge = edge if edge < totals[run] else totals[run]
                out[i] = edge - given
                given = edge


@kernel
def first_equal(data: np.ndarray, offsets: np.ndarray, slots: np.ndarray, out: np.ndarray) -> bool:
    """For each run of bytes, the first run that equals it.

    `slots` is 2**k times -1. The result is False if half of them were not enough.
    """
    room = len(slots) // 2
    for row in range(len(out)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        code = size
        for i in range(start, start + size):
            code = (code ^ data[i]) * 0x2545F4914F6CDD1D
            code ^= code >> 29
        while True:
            code &= len(slots) - 1
            other = slots[code]
            if other < 0:
                slots[code] = out[row] = row
                room -= 1
                if room < 0:
                    return False
                break
            same = offsets[other + 1] - offsets[other] == size
            for i in range(size if same else 0):
                same &= data[offsets[other] + i] == data[start + i]
            if same:
                out[row] = other
                break
            code += 1
    return True

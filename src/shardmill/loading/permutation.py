"""Random orders that can be entered at any position, and that no library's release can change."""

import numpy as np

from shardmill.base.jit import inline, kernel
from shardmill.base.keys import GAMMA, derive, mix
from shardmill.store.gather import block_of

_ROUNDS = 6
_LEAST_BITS = 10  # A Feistel network over fewer bits is visibly uneven.
_RUN_BITS = 4  # That does not show within one of many short runs, and their walks would be long.


def shuffled(seed: int, size: int) -> np.ndarray:
    """The numbers below `size` in a random order."""
    return permute(seed, size, np.arange(size))


@inline
def _bits(size: int, least: int) -> int:
    bits = least
    while (1 << bits) < size:
        bits += 1
    return bits


@inline
def _feistel(seed: np.uint64, bits: int, number: int) -> np.int64:
    """Permutes all numbers of `bits` bits. Applied until one is in range, it permutes a range."""
    low, high = np.uint64(bits // 2), np.uint64(bits - bits // 2)
    one, value = np.uint64(1), np.uint64(number)
    for _ in range(_ROUNDS):
        seed += GAMMA
        right = value & ((one << low) - one)
        value = (right << high) | ((value >> low) ^ (mix(seed + right) >> (np.uint64(64) - high)))
    return np.int64(value)


@inline
def _all_steps(seed: np.uint64) -> np.ndarray:
    """`_feistel` of every number of the least bits, with each round's function worked out once."""
    half = _LEAST_BITS // 2
    side = 1 << half
    steps, rounds = np.empty(side * side, np.uint16), np.empty(side, np.uint16)
    for number in range(side * side):
        steps[number] = number
    for _ in range(_ROUNDS):
        seed += GAMMA
        for right in range(side):
            rounds[right] = right << half | np.int64(
                mix(seed + np.uint64(right)) >> np.uint64(64 - half)
            )
        for number in range(side * side):
            steps[number] = rounds[steps[number] & (side - 1)] ^ (steps[number] >> half)
    return steps


@kernel
def permute(seed: int, size: int, positions: np.ndarray) -> np.ndarray:
    """What stands at each position of a random order of the numbers below `size`."""
    found, mixed, bits = np.empty_like(positions), mix(np.uint64(seed)), _bits(size, _LEAST_BITS)
    if size < 1 << _LEAST_BITS and len(positions) * 4 >= size:
        steps = _all_steps(mixed)  # Few numbers are in range, so the walks are long.
        for i in range(len(positions)):
            step = steps[positions[i]]
            while step >= size:
                step = steps[step]
            found[i] = step
        return found
    values, owners, left = np.empty_like(positions), np.empty_like(positions), len(positions)
    for i in range(left):
        values[i], owners[i] = positions[i], i
    while left:  # All take a step together, which vectorises; those out of range go on.
        for i in range(left):
            values[i] = _feistel(mixed, bits, values[i])
        count, left = left, 0
        for i in range(count):
            value, owner = values[i], owners[i]
            found[owner] = values[left] = value
            owners[left] = owner
            left += value >= size
    return found


@inline
def _permuted(seed: np.uint64, bits: int, size: int, number: int) -> np.int64:
    value = _feistel(seed, bits, number)
    while value >= size:
        value = _feistel(seed, bits, value)
    return value


@kernel
def permute_in_laps(seed: int, size: int, lap: int, positions: np.ndarray) -> np.ndarray:
    """Like `permute`, but each `lap` numbers are shuffled among themselves."""
    found, mixed = np.empty_like(positions), mix(np.uint64(seed))
    for i in range(len(positions)):
        start = positions[i] - positions[i] % lap
        own, length = derive(mixed, start), min(lap, size - start)
        found[i] = start + _permuted(own, _bits(length, _LEAST_BITS), length, positions[i] - start)
    return found


@kernel
def permute_in_runs(
    seed: int, edges: np.ndarray, firsts: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """The positions between two `edges` get the numbers from one of `firsts` on, shuffled."""
    found, mixed = np.empty_like(positions), mix(np.uint64(seed))
    for i in range(len(positions)):
        run = block_of(edges, positions[i])
        size, within = edges[run + 1] - edges[run], positions[i] - edges[run]
        found[i] = firsts[run] + _permuted(derive(mixed, run), _bits(size, _RUN_BITS), size, within)
    return found


@inline
def _position_of(seed: np.uint64, bits: int, size: int, number: int) -> np.int64:
    """Where `permute` puts a number: its rounds, undone from the last."""
    low, high = np.uint64(bits // 2), np.uint64(bits - bits // 2)
    one, value = np.uint64(1), np.uint64(number)
    while True:
        for turn in range(_ROUNDS, 0, -1):
            right = value >> high
            noise = mix(seed + np.uint64(turn) * GAMMA + right) >> (np.uint64(64) - high)
            value = ((value & ((one << high) - one)) ^ noise) << low | right
        if np.int64(value) < size:
            return np.int64(value)


@kernel
def drawn_at(
    seed: int, size: int, start: int, stop: int, width: int, below: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """`np.sort(permute(seed, size, np.arange(start, stop)))[places]`.

    `below[n]` of those numbers lie below `n * width`.
    """
    found, mixed, bits = np.empty_like(places), mix(np.uint64(seed)), _bits(size, _LEAST_BITS)
    number, place = -1, -1
    for i in range(len(places)):
        if places[i] != place + 1 or below[max(number, 0) // width + 1] <= places[i]:
            stretch = block_of(below, places[i])
            number, place = stretch * width - 1, below[stretch] - 1
        while place < places[i]:
            number += 1
            place += start <= _position_of(mixed, bits, size, number) < stop
        found[i] = number
    return found


@kernel
def drawn_below(
    seed: int, size: int, start: int, stop: int, width: int, below: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """How many of the numbers of `drawn_at` lie below each limit, which is at most `size`."""
    found, mixed, bits = np.empty_like(limits), mix(np.uint64(seed)), _bits(size, _LEAST_BITS)
    for i in range(len(limits)):
        stretch = limits[i] // width
        found[i] = below[stretch]
        for number in range(stretch * width, limits[i]):
            found[i] += start <= _position_of(mixed, bits, size, number) < stop
    return found

"""Random orders that can be entered at any position, and that no library's release can change."""

import numpy as np

from shardmill.base.jit import inline, kernel
from shardmill.base.keys import GAMMA, derive, mix

LANES = 96, 48, 24, 16, 8, 4, 2, 1
"""A windowed order deals positions to lanes in turn, and each lane reads its own blocks. So ranks
whose number divides the lanes' share no reads. It has as many as the window has room for."""

_ROUNDS = 6
_LEAST_BITS = 10  # A Feistel network over fewer bits is visibly uneven.


def shuffled(seed: int, size: int) -> np.ndarray:
    """The numbers below `size` in a random order."""
    return permute(seed, size, np.arange(size))


@inline
def _bits(size: int) -> int:
    bits = _LEAST_BITS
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
    found, mixed, bits = np.empty_like(positions), mix(np.uint64(seed)), _bits(size)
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


@kernel
def permute_in_lanes(
    seed: int, size: int, lanes: int, width: int, positions: np.ndarray
) -> np.ndarray:
    """Like `permute`, but each lane walks its own range, shuffling `width` numbers at a time."""
    found, mixed, bits = np.empty_like(positions), mix(np.uint64(seed)), _bits(width)
    for i in range(len(positions)):
        step, lane = divmod(positions[i], lanes)
        first = lane * (size // lanes) + min(lane, size % lanes)
        start = step - step % width
        room = min(width, (size - lane + lanes - 1) // lanes - start)
        own = derive(mixed, first + start)
        narrow = bits if room == width else _bits(room)
        value = _feistel(own, narrow, step - start)
        while value >= room:
            value = _feistel(own, narrow, value)
        found[i] = first + start + value
    return found

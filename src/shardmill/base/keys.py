"""Random numbers that follow from a key and a count, which no library release can change."""

import numpy as np
import xxhash

from shardmill.base.jit import inline, kernel

GAMMA = np.uint64(0x9E3779B97F4A7C15)
"""What SplitMix64 adds to its state for each output."""


def key(*parts: object) -> int:
    """A number that has nothing in common with that of any other parts. JSON holds it exactly."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode()) >> 11


@inline
def mix(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inline
def derive(key: np.uint64, count: int) -> np.uint64:
    """Output number `count` of the SplitMix64 generator that starts at `key`."""
    return mix(np.uint64(key) + np.uint64(count) * GAMMA)


@kernel
def row_keys(seed: int, counts: np.ndarray) -> np.ndarray:
    """64 random bits for each count. With the seed 0, they are `derive(0, count)`."""
    keys, mixed = np.empty(len(counts), np.uint64), mix(np.uint64(seed))
    for i in range(len(counts)):
        keys[i] = derive(mixed, counts[i])
    return keys


def uniform(seed: int, size: int) -> np.ndarray:
    """Random numbers from 0 up to 1."""
    return (row_keys(seed, np.arange(size)) >> np.uint64(11)) / 2.0**53

"""Look-ups for kernels: a hash table of integers, and a trie of byte strings made of one."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shardmill.base.jit import inline, kernel

MISSING = -1
SCATTER = -0x61C8864680B583EB
"""2**64 over the golden ratio. A product with it has well-mixed upper bits."""


class Trie(NamedTuple):
    """Node 0 is the empty string."""

    edges: np.ndarray
    """A table from a node and a byte to the next node."""
    values: np.ndarray
    """The value of the string that ends at each node, or `MISSING`."""


def table(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A table for `get`. Nothing is negative, and a repeated key has its last value."""
    slots = empty(len(keys))
    _fill(slots, keys, values)
    return slots


def trie(strings: Mapping[bytes, int]) -> Trie:
    data = np.frombuffer(b"".join(strings), np.uint8)
    sizes = np.fromiter(map(len, strings), np.int64, len(strings))
    edges, values = empty(len(data)), np.full(len(data) + 1, MISSING, np.int32)
    _grow(edges, values, data, sizes, np.fromiter(strings.values(), np.int64, len(strings)))
    used = edges[edges[:, 0] != MISSING]  # Strings share most of their nodes.
    return Trie(table(used[:, 0].copy(), used[:, 1].copy()), values[: len(used) + 1].copy())


def empty(entries: int) -> np.ndarray:
    return np.full((1 << (entries * 3 // 2 + 1).bit_length(), 2), MISSING, np.int64)


@inline
def _slot(slots: np.ndarray, key: int) -> int:
    last = len(slots) - 1
    slot = (key * SCATTER >> 36) & last
    while slots[slot, 0] != key and slots[slot, 0] != MISSING:
        slot = (slot + 1) & last
    return slot


@inline
def get(slots: np.ndarray, key: int) -> int:
    """The value of a key, or `MISSING`."""
    return slots[_slot(slots, key), 1]


@inline
def child(edges: np.ndarray, node: int, byte: int) -> int:
    """The node that a byte leads to, or `MISSING`."""
    return get(edges, node << 8 | byte)


@kernel
def _fill(slots: np.ndarray, keys: np.ndarray, values: np.ndarray) -> None:
    for number in range(len(keys)):
        slot = _slot(slots, keys[number])
        slots[slot, 0], slots[slot, 1] = keys[number], values[number]


@kernel
def _grow(
    edges: np.ndarray, values: np.ndarray, data: np.ndarray, sizes: np.ndarray, given: np.ndarray
) -> None:
    nodes = start = 0
    for number in range(len(sizes)):
        node = 0
        for at in range(start, start + sizes[number]):
            key = node << 8 | data[at]
            slot = _slot(edges, key)
            if edges[slot, 0] == MISSING:
                nodes += 1
                edges[slot, 0], edges[slot, 1] = key, nodes
            node = edges[slot, 1]
        values[node] = given[number]
        start += sizes[number]

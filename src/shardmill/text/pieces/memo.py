"""The ids of recent pieces, in bounded memory.

Entries lie end to end in a log, so the frequent ones, which come early, share the processor's
cache. An entry is the piece's size, the number of its ids, its bytes padded to 8, and the ids.
A full memo is emptied.
"""

from typing import Any, NamedTuple

import numpy as np

from shardmill.base.jit import copy_bytes, inline, lean_kernel, load_word, part
from shardmill.text.pieces.lookup import SCATTER

SLOTS = 1 << 20
"""A power of two. A memo takes 20 bytes for each."""
LONGEST = 256
"""The bytes of the longest piece that is kept."""
_END, _ENTRIES, _FIRST = range(3)


class Memo(NamedTuple):
    """For one thread."""

    slots: np.ndarray
    """By hash, where an entry starts in the log, or 0."""
    log: np.ndarray


def empty() -> Memo:
    memo = Memo(np.zeros(SLOTS, np.uint32), np.zeros(4 * SLOTS, np.uint32))
    memo.log[_END] = _FIRST
    return memo


@inline
def _head(address: int, size: int) -> int:
    """Up to 8 bytes as a number. All 8 are read, so texts need that many to spare at their end."""
    return load_word(address) & ~(-256 << (8 * min(size, 8) - 8))


@inline
def _hash(address: int, size: int) -> int:
    mixed = (_head(address, size) + size) * SCATTER
    for at in range(8, size, 8):
        mixed = (mixed ^ mixed >> 32 ^ _head(address + at, size - at)) * SCATTER
    return mixed >> 43


@inline
def slot_of(memo: Memo, address: int, size: int) -> int:
    return _hash(address, size) & (len(memo.slots) - 1)


@inline
def recall(memo: Memo, slot: int, address: int, size: int) -> tuple[Any, Any]:
    """Where the ids of the bytes at an address start in the log, and their number; or 0 and 0."""
    slots, log = memo
    head, start, count = _head(address, size), np.int64(0), np.int64(0)
    while not start and slots[slot]:
        entry = np.int64(slots[slot])
        key = np.int64(log.ctypes.data) + 4 * entry + 8
        if log[entry] == size and load_word(key) == head:
            at = 8
            while at < size and load_word(key + at) == _head(address + at, size - at):
                at += 8
            if at >= size:
                start, count = entry + 2 + at // 4, np.int64(log[entry + 1])
        slot = (slot + 1) & (len(slots) - 1)
    return start, count


@part
def keep(memo: Memo, address: int, size: int, ids: np.ndarray) -> None:
    slots, log = memo
    padded = (size + 7) // 8 * 2
    words = 2 + padded + len(ids)
    if size > LONGEST or words + 8 > len(log):
        return
    if log[_END] + words + 4 > len(log) or log[_ENTRIES] >= len(slots) // 2:
        slots[:] = 0
        log[_END], log[_ENTRIES] = _FIRST, 0
    slot, entry = slot_of(memo, address, size), np.int64(log[_END])
    while slots[slot]:
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot], log[entry], log[entry + 1] = entry, size, len(ids)
    log[entry + padded] = log[entry + padded + 1] = 0
    copy_bytes(np.int64(log.ctypes.data) + 4 * entry + 8, address, size)
    for number in range(len(ids)):
        log[entry + 2 + padded + number] = ids[number]
    log[_END] += words
    log[_ENTRIES] += 1


@lean_kernel
def recall_all(memo: Memo, text: np.ndarray, offsets: np.ndarray, found: np.ndarray) -> None:
    """Fill `found` with the two rows of what `recall` gives for each text. None is empty."""
    for row in range(len(offsets) - 1):
        address, size = np.int64(text.ctypes.data) + offsets[row], offsets[row + 1] - offsets[row]
        found[0, row], found[1, row] = recall(memo, slot_of(memo, address, size), address, size)


@lean_kernel
def keep_all(
    memo: Memo, text: np.ndarray, offsets: np.ndarray, rows: np.ndarray, ids: Any, ends: Any
) -> None:
    """Keep the ids of some rows of a text."""
    for number, row in enumerate(rows):
        address, size = np.int64(text.ctypes.data) + offsets[row], offsets[row + 1] - offsets[row]
        keep(memo, address, size, ids[ends[number] : ends[number + 1]])

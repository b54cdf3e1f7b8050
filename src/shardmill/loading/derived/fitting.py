"""Fit whole rows into blocks, with little room left over.

Each block starts with the longest row that is left. A search over the lengths that are left, longer
ones first, then looks for those that fill it best, and further blocks are filled alike while there
are such rows. So the time goes by distinct lengths more than by rows.
"""

import numpy as np

from shardmill.base.jit import inline, kernel

_TRIES = 4000
"""How many sets of lengths are tried for a block before the best so far is taken."""


@kernel
def fit(lengths: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows block by block, and each block's first among them, then their number.

    No length is above `room`. Blocks follow their first rows' order, and empty rows are in none.
    """
    longest = lengths.max()
    left, lower = np.zeros(longest + 1, np.int64), np.arange(longest + 1)
    for length in lengths:
        left[length] += 1
    turns, total = np.zeros(longest + 1, np.int64), 0
    for length in range(1, longest + 1):
        turns[length] = total
        total += left[length]
        lower[length] -= left[length] == 0
    seats, free = np.empty(total, np.int32), turns.copy()
    best, trial = np.empty(min(room, total) + 1, np.int64), np.empty(min(room, total) + 1, np.int64)
    blocks, shortest = 0, 1
    while _at_most(lower, longest):
        while not left[shortest]:
            shortest += 1
        count, more = _search(left, lower, room, shortest, best, trial), True
        while more:
            for length in best[:count]:
                seats[free[length]] = blocks
                free[length] += 1
                left[length] -= 1
            blocks += 1
            same = 0
            for i in range(count):
                same = same + 1 if i and best[i] == best[i - 1] else 1
                more &= left[best[i]] >= same
        for length in best[:count]:
            if not left[length]:
                lower[length] = length - 1
    return _by_block(lengths, seats, turns, blocks)


@inline
def _at_most(lower: np.ndarray, limit: int) -> int:
    """The greatest length up to `limit` that is left, or 0. `lower` leads from those used up."""
    length = min(limit, len(lower) - 1)
    while lower[length] != length:
        lower[length] = lower[lower[length]]
        length = lower[length]
    return length


@inline
def _search(
    left: np.ndarray,
    lower: np.ndarray,
    room: int,
    shortest: int,
    best: np.ndarray,
    trial: np.ndarray,
) -> int:
    """Put the falling lengths of one block into `best`, and give their number."""
    depth, limit, least, count, tries = 0, room, room, 0, 0
    while True:
        length = _at_most(lower, min(limit, room))
        if length and not left[length]:  # This trial has all the rows of that length.
            length = _at_most(lower, length - 1)
        if length:
            trial[depth], limit = length, length
            left[length] -= 1
            room -= length
            depth += 1
            continue
        if room < least:
            least, count = room, depth
            for i in range(depth):
                best[i] = trial[i]
        tries += 1
        if not least or depth == 1 or tries == _TRIES:
            break
        depth -= 1
        left[trial[depth]] += 1
        room += trial[depth]
        # A shorter row does better here only if it leaves room for another.
        limit = max(min(trial[depth] - 1, room - shortest), 0)
    for length in trial[:depth]:
        left[length] += 1
    return count


@inline
def _by_block(
    lengths: np.ndarray, seats: np.ndarray, turns: np.ndarray, blocks: int
) -> tuple[np.ndarray, np.ndarray]:
    """`seats` has the blocks that want a row of each length, from `turns[length]` on."""
    numbers, edges = np.full(blocks, -1, np.int64), np.zeros(blocks + 2, np.int64)
    own, seen = np.empty(len(lengths), np.int32), 0
    for row in range(len(lengths)):
        if lengths[row]:
            block = seats[turns[lengths[row]]]
            turns[lengths[row]] += 1
            if numbers[block] < 0:
                numbers[block] = seen
                seen += 1
            own[row] = numbers[block]
            edges[own[row] + 2] += 1
    for block in range(blocks):
        edges[block + 2] += edges[block + 1]
    rows = np.empty(len(seats), np.int32)
    for row in range(len(lengths)):
        if lengths[row]:
            rows[edges[own[row] + 1]] = row
            edges[own[row] + 1] += 1
    return rows, edges[:-1]

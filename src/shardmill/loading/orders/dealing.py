"""Give each of several takers its own stretch of a line, while they take its numbers in turn.

Ranks take an epoch's positions in turn. A rank whose positions lead to one stretch of the blocks
reads no other rank's, so such an order depends on the number of ranks, and a state notes that.
"""

from itertools import pairwise

import numpy as np

from shardmill.base.jit import inline, kernel

History = tuple[tuple[int, int], ...]
"""Each position of an epoch at which a number of ranks began, from 0 on, with that number."""

ALONE: History = ((0, 1),)
"""The history of one rank, and of any ranks whose order does not depend on their number."""


def firsts(size: int, takers: int) -> np.ndarray:
    """Where each taker's stretch starts, then `size`."""
    numbers = np.arange(takers + 1)
    return numbers * (size // takers) + np.minimum(numbers, size % takers)


def dealt(turns: np.ndarray, size: int, takers: int) -> np.ndarray:
    """The number below `size` that is taken at each turn."""
    if takers == 1:
        return turns
    steps, taker = np.divmod(turns, takers)
    return firsts(size, takers)[taker] + steps


def in_turn(numbers: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Undo `dealt`, for stretches with any `edges`. What the longer have over comes last."""
    takers, least = len(edges) - 1, np.diff(edges).min()
    if takers == 1:
        return numbers
    taker = edges.searchsorted(numbers, "right") - 1
    steps = numbers - edges[taker]
    return np.where(steps < least, steps * takers + taker, numbers + (takers - 1 - taker) * least)


def redealt(positions: np.ndarray, size: int, history: History) -> np.ndarray:
    """From positions of the last ranks to those that the first would have given the rows.

    At each change, what the ranks have left is laid end to end and cut into new stretches.
    """
    positions = positions.copy()
    for (_, before), (start, after) in reversed(list(pairwise(history))):
        late, left = positions >= start, size - start
        laid = dealt(positions[late] - start, left, after)
        positions[late] = start + in_turn(laid, firsts(left, before))
    return positions


@inline
def _first(taker: int, size: int, takers: int) -> int:
    return taker * (size // takers) + min(taker, size % takers)


@kernel
def dealt_in_windows(
    turns: np.ndarray, size: int, ranks: int, width: int, lanes: int
) -> np.ndarray:
    """`dealt` to ranks, which deal each `width` of their stretch to `lanes` again.

    A rank's last window takes what is left over too, so that none is short.
    """
    found, last = np.empty_like(turns), max(size // ranks // width - 1, 0)
    for i in range(len(turns)):
        step, rank = divmod(turns[i], ranks)
        window = min(step // width, last)
        first = _first(rank, size, ranks) + window * width
        length = _first(rank + 1, size, ranks) - first if window == last else width
        own = max(lanes * length // width, 1)
        depth, lane = divmod(step - window * width, own)
        found[i] = first + _first(lane, length, own) + depth
    return found

"""Share the positions of an epoch out among steps and ranks.

The ranks together always take the positions in order, so one number says how far they have come.
A schedule made from that number continues as the unbroken one does.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, Literal, Protocol

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.loading.ranks import Ranks

Tail = Literal["spread", "drop", "uneven"]
"""What to do with the rows that do not fill a last step."""


class Schedule(Protocol):
    count: int
    """How many batches this rank gets."""

    def batches(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """This rank's positions in some steps, the edges of its batches among them, and how far
        all ranks have come after each step."""


class EvenSchedule:
    """Batches of one size. The ranks take the positions in turn."""

    def __init__(self, rows: int, start: int, size: int, ranks: Ranks, tail: Tail) -> None:
        self._ranks, self._start, self._stride, self._rows = ranks, start, size * ranks.size, rows
        full, rest = divmod(rows - start, self._stride)
        self.count = full + bool(rest and tail != "drop")
        self._last = rows
        """No step but the last ends after this position."""
        if 0 < rest < ranks.size and tail == "uneven":
            self.count -= (ranks.rank - rows + rest) % ranks.size >= rest
        elif 0 < rest < ranks.size and tail == "spread":
            if rows - start < self.count * ranks.size:
                raise _unequal(rows - start, ranks)
            self._last = rows - ranks.size
        self._final = full + 1

    def batches(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
        rank, world = self._ranks
        low, high = self._start + first * self._stride, self._start + stop * self._stride
        ends = [*range(low, high + 1, self._stride)]
        if high <= self._last:
            size = self._stride // world
            edges = np.arange(0, len(ends) * size, size)
            return np.arange(low + (rank - low) % world, high, world), edges, ends[1:]
        for step, most in ((self._final - 1, self._last), (self._final, self._rows)):
            if first <= step <= stop:
                ends[step - first] = min(ends[step - first], most)
        own = ends[0] + (rank - ends[0]) % world
        edges = (np.array(ends) + (world - 1 - own)) // world
        return np.arange(own, ends[-1], world), edges, ends[1:]


class Edges(Protocol):
    """Where each batch starts, then where the last one stops: an array, or worked out on demand."""

    def __len__(self) -> int: ...

    def take(self, batches: np.ndarray, /) -> np.ndarray: ...

    def searchsorted(self, position: int, side: Literal["right"], /) -> Any: ...


class CutSchedule:
    """Batches with given edges. The ranks take the batches in turn."""

    def __init__(self, edges: Edges, start: int, ranks: Ranks, tail: Tail) -> None:
        self._edges, self._start, self._ranks = edges, start, ranks
        self._skipped, last = int(edges.searchsorted(start, "right")) - 1, len(edges) - 1
        full, rest = divmod(last - self._skipped, ranks.size)
        takes_last = {"spread": rest > 0, "drop": False, "uneven": rest > ranks.rank}[tail]
        self.count = full + takes_last
        wanted = ranks.size - rest if rest and tail == "spread" else 0
        cuts = np.fromiter(islice(_spare_cuts(edges, start), wanted), np.int64)
        if len(cuts) < wanted:
            raise _unequal(int(edges.take(np.array([last]))[0]) - start, ranks)
        self._uncut = int(edges.searchsorted(int(cuts.min()), "right")) - 1 if wanted else last
        self._tail = np.sort(np.concatenate([edges.take(np.arange(self._uncut, last + 1)), cuts]))
        """The edges after the first `_uncut` batches."""

    def batches(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
        rank, world = self._ranks
        steps = np.arange(first, stop) * world
        starts, stops, ends = self._edges_of(np.add.outer((rank, rank + 1, world), steps))
        edges = np.concatenate([[0], np.cumsum(stops - starts)])
        positions = np.arange(edges[-1]) + np.repeat(starts - edges[:-1], stops - starts)
        return positions, edges, ends.tolist()

    def _edges_of(self, batches: np.ndarray) -> np.ndarray:
        batches = batches + self._skipped
        edges, uncut = self._tail.take(batches - self._uncut, mode="clip"), batches < self._uncut
        edges[uncut] = self._edges.take(batches[uncut])
        return np.maximum(edges, self._start)


def _spare_cuts(edges: Edges, start: int) -> Iterator[int]:
    """Where batches can be cut, in an order that does not depend on `start`: halves come first."""

    def backwards() -> Iterator[tuple[int, int, int]]:
        for batch in range(len(edges) - 1, 0, -1):
            low, high = edges.take(np.array([batch - 1, batch])).tolist()
            if high <= start:
                return
            yield low, (low + high) // 2, high

    halves = (middle for low, middle, _ in backwards() if middle > low)
    others = (cut for low, mid, high in backwards() for cut in range(low + 1, high) if cut != mid)
    return (cut for cut in chain(halves, others) if cut > start)


def _unequal(rows: int, ranks: Ranks) -> ShardmillError:
    return ShardmillError(
        f"{ranks.size} ranks cannot take equal steps over {rows:,} rows in batches of this size "
        "without a duplicate. Pass drop_last=True to leave the last rows out, or uneven=True to "
        "let some ranks take one step fewer, which suits evaluation."
    )

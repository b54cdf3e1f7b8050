"""Which source each row of a mixture comes from: a pure function that can be undone.

The sources hang in a tree, and each fork shares its rows between two branches as evenly as whole
numbers allow. So any stretch of rows has the weights' proportions, to within a few rows.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from shardmill.base.keys import row_keys

_LONGEST_PERIOD = 1 << 30


@dataclass(frozen=True)
class _Branch:
    """It takes `share` of each `period` rows. `second` tells the two of a fork apart."""

    share: int
    period: int
    seed: int
    second: bool

    def taken(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many of the rows before each it takes, and whether it takes that one."""
        turns, within = np.divmod(rows, self.period)
        before, rest = np.divmod(within * self.share + self._phase(turns), self.period)
        return turns * self.share + before, rest >= self.period - self.share

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """The rows that it takes as these, counted from 0."""
        turns, within = np.divmod(numbers, self.share)
        within = ((within + 1) * self.period - 1 - self._phase(turns)) // self.share
        return turns * self.period + within

    def _phase(self, turns: np.ndarray) -> np.ndarray:
        """Random, or else a rank that takes every second row could get a single source."""
        phase = (row_keys(self.seed, turns) % np.uint64(self.period)).astype(np.int64)
        return self.period - 1 - phase if self.second else phase


_Tree = int | tuple[_Branch, "_Tree", "_Tree"]
"""A source, or a fork: its first branch, and what hangs on that and on the second."""


class Weave:
    def __init__(self, weights: Sequence[float]) -> None:
        self._paths: list[list[_Branch]] = [[] for _ in weights]
        """The branches from each source up to the root."""
        trees: list[tuple[Fraction, list[int], _Tree]]
        trees = sorted((Fraction(weight), [n], n) for n, weight in enumerate(weights) if weight)
        while len(trees) > 1:  # The lightest are joined first, which keeps the errors least.
            (light, few, first), (heavy, many, second) = heapq.heappop(trees), heapq.heappop(trees)
            part = max(light / (light + heavy), Fraction(1, _LONGEST_PERIOD))
            share, period = part.limit_denominator(_LONGEST_PERIOD).as_integer_ratio()
            branch = _Branch(share, period, len(trees), False)
            for source in few:
                self._paths[source].append(branch)
            for source in many:
                self._paths[source].append(_Branch(period - share, period, len(trees), True))
            heapq.heappush(trees, (light + heavy, few + many, (branch, first, second)))
        _, self._used, self._tree = trees[0]

    def deal(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each source of some rows, its places among them, and which of its draws they are."""
        pending = [(self._tree, np.arange(len(rows)), rows)]
        while pending:
            tree, where, numbers = pending.pop()
            if isinstance(tree, int):
                yield tree, where, numbers
                continue
            branch, first, second = tree
            before, mine = branch.taken(numbers)
            sides = (first, mine, before), (second, ~mine, numbers - before)
            pending += [(side, where[own], drawn[own]) for side, own, drawn in sides if own.any()]

    def rows(self, source: int, draws: np.ndarray) -> np.ndarray:
        """The rows that are these draws from a source."""
        for branch in self._paths[source]:
            draws = branch.rows(draws)
        return draws

    def count(self, source: int, rows: int) -> int:
        """How many of the first `rows` rows come from a source."""
        return int(self.counts(source, np.array([rows]))[0])

    def counts(self, source: int, rows: np.ndarray) -> np.ndarray:
        """`count` for each of `rows`."""
        counts = rows * (source in self._used)
        for branch in reversed(self._paths[source]):
            counts = branch.taken(counts)[0]
        return counts

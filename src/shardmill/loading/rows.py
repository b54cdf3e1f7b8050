"""Rising sequences of row numbers that are worked out on demand, and so take no memory by row."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from shardmill.base.keys import row_keys
from shardmill.loading import permutation

STRETCH = 1 << 18
"""How many rows a pass over all of them handles at a time."""

MOST_LISTED = 1 << 22
"""A random part of up to this many rows is quickest as an array."""

MOST_MARKS = 1 << 20
"""The most entries of an index into rows."""


def stretches(stop: int, start: int = 0, size: int = STRETCH) -> Iterator[np.ndarray]:
    """The numbers from `start` up to `stop`, `size` at a time."""
    return (np.arange(low, min(low + size, stop)) for low in range(start, stop, size))


class Rising(ABC):
    """It answers as an array of its numbers would. Its `repr` identifies them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, places: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def searchsorted(self, rows: np.ndarray) -> np.ndarray:
        """How many of the numbers lie below each of `rows`."""

    def item(self, place: int) -> int:
        return int(self[np.array([place])][0])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[np.arange(len(self))]


@dataclass(frozen=True)
class Stride(Rising):
    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return places * self.numbers.step + self.numbers.start

    def searchsorted(self, rows: np.ndarray) -> np.ndarray:
        return (-((self.numbers.start - rows) // self.numbers.step)).clip(0, len(self))

    def item(self, place: int) -> int:
        return self.numbers[place]


@dataclass(frozen=True)
class Nested(Rising):
    """The numbers of `rows` at `places`."""

    rows: Rising
    places: Rising

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return self.rows[self.places[places]]

    def searchsorted(self, rows: np.ndarray) -> np.ndarray:
        return self.places.searchsorted(self.rows.searchsorted(rows))


class Spread(Rising):
    """`count` of the numbers below `size`: a run of neighbours from each equal share of them.

    So they stand for all the numbers, and reading them takes few more blocks than they fill.
    """

    _RUNS = 4096

    def __init__(self, size: int, count: int) -> None:
        self._size, self._count, runs = size, count, min(count, self._RUNS)
        self._firsts = np.arange(runs + 1) * count // runs
        left_out = np.arange(runs + 1) * (size - count) // runs
        draws = row_keys(0, np.arange(runs)) % (np.diff(left_out) + 1).astype(np.uint64)
        self._shifts = left_out[:-1] + draws.astype(np.int64)

    def __repr__(self) -> str:
        return f"Spread({self._size}, {self._count})"

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return places + self._shifts[self._firsts[1:].searchsorted(places, "right")]

    def searchsorted(self, rows: np.ndarray) -> np.ndarray:
        run = (self._firsts[1:-1] + self._shifts[1:]).searchsorted(rows, "right")
        return (rows - self._shifts[run]).clip(self._firsts[run], self._firsts[run + 1])


class AllBut(Rising):
    """The numbers below `size`, less some rising ones."""

    def __init__(self, size: int, others: np.ndarray) -> None:
        self._size, self._others, self._kept_below = size, others, others - np.arange(len(others))

    def __repr__(self) -> str:
        return f"AllBut({self._size}, {xxhash.xxh3_64_intdigest(self._others.data)})"

    def __len__(self) -> int:
        return self._size - len(self._others)

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return places + self._kept_below.searchsorted(places, "right")

    def searchsorted(self, rows: np.ndarray) -> np.ndarray:
        return rows - self._others.searchsorted(rows)


class Drawn(Rising):
    """The numbers that a random order of those below `size` has from `start` up to `stop`.

    It counts them in stretches of one width, and finds one by testing its stretch's numbers.
    """

    def __init__(self, seed: int, size: int, start: int, stop: int) -> None:
        self._draw, self._width = (seed, size, start, stop), -(-size // MOST_MARKS)
        edges = np.append(np.arange(0, size, self._width), size)
        counts = np.zeros(len(edges), np.int64)
        most = 2 * (stop - start) > size  # Then it is quicker to count the others.
        for low, high in [(0, start), (stop, size)] if most else [(start, stop)]:
            for positions in stretches(high, low):
                np.add.at(counts[1:], permutation.permute(seed, size, positions) // self._width, 1)
        self._below = edges - counts.cumsum() if most else counts.cumsum()

    def __repr__(self) -> str:
        return f"Drawn{self._draw}"

    def __len__(self) -> int:
        return self._draw[3] - self._draw[2]

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return permutation.drawn_at(*self._draw, self._width, self._below, places)

    def searchsorted(self, rows: np.ndarray) -> np.ndarray:
        return permutation.drawn_below(*self._draw, self._width, self._below, rows)


def drawn(seed: int, size: int, start: int, stop: int) -> np.ndarray | Rising:
    """The numbers of `Drawn`. If they or the others are few, those are listed."""
    if stop - start <= MOST_LISTED:
        return _listed(seed, size, (start, stop))
    if size - (stop - start) <= MOST_LISTED // 2:
        return AllBut(size, _listed(seed, size, (0, start), (stop, size)))
    return Drawn(seed, size, start, stop)


def _listed(seed: int, size: int, *spans: tuple[int, int]) -> np.ndarray:
    numbers, filled = np.empty(sum(stop - start for start, stop in spans), np.int64), 0
    for start, stop in spans:
        for positions in stretches(stop, start):
            numbers[filled : filled + len(positions)] = permutation.permute(seed, size, positions)
            filled += len(positions)
    numbers.sort()
    return numbers

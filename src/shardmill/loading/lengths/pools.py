"""Batching by length for more rows than can be sorted at once: a pool of them at a time.

A pool has the same rows in every epoch, so the number of steps stays the same too.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from shardmill.base import threads
from shardmill.base.keys import key
from shardmill.loading import permutation
from shardmill.loading.lengths.buckets import Buckets
from shardmill.loading.settings import Settings

MOST_UNPOOLED = 1 << 22
POOL_ROWS = 1 << 18
_RUN = 64
"""A shuffled pool is made of runs of this many neighbours, from all over the view."""


class Pools:
    """The last pool takes the rows that are left over too."""

    def __init__(self, rows: int, settings: Settings, buckets: Callable[[np.ndarray], Buckets]):
        self.rows, self.settings, self.buckets = rows, settings, buckets
        self._batch = 1 if settings.sizes_vary else settings.batch_size or 1
        self.size = -(-POOL_ROWS // self._batch) * self._batch
        self.count = max(rows // self.size, 1)

    def places(self, pool: int) -> np.ndarray:
        stop = self.rows if pool == self.count - 1 else (pool + 1) * self.size
        places, runs = np.arange(pool * self.size, stop), self.rows // _RUN
        if self.settings.shuffled:
            in_runs = places[: max(runs * _RUN - places[0], 0)]
            in_runs[:] = permutation.permute(0, runs, in_runs // _RUN) * _RUN + in_runs % _RUN
        return places

    @cached_property
    def batches(self) -> np.ndarray:
        """The number of batches of each pool. If their sizes vary, all lengths are read for it."""
        if self.settings.sizes_vary:
            workers = threads.pool("count", min(threads.cores(), 4))
            each = workers.map(lambda n: self.buckets(self.places(n)).count(), range(self.count))
            return np.array(list(each))
        counts = np.full(self.count, self.size // self._batch)
        full, rest = divmod(self.rows - (self.count - 1) * self.size, self._batch)
        counts[-1] = full + bool(rest and not self.settings.drop_last)
        return counts

    @property
    def fingerprint(self) -> int:
        s = self.settings
        limits = s.batch_size, s.max_tokens, s.batching, s.drop_last, s.min_length, s.pad_multiple
        return key("pools", self.size, *limits, s.columns and sorted(s.columns))


class PooledEpoch:
    """The places of one epoch, and the edges of its batches as an array would give them."""

    def __init__(self, pools: Pools, seed: int) -> None:
        self._pools, self._seed, self._order = pools, seed, np.arange(pools.count)
        if pools.settings.shuffled:
            self._order[:-1] = permutation.shuffled(key(seed, "pools"), pools.count - 1)
        self._firsts = np.concatenate([[0], pools.batches[self._order].cumsum()])
        self._arranged = lru_cache(4)(self._arrange)

    def __len__(self) -> int:
        return int(self._firsts[-1]) + 1

    def places(self, positions: np.ndarray) -> np.ndarray:
        turns = np.minimum(positions // self._pools.size, self._pools.count - 1)
        return self._look_up(0, turns, positions - turns * self._pools.size)

    def take(self, batches: np.ndarray) -> np.ndarray:
        turns = self._firsts[1:-1].searchsorted(batches, "right")
        return self._look_up(1, turns, batches - self._firsts[turns]) + turns * self._pools.size

    def searchsorted(self, position: int, side: Literal["right"]) -> int:
        turn = min(position // self._pools.size, self._pools.count - 1)
        edges = self._arranged(turn)[1]
        return int(
            self._firsts[turn] + edges.searchsorted(position - turn * self._pools.size, side)
        )

    def _look_up(self, which: int, turns: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        found = np.empty_like(numbers)
        for turn in np.unique(turns).tolist():
            found[turns == turn] = self._arranged(turn)[which][numbers[turns == turn]]
        return found

    def _arrange(self, turn: int) -> tuple[np.ndarray, np.ndarray]:
        places, seed = self._pools.places(self._order[turn]), key(self._seed, turn)
        own = np.arange(len(places))
        if self._pools.settings.shuffled:
            own = permutation.permute(seed, len(places), own)
        arranged, edges = self._pools.buckets(places).arrange(own, key(seed, "buckets"))
        return places[arranged], edges

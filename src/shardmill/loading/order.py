"""Which row stands at each position of an epoch: a pure function of the seed and the epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from shardmill.base.keys import key, uniform
from shardmill.loading.lengths import pools
from shardmill.loading.lengths.buckets import Buckets
from shardmill.loading.ranks import Ranks
from shardmill.loading.schedule import CutSchedule, EvenSchedule, Schedule, Tail
from shardmill.loading.selection import row_weights
from shardmill.loading.settings import Settings
from shardmill.loading.shuffling import Free, Places, shuffler
from shardmill.loading.view import View

_UNSHUFFLED_WINDOWS = 6
"""In stored order a window only reads ahead, and this many times fewer bytes do."""


@dataclass(frozen=True)
class Epoch:
    """One rank's part of an epoch, from some position on."""

    places: Places
    steps: Schedule
    batch_rows: int
    """About how many rows a batch has."""
    window: int | None
    """If blocks are read ahead and then let go, the number of positions that they serve."""


class Order:
    def __init__(self, view: View, settings: Settings, lengths: Callable[[np.ndarray], np.ndarray]):
        self._view, self._settings, self._lengths = view, settings, lengths
        self._rows, self._shuffler = len(view), shuffler(view)
        self._streamed = view.table.compressed or self._shuffler.bytes > settings.stream_above
        self._weights = None if settings.weights is None else row_weights(view, settings.weights)

    def epoch(self, seed: int, number: int, start: int, ranks: Ranks) -> Epoch:
        settings, seed = self._settings, key(seed, number)
        tail: Tail = "drop" if settings.drop_last else "uneven" if settings.uneven else "spread"
        if settings.by_length and self._pools:
            pooled = pools.PooledEpoch(self._pools, seed)
            cut = CutSchedule(pooled, start, ranks, tail)
            return Epoch(pooled.places, cut, self._rows // len(pooled) + 1, None)
        places, window = self._places(seed)
        if not settings.by_length:
            steps = EvenSchedule(self._rows, start, settings.batch_size or 1, ranks, tail)
            return Epoch(places, steps, settings.batch_size or 1, window)
        everything = places(np.arange(self._rows))
        arranged, edges = self._buckets.arrange(everything, key(seed, "buckets"))
        batch_rows = len(arranged) // len(edges) + 1
        return Epoch(arranged.take, CutSchedule(edges, start, ranks, tail), batch_rows, None)

    @cached_property
    def fingerprint(self) -> int:
        """Differs wherever the same seed and position would mean other rows."""
        settings = self._settings
        parts: list[object] = [settings.shuffled]
        if self._streamed and settings.shuffled:
            parts.append(settings.window)
        if self._weights is not None:
            parts.append(xxhash.xxh3_64_intdigest(self._weights.data))
        if settings.by_length:
            parts.append((self._pools or self._buckets).fingerprint)
        return key(*parts)

    @cached_property
    def _buckets(self) -> Buckets:
        return self._buckets_of(np.arange(self._rows))

    @cached_property
    def _pools(self) -> pools.Pools | None:
        if self._rows <= pools.MOST_UNPOOLED or self._weights is not None:
            return None
        return pools.Pools(self._rows, self._settings, self._buckets_of)

    def _buckets_of(self, places: np.ndarray) -> Buckets:
        indices = self._view.indices_at(places)
        return Buckets(self._lengths(places), self._settings, indices, self._weights)

    def _places(self, seed: int) -> tuple[Places, int | None]:
        rows, shuffled = self._shuffler, self._settings.shuffled
        if self._weights is not None:
            rows = Free(self._view, self._drawn(self._weights, key(seed, "weights")))
        room, window = None, None
        if self._streamed and self._rows:
            room = self._settings.window // (1 if shuffled else _UNSHUFFLED_WINDOWS)
            window = rows.window(room)
        return rows.shuffled(seed, room) if shuffled else np.asarray, window

    def _drawn(self, weights: np.ndarray, seed: int) -> np.ndarray:
        if not self._settings.sizes_vary:
            return _draw(weights, seed)
        by_length = self._buckets.by_length  # Then each bucket's count is close to its share too.
        return by_length[_draw(weights[by_length], seed)]


def _draw(weights: np.ndarray, seed: int) -> np.ndarray:
    """As many places as there are, one from each equal stretch of the summed weights."""
    ends, count = np.cumsum(weights), len(weights)
    marks = (np.arange(count) + uniform(seed, count)) / max(count, 1) * ends[-1:]
    return ends.searchsorted(np.minimum(marks, np.nextafter(ends[-1:], 0)), "right")

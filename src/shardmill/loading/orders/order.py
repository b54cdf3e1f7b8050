"""Which row stands at each position of an epoch: a pure function of the seed and the state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from shardmill.base.keys import key, uniform
from shardmill.loading.lengths import pools
from shardmill.loading.lengths.buckets import Buckets
from shardmill.loading.orders.dealing import ALONE, History, redealt
from shardmill.loading.orders.schedule import CutSchedule, EvenSchedule, Schedule, Tail
from shardmill.loading.orders.shuffling import Free, Places, shuffler
from shardmill.loading.ranks import Ranks
from shardmill.loading.selection import row_weights
from shardmill.loading.settings import Settings
from shardmill.loading.view import View

_UNSHUFFLED_WINDOWS = 6
"""In stored order a window only reads ahead, and this many times fewer bytes do."""


@dataclass(slots=True)
class Epoch:
    """One rank's part of an epoch, from some position on."""

    places: Places
    steps: Schedule
    batch_rows: int
    """About how many rows a batch has."""
    window: int | None
    """If blocks are read ahead and then let go: over how many positions, of all ranks together,
    this rank needs a window of them."""


class Order:
    def __init__(self, view: View, settings: Settings, lengths: Callable[[np.ndarray], np.ndarray]):
        self._view, self._settings, self._lengths = view, settings, lengths
        self._rows, self._shuffler = len(view), shuffler(view)
        self._streamed = view.table.streamed or self._shuffler.bytes > settings.stream_above
        self._weights = None if settings.weights is None else row_weights(view, settings.weights)

    def epoch(self, seed: int, number: int, start: int, ranks: Ranks, history: History) -> Epoch:
        settings, seed = self._settings, key(seed, number)
        tail: Tail = "drop" if settings.drop_last else "uneven" if settings.uneven else "spread"
        if settings.by_length and self._pools:
            pooled = pools.PooledEpoch(self._pools, seed)
            cut = CutSchedule(pooled, start, ranks, tail)
            return Epoch(pooled.places, cut, self._rows // len(pooled) + 1, None)
        places, window = self._places(seed, history)
        if not settings.by_length:
            steps = EvenSchedule(self._rows, start, settings.batch_size or 1, ranks, tail)
            return Epoch(places, steps, settings.batch_size or 1, window)
        everything = places(np.arange(self._rows))
        arranged, edges = self._buckets.arrange(everything, key(seed, "buckets"))
        batch_rows = len(arranged) // len(edges) + 1
        return Epoch(arranged.take, CutSchedule(edges, start, ranks, tail), batch_rows, None)

    def history(self, before: History, start: int, ranks: Ranks) -> History:
        """What the order depends on if `ranks` go on at `start`. Most orders depend on none."""
        settings = self._settings
        if not (self._streamed and settings.shuffled) or settings.by_length:
            return ALONE
        if not start:
            before = ((0, ranks.size),)
        if self._shuffler.is_whole(settings.window, before[0][1]):
            return ALONE
        earlier = tuple(change for change in before if change[0] < start)
        if earlier and earlier[-1][1] == ranks.size:
            return earlier
        return *earlier, (start, ranks.size)

    @cached_property
    def fingerprint(self) -> int:
        """Differs wherever the same seed and position would mean other rows."""
        settings = self._settings
        parts: list[object] = [settings.shuffled]
        if self._streamed and settings.shuffled:
            whole = self._shuffler.is_whole(settings.window, 1)
            parts.append(settings.window if whole else f"windows of {settings.window}")
        if self._weights is not None:
            parts.append(xxhash.xxh3_64_intdigest(self._weights.data))
        if settings.by_length:
            parts.append((self._pools or self._buckets).fingerprint)
        return key(*parts)

    def fingerprint_after(self, history: History) -> int:
        """Tells a state that has lost its history from one that never had any."""
        return self.fingerprint if history == ALONE else key(self.fingerprint, history)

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

    def _places(self, seed: int, history: History) -> tuple[Places, int | None]:
        rows = self._shuffler
        if self._weights is not None:
            rows = Free(self._view, self._drawn(self._weights, key(seed, "weights")))
        if not (self._streamed and self._rows):
            return rows.shuffled(seed, None, 1) if self._settings.shuffled else np.asarray, None
        room, first = self._settings.window, history[0][1]
        if not self._settings.shuffled:
            return np.asarray, rows.window(room // _UNSHUFFLED_WINDOWS, 1)
        places, window = rows.shuffled(seed, room, first), rows.window(room, first)
        if len(history) == 1:
            return places, window
        # Each earlier rank left a stretch, whose rest may be short and still need a whole window.
        (start, ranks), stretches = history[-1], sum(size for _, size in history)
        window = min(window // first * ranks // 2, (self._rows - start) * ranks // stretches)
        return lambda positions: places(redealt(positions, self._rows, history)), max(window, 1)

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

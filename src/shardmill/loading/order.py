"""Which row stands at each position of an epoch: a pure function of the seed and the epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import xxhash

from shardmill.base.keys import key, uniform
from shardmill.loading import permutation
from shardmill.loading.buckets import Buckets
from shardmill.loading.permutation import LANES
from shardmill.loading.ranks import Ranks
from shardmill.loading.schedule import CutSchedule, EvenSchedule, Schedule, Tail
from shardmill.loading.selection import row_weights
from shardmill.loading.settings import Settings
from shardmill.loading.view import View

Places = Callable[[np.ndarray], np.ndarray]
"""From positions in an epoch to places in a view."""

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
    def __init__(self, view: View, settings: Settings, lengths: Places):
        self._view, self._settings, self._lengths = view, settings, lengths
        self._rows, table = len(view), view.table
        self._streamed = table.compressed or self._rows * table.row_bytes > settings.stream_above
        self._weights = None if settings.weights is None else row_weights(view, settings.weights)

    def epoch(self, seed: int, number: int, start: int, ranks: Ranks) -> Epoch:
        settings, seed = self._settings, key(seed, number)
        tail: Tail = "drop" if settings.drop_last else "uneven" if settings.uneven else "spread"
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
            parts.append(self._buckets.fingerprint)
        return key(*parts)

    @cached_property
    def _buckets(self) -> Buckets:
        return Buckets(
            self._lengths(np.arange(self._rows)), self._settings, self._view.indices, self._weights
        )

    def _places(self, seed: int) -> tuple[Places, int | None]:
        drawn = None if self._weights is None else self._drawn(self._weights, key(seed, "weights"))
        shuffled, window = self._settings.shuffled, None
        if self._streamed and self._rows:
            blocks = self._own_blocks if drawn is None else _Blocks(self._view, drawn)
            room = self._settings.window // (1 if shuffled else _UNSHUFFLED_WINDOWS)
            window = self._rows
            if blocks.bytes > room:
                lanes = next((n for n in LANES if n * blocks.bytes <= room * len(blocks)), 1)
                width = max(1, int(self._rows * room / blocks.bytes) // lanes)
                window = lanes * width
                if shuffled:
                    return blocks.shuffled(seed, lanes, width), window
        if not shuffled:
            return np.asarray, window
        permuted = partial(permutation.permute, seed, self._rows)
        if drawn is None:
            return permuted, window
        return lambda positions: drawn[permuted(positions)], window

    def _drawn(self, weights: np.ndarray, seed: int) -> np.ndarray:
        if not self._settings.sizes_vary:
            return _draw(weights, seed)
        by_length = self._buckets.by_length  # Then each bucket's count is close to its share too.
        return by_length[_draw(weights[by_length], seed)]

    @cached_property
    def _own_blocks(self) -> "_Blocks":
        return _Blocks(self._view, None)


class _Blocks:
    """Places of a view, by default all, grouped by the stored block that their rows lie in."""

    def __init__(self, view: View, places: np.ndarray | None) -> None:
        table, self._places = view.table, places
        edges = table.block_edges
        if places is not None or not view.is_entire:
            rows = view.rows if places is None else view.rows[places]
            by_row = np.argsort(rows, kind="stable")
            self._places = by_row if places is None else places[by_row]
            edges = rows[by_row].searchsorted(edges)
        used = np.flatnonzero(np.diff(edges))
        self._starts, self._sizes = edges[used], np.diff(edges)[used]
        self.bytes = max(1, int(np.diff(table.block_edges)[used].sum() * table.row_bytes))

    def __len__(self) -> int:
        return len(self._sizes)

    def shuffled(self, seed: int, lanes: int, width: int) -> Places:
        """Lay the blocks end to end at random, and let each lane shuffle along its stretch."""
        order = permutation.shuffled(key(seed, "blocks"), len(self._sizes))
        ends = np.cumsum(self._sizes[order])
        shifts = (self._starts + self._sizes)[order] - ends

        def places(positions: np.ndarray) -> np.ndarray:
            laid = permutation.permute_in_lanes(seed, int(ends[-1]), lanes, width, positions)
            laid += shifts[ends.searchsorted(laid, "right")]
            return laid if self._places is None else self._places[laid]

        return places


def _draw(weights: np.ndarray, seed: int) -> np.ndarray:
    """As many places as there are, one from each equal stretch of the summed weights."""
    ends, count = np.cumsum(weights), len(weights)
    marks = (np.arange(count) + uniform(seed, count)) / max(count, 1) * ends[-1:]
    return ends.searchsorted(np.minimum(marks, np.nextafter(ends[-1:], 0)), "right")

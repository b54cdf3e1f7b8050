"""Random orders of a view's places: as a whole, within a window, or source by source."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Protocol

import numpy as np

from shardmill.base.keys import key
from shardmill.loading import permutation
from shardmill.loading.derived.mixed import MixedTable, Strand
from shardmill.loading.permutation import LANES
from shardmill.loading.view import View

Places = Callable[[np.ndarray], np.ndarray]
"""From positions in an epoch to places in a view."""


class Shuffler(Protocol):
    """`room` is the bytes of blocks that may be held at a time, or None if all are mapped."""

    @property
    def bytes(self) -> float:
        """The size of the rows that are read."""

    def window(self, room: int) -> int:
        """The number of positions that so many bytes of blocks serve."""

    def shuffled(self, seed: int, room: int | None) -> Places: ...


def shuffler(view: View) -> Shuffler:
    """A whole mixture keeps its proportions in every stretch. Any other view is shuffled freely."""
    if view.is_entire and type(view.table) is MixedTable:
        return _BySource(view.table)
    return Free(view)


class Free(Shuffler):
    """Any order of some places of a view, by default all."""

    def __init__(self, view: View, places: np.ndarray | None = None) -> None:
        self._view, self._places, self._rows = view, places, len(view)

    @property
    def bytes(self) -> float:
        return self._rows * self._view.table.row_bytes

    def window(self, room: int) -> int:
        lanes, width = self._lanes(room) or (1, self._rows)
        return lanes * width

    def shuffled(self, seed: int, room: int | None) -> Places:
        if room is not None and (lanes := self._lanes(room)):
            return self._blocks.shuffled(seed, *lanes)
        permuted, places = partial(permutation.permute, seed, self._rows), self._places
        return permuted if places is None else lambda positions: places[permuted(positions)]

    def fits(self, room: int | None) -> bool:
        return room is None or not self._rows or self._blocks.bytes <= room

    def _lanes(self, room: int) -> tuple[int, int] | None:
        """The number of lanes and the places that each shuffles at a time, unless all fit."""
        if self.fits(room):
            return None
        blocks = self._blocks
        lanes = next((n for n in LANES if n * blocks.bytes <= room * len(blocks)), 1)
        return lanes, max(1, int(self._rows * room / blocks.bytes) // lanes)

    @cached_property
    def _blocks(self) -> "_Blocks":
        return _Blocks(self._view, self._places)


class _BySource(Shuffler):
    """Each position keeps its source, and each lap over a source has an order of its own."""

    def __init__(self, table: MixedTable) -> None:
        self._table = table
        self._laps = {n: _Laps(strand) for n, strand in enumerate(table.strands) if strand.draws}

    @property
    def bytes(self) -> float:
        return sum(laps.parts[0].bytes for laps in self._laps.values())

    def window(self, room: int) -> int:
        windows = [
            part.window(self._share(source, room)) * self._table.rows // laps.strand.draws
            for source, laps in self._laps.items()
            for part in laps.parts
            if not part.fits(self._share(source, room))
        ]
        return min(windows, default=self._table.rows)

    def shuffled(self, seed: int, room: int | None) -> Places:
        weave = self._table.weave
        orders = {
            source: laps.shuffled(key(seed, source), room and self._share(source, room))
            for source, laps in self._laps.items()
        }

        def places(positions: np.ndarray) -> np.ndarray:
            found = np.empty_like(positions)
            for source, where, draws in weave.deal(positions):
                found[where] = weave.rows(source, orders[source](draws))
            return found

        return places

    def _share(self, source: int, room: int) -> int:
        return max(room * self._table.strands[source].draws // self._table.rows, 1)


class _Laps:
    """The draws from one source."""

    def __init__(self, strand: Strand) -> None:
        self.strand = strand
        views = [strand.view] * bool(strand.in_laps) + [strand.rest] * bool(len(strand.rest))
        self.parts = [Free(view) for view in views]
        """The rows of a whole lap, if there is one, and those of the last if it is short."""

    def shuffled(self, seed: int, room: int | None) -> Places:
        draws, lap = self.strand.draws, len(self.strand.view)
        if all(part.fits(room) for part in self.parts):
            return partial(permutation.permute_in_lanes, seed, draws, 1, lap)

        @lru_cache(4)
        def order(number: int) -> Places:
            part = self.parts[0 if number * lap < self.strand.in_laps else -1]
            return part.shuffled(key(seed, number), room)

        def places(positions: np.ndarray) -> np.ndarray:
            numbers, within = np.divmod(positions, lap)
            for number in np.unique(numbers).tolist():
                within[numbers == number] = order(number)(within[numbers == number])
            return numbers * lap + within

        return places


class _Blocks:
    """Places of a view, by default all, grouped by the stored block that their rows lie in."""

    def __init__(self, view: View, places: np.ndarray | None) -> None:
        table, self._places = view.table, places
        edges = table.block_edges
        if places is None and view.rising:
            edges = view.rising.searchsorted(edges)
        else:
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

"""Random orders of a view's places: as a whole, window by window, or source by source."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from math import ceil
from typing import Protocol

import numpy as np

from shardmill.base.keys import key
from shardmill.loading import permutation
from shardmill.loading.derived.mixed import MixedTable, Strand
from shardmill.loading.orders.dealing import dealt, dealt_in_windows, firsts, in_turn
from shardmill.loading.view import View

Places = Callable[[np.ndarray], np.ndarray]
"""From positions in an epoch to places in a view."""

_TRIFLE = 8 << 20
"""So few bytes are not worth sharing out: every rank reads them all."""
_RUN_BYTES = 256 << 10
"""A run of this size is read with little waste, where blocks can be read in parts."""
_LEAST_RUNS = 32
"""A rank mixes this many runs even if it then reads more than its share."""


class Shuffler(Protocol):
    """`room` is the bytes of blocks that a rank may hold at a time, or None if all are mapped.

    `ranks` take the positions in turn, and each is to read blocks of its own.
    """

    @property
    def bytes(self) -> float:
        """The size of the rows that are read."""

    def is_whole(self, room: int | None, ranks: int) -> bool:
        """Whether all rows are shuffled at once, in an order that suits any number of ranks."""

    def window(self, room: int, ranks: int) -> int:
        """The number of positions over which a rank needs so many bytes of blocks."""

    def shuffled(self, seed: int, room: int | None, ranks: int) -> Places: ...


def shuffler(view: View) -> Shuffler:
    """A whole mixture keeps its proportions in every stretch. Any other view is shuffled freely."""
    if view.is_entire and type(view.table) is MixedTable:
        return _BySource(view.table)
    return Free(view)


class Free(Shuffler):
    """Any order of some places of a view, by default all.

    Where they cannot be shuffled at once, the blocks are laid end to end at random. Each rank gets
    a stretch of that line, and within a window of it takes a row from each block in turn. So a
    batch has rows of as many blocks as it can, in the first window as in the last.
    """

    def __init__(self, view: View, places: np.ndarray | None = None) -> None:
        self._view, self._places, self._rows = view, places, len(view)

    @property
    def bytes(self) -> float:
        return self._rows * self._view.table.row_bytes

    def is_whole(self, room: int | None, ranks: int) -> bool:
        if room is None or not self._rows:
            return True
        worth_sharing = ranks > 1 and not self._view.table.compressed
        return self._blocks.bytes <= (min(room, _TRIFLE) if worth_sharing else room)

    def window(self, room: int, ranks: int) -> int:
        if self.is_whole(room, ranks):
            return self._rows
        share = max(self._rows // ranks, 1)
        least = max(int(self._rows * room / self._blocks.bytes), 1)
        return share // max(share // least, 1) * ranks

    def shuffled(self, seed: int, room: int | None, ranks: int) -> Places:
        rows, chosen = self._rows, self._places
        if room is None or self.is_whole(room, ranks):
            permuted = partial(permutation.permute, seed, rows)
            return permuted if chosen is None else lambda positions: chosen[permuted(positions)]
        blocks, width = self._blocks, self.window(room, ranks) // ranks
        starts, sizes = blocks.runs(self._cuts(room, ranks))
        order = permutation.shuffled(key(seed, "blocks"), len(sizes))
        edges, starts = np.concatenate([[0], sizes[order].cumsum()]), starts[order]
        lanes = max(round(width * len(sizes) / rows), 1)

        def places(positions: np.ndarray) -> np.ndarray:
            laid = dealt_in_windows(positions, rows, ranks, width, lanes)
            found = permutation.permute_in_runs(seed, edges, starts, laid)
            return found if blocks.places is None else blocks.places[found]

        return places

    def _cuts(self, room: int, ranks: int) -> int:
        """Into how many runs a block is cut, so that a rank with few blocks still mixes many."""
        blocks = self._blocks
        wanted = ceil(room * ranks / blocks.bytes)
        needed = ceil(_LEAST_RUNS * ranks / len(blocks))
        free = round(blocks.bytes / len(blocks) / _RUN_BYTES) if self._view.table.divisible else 1
        return max(min(wanted, max(free, needed)), 1)

    @cached_property
    def _blocks(self) -> "_Blocks":
        return _Blocks(self._view, self._places)


class _BySource(Shuffler):
    """The sources come as they are woven, and each lap over one has an order of its own."""

    def __init__(self, table: MixedTable) -> None:
        self._table = table
        self._laps = {n: _Laps(strand) for n, strand in enumerate(table.strands) if strand.draws}

    @property
    def bytes(self) -> float:
        return sum(laps.parts[0].bytes for laps in self._laps.values())

    def is_whole(self, room: int | None, ranks: int) -> bool:
        return all(laps.is_whole(self._share(laps, room), ranks) for laps in self._laps.values())

    def window(self, room: int, ranks: int) -> int:
        # Half, because the sources' own windows do not end together. A short last lap is left out:
        # its rows lie far apart, and windows as narrow as its would read the others' blocks anew.
        windows = [
            part.window(share, ranks) * self._table.rows // (2 * laps.strand.draws)
            for laps in self._laps.values()
            for part in laps.parts[:1]
            if (share := self._share(laps, room)) and not part.is_whole(share, ranks)
        ]
        return max(min(windows, default=self._table.rows), 1)

    def shuffled(self, seed: int, room: int | None, ranks: int) -> Places:
        """A rank walks its own stretch of the weave, so it is known which draws fall to it."""
        weave, rows = self._table.weave, self._table.rows
        orders = {
            source: laps.shuffled(key(seed, source), self._share(laps, room), ranks)
            for source, laps in self._laps.items()
        }
        edges = {source: weave.counts(source, firsts(rows, ranks)) for source in orders}

        def places(positions: np.ndarray) -> np.ndarray:
            found = np.empty_like(positions)
            for source, where, draws in weave.deal(dealt(positions, rows, ranks)):
                found[where] = weave.rows(source, orders[source](in_turn(draws, edges[source])))
            return found

        return places

    def _share(self, laps: "_Laps", room: int | None) -> int | None:
        return room and max(room * laps.strand.draws // self._table.rows, 1)


class _Laps:
    """The draws from one source."""

    def __init__(self, strand: Strand) -> None:
        self.strand = strand
        views = [strand.view] * bool(strand.in_laps) + [strand.rest] * bool(len(strand.rest))
        self.parts = [Free(view) for view in views]
        """The rows of a whole lap, if there is one, and those of the last if it is short."""

    def is_whole(self, room: int | None, ranks: int) -> bool:
        return all(part.is_whole(room, ranks) for part in self.parts)

    def shuffled(self, seed: int, room: int | None, ranks: int) -> Places:
        draws, lap = self.strand.draws, len(self.strand.view)
        if self.is_whole(room, ranks):
            return partial(permutation.permute_in_laps, seed, draws, lap)

        @lru_cache(4)
        def order(number: int) -> Places:
            part = self.parts[0 if number * lap < self.strand.in_laps else -1]
            return part.shuffled(key(seed, number), room, ranks)

        def places(positions: np.ndarray) -> np.ndarray:
            numbers, within = np.divmod(positions, lap)
            for number in np.unique(numbers).tolist():
                within[numbers == number] = order(number)(within[numbers == number])
            return numbers * lap + within

        return places


class _Blocks:
    """Places of a view, by default all, grouped by the stored block that their rows lie in."""

    def __init__(self, view: View, places: np.ndarray | None) -> None:
        table, self.places = view.table, places
        edges = table.block_edges
        if places is None and view.rising:
            edges = view.rising.searchsorted(edges)
        else:
            rows = view.rows if places is None else view.rows[places]
            by_row = np.argsort(rows, kind="stable")
            self.places = by_row if places is None else places[by_row]
            edges = rows[by_row].searchsorted(edges)
        used = np.flatnonzero(np.diff(edges))
        self._starts, self._sizes = edges[used], np.diff(edges)[used]
        self.bytes = max(1, int(np.diff(table.block_edges)[used].sum() * table.row_bytes))

    def __len__(self) -> int:
        return len(self._sizes)

    def runs(self, cuts: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each of the `cuts` equal parts of each block starts in `places`, and its size."""
        edges = self._starts[:, None] + self._sizes[:, None] * np.arange(cuts + 1) // cuts
        sizes = np.diff(edges)
        return edges[:, :-1][sizes > 0], sizes[sizes > 0]

"""The earlier steps of sequences that a split by time has cut, where they lie in earlier splits."""

import numpy as np

from shardmill.store.columns import Ragged
from shardmill.store.pages import Pages
from shardmill.store.table import Table

FIRST_STEP = "first_step"
"""The column that numbers a row's first step. A sequence's pieces count on from each other."""

_EARLIER = {"validation": ("train",), "test": ("train", "validation")}


class History:
    """Numbers the steps of a table's sequences as if each began with those of earlier splits.

    A sequence's pieces are rows of `table`, in which the rows of `base` keep their numbers.
    """

    def __init__(self, base: Table, column: str) -> None:
        """`column` has an item for each step."""
        parts = {(files.manifest.checksum, split): (files, split) for files, split in base.parts}
        for files, split in base.parts:
            for earlier in _EARLIER.get(split, ()):
                if earlier in files.manifest.splits:
                    parts.setdefault((files.manifest.checksum, earlier), (files, earlier))
        self.table = base.over(list(parts.values()))
        lengths = self.table.lengths(column)
        previous = np.append(self._previous(lengths), -1)
        own = np.arange(base.rows)
        chains = np.stack([previous[previous[own]], previous[own], own], 1)
        self.pieces: np.ndarray = chains[chains >= 0]
        self.first = np.concatenate([[0], lengths[self.pieces].cumsum()])
        """The number of each piece's first step, then the number of steps."""
        self.ends = self.first[(chains >= 0).sum(1).cumsum()]
        """For each row of the base, the number after its last step."""

    def _previous(self, lengths: np.ndarray) -> np.ndarray:
        """The row that each row goes on from, or -1. A silo may lack it."""
        starts, parts = np.asarray(self.table.read(FIRST_STEP)), self.table.parts
        datasets = [int(files.manifest.checksum[:15], 16) for files, _ in parts]
        starts = starts + np.repeat(datasets, [files.manifest.rows(x) for files, x in parts])
        stops = starts + lengths
        order = stops.argsort()
        found = order[stops[order].searchsorted(starts).clip(max=len(order) - 1)]
        return np.where((stops[found] == starts) & (lengths > 0), found, -1)

    def stored(
        self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages
    ) -> tuple[np.ndarray, np.ndarray]:
        """Spans of these numbers as spans of `table`: one for each piece that they touch."""
        pieces = self.first.searchsorted(starts, "right") - 1
        if (stops > self.first[pieces + 1]).any():
            counts = self.first.searchsorted(stops) - pieces
            pieces = np.arange(counts.sum()) + (pieces - counts.cumsum() + counts).repeat(counts)
            starts = np.maximum(starts.repeat(counts), self.first[pieces])
            stops = np.minimum(stops.repeat(counts), self.first[pieces + 1])
        shifts = self.table.spans(name, self.pieces[pieces], pages)[0] - self.first[pieces]
        return starts + shifts, stops + shifts

    def gather(self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages) -> Ragged:
        parts = self.table.gather_spans(name, *self.stored(name, starts, stops, pages), pages)
        return Ragged.from_lengths(parts.values, stops - starts)

"""Which documents lie in which block: end to end, or fitted together whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.base.jit import kernel
from shardmill.loading.derived.ending import IDS
from shardmill.loading.derived.fitting import fit
from shardmill.loading.rows import MOST_MARKS, STRETCH, stretches
from shardmill.loading.view import View

POOL_TOKENS = 32 << 20
"""Whole rows are fitted with neighbours that have this many tokens, so that streaming works."""
_POOL_BLOCKS = 1024


@dataclass(frozen=True)
class Documents:
    view: View
    lacking: bool | np.ndarray
    """Whether all, or each, get the end-of-text token after them."""

    def added(self, places: np.ndarray) -> np.ndarray:
        if isinstance(self.lacking, np.ndarray):
            return self.lacking[places]
        return np.full(len(places), self.lacking)

    def lengths(self, places: np.ndarray) -> np.ndarray:
        """With the token that is added."""
        return self.view.table.lengths(IDS, self.view.rows_at(places)) + self.added(places)


class Contents(NamedTuple):
    """Block `b` is the start of the documents `edges[b]` to `edges[b + 1]`, less `skips[b]` ids."""

    places: np.ndarray
    edges: np.ndarray
    skips: np.ndarray


class Layout(Protocol):
    blocks: int

    def contents(self, blocks: np.ndarray) -> Contents: ...

    def neighbourhoods(self, blocks: int) -> np.ndarray:
        """The first of each run of blocks that are read together, at best `blocks` of them."""


class EndToEnd(Layout):
    """It notes where every `_stride`th document starts, and finds the others when it reads."""

    def __init__(self, documents: Documents, length: int) -> None:
        view, table = documents.view, documents.view.table
        self._length, self._count = length, len(view)
        self._stride = stride = -(-len(view) // MOST_MARKS)
        self._unread = np.zeros(0, bool)
        """For each shard, whether its marks still stand at its start for want of its offsets."""
        if view.is_entire and table.adjoining and isinstance(documents.lacking, bool):
            # The stored offsets have summed the lengths already.
            self._table, self._added = table, documents.lacking
            self._firsts, starts = table.landmarks(IDS)
            self._starts = starts + self._firsts * self._added
            counts = np.diff(-(-self._firsts // stride))
            self._marks = np.append(self._starts[:-1].repeat(counts), self._starts[-1])
            self._unread = np.ones(len(counts), bool)
        else:
            sums = [
                np.add.reduceat(documents.lengths(places), np.arange(0, len(places), stride))
                for places in stretches(len(view), size=max(STRETCH // stride, 1) * stride)
            ]
            self._marks = np.concatenate([[0], *sums]).cumsum()
        self.blocks = -(-int(self._marks[-1]) // length)

    def contents(self, blocks: np.ndarray) -> Contents:
        if self._unread.any():
            self._read_marks(blocks * self._length)
        starts, stops, skips = _around(self._marks, self._stride, self._count, self._length, blocks)
        places, edges = _runs(starts, stops)
        return Contents(places, edges, skips)

    def neighbourhoods(self, blocks: int) -> np.ndarray:
        return np.arange(0, self.blocks, blocks)

    def _read_marks(self, tokens: np.ndarray) -> None:
        """Put right those in and next to the shards that hold the blocks which start here."""
        size, inner = len(self._starts), self._starts[1:-1]
        opened = np.bincount(inner.searchsorted(tokens, "right"), minlength=size)
        closed = np.bincount(inner.searchsorted(tokens + self._length, "right") + 1, minlength=size)
        shards = np.flatnonzero((np.cumsum(opened - closed)[:-1] > 0) & self._unread)
        if len(shards):
            lows, highs = self._firsts[shards], self._firsts[shards + 1]
            stops = np.minimum(-(-highs // self._stride) + 1, len(self._marks) - 1)
            marks, _ = _runs(lows // self._stride, stops)
            rows = marks * self._stride
            starts, _ = self._table.spans(IDS, rows, self._table.pages())
            self._marks[marks] = starts + rows * self._added
            self._unread[shards] = False


class Fitted(Layout):
    def __init__(self, documents: Documents, length: int) -> None:
        view = documents.view
        self._places = np.empty(len(view), np.min_scalar_type(len(view)))
        edges, self._pools, taken, self.blocks = [np.zeros(1, np.int64)], [], 0, 0
        for first, lengths in _pools(documents, max(POOL_TOKENS, _POOL_BLOCKS * length)):
            if lengths.max() > length:
                raise _too_long(documents, first + int(lengths.argmax()), length)
            places, own = fit(lengths, length)
            self._places[taken : taken + len(places)] = places.astype(np.int64) + first
            edges.append(own[1:] + taken)
            self._pools.append(self.blocks)
            taken, self.blocks = taken + len(places), self.blocks + len(own) - 1
        self._edges = np.concatenate(edges)

    def contents(self, blocks: np.ndarray) -> Contents:
        seats, edges = _runs(self._edges[blocks], self._edges[blocks + 1])
        return Contents(self._places[seats].astype(np.int64), edges, np.zeros_like(blocks))

    def neighbourhoods(self, blocks: int) -> np.ndarray:
        return np.array(self._pools, np.int64)


def _pools(documents: Documents, tokens: int) -> Iterator[tuple[int, np.ndarray]]:
    """The first place and the lengths of runs of documents with one to two times `tokens`."""
    first, lengths = 0, np.zeros(0, np.int64)
    for places in stretches(len(documents.view)):
        lengths = np.concatenate([lengths, documents.lengths(places)])
        ends = lengths.cumsum()
        cuts = ends.searchsorted(np.arange(tokens, ends[-1] - tokens + 1, tokens))
        *pools, lengths = np.split(lengths, np.unique(cuts[cuts > 0]))
        for pool in pools:
            yield first, pool
            first += len(pool)
    if len(lengths):
        yield first, lengths


@kernel
def _around(
    marks: np.ndarray, stride: int, documents: int, length: int, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The marked documents on both sides of each block, and the tokens from the first up to it."""
    tokens, lows, size = blocks * length, np.zeros_like(blocks), len(marks) - 1
    while size > 1:  # The binary searches go in step, so that they wait for memory together.
        half = size >> 1
        for i in range(len(blocks)):
            lows[i] += half * (marks[lows[i] + half] <= tokens[i])
        size -= half
    stops, skips = np.empty_like(blocks), np.empty_like(blocks)
    for i in range(len(blocks)):
        high = lows[i] + 1
        while high < len(marks) - 1 and marks[high] < tokens[i] + length:
            high += 1
        stops[i], skips[i] = min(high * stride, documents), tokens[i] - marks[lows[i]]
    return lows * stride, stops, skips


@kernel
def _runs(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of some ranges end to end, and where each range starts among them."""
    edges = np.zeros(len(starts) + 1, np.int64)
    for run in range(len(starts)):
        edges[run + 1] = edges[run] + stops[run] - starts[run]
    numbers = np.empty(edges[-1], np.int64)
    for run in range(len(starts)):
        for step in range(stops[run] - starts[run]):
            numbers[edges[run] + step] = starts[run] + step
    return numbers, edges


def _too_long(documents: Documents, place: int, length: int) -> ShardmillError:
    places, view = np.array([place]), documents.view
    added = int(documents.added(places)[0])
    return ShardmillError(
        f"Row {view.indices_at(places)[0]} of {view.table.files.folder} has "
        f"{documents.lengths(places)[0]:,} tokens{' with its end-of-text token' * added}, and a "
        f"block holds {length:,}. Raise the length, pass cut=True, or build the dataset with "
        f"`max_length: {length - added}`."
    )

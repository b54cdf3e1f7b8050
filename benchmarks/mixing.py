"""How well a loader's order mixes sorted rows, and how much it makes each rank read.

The split is simulated: it has the shards and blocks that the writer would give it, and no bytes.
The order and the steps are the loader's own.
"""

from typing import NamedTuple

import numpy as np

from shardmill.loading.orders.dealing import ALONE, History
from shardmill.loading.orders.order import Order
from shardmill.loading.ranks import Ranks
from shardmill.loading.settings import Settings
from shardmill.loading.view import View
from shardmill.store.columns import Column
from shardmill.store.table import Table
from shardmill.store.writer import BLOCK_BYTES

CLASSES, BATCH = 1000, 256
SHARD_BYTES = 32 << 20


class Simulated(Table):
    """`size` bytes of rows, sorted by class."""

    compressed, identity, row_bytes, block_edges = False, "simulated", 0, np.empty(0)

    def __init__(self, size: float, row_bytes: int) -> None:
        self.rows, self.row_bytes = int(size) // row_bytes, row_bytes
        self.parts, self.columns = [], {"label": Column(kind="fixed", dtype="int64")}
        shard, block = SHARD_BYTES // row_bytes, max(BLOCK_BYTES // row_bytes, 1)
        firsts = np.add.outer(np.arange(0, self.rows, shard), np.arange(0, shard, block)).ravel()
        self.block_edges = np.append(firsts[firsts < self.rows], self.rows)


class Mixing(NamedTuple):
    mean_classes: float
    least_classes: int
    """In any full batch that was looked at."""
    read: float
    """The most that a rank reads in whole blocks, as a multiple of the bytes of its rows."""
    held: float
    """The most bytes of blocks that a rank needs for one window."""


def measure(
    ranks: int,
    row_bytes: int = 3072,
    size: float = 100e9,
    start: int = 0,
    before: History = ALONE,
    windows: int = 8,
) -> Mixing:
    """The first and last rank's batches with default settings, from position `start` on.

    It looks at so many `windows` at the start of the pass, and as many at its end.
    """
    table = Simulated(size, row_bytes)
    order = Order(View(table), Settings(BATCH, shuffle=True), np.asarray)
    block_bytes, stride = np.diff(table.block_edges) * row_bytes, BATCH * ranks
    classes, read, held = [], [], 0
    for own in {Ranks(0, ranks), Ranks(ranks - 1, ranks)}:
        epoch = order.epoch(0, 0, start, own, order.history(before, start, own))
        window, fetched, served, kept = epoch.window or table.rows, 0, 0, np.empty(0)
        numbers = range(start // window, -(-table.rows // window))
        for number in sorted({*numbers[:windows], *numbers[-windows:]}):
            first, last = ((n * window - start) // stride for n in (number, number + 1))
            positions, edges, _ = epoch.steps.batches(
                min(max(first, 0), epoch.steps.count - 1), min(last + 1, epoch.steps.count)
            )
            rows = epoch.places(positions)
            labels = np.split(rows * CLASSES // table.rows, edges[1:-1])
            classes += [len(np.unique(batch)) for batch in labels if len(batch) == BATCH]
            rows = rows[positions // window == number]
            needed = np.unique(table.block_edges.searchsorted(rows, "right") - 1)
            fetched += block_bytes[np.setdiff1d(needed, kept)].sum()
            served += len(rows) * row_bytes
            held, kept = max(held, block_bytes[needed].sum()), needed
        read.append(fetched / served)
    return Mixing(float(np.mean(classes)), min(classes), float(max(read)), float(held))

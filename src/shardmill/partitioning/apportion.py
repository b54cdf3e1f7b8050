"""From shares to whole rows: the one rounding that all schemes use."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning.draws import Random, shuffle_runs
from shardmill.store.columns import Ragged

NOBODY = -1
"""The owner of a row that is left out."""

MOST_CELLS = 100_000_000
"""The largest class × client table that a scheme draws."""


def require_table_fits(classes: int, clients: int, remedy: str = "") -> None:
    if classes * clients > MOST_CELLS:
        fewer = f"Use at most {MOST_CELLS // classes:,} clients, or a scheme such as `shards`."
        raise ShardmillError(
            f"{classes:,} classes × {clients:,} clients is over the limit of {MOST_CELLS:,} "
            f"cells. {remedy or fewer}"
        )


def tally(keys: np.ndarray, count: int) -> np.ndarray:
    """How often each int64 key below `count` occurs. `NOBODY` is skipped."""
    from shardmill.partitioning import kernels

    if count == 1:
        return np.array([np.count_nonzero(keys == 0)])
    kernels.tally(keys, lengths := np.zeros(count, np.int64))
    return lengths


def group(keys: np.ndarray, count: int) -> Ragged:
    """The ascending positions of each int64 key below `count`. `NOBODY` is skipped."""
    from shardmill.partitioning import kernels

    lengths = tally(keys, count)
    if count == 1 and lengths[0] == len(keys):
        return Ragged.from_lengths(np.arange(len(keys)), lengths)
    groups = Ragged.from_lengths(np.empty(lengths.sum(), np.int64), lengths)
    kernels.group(keys, groups.offsets[:-1].copy(), groups.values)
    return groups


def run_numbers(lengths: np.ndarray) -> np.ndarray:
    """0 for each item of the first run, 1 for each of the second, and so on."""
    return np.repeat(np.arange(len(lengths)), lengths)


def apportion_runs(totals: np.ndarray, weights: Ragged, rng: Random) -> np.ndarray:
    """Whole numbers that sum to `totals[i]` in each run `i` that has any weight.

    Each is its exact quota rounded up or down, and is the quota on average. So is the sum of any
    neighbours.
    """
    from shardmill.partitioning import kernels

    counts = np.zeros(len(weights.values), np.int64)
    values = np.array(weights.values, np.float64)
    totals = np.array(totals, np.int64)
    kernels.apportion(totals, values, weights.offsets, rng.random_sample(len(totals)), counts)
    return counts


def apportion(totals: int | np.ndarray, weights: np.ndarray, rng: Random) -> np.ndarray:
    """`apportion_runs` along the last axis."""
    runs = Ragged(weights.reshape(-1), np.arange(0, weights.size + 1, weights.shape[-1]))
    return apportion_runs(np.atleast_1d(totals), runs, rng).reshape(weights.shape)


def even_runs(items: int, runs: int, rng: Random) -> np.ndarray:
    """The run that each item is in, when runs differ in length by one at most."""
    return run_numbers(apportion(items, np.ones(runs), rng))


@dataclass(frozen=True)
class Cells:
    """Entries of a class × client table: shares or numbers of rows."""

    classes: np.ndarray
    clients: np.ndarray
    amounts: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, classes: np.ndarray, clients: np.ndarray) -> "Cells":
        """The entries above 0 of a table whose rows and columns stand for the given numbers."""
        filled = table > 0
        rows = np.repeat(classes, filled.sum(1))
        return cls(rows, np.broadcast_to(clients, table.shape)[filled], table[filled])

    @classmethod
    def join(cls, parts: Iterable["Cells"]) -> "Cells":
        fields = zip(*((part.classes, part.clients, part.amounts) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def by_class(self, count: int) -> tuple[Ragged, np.ndarray]:
        """The clients of each class, and their amounts in the same order."""
        order = group(self.classes, count)
        return Ragged(self.clients[order.values], order.offsets), self.amounts[order.values]


def deal(rows: Ragged, counts: Cells, rng: Random) -> np.ndarray:
    """The owner of each row, when clients draw `counts` from the `rows` of each class."""
    dealt = np.bincount(counts.classes, counts.amounts, len(rows)).astype(np.int64)
    rest = Cells(np.arange(len(rows)), np.full(len(rows), NOBODY), rows.lengths - dealt)
    clients, amounts = Cells.join([counts, rest]).by_class(len(rows))
    seats = shuffle_runs(Ragged(np.repeat(clients.values, amounts), rows.offsets), rng)
    return scatter(seats.values, rows.values)


def share_out(totals: np.ndarray, shares: Cells, rng: Random) -> Cells:
    """Divide `totals[c]` rows of each class among its clients by their shares."""
    clients, weights = shares.by_class(len(totals))
    counts = apportion_runs(totals, Ragged(weights, clients.offsets), rng)
    given = np.flatnonzero(counts)
    return Cells(run_numbers(clients.lengths)[given], clients.values[given], counts[given])


def scatter(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Values that are listed in the permutation `order`, back in the order of the rows."""
    out = np.empty_like(values)
    out[order] = values
    return out

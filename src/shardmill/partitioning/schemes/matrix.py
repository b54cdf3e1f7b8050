"""The user's own class × client table."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardmill.base.checks import Checked
from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import Cells, deal, share_out
from shardmill.partitioning.assignment import Assignment, Pools, Seats
from shardmill.partitioning.data import Data, Labels
from shardmill.partitioning.draws import Random
from shardmill.partitioning.options import ClientCount, require_each

Unit = Literal["shares", "rows"]


@dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """The user's own class × client table."""

    matrix: list[list[float]] | dict[int | str, list[float]]
    """For each class, in order of id or by name, a number for each client. A class with only
    zeros is left out."""
    unit: Unit = "shares"
    """Whether the numbers are relative shares of the class, or exact numbers of rows."""
    clients: ClientCount | None = None
    """The number of clients, as a check on the table's width."""

    def __post_init__(self) -> None:
        super().__post_init__()
        lines = list(self.matrix.values()) if isinstance(self.matrix, dict) else self.matrix
        if not lines:
            raise ShardmillError("`matrix` is empty. Give it a line for each class.")
        for line in lines:
            require_each("matrix", line, self.clients or len(lines[0]))
            if self.unit == "rows" and (odd := [value for value in line if value % 1]):
                raise ShardmillError(f"With `unit: rows`, {odd[0]} must be a whole number.")


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    labels, matrix = data.labels(), options.matrix
    if isinstance(matrix, list):
        return by_table(labels, np.array(matrix, float), options.unit, rng)
    classes, lines = labels.find(list(matrix)), np.array(list(matrix.values()), float)
    if len(np.unique(classes)) < len(classes):
        raise ShardmillError("`matrix` has a class twice, by its name and by its id. Remove one.")
    if len(absent := np.setdiff1d(labels.present, classes)):
        raise ShardmillError(
            f"`matrix` has no line for class {labels.names[absent[0]]!r}. Add one; "
            "zeros leave the class out."
        )
    return _by_lines(labels, classes, lines, options.unit, rng)


def by_table(labels: Labels, table: np.ndarray, unit: Unit, rng: Random) -> Assignment:
    """From a line for each class id, or for each class that train has."""
    if len(table) not in (len(labels.names), len(labels.present)):
        raise ShardmillError(
            f"The table has {len(table):,} lines and train has {len(labels.present):,} classes. "
            "Give a line for each class, with a number for each client."
        )
    classes = np.arange(len(table)) if len(table) == len(labels.names) else labels.present
    return _by_lines(labels, classes, table, unit, rng)


def by_shares(labels: Labels, shares: Cells, clients: int, rng: Random) -> Assignment:
    """Divide each class among the clients that have a share of it, and only among those."""
    owners = deal(labels.rows, share_out(labels.totals, shares, rng), rng)
    holders, _ = shares.by_class(len(labels.names))
    return Assignment(clients, Seats(owners), Pools.per_class(holders))


def _by_lines(
    labels: Labels, classes: np.ndarray, lines: np.ndarray, unit: Unit, rng: Random
) -> Assignment:
    clients = lines.shape[1]
    if unit == "shares":
        return by_shares(labels, Cells.of(lines, classes, np.arange(clients)), clients, rng)
    for number, asked in zip(classes.tolist(), lines.sum(1).tolist(), strict=True):
        if asked > labels.totals[number]:
            raise ShardmillError(
                f"`matrix` asks for {asked:,.0f} rows of class {labels.names[number]!r}, and train "
                f"has {labels.totals[number]:,}. Ask for at most that many, or use `unit: shares`."
            )
    counts = Cells.of(lines.astype(np.int64), classes, np.arange(clients))
    return Assignment(clients, Seats(deal(labels.rows, counts, rng)), moves=False)

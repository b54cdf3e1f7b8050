"""Clients of set sizes, each with its own Dirichlet mix of classes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from shardmill.base.checks import Checked, Within
from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import Cells, apportion, deal, require_table_fits
from shardmill.partitioning.assignment import Assignment, Seats
from shardmill.partitioning.data import Data
from shardmill.partitioning.draws import Random, from_logs, log_gamma
from shardmill.partitioning.options import (
    ClientCount,
    Positives,
    RowCounts,
    client_count,
    require_each,
)
from shardmill.partitioning.schemes.sizes import exact_sizes


@dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """Clients of set sizes, each with its own Dirichlet mix of classes."""

    clients: ClientCount | None = None
    """The number of clients, unless `counts` gives it."""
    alpha: Positives
    """The concentration, or one for each class of the train split."""
    counts: RowCounts | None = None
    """The number of rows of each client. Rows beyond their sum are left out."""
    sigma: Annotated[float, Within(0, 100)] = 0.0
    """Without `counts`, the deviation of the sizes' logarithms. 0 gives equal sizes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        client_count(self, "counts")
        if self.counts and self.sigma:
            raise ShardmillError("`counts` and `sigma` both set the sizes. Remove one.")


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    labels, clients = data.labels(), client_count(options, "counts")
    classes = labels.present
    require_table_fits(len(classes), clients)
    if isinstance(options.alpha, list):
        require_each("alpha", options.alpha, len(classes), "class of the train split")
    if options.counts:
        needs = exact_sizes(options.counts, data)
    else:
        needs = apportion(data.rows, from_logs(options.sigma * rng.standard_normal(clients)), rng)

    # Each round, clients ask for what they lack from the classes that are left, and a class that
    # runs out serves all alike. So a round ends a class or ends the work.
    logs = log_gamma(np.array(options.alpha), (clients, len(classes)), rng)
    left, parts = labels.totals[classes], []
    while len(takers := np.flatnonzero(needs)):
        stocked = np.flatnonzero(left)
        asked = apportion(needs[takers], from_logs(logs[np.ix_(takers, stocked)]), rng).T
        given = apportion(np.minimum(asked.sum(1), left[stocked]), asked, rng)
        left[stocked] -= given.sum(1)
        needs[takers] -= given.sum(0)
        parts.append(Cells.of(given, classes[stocked], takers))
    owners = deal(labels.rows, Cells.join(parts), rng)
    return Assignment(clients, Seats(owners), moves=not options.counts)

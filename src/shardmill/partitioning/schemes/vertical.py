"""Every client has all rows and some of the features."""

from dataclasses import dataclass

import numpy as np

from shardmill.base.checks import Checked, whole
from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import apportion, group, run_numbers
from shardmill.partitioning.assignment import Assignment, Seats
from shardmill.partitioning.data import TRAIN, Data
from shardmill.partitioning.draws import Random, shuffle
from shardmill.partitioning.options import ClientCount, client_count


@dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """Every client has all rows and some of the features, or a vertical strip of each image."""

    clients: ClientCount | None = None
    """The number of clients, unless `features` or `shares` gives it."""
    column: str | None = None
    """The column whose last axis is divided. By default the images or the features."""
    features: list[list[int]] | None = None
    """The positions that each client has. By default they are divided in order."""
    shares: list[float] | None = None
    """The relative number of features of each client. By default they are equal."""
    shuffle: bool = False
    """Divide the features at random."""
    label_holder: int | None = None
    """The only client that has the labels and the other columns. By default all have them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.features is not None and (self.shares is not None or self.shuffle):
            raise ShardmillError("`features` leaves nothing to `shares` or `shuffle`. Remove one.")
        clients = client_count(self, "features", "shares")
        whole("`label_holder`", self.label_holder or 0, 0, clients - 1)


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    name, clients = data.input_column(options.column), client_count(options, "features", "shares")
    width = (data.train.columns[name].shape or (0,))[-1]
    parts = options.features
    if (max(map(max, parts)) + 1 if parts else clients) > width:
        way = "positions below that" if parts else "at most as many clients"
        raise ShardmillError(f"Column {name!r} has {width:,} features. Use {way}.")
    if not parts:
        weights = np.array(options.shares) if options.shares else np.ones(clients)
        counts = apportion(width, weights, rng)
        if not counts.all():
            counts = 1 + apportion(width - clients, weights, rng)
        owners = shuffle(run_numbers(counts), rng) if options.shuffle else run_numbers(counts)
        parts = [part.tolist() for part in group(owners, clients)]
    seats = {split: Seats(np.zeros(table.rows, np.int64)) for split, table in data.tables.items()}
    unused = {"features left out": width - len({position for part in parts for position in part})}
    return Assignment(clients, seats[TRAIN], False, seats, features=(name, parts), reasons=unused)

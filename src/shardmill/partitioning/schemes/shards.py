"""Sort by label, cut into shards, and deal some to each client."""

from dataclasses import dataclass

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import NOBODY, apportion, scatter
from shardmill.partitioning.assignment import Assignment, Seats
from shardmill.partitioning.data import Data
from shardmill.partitioning.draws import Random, shuffle, shuffle_runs
from shardmill.partitioning.options import Clients, Count
from shardmill.store.columns import Ragged


@dataclass(frozen=True, kw_only=True)
class Options(Clients):
    """Sort by label, cut into shards, and deal some to each client."""

    shards: Count = 2
    """The number of shards for each client."""
    shard_size: Count | None = None
    """The rows in a shard. Rows in no dealt shard are left out. By default all rows are used."""


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    rows, clients, size = data.labels().rows, options.clients, options.shard_size
    dealt = clients * options.shards
    if dealt * (size or 1) > data.rows:
        way = f"`shard_size` to at most {data.rows // dealt:,}"
        if dealt > data.rows:
            way = f"`shards` to at most {data.rows // clients:,}"
        raise ShardmillError(f"{data.rows:,} rows are too few for {dealt:,} shards. Set {way}.")
    # Sizes are apportioned before the shuffle, so that clients differ by one row at most.
    takers = np.full(data.rows // size if size else dealt, NOBODY)
    takers[:dealt] = np.arange(clients).repeat(options.shards)
    sizes = np.full(len(takers), size) if size else apportion(data.rows, np.ones(dealt), rng)
    order = shuffle(np.arange(len(takers)), rng)
    seats = np.repeat(np.r_[takers[order], NOBODY], np.r_[sizes[order], data.rows - sizes.sum()])
    owners = scatter(shuffle_runs(Ragged(seats, rows.offsets), rng).values, rows.values)
    return Assignment(clients, Seats(owners), moves=False)

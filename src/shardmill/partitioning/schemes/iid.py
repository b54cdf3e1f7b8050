"""Rows at random, in sizes that differ by one at most."""

from dataclasses import dataclass

from shardmill.partitioning import stable
from shardmill.partitioning.apportion import even_runs
from shardmill.partitioning.assignment import Assignment, Seats
from shardmill.partitioning.data import TRAIN, Data
from shardmill.partitioning.draws import Random, shuffle
from shardmill.partitioning.options import Clients


@dataclass(frozen=True, kw_only=True)
class Options(Clients):
    """Rows at random, in sizes that differ by one at most."""


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    if data.common.stable:
        seats = {name: Seats(stable.evenly(data, name, options.clients)) for name in data.tables}
        return Assignment(options.clients, seats[TRAIN], others=seats)
    owners = shuffle(even_runs(data.rows, options.clients, rng), rng)
    return Assignment(options.clients, Seats(owners))

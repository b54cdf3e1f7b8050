"""Each class on exactly one client."""

from dataclasses import dataclass

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import Cells, require_table_fits
from shardmill.partitioning.assignment import Assignment
from shardmill.partitioning.data import Data
from shardmill.partitioning.draws import Random, shuffle
from shardmill.partitioning.options import Clients, Fraction, Order
from shardmill.partitioning.schemes.matrix import by_shares


@dataclass(frozen=True, kw_only=True)
class Options(Clients):
    """Each class on exactly one client."""

    order: Order = "random"
    """Whether classes go to clients at random, or in runs of ascending ids."""
    shared: Fraction = 0.0
    """The fraction of the classes that all clients share evenly instead; if sorted, the last."""


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    labels, clients = data.labels(), options.clients
    classes = labels.present.copy()
    if options.order == "random":
        shuffle(classes, rng)
    own, shared = np.split(classes, [len(classes) - int(options.shared * len(classes) + 0.5)])
    if len(own) < clients and not len(shared):
        raise ShardmillError(
            f"Train has {len(own):,} classes, too few for {clients:,} clients to have one each. "
            f"Use at most {len(own):,} clients, or the scheme `classes-per-client`."
        )
    require_table_fits(len(shared), clients)
    alone = Cells(own, np.arange(len(own)) * clients // max(len(own), 1), np.ones(len(own)))
    together = Cells.of(np.ones((len(shared), clients)), shared, np.arange(clients))
    return by_shares(labels, Cells.join([alone, together]), clients, rng)

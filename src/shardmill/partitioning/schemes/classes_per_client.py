"""Each client holds the same number of classes."""

from dataclasses import dataclass, replace

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import NOBODY, Cells, deal, group, run_numbers, share_out
from shardmill.partitioning.assignment import Assignment, Pools, Seats
from shardmill.partitioning.data import Data
from shardmill.partitioning.draws import Random, log_gamma, shuffle, shuffle_runs
from shardmill.partitioning.options import Clients, Count, Order, Positive
from shardmill.store.columns import Ragged


@dataclass(frozen=True, kw_only=True)
class Options(Clients):
    """Each client holds the same number of classes, and every class has a holder."""

    classes: Count
    """The number of classes on each client."""
    order: Order = "random"
    """Whether clients get their classes at random, or take turns through the ascending ids."""
    alpha: Positive | None = None
    """Share each class among its holders by a Dirichlet draw of this concentration, not evenly."""


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    labels, clients = data.labels(), options.clients
    _require_possible(labels.totals[labels.present], options)
    held = labels.present[_hands(len(labels.present), options, rng)]
    _respect_rare_classes(held, labels.totals, rng)
    cells = Cells(held.reshape(-1), np.arange(clients).repeat(options.classes), np.ones(held.size))
    holders, weights = cells.by_class(len(labels.names))
    if options.alpha:
        logs, lengths = log_gamma(options.alpha, (held.size,), rng), holders.lengths
        largest = np.maximum.reduceat(logs, holders.offsets[:-1][lengths > 0])
        weights = np.exp(logs - largest.repeat(lengths[lengths > 0]))
    # Every holder has one row before the rest is shared, or it would not be a holder.
    shares = Cells(run_numbers(holders.lengths), holders.values, weights)
    rest = share_out(labels.totals - holders.lengths, shares, rng)
    counts = Cells.join([replace(cells, amounts=np.ones(held.size, np.int64)), rest])
    return Assignment(clients, Seats(deal(labels.rows, counts, rng)), Pools.per_class(holders))


def _require_possible(totals: np.ndarray, options: Options) -> None:
    classes, clients, each = len(totals), options.clients, options.classes
    if each > classes:
        raise ShardmillError(f"Train has {classes:,} classes. Set `classes` to at most that.")
    if clients * each < classes:
        raise ShardmillError(
            f"{clients:,} clients with {each:,} classes each leave some of the {classes:,} classes "
            f"with no holder. Use at least {-(-classes // each):,} clients, or set `classes` to at "
            f"least {-(-classes // clients):,}. The scheme `matrix` can leave classes out."
        )
    if (seats := int(np.minimum(totals, clients).sum())) < clients * each:
        raise ShardmillError(
            f"The classes have too few rows to give {clients:,} clients {each:,} classes each. "
            f"Set `classes` to at most {seats // clients:,}, or use fewer clients."
        )


def _hands(classes: int, options: Options, rng: Random) -> np.ndarray:
    """Each client's classes, dealt from whole packs so that classes have about as many holders."""
    clients, each = options.clients, options.classes
    if options.order == "sorted":
        return np.arange(clients * each).reshape(clients, each) % classes
    hands_in_pack = -(-classes // each)
    count = -(-clients // hands_in_pack)
    packs = Ragged(np.tile(np.arange(classes), count), np.arange(count + 1) * classes)
    cards = shuffle_runs(packs, rng).values.reshape(count, classes)
    # A pack's last hand is filled from the pack's start, which cannot repeat a class in it.
    return cards[:, np.arange(hands_in_pack * each) % classes].reshape(-1, each)[:clients]


def _respect_rare_classes(held: np.ndarray, totals: np.ndarray, rng: Random) -> None:
    """Where a class has more holders than rows, give the surplus holders another class."""
    flat, each = held.reshape(-1), held.shape[1]
    room = totals - np.bincount(flat, minlength=len(totals))
    if room.min() >= 0:
        return
    places = shuffle_runs(group(flat, len(totals)), rng)
    for rare in np.flatnonzero(room < 0).tolist():
        flat[places[rare][totals[rare] :]] = NOBODY
    for other in np.argsort(-room, kind="stable")[: (room > 0).sum()]:
        if not len(vacant := np.flatnonzero(flat == NOBODY)):
            return
        takers, first = np.unique(vacant // each, return_index=True)
        lacking = ~(held[takers] == other).any(1)
        flat[shuffle(vacant[first[lacking]], rng)[: room[other]]] = other
    if (flat == NOBODY).any():
        raise ShardmillError(
            f"The rare classes have too few rows to give every client {each:,} classes. "
            "Lower `classes`, or use fewer clients."
        )

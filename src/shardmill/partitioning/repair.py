"""Bring every client up to `min_size` by moving rows, in one pass and with no redraw."""

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning import stable
from shardmill.partitioning.apportion import NOBODY, apportion, group, run_numbers
from shardmill.partitioning.assignment import Assignment, Pools, Seats
from shardmill.partitioning.data import TRAIN, Data
from shardmill.partitioning.draws import Random, shuffle, shuffle_runs, stream
from shardmill.store.columns import Ragged


def require_rows(rows: int, clients: int, least: int) -> None:
    """Raise unless the rows are enough for the clients."""
    if rows < clients * least:
        ways = [f"at most {rows // least:,} clients"] if rows >= least else []
        ways += [f"a `min_size` of at most {rows // clients:,}"] if rows >= clients else []
        raise ShardmillError(
            f"{rows:,} train rows are too few for {clients:,} clients with at least {least:,} "
            f"each. Use {' or '.join(ways) or f'at most {rows:,} clients and `min_size: 1`'}."
        )


def top_up(data: Data, assignment: Assignment, clients: int) -> tuple[Seats, int]:
    """The train seats with every client at `min_size`, and how many rows moved."""
    seats, least = assignment.train, data.common.min_size
    sizes = seats.sizes(clients)
    if (smallest := int(sizes.min())) >= least:
        return seats, 0
    owners = seats.owners.copy()
    if assignment.moves:
        require_rows(int(sizes.sum()), clients, least)
    if assignment.moves and data.common.stable:
        stable.lend(data, owners, sizes)
    elif assignment.moves:
        rng, labels = stream(data.common.seed, "min_size"), data.classes[TRAIN]
        classes, pools = seats.pick(labels.ids), assignment.moves
        if not isinstance(pools, Pools):
            everyone = Ragged(np.arange(clients), np.array([0, clients]))
            pools = Pools(np.zeros(len(labels.names), np.int64), everyone)
        pooled = np.where(owners == NOBODY, NOBODY, pools.of_class[classes])
        members = group(pooled, len(pools.clients))
        for pool in shuffle(np.flatnonzero(members.lengths), rng):
            _move(owners, sizes, least, members[pool], pools.clients[pool], classes, rng)
    if sizes.min() < least:
        client = int(sizes.argmin())
        name = f" ({assignment.names[client]!r})" if assignment.names else ""
        way = f"a `min_size` of at most {smallest:,}, or " if smallest else ""
        raise ShardmillError(
            f"Client {client}{name} gets {sizes[client]:,} train rows and needs {least:,}, and "
            f"this scheme lets no other client give it more. Use {way}fewer clients, or give it a "
            "larger share."
        )
    return Seats(owners, seats.rows), int((owners != seats.owners).sum())


def _move(
    owners: np.ndarray,
    sizes: np.ndarray,
    least: int,
    seats: np.ndarray,
    allowed: np.ndarray,
    classes: np.ndarray,
    rng: Random,
) -> None:
    """Within one pool, take from each client in proportion to what it can spare."""
    needy = shuffle(allowed[sizes[allowed] < least], rng)
    if not len(needy):
        return
    held = shuffle_runs(group(owners[seats], len(sizes)), rng)
    # A giver keeps one row of the pool, and so stays a holder of its class.
    spare = np.maximum(np.minimum(held.lengths - 1, sizes - least), 0)
    takers = np.repeat(needy, least - sizes[needy])[: spare.sum()]
    given = apportion(len(takers), spare, rng)
    givers = run_numbers(held.lengths)
    moved = seats[held.values[np.arange(len(givers)) - held.offsets[givers] < given[givers]]]
    # In order of class, so that a small client gets few classes and the skew survives.
    owners[moved[np.argsort(classes[moved], kind="stable")]] = takers
    sizes += np.bincount(takers, minlength=len(sizes)) - given

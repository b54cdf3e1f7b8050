"""`stable: true`: a row's client follows from the row alone, so it stays as the data grows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import NOBODY, group
from shardmill.partitioning.assignment import Seats
from shardmill.partitioning.data import TRAIN, Data
from shardmill.partitioning.draws import stream

SCHEMES = ("iid", "dirichlet", "natural")
_UNSTABLE = {"balance": False, "blocks": 1, "sample": None, "reshuffle": False, "imbalance": 1}


def check(data: Data, scheme: str, options: Any) -> None:
    """Refuse options whose outcome depends on the other rows."""
    if not data.common.stable:
        if data.common.key:
            raise ShardmillError("`key` is for `stable: true`. Add that, or remove it.")
        return
    if scheme not in SCHEMES:
        raise ShardmillError(f"`stable` needs one of the schemes {', '.join(SCHEMES)}.")
    for name, usual in _UNSTABLE.items():
        if getattr(options, name, getattr(data.common, name, usual)) != usual:
            raise ShardmillError(f"`{name}` moves rows as the data grows. Remove it, or `stable`.")
    if np.any(data.common.label_noise) or data.common.label_noise_max:
        raise ShardmillError("`label_noise` changes as the data grows. Remove it, or `stable`.")


def draws(data: Data, split: str, purpose: str) -> np.ndarray:
    """A number from 0 up to 1 for each row of a split."""
    from shardmill.base.keys import key, row_keys

    bits = row_keys(key(data.common.seed, purpose), data.keys[split].view(np.int64))
    return np.asarray((bits >> np.uint64(11)) / 2.0**53)


def evenly(data: Data, split: str, clients: int) -> np.ndarray:
    """The owner of each row, with the same chance for all clients."""
    return (draws(data, split, "client") * clients).astype(np.int64)


def by_class(
    data: Data, clients: int, shares: Callable[[Any], np.ndarray]
) -> dict[str, np.ndarray]:
    """The owner of each row of each split, given the clients' `shares` of a class by its name."""
    owners = {split: evenly(data, split, clients) for split in data.tables}
    drawn = {split: draws(data, split, "client") for split in data.tables}
    for number, name in enumerate(data.labels().names):
        ends = np.cumsum(shares(name))
        for split, labels in data.classes.items():
            rows = labels.rows[number]
            owners[split][rows] = ends[:-1].searchsorted(drawn[split][rows] * ends[-1], "right")
    return owners


def lend(data: Data, owners: np.ndarray, sizes: np.ndarray) -> None:
    """Bring clients up to `min_size` in place, with much the same rows from build to build.

    Rows lie on a ring by their draws, and a client takes those after a spot of its own.
    """
    least, drawn = data.common.min_size, draws(data, TRAIN, "min_size")
    ring = np.argsort(drawn, kind="stable")
    spots = stream(data.common.seed, "min_size").random_sample(len(sizes))
    for client in np.flatnonzero(sizes < least).tolist():
        at = int(drawn.searchsorted(spots[client], sorter=ring))
        while sizes[client] < least:
            row, at = ring[at % len(ring)], at + 1
            if sizes[owners[row]] > least:
                sizes[owners[row]] -= 1
                sizes[client] += 1
                owners[row] = client


def share_of(data: Data, seats: Seats, share: float, most: np.ndarray, purpose: str) -> np.ndarray:
    """The seats whose rows draw less than `share`, and at most `most[i]` of client i's."""
    drawn = seats.pick(draws(data, TRAIN, purpose))
    below = np.flatnonzero((drawn < share) & (seats.owners != NOBODY))
    below = below[np.argsort(drawn[below], kind="stable")]
    mine = group(seats.owners[below], len(most))
    rank = np.arange(len(below)) - np.repeat(mine.offsets[:-1], mine.lengths)
    return np.sort(below[mine.values[rank < np.repeat(most, mine.lengths)]])

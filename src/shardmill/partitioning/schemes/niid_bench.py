"""The settings of NIID-Bench (Li et al., 2022), with the very rows that its code gives for a seed.

That code draws from the global Mersenne Twisters of NumPy and Python. So every draw here is the
same call on a private one, in the same order, with the same rounding.
"""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardmill.base.checks import whole
from shardmill.base.errors import ShardmillError, suggest
from shardmill.partitioning.apportion import MOST_CELLS, NOBODY, require_table_fits, run_numbers
from shardmill.partitioning.assignment import Assignment, Seats
from shardmill.partitioning.data import TRAIN, Data
from shardmill.partitioning.draws import Random
from shardmill.partitioning.options import Clients, Positive

_NAMED = "homo", "noniid-labeldir", "iid-diff-quantity"
_LABELS = re.compile(r"noniid-#label([1-9]\d{0,8})")
_LEAST_ROWS = 10
_MOST_WORK = 100_000_000
"""Some seconds of drawing, counted in shares and rows."""


@dataclass(frozen=True, kw_only=True)
class Options(Clients):
    """NIID-Bench's settings, with the rows that its code gives when `init_seed` is `seed`."""

    partition: str
    """`homo`, `noniid-labeldir`, `iid-diff-quantity`, or `noniid-#label1`, `2`, …"""
    beta: Positive = 0.5
    """The concentration of `noniid-labeldir` and `iid-diff-quantity`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.partition not in _NAMED and not _LABELS.fullmatch(self.partition):
            hint = suggest(self.partition, [*_NAMED, "noniid-#label2"])
            raise ShardmillError(f"`partition` cannot be {self.partition!r:.60}. {hint}")


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    seed, clients = whole("`seed`", data.common.seed, 0, 2**32 - 1), options.clients
    twister, owners = Random(seed), np.full(data.rows, NOBODY)
    if each := _LABELS.fullmatch(options.partition):
        classes = _rows_by_class(data, clients)
        holders = _holders(len(classes), int(each[1]), clients, random.Random(seed))
        for rows, own in zip(classes, holders, strict=True):
            owners[twister.permutation(rows)] = own.repeat(_evenly(len(rows), len(own)))
    elif options.partition == "noniid-labeldir":
        classes = _rows_by_class(data, clients)
        _until(
            lambda: _by_dirichlet(classes, options, twister, owners), data, len(classes), options
        )
    else:
        order = twister.permutation(data.rows)
        sizes = _evenly(data.rows, clients)

        def draw_sizes() -> float:
            shares = twister.dirichlet(np.full(clients, options.beta))
            shares /= shares.sum()
            sizes[:] = _cut(data.rows, shares)
            return float(shares.min() * data.rows)

        if options.partition == "iid-diff-quantity":
            _until(draw_sizes, data, 1, options)
        owners[order] = run_numbers(sizes)
    return Assignment(clients, Seats(owners), False, _whole_for_all(data, clients))


def _rows_by_class(data: Data, clients: int) -> list[np.ndarray]:
    labels = data.labels()
    require_table_fits(len(labels.present), clients)
    return [labels.rows[number] for number in labels.present]


def _holders(classes: int, each: int, clients: int, rng: random.Random) -> list[np.ndarray]:
    """The clients of each class. Client i has class i, and others that are drawn at random."""
    held = np.zeros((classes, clients), bool)
    whole("The number after `#label`", each, 1, classes)
    for client in range(clients):
        hand = {client % classes}
        while len(hand) < each:
            hand.add(rng.randrange(classes))
        held[list(hand), client] = True
    if not held.any(1).all():
        raise ShardmillError(
            f"With this seed, none of the {clients:,} clients drew one of the classes, and "
            f"NIID-Bench fails too. Use at least {classes:,} clients, or `classes-per-client`."
        )
    return [np.flatnonzero(line) for line in held]


def _by_dirichlet(
    classes: list[np.ndarray], options: Options, twister: Random, owners: np.ndarray
) -> float:
    """Fill in `owners`, and give the least size. A client at the mean size gets no more."""
    sizes = np.zeros(options.clients, np.int64)
    for rows in classes:
        order = twister.permutation(rows)
        shares = twister.dirichlet(np.full(options.clients, options.beta))
        shares *= sizes < len(owners) / options.clients
        if not shares.sum() > 0:  # A tiny `beta` leaves nothing to the clients that have room.
            return 0
        counts = _cut(len(rows), shares / shares.sum())
        owners[order] = run_numbers(counts)
        sizes += counts
    return float(sizes.min())


def _until(draw: Callable[[], float], data: Data, parts: int, options: Options) -> None:
    """Draw again while the least size is too small. NIID-Bench would go on for ever."""
    work = parts * (options.clients + 1000) + (data.rows if parts > 1 else 0)
    tries = max(_MOST_WORK // work, 10)
    with np.errstate(invalid="ignore"):
        if any(draw() >= _LEAST_ROWS for _ in range(tries)):
            return
    raise ShardmillError(
        f"NIID-Bench draws until every client has {_LEAST_ROWS} train rows, and {tries:,} draws "
        "did not give that. Raise `beta`, use fewer clients, or use the scheme `dirichlet` or "
        "`sizes`, which move rows to reach `min_size`."
    )


def _evenly(rows: int, parts: int) -> np.ndarray:
    return np.asarray(rows // parts + (np.arange(parts) < rows % parts))


def _cut(rows: int, shares: np.ndarray) -> np.ndarray:
    ends = (shares.cumsum()[:-1] * rows).astype(np.int64).clip(0, rows)
    return np.diff(ends, prepend=0, append=rows)


def _whole_for_all(data: Data, clients: int) -> dict[str, Seats]:
    """Every client is tested on all held-out rows."""
    if data.common.test != "matching":
        return {}
    sizes = {split: table.rows for split, table in data.tables.items() if split != TRAIN}
    if sum(sizes.values()) * clients > MOST_CELLS:
        raise ShardmillError(
            f"{clients:,} clients with all {sum(sizes.values()):,} held-out rows each are over "
            f"the limit of {MOST_CELLS:,}. Set `test` to `none` or `even`."
        )
    return {
        split: Seats(np.arange(clients).repeat(rows), np.tile(np.arange(rows), clients))
        for split, rows in sizes.items()
    }

"""For each class, the clients' shares come from a Dirichlet distribution."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from shardmill.base.checks import Within, whole
from shardmill.base.errors import ShardmillError
from shardmill.partitioning import stable
from shardmill.partitioning.apportion import Cells, apportion, deal, require_table_fits
from shardmill.partitioning.assignment import Assignment, Pools, Seats
from shardmill.partitioning.data import TRAIN, Data, Labels
from shardmill.partitioning.draws import Random, from_logs, log_gamma, stream
from shardmill.partitioning.options import Clients, Positives, require_each
from shardmill.store.columns import Ragged

_CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True, kw_only=True)
class Options(Clients):
    """For each class, the clients' shares come from a Dirichlet distribution."""

    alpha: Positives
    """The concentration, or one for each client. The smaller, the stronger the skew."""
    balance: bool = False
    """Give no further class to a client that has reached the mean size."""
    blocks: Annotated[int | list[list[int | str]], Within(None)] = 1
    """Groups of classes, each of which goes only to its own equal group of clients: their number,
    to cut the classes in order, or the classes of each."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.alpha, list):
            require_each("alpha", self.alpha, self.clients)
        count = len(self.blocks) if isinstance(self.blocks, list) else self.blocks
        whole("`blocks`", count, 1, self.clients)


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    labels = data.labels()
    require_table_fits(len(labels.present), options.clients)
    if data.common.stable:
        return _stable(data, options)
    blocks = _blocks(labels, options.blocks)
    members = np.array_split(np.arange(options.clients), len(blocks))
    parts: list[Cells] = []
    block_of = np.zeros(len(labels.names), np.int64)
    for number, (classes, clients) in enumerate(zip(blocks, members, strict=True)):
        block_of[classes] = number
        parts += _counts(labels.totals, classes, clients, options, rng)
    owners = deal(labels.rows, Cells.join(parts), rng)
    pools = Pools(block_of, Ragged.from_rows(members)) if len(blocks) > 1 else True
    return Assignment(options.clients, Seats(owners), pools)


def _stable(data: Data, options: Options) -> Assignment:
    def shares(name: object) -> np.ndarray:
        rng = stream(data.common.seed, f"class {name}")
        return from_logs(log_gamma(np.array(options.alpha), (options.clients,), rng))

    owners = stable.by_class(data, options.clients, shares)
    seats = {split: Seats(found) for split, found in owners.items()}
    return Assignment(options.clients, seats[TRAIN], others=seats)


def _counts(
    totals: np.ndarray, classes: np.ndarray, clients: np.ndarray, options: Options, rng: Random
) -> Iterator[Cells]:
    """A few classes at a time, so that memory follows the rows and not the whole table."""
    alpha = np.array(options.alpha)[clients] if isinstance(options.alpha, list) else options.alpha
    step = 1 if options.balance else max(1, _CELLS_AT_ONCE // len(clients))
    sizes, mean = np.zeros(len(clients), np.int64), totals[classes].sum() / len(clients)
    for start in range(0, len(classes), step):
        some = classes[start : start + step]
        logs = log_gamma(alpha, (len(some), len(clients)), rng)
        if options.balance:
            logs[:, sizes >= mean] = -np.inf
        counts = apportion(totals[some], from_logs(logs), rng)
        sizes += counts.sum(0)
        yield Cells.of(counts, some, clients)


def _blocks(labels: Labels, blocks: int | list[list[int | str]]) -> list[np.ndarray]:
    present = labels.present
    if isinstance(blocks, int):
        if blocks > len(present):
            raise ShardmillError(
                f"Train has {len(present):,} classes. Use at most as many `blocks`."
            )
        return np.array_split(present, blocks)
    found = [labels.find(block) for block in blocks]
    times = np.bincount(np.concatenate(found), minlength=len(labels.names))
    if len(odd := present[times[present] != 1]):
        raise ShardmillError(
            f"Class {labels.names[odd[0]]!r} is in {times[odd[0]]} of the `blocks`. "
            "Put each class in exactly one."
        )
    found = [block[labels.totals[block] > 0] for block in found]
    if not all(len(block) for block in found):
        raise ShardmillError("One of the `blocks` has no class with train rows. Remove it.")
    return found

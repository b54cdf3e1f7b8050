"""A client for each value of a column, such as a writer, a hospital or a subject."""

from dataclasses import dataclass

import numpy as np

from shardmill.base.checks import Checked
from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import NOBODY, even_runs, group
from shardmill.partitioning.assignment import Assignment, Seats
from shardmill.partitioning.data import TRAIN, Data
from shardmill.partitioning.draws import Random, shuffle
from shardmill.partitioning.options import Count


@dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """A client for each value of a column. Values with under `min_size` train rows are left out."""

    column: str
    """The column that says whose row it is."""
    sample: Count | None = None
    """Keep only this many values, drawn at random."""
    clients: Count | None = None
    """Group the values at random into this many clients. `min_size` then applies to the groups."""
    reshuffle: bool = False
    """Keep the clients' sizes and deal the rows at random: the IID control."""
    skip_missing: bool = False
    """Leave out rows that have no value in the column, which are otherwise an error."""


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    from shardmill.base.keys import key

    ids, values = data.distinct(options.column)
    for split, found in ids.items():
        if not options.skip_missing and len(missing := np.flatnonzero(found == NOBODY)):
            raise ShardmillError(
                f"{len(missing):,} {split} rows have no value for {options.column!r}, the first "
                f"being row {missing[0]:,}. Fill them in, or add `skip_missing: true`."
            )
    sizes = Seats(ids[TRAIN]).sizes(len(values))
    least = 1 if options.clients else data.common.min_size
    kept = np.flatnonzero(sizes >= least)
    if not len(kept):
        raise ShardmillError(
            f"No value of {options.column!r} has {least:,} train rows; the most is "
            f"{sizes.max(initial=0):,}. Lower `min_size`, or name another column."
        )
    reasons = {
        f"values of {options.column} left out: no train rows": (sizes == 0).sum(),
        f"values of {options.column} left out: below min_size": (sizes > 0).sum() - len(kept),
    }
    if data.common.stable:  # In the order in which they came to have enough rows.
        rows = group(ids[TRAIN], len(values))
        kept = kept[np.argsort(rows.values[rows.offsets[kept] + least - 1])]
    if options.sample:
        _at_most("sample", options.sample, len(kept), options.column)
        kept = np.sort(shuffle(kept, rng)[: options.sample])
    clients = options.clients or len(kept)
    _at_most("clients", clients, len(kept), options.column)

    owner = np.full(len(values) + 1, NOBODY)  # The last entry serves rows with no value.
    hashed = bool(data.common.stable and options.clients)
    if clients == len(kept) and not hashed:
        owner[kept] = np.arange(clients)
        names = [values[value] for value in kept.tolist()]
    else:
        if hashed:
            owner[kept] = [key(data.common.seed, values[v]) % clients for v in kept.tolist()]
        else:
            owner[kept] = shuffle(even_runs(len(kept), clients, rng), rng)
        names = [", ".join(str(values[v]) for v in members) for members in group(owner, clients)]
    owners = {split: owner[found] for split, found in ids.items()}
    if options.reshuffle:
        for found in owners.values():
            found[found != NOBODY] = shuffle(found[found != NOBODY], rng)
    seats = {split: Seats(found) for split, found in owners.items()}
    return Assignment(clients, seats[TRAIN], False, seats, names=names, reasons=reasons)


def held_out_rows(data: Data, column: str) -> dict[str, np.ndarray]:
    """By held-out split, whether each row has a value that no train row has, so no client."""
    ids, values = data.distinct(column)
    unseen = np.r_[Seats(ids[TRAIN]).sizes(len(values)) == 0, False]
    return {split: unseen[found] for split, found in ids.items() if split != TRAIN}


def _at_most(option: str, asked: int, there: int, column: str) -> None:
    if asked > there:
        raise ShardmillError(
            f"`{option}` is {asked:,}, and there are {there:,} values of {column!r} to take. "
            "Use at most that many."
        )

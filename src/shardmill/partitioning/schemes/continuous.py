"""Order rows by a numeric column blended with noise, then cut them evenly."""

from dataclasses import dataclass

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import even_runs, group, scatter
from shardmill.partitioning.assignment import Assignment, Seats
from shardmill.partitioning.data import TRAIN, Data
from shardmill.partitioning.draws import Random, shuffle_runs
from shardmill.partitioning.options import Clients, Fraction


@dataclass(frozen=True, kw_only=True)
class Options(Clients):
    """Order rows by a numeric column blended with noise, then cut them evenly."""

    column: str
    """The column to order by."""
    feature: int | None = None
    """Which of a row's numbers to take, where the column has several."""
    strictness: Fraction = 1.0
    """The weight of the standardised column against standard normal noise: 0 is IID."""


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    values = {split: _numbers(data, split, options) for split in data.having(options.column)}
    if values[TRAIN].min() == values[TRAIN].max() and options.strictness:
        raise ShardmillError(
            f"Column {options.column!r} has the same value in every train row, so it orders "
            "nothing. Name another column, or use the scheme `iid`."
        )
    seats = {}
    for split, keys in values.items():
        if options.strictness < 1:
            scale = options.strictness / (values[TRAIN].std() or 1)
            noise = (1 - options.strictness) * rng.standard_normal(len(keys))
            keys = (keys - values[TRAIN].mean()) * scale + noise
        runs = even_runs(len(keys), options.clients, rng)
        seats[split] = Seats(scatter(runs, _order(keys, rng)))
    return Assignment(options.clients, seats[TRAIN], False, seats)


def _order(keys: np.ndarray, rng: Random) -> np.ndarray:
    """Positions by ascending key, with ties at random and not as NumPy's fast sort leaves them."""
    order = np.argsort(keys)
    ordered = keys[order]
    ranks = scatter(np.cumsum(np.r_[False, ordered[1:] != ordered[:-1]][: len(keys)]), order)
    return shuffle_runs(group(ranks, int(ranks.max(initial=0)) + 1), rng).values


def _numbers(data: Data, split: str, options: Options) -> np.ndarray:
    name, column = options.column, data.train.column(options.column)
    if column.kind != "fixed":
        raise ShardmillError(
            f"Column {name!r} holds {'text' if column.kind == 'string' else 'sequences'}. Name a "
            "column of numbers, or use the scheme `natural`."
        )
    width = int(np.prod(column.shape))
    if (options.feature or 0) >= width or (options.feature is None and width > 1):
        raise ShardmillError(
            f"Column {name!r} has {width:,} numbers in a row. Set `feature` to one of 0 to "
            f"{width - 1}."
        )
    values = np.asarray(data.tables[split].read(name)).reshape(-1, width)[:, options.feature or 0]
    if len(odd := np.flatnonzero(~np.isfinite(values))):
        raise ShardmillError(
            f"Row {odd[0]:,} of the {split} split has {values[odd[0]]} in {name!r}, which has no "
            "place in an order. Fill it in, or name another column."
        )
    return values if options.strictness == 1 else values.astype(np.float64)

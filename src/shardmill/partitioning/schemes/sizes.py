"""Rows at random, in clients of unequal size."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from shardmill.base.checks import Checked, Within
from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import NOBODY, apportion, run_numbers
from shardmill.partitioning.assignment import Assignment, Seats
from shardmill.partitioning.data import Data
from shardmill.partitioning.draws import Random, from_logs, log_gamma, shuffle
from shardmill.partitioning.options import ClientCount, Positive, RowCounts, client_count

Law = Literal["linear", "square", "exponential", "lognormal", "power", "dirichlet"]

_PARAMETERS = {
    "rate": "exponential",
    "sigma": "lognormal",
    "exponent": "power",
    "alpha": "dirichlet",
}


@dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """Rows at random, in clients of unequal size. Give `shares`, `counts`, `major` or `law`."""

    clients: ClientCount | None = None
    """The number of clients, unless `shares` or `counts` gives it."""
    shares: list[float] | None = None
    """The relative size of each client."""
    counts: RowCounts | None = None
    """The number of rows of each client. Rows beyond their sum are left out."""
    major: ClientCount | None = None
    """This many clients, the first, have the share `rho` each; the others split the rest evenly."""
    rho: Annotated[float, Within(1e-12, 1)] | None = None
    """The share of each major client."""
    law: Law | None = None
    """How the size of client i = 1, 2, … goes: as i, i², exp(`rate` × i), a lognormal draw,
    i to the power of −`exponent`, or a Dirichlet draw."""
    rate: Positive | None = None
    """For `law: exponential`; 1 by default."""
    sigma: Positive | None = None
    """For `law: lognormal`: the deviation of the sizes' logarithms; 1 by default."""
    exponent: Positive | None = None
    """For `law: power`; 1 by default."""
    alpha: Positive | None = None
    """For `law: dirichlet`: the concentration; 1 by default."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(way is not None for way in (self.shares, self.counts, self.major, self.law)) != 1:
            raise ShardmillError("Give exactly one of `shares`, `counts`, `major` and `law`.")
        clients = client_count(self, "shares", "counts")
        for name, law in _PARAMETERS.items():
            if getattr(self, name) is not None and self.law != law:
                raise ShardmillError(f"`{name}` belongs to `law: {law}`. Remove it.")
        if (self.major is None) != (self.rho is None):
            raise ShardmillError("`major` and `rho` go together. Give both.")
        if self.major and self.rho and (self.major * self.rho >= 1 or self.major >= clients):
            raise ShardmillError(
                f"{self.major} major clients with {self.rho:g} each leave no rows or no other "
                f"client. Use a `rho` below {1 / self.major:.4g} and more clients than `major`."
            )


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    if options.counts:
        sizes = exact_sizes(options.counts, data)
    else:
        sizes = apportion(data.rows, _weights(options, rng), rng)
    owners = run_numbers(np.r_[data.rows - sizes.sum(), sizes]) + NOBODY
    return Assignment(len(sizes), Seats(shuffle(owners, rng)), moves=not options.counts)


def exact_sizes(counts: list[int], data: Data) -> np.ndarray:
    if sum(counts) > data.rows:
        raise ShardmillError(
            f"`counts` sums to {sum(counts):,}, and train has {data.rows:,} rows. Ask for at most "
            "that many."
        )
    return np.array(counts)


def _weights(options: Options, rng: Random) -> np.ndarray:
    clients = client_count(options, "shares")
    rank = np.arange(1.0, clients + 1)
    if options.major and options.rho:
        rest = (1 - options.major * options.rho) / (clients - options.major)
        return np.where(rank <= options.major, options.rho, rest)
    match options.law:
        case "linear":
            return rank
        case "square":
            return rank * rank
        case "exponential":
            return from_logs((options.rate or 1) * rank)
        case "lognormal":
            return from_logs((options.sigma or 1) * rng.standard_normal(clients))
        case "power":
            return from_logs(-(options.exponent or 1) * np.log(rank))
        case "dirichlet":
            return from_logs(log_gamma(options.alpha or 1, (clients,), rng))
    return np.array(options.shares, float)

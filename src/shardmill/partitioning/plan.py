"""A finished partition: row numbers for each client and split."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from shardmill.partitioning.options import Common
from shardmill.store.columns import Ragged

if TYPE_CHECKING:
    from shardmill.store.table import Table


ROWS = "rows"
"""The ragged column of a stored partition."""


@dataclass(frozen=True, eq=False)
class Holdings:
    """The rows that the clients have of one split."""

    source: str
    """The dataset's split that the rows are in: `train` for held-out validation rows."""
    lists: "Ragged | Table"
    """A list for each client, or one list that all have. A table stays on disk until it is read."""
    clients: int

    def __post_init__(self) -> None:
        if isinstance(self.lists, Ragged):  # Clients get views of it.
            self.lists.values.flags.writeable = False

    def __getitem__(self, client: int) -> np.ndarray:
        if isinstance(self.lists, Ragged):
            return self.lists[client % len(self.lists)]
        return self.lists.read(ROWS, np.array([client % self.lists.rows]))[0]

    @cached_property
    def sizes(self) -> np.ndarray:
        lengths = self.lists.lengths if isinstance(self.lists, Ragged) else self.lists.lengths(ROWS)
        return np.broadcast_to(lengths, self.clients)

    def load(self) -> Ragged:
        """All of `lists`, in memory."""
        return self.lists if isinstance(self.lists, Ragged) else cast(Ragged, self.lists.read(ROWS))


@dataclass(frozen=True, eq=False)
class PartitionPlan:
    clients: int
    splits: dict[str, Holdings]
    scheme: str
    options: dict[str, Any]
    """The scheme's own options."""
    common: Common
    counts: dict[str, int]
    """How many rows were moved, shared or left out, by reason."""
    features: tuple[str, list[list[int]]] | None
    """A column, and each client's part of its last axis."""
    read_names: Callable[[], list[Any]] | None

    @cached_property
    def names(self) -> list[Any]:
        """What the data calls each client, or else its number."""
        return self.read_names() if self.read_names else list(range(self.clients))

    def summary(self) -> str:
        """One line with the numbers of clients and rows."""
        sizes = self.splits["train"].sizes
        parts = [f"{self.clients:,} clients with {sizes.min():,} to {sizes.max():,} train rows"]
        parts += [f"{split}: {held.sizes.sum():,} rows" for split, held in self.splits.items()]
        return "; ".join(parts + [f"{what}: {count:,}" for what, count in self.counts.items()])

"""`label_noise`: wrong labels on some of each client's train rows, applied as rows are loaded.

Nothing is stored. A client's wrong labels follow from the seed and its own rows alone.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.base.keys import key, row_keys
from shardmill.partitioning.apportion import tally
from shardmill.partitioning.assignment import Seats
from shardmill.partitioning.data import Data
from shardmill.partitioning.options import Common
from shardmill.store.columns import Ragged, Values

RELABELLED = "train rows given a wrong label"


def rates(common: Common, clients: np.ndarray) -> np.ndarray:
    """The share of wrong labels on each of these clients."""
    least = np.take(np.atleast_1d(common.label_noise).astype(float), clients, mode="wrap")
    if common.label_noise_max is None:
        return least
    drawn = (row_keys(key(common.seed, "label rates"), clients) >> np.uint64(11)) / 2.0**53
    return np.asarray(least + drawn * (common.label_noise_max - least))


@dataclass(frozen=True)
class LabelNoise:
    """A wrong label is the true one moved up by some steps, from the last class to the first."""

    common: Common
    column: str
    classes: int

    @classmethod
    def of(cls, data: Data) -> "LabelNoise | None":
        """None if no label noise is asked for."""
        common, name = data.common, data.class_column
        if not (np.any(common.label_noise) or common.label_noise_max):
            return None
        classes = len(data.train.manifest.classes or ())
        if name is None or data.train.columns[name].role != "class" or classes < 2:
            raise ShardmillError(
                "`label_noise` needs rows that each have one of two or more classes, and these "
                "have no labels, one class, or several classes in a row. Remove it."
            )
        return cls(common, name, classes)

    def steps(self, seats: Seats) -> np.ndarray:
        """How far each seat's label moves: 0 for those that stay true."""
        rows, seed = seats.row_numbers().copy(), self.common.seed
        clients, owners = np.unique(seats.owners, return_inverse=True)
        sizes = tally(owners, len(clients))
        order = np.lexsort((row_keys(key(seed, "wrong labels"), rows), owners))
        ends = np.cumsum(sizes) - sizes + np.floor(sizes * rates(self.common, clients) + 0.5)
        wrong = order[np.arange(len(order)) < np.repeat(ends, sizes)]
        steps = np.zeros(len(rows), np.int64)
        steps[wrong] = 1
        if self.common.label_flip == "symmetric":
            drawn = row_keys(key(seed, "wrong classes"), rows[wrong])
            steps[wrong] += (drawn % np.uint64(self.classes - 1)).astype(np.int64)
        return steps

    def moved(self, ids: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The labels after their steps. Ids that are no class, such as -100, stay."""
        steps = steps.reshape(-1, *[1] * (ids.ndim - 1))
        return np.where((ids >= 0) & (ids < self.classes), (ids + steps) % self.classes, ids)


@dataclass(frozen=True, eq=False)
class Relabel:
    """The edit that moves the labels of a table's `rows` by their `steps`."""

    noise: LabelNoise
    rows: np.ndarray
    steps: np.ndarray

    def __call__(self, values: Values, rows: np.ndarray) -> Values:
        known, steps = self._ascending
        at = known.searchsorted(rows)
        steps = np.where(known[at] == rows, steps[at], 0)
        if isinstance(values, Ragged):
            moved = self.noise.moved(values.values, steps.repeat(values.lengths))
            return Ragged(moved, values.offsets)
        return self.noise.moved(values, steps)

    @cached_property
    def _ascending(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that change, and then one that no search passes."""
        wrong = np.flatnonzero(self.steps)
        wrong = wrong[np.argsort(self.rows[wrong], kind="stable")]
        return np.append(self.rows[wrong], np.iinfo(np.int64).max), np.append(self.steps[wrong], 0)

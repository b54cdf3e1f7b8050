"""Federated clients: a dataset seen through a partition."""

import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from shardmill.api.split import Split
from shardmill.base.errors import OutOfRange, unknown
from shardmill.partitioning import report
from shardmill.partitioning.apportion import NOBODY, tally
from shardmill.partitioning.assignment import Seats
from shardmill.partitioning.build import make_plan
from shardmill.partitioning.data import TRAIN, Data, identity
from shardmill.partitioning.options import Common
from shardmill.partitioning.plan import PartitionPlan
from shardmill.partitioning.sampling import sample_clients
from shardmill.partitioning.schemes import from_arguments
from shardmill.partitioning.schemes.natural import held_out_rows
from shardmill.partitioning.skew import Part, Skew, skewed_column
from shardmill.store.columns import Ragged

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Client(Mapping[str, Split]):
    """One client's splits by name. Rows keep the `index` that they have in the dataset."""

    partition: "Partition"
    id: int
    """The client's number, from 0."""

    def __getitem__(self, split: str) -> Split:
        return self.partition._split(split, self.id)

    def __iter__(self) -> Iterator[str]:
        return iter(self.partition.plan.splits)

    def __len__(self) -> int:
        return len(self.partition.plan.splits)

    def __repr__(self) -> str:
        splits = self.partition.plan.splits.items()
        return f"<Client {self.id}: {', '.join(f'{s} {h.sizes[self.id]:,}' for s, h in splits)}>"

    @property
    def name(self) -> Any:
        """What the data calls this client, such as a writer or a hospital; or else its number."""
        return self.partition.names[self.id]

    @property
    def size(self) -> int:
        """The number of train rows."""
        return int(self.partition.sizes[self.id])

    @property
    def weight(self) -> float:
        """This client's share of all clients' train rows."""
        return float(self.partition.weights[self.id])

    def class_counts(self, split: str = TRAIN) -> np.ndarray:
        """The number of rows of each of the partition's `classes`: 0 without labels."""
        rows = self[split].rows
        labels = self.partition._data.classes[self.partition.plan.splits[split].source]
        return tally(labels.ids[rows], len(labels.names))


class Partition(Sequence[Client]):
    """A `Dataset`'s clients. It holds row numbers only, and a stored one reads them on demand."""

    def __init__(self, dataset: Any, plan: PartitionPlan) -> None:
        self.dataset, self.plan = dataset, plan
        self._data = _data_of(dataset, plan.common)
        self._skewed = skewed_column(self._data)
        self._read: dict[tuple[str, int], np.ndarray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self.dataset, self.plan)

    def __len__(self) -> int:
        return self.plan.clients

    @overload
    def __getitem__(self, number: int) -> Client: ...
    @overload
    def __getitem__(self, number: slice) -> list[Client]: ...
    def __getitem__(self, number: int | slice) -> Client | list[Client]:
        if isinstance(number, slice):
            return [Client(self, each) for each in range(len(self))[number]]
        try:
            return Client(self, range(len(self))[operator.index(number)])
        except (IndexError, TypeError):
            raise OutOfRange(
                f"There is no client {number!r}: they are numbered 0 to {len(self) - 1}. "
                "To find one by its name, use by_name(…) or --name."
            ) from None

    def __repr__(self) -> str:
        return f"<Partition, {self.plan.scheme}: {self.plan.summary()}>"

    @property
    def names(self) -> list[Any]:
        """Each client's `name`."""
        return self.plan.names

    @property
    def sizes(self) -> np.ndarray:
        """Each client's number of train rows."""
        return self.plan.splits[TRAIN].sizes

    @cached_property
    def weights(self) -> np.ndarray:
        """FedAvg's weights: `sizes`, scaled to sum to 1."""
        return np.broadcast_to(self.sizes / self.sizes.sum(), len(self))

    @property
    def classes(self) -> list[Any]:
        """What the columns of `class_counts` stand for."""
        return self._data.classes[TRAIN].names

    @cached_property
    def pooled(self) -> Mapping[str, Split]:
        """For each split, every row that any client has, once. A split that was not dealt is whole.

        With `natural` it also has the rows of held-out users, who have no train rows. A row has
        all its features, and the noise and rotation of the first client that has it.
        """
        pooled, held_out = _Splits(self.dataset), {}
        if self.plan.scheme == "natural" and len(self.dataset) > 1:
            held_out = held_out_rows(self._data, self.plan.options["column"])
        for name, held in self.plan.splits.items():
            if held.source == name and not held_out and not held.sizes.any():
                continue
            seats, source = Seats.of(held.load()), self.dataset[held.source]
            source.by_index(seats.row_numbers())  # Refuses numbers that the dataset does not have.
            owners = np.full(len(source), len(self))
            np.minimum.at(owners, seats.row_numbers(), seats.owners)
            owners[owners == len(self)] = NOBODY
            rows = source.subset((owners != NOBODY) | held_out.get(held.source, False))
            pooled[name] = self._with_skew(rows, held.source, owners)
        return pooled

    def by_name(self, name: Any) -> Client:
        """The client that the data calls `name`."""
        for spelling in (str(name), identity(str(name))):
            if spelling in self._numbers:
                return Client(self, self._numbers[spelling])
        raise unknown("client named", name, self._numbers)

    def sample(
        self, count: int | float, round: int, *, seed: int | None = None, weighted: bool = False
    ) -> list[Client]:
        """Different clients for one round, which depend on the arguments alone.

        `count` is a number, or as a float a fraction of the clients. `seed` is by default the
        partition's. With `weighted`, each is drawn in proportion to its size.
        """
        seed = self.plan.common.seed if seed is None else seed
        chosen = sample_clients(self.sizes, count, round, seed, weighted)
        return [Client(self, number) for number in chosen.tolist()]

    def class_counts(self, split: str = TRAIN) -> np.ndarray:
        """The number of rows by `[client, class]`: 0 in a split without labels."""
        if split not in self.plan.splits:
            raise unknown("split", split, self.plan.splits)
        cells = report.split_cells(self._data, self.plan, split)
        return report.dense(cells, len(self.classes), len(self))

    def report(self) -> dict[str, Any]:
        """What the partition stage writes to `reports/NAME.json`."""
        return report.measure(self._data, self.plan).content()

    def plot(self, path: Folder) -> None:
        """Draw the heat map into a PNG, SVG or PDF file."""
        from shardmill.partitioning.plots import draw

        draw([Path(path).stem], [report.measure(self._data, self.plan)], Path(path))

    def export(self, path: Folder) -> None:
        """Write the row numbers to a `.json` or `.npz` file, which the scheme `indices` reads."""
        from shardmill.partitioning.index_files import write_indices

        write_indices(self.plan, Path(path))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {str(name): number for number, name in enumerate(self.names)}

    def _split(self, name: str, client: int) -> Split:
        plan = self.plan
        if name not in plan.splits:
            raise unknown("client split", name, plan.splits)
        held = plan.splits[name]
        split = self.dataset[held.source]
        if not (plan.features and held.sizes[client] == len(split)):
            split = Split(split.table, self._rows(name, client))
        split = self._with_skew(split, held.source, client)
        if plan.features:
            column, parts = plan.features
            split = split.edited(column, Part(parts[client]))
            if plan.options.get("label_holder") not in (None, client):
                split = split.without(*(other for other in split.columns if other != column))
        return split

    def _rows(self, name: str, client: int) -> np.ndarray:
        held = self.plan.splits[name]
        if isinstance(held.lists, Ragged):
            return held[client]
        if (name, client) not in self._read:
            # Numbers from a file may be anything, and loaders check no bounds.
            rows = self.dataset[held.source].by_index(held[client]).rows
            rows.flags.writeable = False
            self._read[name, client] = rows
        return self._read[name, client]

    def _with_skew(self, split: Split, source: str, owners: int | np.ndarray) -> Split:
        if self._skewed is None:
            return split
        image = self.dataset.columns[self._skewed].role == "image"
        return split.edited(self._skewed, Skew(self.plan.common, len(self), source, image, owners))


class _Splits(dict[str, Split]):
    def __missing__(self, name: str) -> Split:
        raise unknown("split", name, self)


def partition_dataset(
    dataset: Mapping[str, Split], scheme: str | Callable[..., Any], **options: Any
) -> Partition:
    """The rows that the partition stage gives for these options, in memory."""
    name, common, own = from_arguments(scheme, options)
    return Partition(dataset, make_plan(_data_of(dataset, common), name, own))


def _data_of(dataset: Mapping[str, Split], common: Common) -> Data:
    return Data({name: split.table for name, split in dataset.items()}, common)

"""Federated clients: a dataset seen through a partition."""

import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np

from shardmill.base.errors import OutOfRange, require, unknown
from shardmill.loading.derived.agreeing import shared_columns
from shardmill.loading.view import View
from shardmill.partitioning import report
from shardmill.partitioning.apportion import NOBODY, tally
from shardmill.partitioning.assignment import Seats
from shardmill.partitioning.build import make_plan
from shardmill.partitioning.chosen import Chosen
from shardmill.partitioning.data import TRAIN, Data, identity
from shardmill.partitioning.options import Common
from shardmill.partitioning.plan import PartitionPlan
from shardmill.partitioning.sampling import sample_clients
from shardmill.partitioning.schemes import from_arguments
from shardmill.partitioning.schemes.natural import held_out_rows
from shardmill.partitioning.skews.features import FRESH, FreshSkew, Part, Skew, skewed_column
from shardmill.partitioning.skews.labels import RELABELLED, LabelNoise, Relabel
from shardmill.partitioning.skews.tail import long_tail
from shardmill.store.columns import Ragged
from shardmill.store.table import Table

Folder = str | os.PathLike[str]
Rows = TypeVar("Rows", bound=View)
"""`Split`, which this module cannot import, because a split makes partitions."""
_DISTORTIONS = "noise", "rotation", "label_noise", "label_noise_max", "label_flip"


@dataclass(frozen=True)
class Client(Mapping[str, Rows]):
    """One client's splits by name. Rows keep the `index` that they have in the dataset."""

    partition: "Partition[Rows]"
    id: int
    """The client's number, from 0."""

    def __getitem__(self, split: str) -> Rows:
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
        clients = self.partition
        seats = clients._seats(split, self.id)
        labels = report.served_labels(clients._data, clients.plan, split, seats)
        return tally(labels.ids, len(labels.names))


class Partition(Sequence[Client[Rows]]):
    """The clients of a `Dataset` or of splits. It holds row numbers, which it reads on demand."""

    def __init__(self, dataset: Any, plan: PartitionPlan) -> None:
        self.dataset, self.plan = dataset, plan
        self._data = _data_of(dataset, plan.common)
        self._skewed = skewed_column(self._data, plan.scheme)
        self._noise = LabelNoise.of(self._data)
        self._read: dict[tuple[str, int], np.ndarray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self.dataset, self.plan)

    def __len__(self) -> int:
        return self.plan.clients

    @overload
    def __getitem__(self, number: int) -> Client[Rows]: ...
    @overload
    def __getitem__(self, number: slice) -> list[Client[Rows]]: ...
    def __getitem__(self, number: int | slice) -> Client[Rows] | list[Client[Rows]]:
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

    def _repr_html_(self) -> str:
        from shardmill.looking.page import short_partition

        return short_partition(report.measure(self._data, self.plan))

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
    def clean(self) -> "Partition[Rows]":
        """The same clients with their true labels, and with no noise or rotation."""
        plain = {name: getattr(Common, name) for name in _DISTORTIONS}
        counts = {what: count for what, count in self.plan.counts.items() if what != RELABELLED}
        plan = replace(self.plan, common=replace(self.plan.common, **plain), counts=counts)
        return Partition(self.dataset, plan)

    @cached_property
    def pooled(self) -> Mapping[str, Rows]:
        """For each split, every row that any client has, once. A split that was not dealt is whole.

        With `natural` it also has the rows of held-out users, who have no train rows. A row has
        all its features, and the label, noise and rotation of the first client that has it.
        """
        pooled, held_out = _Splits(self.dataset), {}
        if self.plan.scheme == "natural" and len(self.dataset) > 1:
            held_out = held_out_rows(long_tail(self._data)[0], self.plan.options["column"])
        for name, held in self.plan.splits.items():
            if held.source != name or held_out or held.sizes.any():
                pooled[name] = self._pool(name, held_out.get(held.source, False))
        return pooled

    def by_name(self, name: Any) -> Client[Rows]:
        """The client that the data calls `name`."""
        for spelling in (str(name), identity(str(name))):
            if spelling in self._numbers:
                return Client(self, self._numbers[spelling])
        raise unknown("client named", name, self._numbers)

    def sample(
        self, count: int | float, round: int, *, seed: int | None = None, weighted: bool = False
    ) -> list[Client[Rows]]:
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
        require("matplotlib", "A plot")
        from shardmill.partitioning.plots import draw

        draw([Path(path).stem], [report.measure(self._data, self.plan)], Path(path))

    def export(self, path: Folder) -> None:
        """Write the row numbers to a `.json` or `.npz` file, which the scheme `indices` reads."""
        from shardmill.partitioning.index_files import write_indices

        write_indices(self.plan, Path(path))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {str(name): number for number, name in enumerate(self.names)}

    def _split(self, name: str, client: int) -> Rows:
        plan = self.plan
        if name not in plan.splits:
            raise unknown("client split", name, plan.splits)
        held = plan.splits[name]
        split = self.dataset[held.source]
        if not (plan.features and held.sizes[client] == len(split)):
            places = self._places(name, client)
            split = replace(split, _rows=places) if split.is_entire else split.subset(places)
        split = self._with_skew(split, held.source, client)
        if name == TRAIN and self._noise:
            steps = self._noise.steps(self._seats(name, client))
            split = split.edited(self._noise.column, Relabel(self._noise, split.rows, steps))
        if plan.features:
            column, parts = plan.features
            split = split.edited(column, Part(parts[client]))
            if plan.options.get("label_holder") not in (None, client):
                split = split.without(*(other for other in split.columns if other != column))
        return split

    def _pool(self, name: str, held_out: np.ndarray | bool) -> Rows:
        held = self.plan.splits[name]
        seats, source = Seats.of(held.load()), self.dataset[held.source]
        places = _checked(seats.row_numbers(), len(source))
        first = np.full(len(source), len(places))
        np.minimum.at(first, places, np.arange(len(places)))
        rows = source.subset((first < len(places)) | held_out)
        if self._skewed:
            owners = np.full(source.table.rows, NOBODY)
            owners[source.rows] = np.append(seats.owners, NOBODY)[first]
            rows = self._with_skew(rows, held.source, owners)
        if name == TRAIN and self._noise:
            steps = np.append(self._noise.steps(seats), 0)[first]
            rows = rows.edited(self._noise.column, Relabel(self._noise, source.rows, steps))
        return rows

    def _places(self, name: str, client: int) -> np.ndarray:
        held = self.plan.splits[name]
        if isinstance(held.lists, Ragged):
            return held[client]
        if (name, client) not in self._read:
            places = _checked(held[client], len(self.dataset[held.source])).astype(np.int64)
            places.flags.writeable = False
            self._read[name, client] = places
        return self._read[name, client]

    def _seats(self, name: str, client: int) -> Seats:
        if name not in self.plan.splits:
            raise unknown("client split", name, self.plan.splits)
        places = self._places(name, client)
        return Seats(np.full(len(places), client), places)

    def _with_skew(self, split: Rows, source: str, owners: int | np.ndarray) -> Rows:
        if self._skewed is None:
            return split
        common, image = self.plan.common, split.columns[self._skewed].role == "image"
        kind = FreshSkew if self.plan.scheme == FRESH and common.noise else Skew
        source += "+" * len(split._edits)  # A client's own clients must not draw its noise again.
        return split.edited(self._skewed, kind(common, len(self), source, image, owners))


class _Splits(dict[str, Rows]):
    def __missing__(self, name: str) -> Rows:
        raise unknown("split", name, self)


def partition_dataset(
    dataset: Mapping[str, Rows], scheme: str | Callable[..., Any], **options: Any
) -> Partition[Rows]:
    """The rows that the partition stage gives for these options, in memory."""
    name, common, own = from_arguments(scheme, options)
    return Partition(dataset, make_plan(_data_of(dataset, common), name, own))


def _data_of(dataset: Mapping[str, View], common: Common) -> Data:
    return Data({name: _table_of(split) for name, split in dataset.items()}, common)


def _table_of(split: View) -> Table:
    """A table whose rows are the split's places, as they are read."""
    if split.is_entire and not (split._edits or split._hidden):
        return split.table
    columns = shared_columns([split]) if split._edits else split.columns
    return Chosen(split.table, split.rows, columns, split.apply_edits)


def _checked(places: np.ndarray, rows: int) -> np.ndarray:
    """Numbers from a file may be anything, and loaders check no bounds."""
    if len(outside := places[(places < 0) | (places >= rows)]):
        raise OutOfRange(f"No row of this split has the index {outside[0]}.")
    return places

"""One federated client."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.partitioning.apportion import tally
from shardmill.partitioning.data import TRAIN
from shardmill.runtime.split import Split

if TYPE_CHECKING:
    from shardmill.runtime.clients import Partition


class Client(Mapping[str, Split]):
    """One client's splits by name. Rows keep the `index` that they have in the dataset."""

    def __init__(self, partition: "Partition", id: int) -> None:
        self.partition = partition
        self.id = id
        """The client's number, from 0."""

    def __getitem__(self, split: str) -> Split:
        return self.partition._split(split, self.id)

    def __iter__(self) -> Iterator[str]:
        return iter(self.partition.plan.splits)

    def __len__(self) -> int:
        return len(self.partition.plan.splits)

    def __contains__(self, split: object) -> bool:
        return split in self.partition.plan.splits

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Client) and (self.partition, self.id) == (
            other.partition,
            other.id,
        )

    def __hash__(self) -> int:
        return hash((self.partition, self.id))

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

"""One side of a comparison: a dataset or a partition, whose files may come only when needed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from shardmill.looking.reading import Stretch
from shardmill.partitioning import stored
from shardmill.partitioning.plan import PartitionPlan
from shardmill.store.files import Files


@dataclass(frozen=True)
class Side:
    files: Files
    """The dataset's."""
    plan: PartitionPlan | None = None
    fetch: Callable[[list[str]], object] = lambda names: None
    """Brings files of the dataset to their places."""

    @classmethod
    def of(cls, files: Files) -> "Side":
        """A dataset or partition that has all its files."""
        if "partition" not in files.manifest.attributes:
            return cls(files)
        found = stored.read(files)
        found.require(dataset := found.dataset_files())
        return cls(dataset, found.plan)

    def need(self, some: Iterable[Stretch]) -> None:
        pieces = (p for s in some for p in (*s.shard.values.values(), *s.shard.offsets.values()))
        self.fetch(sorted({piece.file for piece in pieces}))

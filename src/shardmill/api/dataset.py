"""A stored dataset: its splits, and what the manifest knows about them."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from shardmill.api.clients import Partition, partition_dataset
from shardmill.api.split import Split
from shardmill.base.errors import ShardmillError, require, unknown
from shardmill.loading.normalizing import Normalizer
from shardmill.store.columns import CATEGORIES
from shardmill.store.files import Files
from shardmill.store.tables.windows import open_table


class Dataset(Mapping[str, Split]):
    """Splits by name. It keeps to the version that it opened, and pickles by path."""

    def __init__(self, files: Files) -> None:
        self.files, self.path = files, files.folder
        self.manifest = manifest = files.manifest
        self.columns, self.attributes = manifest.columns, manifest.attributes
        self.classes = manifest.classes
        """The name of each class id."""
        self.categories: dict[str, list[str | None]] = self.attributes.get(CATEGORIES, {})
        """For each categorical column, in the order of a batch's `categorical`: the value of each
        id. Id 0 is None, and stands for any value that train lacks."""
        self.stats = manifest.stats
        """By column: each channel's `mean`, `std`, `min` and `max` in the train split."""
        self.counts = manifest.counts
        """How many rows or values the build dropped, cut or filled, by reason."""
        self._splits: dict[str, Split] = {}

    def __getitem__(self, name: str) -> Split:
        if name not in self.manifest.splits:
            raise unknown("split", name, self.manifest.splits)
        if name not in self._splits:
            self._splits[name] = Split(open_table([(self.files, name)]))
        return self._splits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.manifest.splits)

    def __len__(self) -> int:
        return len(self.manifest.splits)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.files,)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(split):,} rows" for name, split in self.items())
        return f"Dataset({str(self.path)!r}, {sizes})"

    def _repr_html_(self) -> str:
        from shardmill.looking.page import short_dataset

        return short_dataset(self.files)

    @property
    def num_classes(self) -> int:
        return len(self.classes or ())

    @property
    def num_features(self) -> int:
        """The channels of the features."""
        for column in self.columns.values():
            if column.role == "features":
                return column.shape[-1] if column.shape else 1
        raise ShardmillError(f"{self.path} has no column of features.")

    @property
    def vocab_size(self) -> int:
        return int(self._of_tokens("vocab_size"))

    @property
    def pad_id(self) -> int:
        return int(self._of_tokens("pad_id"))

    @cached_property
    def tokenizer(self) -> Any:
        """The tokenizer that made the ids, loaded with no network."""
        if "tokenizer" not in self.attributes:
            raise ShardmillError(f"{self.path} has no tokenizer: no `tokenize` entry made it.")
        require("transformers", "A dataset's tokenizer")
        from transformers import AutoTokenizer

        folder = str(self.asset("tokenizer"))
        return AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)

    def asset(self, name: str) -> Path:
        """The path of a side file that was stored with the shards, once it has been checked."""
        return self.files.asset(name)

    def normalizer(self, column: str = "features", mode: str = "standard") -> Normalizer:
        """What `loader(normalize=mode)` does to a column; its `revert` undoes that."""
        return Normalizer.of(self.manifest, column, mode)

    def partition(self, scheme: Any, **options: Any) -> Partition:
        """Divide the rows among clients in memory, as a `partition` entry would on disk."""
        return partition_dataset(self, scheme, **options)

    def _of_tokens(self, name: str) -> Any:
        if name not in self.attributes:
            raise ShardmillError(f"{self.path} holds no tokens, so it has no {name}.")
        return self.attributes[name]

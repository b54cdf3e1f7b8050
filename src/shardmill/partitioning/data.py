"""What a scheme sees of a dataset."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.base.errors import ShardmillError, suggest
from shardmill.partitioning.apportion import NOBODY, group, tally
from shardmill.partitioning.options import Common
from shardmill.store.columns import CLASS_ROLES, Ragged, Values

if TYPE_CHECKING:
    from shardmill.store.files import Files
    from shardmill.store.table import Table

TRAIN = "train"
NO_LABEL = "(no label)"


@dataclass(frozen=True)
class Labels:
    """The class of each row of one split, or `NOBODY` if the split was stored without labels."""

    ids: np.ndarray
    names: list[Any]

    @cached_property
    def rows(self) -> Ragged:
        """The rows of each class, ascending."""
        return group(self.ids, len(self.names))

    @cached_property
    def totals(self) -> np.ndarray:
        return self.rows.lengths

    @cached_property
    def present(self) -> np.ndarray:
        """The classes that have rows."""
        return np.flatnonzero(self.totals)

    def find(self, wanted: list[Any]) -> np.ndarray:
        """The ids of classes that a user gave by name, or else by id."""
        known = {str(number): number for number in range(len(self.names))}
        known |= {str(name): number for number, name in enumerate(self.names)}
        for name in wanted:
            if str(name) not in known:
                raise ShardmillError(f"There is no class {name!r}. {suggest(name, self.names)}")
        return np.array([known[str(name)] for name in wanted], np.int64)


class Data:
    """A dataset's splits, read as far as a scheme asks."""

    def __init__(self, tables: Mapping[str, "Table"], common: Common, root: Path = Path()) -> None:
        if TRAIN not in tables or not tables[TRAIN].rows:
            raise ShardmillError(
                f"A partition needs train rows, and this dataset's splits are {', '.join(tables)}. "
                "Build it with a `train` split."
            )
        self.tables, self.common = tables, common
        self.root = root
        """The folder that the paths in options start from."""
        self.train = tables[TRAIN]
        self.rows = self.train.rows
        classes = [
            name for name, column in self.train.columns.items() if column.role in CLASS_ROLES
        ]
        self.class_column = "label" if "label" in classes else next(iter(classes), None)
        self.label = common.label or self.class_column
        if self.label:
            self.train.column(self.label)

    @classmethod
    def of(cls, dataset: "Files", common: Common, root: Path = Path()) -> "Data":
        from shardmill.store.tables.windows import open_table

        tables = {split: open_table([(dataset, split)]) for split in dataset.manifest.splits}
        return cls(tables, common, root)

    def labels(self) -> Labels:
        """The classes of the train rows, for a scheme that cannot do without."""
        if self.label is None:
            raise ShardmillError(
                "This scheme needs classes, and the dataset has no class labels. Name a column "
                f"with `label` (it has {', '.join(self.train.columns)}), or use a scheme that "
                "needs none: iid, sizes, natural, continuous or vertical."
            )
        return self.classes[TRAIN]

    @cached_property
    def classes(self) -> dict[str, Labels]:
        """The labels of each split. Among labelled rows, those with none make up a class."""
        if self.label is None:
            ids = {split: np.full(table.rows, -1) for split, table in self.tables.items()}
            names: list[Any] = []
        elif self.label == self.class_column:
            ids = self._class_ids(self.label)
            names = list(self.train.manifest.classes or [])
            names += range(len(names), max(int(part.max(initial=-1)) for part in ids.values()) + 1)
        else:
            ids, names = self.distinct(self.label)
        if any(part.min(initial=0) < 0 for part in ids.values()):
            ids = {split: np.where(part < 0, len(names), part) for split, part in ids.items()}
            names = [*names, NO_LABEL]
        return {
            split: Labels(ids[split] if split in ids else np.full(table.rows, NOBODY), names)
            for split, table in self.tables.items()
        }

    @cached_property
    def keys(self) -> dict[str, np.ndarray]:
        """A hash of each row of each split, which other rows do not change."""
        from shardmill.store.tables.hashing import input_columns, row_hashes

        names = [self.common.key] if self.common.key else input_columns(self.train.columns)
        if not names or (self.train.cuts and not self.common.key):
            raise ShardmillError(
                "`stable` tells rows apart by the model's input, and these are windows or have "
                f"none. Name a column with `key`: there are {', '.join(self.train.columns)}."
            )
        for name in names:
            self.train.column(name)
        return {split: row_hashes(table, names) for split, table in self.tables.items()}

    def _class_ids(self, name: str) -> dict[str, np.ndarray]:
        """A row with several classes counts as the one that the fewest train rows have."""
        tables = self.having(name)
        if self.train.columns[name].role != "multilabel":
            return {split: last_labels(table.read(name)) for split, table in tables.items()}
        from shardmill.store.tables.multilabel import class_lists, rarest

        lists = {split: class_lists(table, name) for split, table in tables.items()}
        totals = np.bincount(lists[TRAIN].values, minlength=self.train.columns[name].shape[0])
        return {split: rarest(found, totals) for split, found in lists.items()}

    def having(self, name: str) -> dict[str, "Table"]:
        """The splits that have a column: all, except that some may lack the labels."""
        self.train.column(name)
        return {split: table for split, table in self.tables.items() if name in table.columns}

    def distinct(self, name: str) -> tuple[dict[str, np.ndarray], list[Any]]:
        """A column's values over the splits that have it, sorted, and each row's place among them.

        The place is -1 for NaN and for empty text.
        """
        column = self.train.column(name)
        if column.kind == "ragged" or np.prod(column.shape) != 1:
            raise ShardmillError(
                f"Column {name!r} has several values in a row. Name a column with one number or "
                "one text in each row."
            )
        found = {split: number_values(t.read(name)) for split, t in self.having(name).items()}
        seen = {value for _, values in found.values() for value in values}
        ordered = sorted(value for value in seen if value == value and value != "")
        place = {value: number for number, value in enumerate(ordered)}
        ids = {
            split: np.array([place.get(value, -1) for value in values], np.int64)[codes]
            for split, (codes, values) in found.items()
        }
        if name == self.class_column and (classes := self.train.manifest.classes):
            ordered = [classes[value] if value >= 0 else NO_LABEL for value in ordered]
        return ids, ordered

    def input_column(self, name: str | None = None, encoded: bool = False) -> str:
        """The column that holds the model's input, unless the user names one.

        It has one shape, or with `encoded` it may hold image files.
        """
        inputs = [n for n, c in self.train.columns.items() if c.role in ("image", "features")]
        served = [n for n in inputs if self.train.columns[n].served]
        if name is None and not served:
            raise ShardmillError("This needs images or features, and the dataset has neither.")
        name = name or served[0]
        column = self.train.column(name)
        if column.encoded and not encoded:
            raise ShardmillError(
                f"This needs images of one shape, and {name!r} holds image files. Build the "
                "dataset with `store: pixels` and a `size`."
            )
        if column.kind != "fixed" and not column.encoded:
            raise ShardmillError(
                f"This needs rows of one shape, and those of {name!r} differ in length. "
                "Build the dataset as windows."
            )
        return name


def last_labels(values: Values) -> np.ndarray:
    """Each row's last label that is not negative, or -1."""
    if not isinstance(values, Ragged):
        if values.ndim == 1:
            return values.astype(np.int64, copy=False)
        values = Ragged(values, np.arange(len(values) + 1))
    flat = np.concatenate([[-1], values.values.reshape(-1)]).astype(np.int64)
    edges = values.offsets * int(np.prod(values.values.shape[1:]))
    latest = np.maximum.accumulate(np.where(flat >= 0, np.arange(len(flat)), 0))[edges[1:]]
    return np.where(latest > edges[:-1], flat[latest], -1)


def identity(text: str) -> str:
    """An id without the spaces around it, and with its accents composed."""
    return unicodedata.normalize("NFC", text.strip())


def number_values(values: Values) -> tuple[np.ndarray, list[Any]]:
    """A number for each row, and the value that each stands for: for text, its `identity`."""
    from shardmill.partitioning import kernels

    if isinstance(values, Ragged):
        data, offsets = values.values, values.offsets
    else:
        values = values.reshape(-1)
        integers = values.dtype.kind in "iu"
        if integers and 0 <= values.min(initial=0) <= values.max(initial=0) < len(values):
            keys = values.astype(np.int64, copy=False)
            taken = tally(keys, int(keys.max()) + 1) > 0
            return (np.cumsum(taken) - 1)[keys], np.flatnonzero(taken).tolist()
        data, offsets = values.view(np.uint8), np.arange(len(values) + 1) * values.itemsize
    first = np.empty(len(values), np.int64)
    bits = 12  # Ids repeat a lot, and a table with a slot for each row would fit no cache.
    while not kernels.first_equal(data, offsets, np.full(1 << bits, -1), first):
        bits = min(bits + 3, len(first).bit_length() + 1)
    new = np.flatnonzero(first == np.arange(len(first)))
    numbers = np.empty_like(first)
    numbers[new] = np.arange(len(new))
    if isinstance(values, Ragged):
        spans = zip(offsets[new].tolist(), offsets[new + 1].tolist(), strict=True)
        return numbers[first], [identity(str(data.data[a:b], "utf-8")) for a, b in spans]
    return numbers[first], values[new].tolist()

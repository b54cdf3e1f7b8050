"""Rows that have any number of classes: stored as lists of ids, and read as zeros and ones."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import Ragged, Values
from shardmill.store.manifest import REMEDY, Manifest
from shardmill.store.pages import Pages
from shardmill.store.table import Parts, Table
from shardmill.store.tables.stored import StoredTable

_SLAB_VALUES = 1 << 22


def listed_classes(manifest: Manifest) -> list[str]:
    """The columns that hold a list of class ids for each whole row."""
    columns = manifest.columns.items()
    return [name for name, c in columns if c.role == "multilabel" and c.kind == "ragged"]


class Multilabel(StoredTable):
    """Each such column is float32 `[classes]`."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._lists = StoredTable(parts)
        self._names = [name for name in listed_classes(self.manifest) if name in self.columns]
        shape = (len(self.manifest.classes or ()),)
        for name in self._names:
            column = self.columns[name]
            self.columns[name] = replace(column, kind="fixed", dtype="float32", shape=shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Multilabel, (self.parts,)

    def over(self, parts: Parts) -> Table:
        return Multilabel(parts)

    def gather(self, name: str, rows: np.ndarray, pages: Pages) -> Values:
        if name not in self._names:
            return super().gather(name, rows, pages)
        ids = self._lists.gather_spans(name, *self._lists.spans(name, rows, pages), pages)
        marks = np.zeros((len(rows), *self.columns[name].shape), np.float32)
        if len(ids.values) and not 0 <= ids.values.min() <= ids.values.max() < marks.shape[1]:
            raise ShardmillError(f"{self.files.folder}: column {name!r} has bad ids. {REMEDY}")
        marks[np.arange(len(rows)).repeat(ids.lengths), ids.values] = 1
        return marks

    def item_reader(self, name: str) -> Callable[[int], np.ndarray]:
        return Table.item_reader(self, name) if name in self._names else super().item_reader(name)

    def load(self, names: Iterable[str], rows: np.ndarray, pages: Pages) -> None:
        for name in names:
            load = self._lists.load if name in self._names else super().load
            load([name], rows, pages)

    def size(self, name: str) -> int:
        return self._lists.size(name)


def class_lists(table: Table, name: str, rows: np.ndarray | None = None) -> Ragged:
    """The ids of each row's classes, from a column of zeros and ones."""
    rows = np.arange(table.rows) if rows is None else rows
    step = max(1, _SLAB_VALUES // table.column(name).shape[0])
    starts = range(0, max(len(rows), 1), step)
    slabs = (np.asarray(table.read(name, rows[start : start + step])) for start in starts)
    ids, lengths = zip(*((x.nonzero()[1], np.count_nonzero(x, 1)) for x in slabs), strict=True)
    return Ragged.from_lengths(np.concatenate(ids), np.concatenate(lengths))


def rarest(lists: Ragged, totals: np.ndarray) -> np.ndarray:
    """Each row's class with the lowest of `totals`, or -1 if it has none."""
    order = np.argsort(totals, kind="stable")
    ranks = np.full(len(lists), len(order))
    np.minimum.at(ranks, np.arange(len(lists)).repeat(lists.lengths), order.argsort()[lists.values])
    return np.append(order, -1)[ranks]

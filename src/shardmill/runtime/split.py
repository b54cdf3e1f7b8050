"""A split, or some of its rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
import xxhash

from shardmill.errors import OutOfRange, ShardmillError, unknown
from shardmill.runtime import selection
from shardmill.runtime.chunks import assemble
from shardmill.runtime.loader import Loader
from shardmill.runtime.permutation import key
from shardmill.runtime.recipe import Recipe
from shardmill.runtime.settings import Settings, whole
from shardmill.runtime.transfer import CPU, Transfer, single_rows
from shardmill.store.columns import (
    INDEX,
    LABEL_FILE,
    SOURCE_FILE,
    SOURCE_LINE,
    Column,
    Ragged,
    Values,
)
from shardmill.store.joining import join_tables
from shardmill.store.table import Table
from shardmill.store.windows import Windows, forecast_windows

Edit = Callable[[Any, np.ndarray], Any]

_SOURCES = {"file": SOURCE_FILE, "line": SOURCE_LINE, "label_file": LABEL_FILE}
_FEW = 24
"""Fewer rows than this are copied faster one by one than gathered."""


@dataclass(frozen=True, eq=False, repr=False)
class Split(torch.utils.data.Dataset[Any]):
    """Rows of a dataset. Choosing from them copies no data, and a split pickles by path.

    A row has a place in this split, from 0, and an `index`, which choosing keeps.
    """

    table: Table
    _rows: np.ndarray | None = None
    _indices: np.ndarray | None = None
    _edits: tuple[tuple[str, Edit], ...] = ()
    _hidden: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.table.rows if self._rows is None else len(self._rows)

    def __repr__(self) -> str:
        return f"Split({len(self):,} rows of {', '.join(self.columns)})"

    def __getitem__(self, wanted: Any) -> Any:
        """A number gives a row, a list a batch, a slice a split, and a name a column's tensor."""
        if type(wanted) is int and 0 <= wanted < self._plain_rows:
            row, item = wanted if self._rows is None else self._rows.item(wanted), self.table.item
            return {name: torch.from_numpy(item(name, row)) for name in self._recipe.columns}
        if isinstance(wanted, slice):
            return self.subset(wanted)
        if isinstance(wanted, str):
            recipe = Recipe(self, Settings(columns=[wanted]), CPU)
            return self._batch(recipe, np.arange(len(self)))[wanted]
        if isinstance(wanted, Integral) or getattr(wanted, "ndim", 1) == 0:
            return self.__getitems__([int(wanted)])[0]
        return self._batch(self._recipe, selection.checked_places(wanted, len(self)))

    def __getitems__(self, wanted: Sequence[int]) -> list[dict[str, Any]]:
        """Single rows, as a stock `DataLoader` asks for them."""
        plain = self._plain_rows
        if len(wanted) < _FEW and all(type(row) is int and 0 <= row < plain for row in wanted):
            return [self[row] for row in wanted]
        places = selection.checked_places(wanted, len(self))
        edges = np.arange(len(places) + 1)
        return single_rows(assemble(self._recipe, places, edges, None, self.table.pages()))

    def __add__(self, other: "Split") -> "Split":  # type: ignore[override]
        return concat([self, other])

    def __reduce__(self) -> tuple[Any, ...]:
        return Split, (self.table, self._rows, self._indices, self._edits, self._hidden)

    def loader(
        self, batch_size: int | None = None, shuffle: bool = False, **options: Any
    ) -> Loader:
        """A `DataLoader` of these rows. `runtime.settings.Settings` describes the options."""
        return Loader(self, Settings.of({"batch_size": batch_size, "shuffle": shuffle, **options}))

    @property
    def columns(self) -> dict[str, Column]:
        columns = self.table.columns
        return (
            {n: c for n, c in columns.items() if n not in self._hidden} if self._hidden else columns
        )

    @property
    def rows(self) -> np.ndarray:
        """The number of each row in `table`."""
        return np.arange(len(self)) if self._rows is None else self._rows

    @property
    def indices(self) -> np.ndarray:
        """The `index` of each row."""
        return self.rows if self._indices is None else self._indices

    def column(self, name: str) -> Any:
        """A column as stored: an array, a list of arrays if it is ragged, or a list of strings."""
        if name == INDEX:
            return self.indices.copy()
        if not isinstance(values := self.read(name), Ragged):
            return values
        return values.strings() if self.columns[name].kind == "string" else list(values)

    def subset(self, places: Any) -> "Split":
        """The rows at some places, in that order: a list, a range, a slice or a boolean mask."""
        places = selection.checked_places(places, len(self))
        indices = None if self._indices is None else self._indices[places]
        return replace(self, _rows=self.rows_at(places), _indices=indices)

    def by_index(self, indices: Any) -> "Split":
        """The rows with these values of `index`, in that order."""
        wanted = np.asarray(indices.cpu() if hasattr(indices, "cpu") else indices).reshape(-1)
        if wanted.size and wanted.dtype.kind not in "iu":
            raise ShardmillError("by_index takes whole numbers. For a mask, use subset.")
        if self.whole:
            places, found = wanted, (wanted >= 0) & (wanted < len(self))
        else:
            order = np.argsort(self.indices, kind="stable")
            found = np.isin(wanted, self.indices)
            places = order[self.indices.searchsorted(wanted[found], sorter=order)]
        if not found.all():
            raise OutOfRange(f"No row of this split has the index {wanted[~found][0]}.")
        return self.subset(places)

    def subsample(
        self, fraction: float, seed: int = 0, least: int = 1, stratify: bool | str = False
    ) -> "Split":
        """A random `fraction` of the rows, in stored order, and no fewer than `least` of them."""
        if not (isinstance(fraction, Real) and 0 <= float(fraction) <= 1):
            raise ShardmillError(f"fraction must lie between 0 and 1, and is {fraction!r}.")
        count = min(max(round(fraction * len(self)), whole("least", least, 0)), len(self))
        sizes, seed = np.array([count, len(self) - count]), key(whole("seed", seed, None), "parts")
        classes = selection.groups_of(self, stratify) if stratify else None
        return self.subset(selection.deal_rows(sizes, seed, classes) == 0)

    def random_split(
        self,
        parts: Sequence[float],
        seed: int = 0,
        stratify: bool | str = False,
        by: str | None = None,
    ) -> list["Split"]:
        """Random parts of given fractions or counts, which hold every row once.

        `stratify` gives all parts the same mix of classes, or of a named column. `by` names a
        column whose equal values stay together, so the sizes are then only near those asked for.
        Windows that overlap go in unbroken stretches, less those that would share steps with a
        smaller part.
        """
        sizes, seed = (
            selection.part_sizes(parts, len(self)),
            key(whole("seed", seed, None), "parts"),
        )
        if by and stratify:
            raise ShardmillError("Parts are stratified or by group. Pass one of stratify and by.")
        table = self.table
        if by:
            owners = selection.deal_groups(sizes, seed, selection.groups_of(self, by))
        else:
            classes = selection.groups_of(self, stratify) if stratify else None
            owners = selection.deal_rows(sizes, seed, classes)
        if isinstance(table, Windows) and table.reach:
            if not by:
                owners = selection.in_stretches(table, self.rows, owners, seed, classes)
            owners = selection.without_overlap(table, self.rows, owners)
        return [self.subset(owners == part) for part in range(len(sizes))]

    def windows(self, length: int, horizon: int = 0, stride: int = 1) -> "Split":
        """Sliding windows that never cross a sequence. `target` holds the next `horizon` steps."""
        if self._edits:
            raise ShardmillError("Cut windows before editing rows, not after.")
        sizes = whole("length", length, 1), whole("horizon", horizon, 0), whole("stride", stride, 1)
        table = forecast_windows(self.table, *sizes)
        return Split(
            table, None if self._rows is None else table.within(self._rows), None, (), self._hidden
        )

    def sources(self, indices: Any = None) -> list[dict[str, Any]]:
        """Where the rows with these values of `index` came from: `file`, `line`, `label_file`."""
        rows = self if indices is None else self.by_index(indices)
        found = {k: rows.column(name) for k, name in _SOURCES.items() if name in self.columns}
        if not found:
            raise ShardmillError("This dataset's reader notes no files: its rows go by `index`.")
        lists = [
            values if isinstance(values, list) else values.tolist() for values in found.values()
        ]
        return [dict(zip(found, row, strict=True)) for row in zip(*lists, strict=True)]

    def by_source(self, references: Iterable[Mapping[str, Any]]) -> "Split":
        """The rows that came from these places, which are given as `sources` gives them."""
        places: dict[tuple[Any, Any], list[int]] = {}
        for place, source in enumerate(self.sources()):
            places.setdefault((source.get("file"), source.get("line")), []).append(place)
        wanted = [(reference.get("file"), reference.get("line")) for reference in references]
        for file, line in set(wanted) - places.keys():
            raise OutOfRange(f"No row of this split came from the file {file!r}, line {line}.")
        return self.subset([place for source in wanted for place in places[source]])

    def edited(self, column: str, edit: Edit) -> "Split":
        """The same rows, with `edit(values, rows)` applied to a column whenever it is read."""
        self.table.column(column)
        return replace(self, _edits=(*self._edits, (column, edit)))

    def without(self, *columns: str) -> "Split":
        """The same rows with some columns left out."""
        return replace(self, _hidden=(*self._hidden, *columns))

    # What the loader's parts need to know.

    @property
    def whole(self) -> bool:
        return self._rows is None

    def rows_at(self, places: Any) -> Any:
        return places if self._rows is None else self._rows[places]

    def indices_at(self, places: np.ndarray) -> np.ndarray:
        return self.rows_at(places).copy() if self._indices is None else self._indices[places]

    def read(self, name: str) -> Values:
        if name in self._hidden:
            raise unknown("column", name, self.columns)
        return self.apply_edits(name, self.table.read(name, self._rows), self.rows)

    def is_edited(self, name: str) -> bool:
        return any(column == name for column, _ in self._edits)

    def apply_edits(self, name: str, values: Values, rows: np.ndarray) -> Values:
        for column, edit in self._edits:
            values = edit(values, rows) if column == name else values
        return values

    @cached_property
    def fingerprint(self) -> int:
        """Differs for other rows, another order of them, or another version of the dataset."""
        rows = (
            None if self.whole else xxhash.xxh3_64_intdigest(np.ascontiguousarray(self.rows).data)
        )
        return key(self.table.identity, rows)

    @cached_property
    def _recipe(self) -> Recipe:
        return Recipe(self, Settings(), CPU)

    @cached_property
    def _plain_rows(self) -> int:
        """How many rows can be copied straight from the map: all or none."""
        return len(self) * self._recipe.as_stored

    def _batch(self, recipe: Recipe, places: np.ndarray) -> dict[str, Any]:
        chunk = assemble(recipe, places, np.array([0, len(places)]), None, self.table.pages())
        return dict(zip(chunk, next(iter(Transfer(chunk))), strict=True))


def concat(splits: Iterable[Split]) -> Split:
    """The rows of several splits, end to end, with `index` numbered anew from 0.

    They have the columns that all of the splits have, so labels only if none lacks them.
    """
    splits = list(splits)
    if not splits or not all(isinstance(split, Split) for split in splits):
        raise ShardmillError("concat takes a list of one or more splits.")
    if any(split._edits != splits[0]._edits for split in splits):
        raise ShardmillError(
            "These splits are edited in different ways, as clients with feature skew are. "
            "Give each its own loader."
        )
    table, firsts = join_tables([split.table for split in splits])
    rows = np.concatenate([split.rows + first for split, first in zip(splits, firsts, strict=True)])
    hidden = tuple(name for split in splits for name in split._hidden)
    if len(rows) == table.rows and (rows == np.arange(len(rows))).all():
        return Split(table, None, None, splits[0]._edits, hidden)
    return Split(table, rows, np.arange(len(rows)), splits[0]._edits, hidden)

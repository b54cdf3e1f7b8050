"""Some rows of a table, as a loader sees them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
import xxhash

from shardmill.base.errors import OutOfRange, ShardmillError, unknown
from shardmill.base.keys import key
from shardmill.loading.rows import Nested, Rising, Stride, stretches
from shardmill.store.columns import Column, Values, stored_with
from shardmill.store.table import Table

Edit = Callable[[Any, np.ndarray], Any]

_LONG_SLICE = 1 << 16
_MOST_HASHED = 1 << 27
"""More rows than this are identified by how they were chosen, which takes no pass over them."""


@dataclass(frozen=True, eq=False, repr=False)
class View(torch.utils.data.Dataset[Any]):
    """Each place, from 0, holds a row of `table`. A row has an `index`, which choosing keeps."""

    table: Table
    _rows: np.ndarray | Rising | None = None
    _indices: np.ndarray | None = None
    _edits: tuple[tuple[str, Edit], ...] = ()
    _hidden: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.table.rows if self._rows is None else len(self._rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.table, self._rows, self._indices, self._edits, self._hidden)

    @property
    def columns(self) -> dict[str, Column]:
        if not self._hidden:
            return self.table.columns
        return {name: c for name, c in self.table.columns.items() if name not in self._hidden}

    @property
    def is_entire(self) -> bool:
        """Whether it has all of the table's rows, in their order."""
        return self._rows is None

    @property
    def rising(self) -> Rising | None:
        """The rows, if they are worked out on demand and so are known to keep the table's order."""
        if self._rows is None:
            return Stride(range(len(self)))
        return self._rows if isinstance(self._rows, Rising) else None

    @property
    def rows(self) -> np.ndarray:
        """The number of each row in `table`."""
        return np.arange(len(self)) if self._rows is None else np.asarray(self._rows)

    @property
    def indices(self) -> np.ndarray:
        """The `index` of each row."""
        return self.rows if self._indices is None else self._indices

    @cached_property
    def fingerprint(self) -> int:
        """Differs for other rows, another order of them, or another version of the dataset."""
        if self.is_entire:
            return key(self.table.identity, None)
        if self.rising and len(self) > _MOST_HASHED:
            return key(self.table.identity, self.rising)
        digest = xxhash.xxh3_64()
        for places in stretches(len(self)):
            digest.update(self.rows_at(places).tobytes())
        return key(self.table.identity, digest.intdigest())

    def rows_at(self, places: Any) -> Any:
        return places if self._rows is None else self._rows[places]

    def indices_at(self, places: np.ndarray) -> np.ndarray:
        return self.rows_at(places).copy() if self._indices is None else self._indices[places]

    def read(self, name: str) -> Values:
        if name in self._hidden:
            raise unknown("column", name, self.columns)
        if self.is_edited(name) and self.table.columns[name].encoded:
            return self._edited_files(name)
        rows = self.rows
        return self.apply_edits(name, self.table.read(name, None if self.is_entire else rows), rows)

    def _edited_files(self, name: str) -> Values:
        from shardmill.images.decoding import Pictures
        from shardmill.images.encoded import rewritten

        column, rows = self.table.columns[name], self.rows
        stored = {side: self.table.read(side, rows) for side in stored_with(name, column)}
        return rewritten(
            Pictures(name, column, stored),
            lambda image, at: self.apply_edits(name, image[None], rows[at : at + 1])[0],
        )

    def subset(self, places: Any) -> Self:
        """The rows at some places, in that order: a list, a range, a slice or a boolean mask."""
        if isinstance(places, slice):
            numbers = range(len(self))[places]
            if numbers.step > 0 and len(numbers) > _LONG_SLICE:
                places = Stride(numbers)
        if isinstance(places, Rising) and self.rising and self._indices is None:
            return replace(self, _rows=places if self.is_entire else Nested(self.rising, places))
        places = checked_places(places, len(self))
        indices = None if self._indices is None else self._indices[places]
        return replace(self, _rows=self.rows_at(places), _indices=indices)

    def without(self, *columns: str) -> Self:
        """The same rows with some columns left out."""
        return replace(self, _hidden=(*self._hidden, *columns))

    def edited(self, column: str, edit: Edit) -> Self:
        """The same rows, with `edit(values, rows)` applied to a column whenever it is read."""
        self.table.column(column)
        return replace(self, _edits=(*self._edits, (column, edit)))

    def is_edited(self, name: str) -> bool:
        return any(column == name for column, _ in self._edits)

    @property
    def draws(self) -> bool:
        """Whether an edit has a method `drawn`, which also takes the keys of a loader's rows."""
        return any(hasattr(edit, "drawn") for _, edit in self._edits)

    def apply_edits(
        self, name: str, values: Values, rows: np.ndarray, keys: np.ndarray | None = None
    ) -> Values:
        for column, edit in self._edits:
            if column == name and keys is not None and hasattr(edit, "drawn"):
                values = edit.drawn(values, rows, keys)
            elif column == name:
                values = edit(values, rows)
        return values


def checked_places(wanted: Any, rows: int) -> np.ndarray:
    """Numbers, a slice or a mask, as int64 places from 0."""
    if isinstance(wanted, slice):
        return np.arange(*wanted.indices(rows))
    places = np.asarray(wanted.cpu() if hasattr(wanted, "cpu") else wanted)
    if places.dtype == bool and places.shape == (rows,):
        return np.flatnonzero(places)
    if places.ndim != 1 or (places.size and places.dtype.kind not in "iu"):
        raise ShardmillError(
            f"Rows are chosen by a list of whole numbers, a slice, or a mask of {rows:,} booleans."
        )
    places = places.astype(np.int64)
    low, high = places.min(initial=0), places.max(initial=-1)
    if low < -rows or high >= rows:
        raise OutOfRange(f"There is no row {high if high >= rows else low} among {rows:,} rows.")
    return places + rows * (places < 0) if low < 0 else places

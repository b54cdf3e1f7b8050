"""What every kind of rows offers to those who read them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from shardmill.base.errors import OutOfRange, UnknownName, unknown
from shardmill.store.columns import Column, Ragged, Values
from shardmill.store.files import Files
from shardmill.store.manifest import Manifest
from shardmill.store.pages import Pages

PACKED = "packed"
"""The group of the fixed columns whose rows hold several documents."""
POSITION_IDS = "position_ids"
"""The one of them that counts from 0 in each document."""
PACKED_COLUMNS = "input_ids", "labels", POSITION_IDS

Fill = Callable[[int, np.ndarray, np.ndarray, np.ndarray], None]
"""Takes a seat, and an array for each of `PACKED_COLUMNS` whose rows are the seats from that on."""

READ_BYTES = 1 << 20
"""About the size of a stored block."""

Parts = Sequence[tuple[Files, str]]
"""Stored splits, each as its dataset and its name."""


@dataclass(frozen=True)
class Cut:
    """A column of windows: `length` steps of the ragged column `source`, from step `start`."""

    source: str
    start: int
    length: int | None
    """None takes the one step at `start` and leaves the time axis out."""
    role: Any = None
    """The role of the new column, if it is not that of `source`."""

    @property
    def stop(self) -> int:
        return self.start + (self.length or 1)


class Table(Protocol):
    """Numbered rows, made of the rows of stored splits. Safe to share among threads.

    No byte leaves a table before the checksum of its block has been checked. Methods that take
    `pages` take int64 rows that are known to exist. A table without ragged or image columns
    may lack the methods for those.
    """

    parts: Parts
    rows: int
    columns: dict[str, Column]
    cuts: Mapping[str, Cut] = {}
    """The columns that are steps of a stored one."""
    making: str = ""
    """How rows are made of stored ones. It is part of a loader's state, so it never changes."""
    reach: int = 0
    """How many rows on each side of a row may share data with it."""
    direct: bool = False
    """Whether `item_reader` is quicker than `gather` for a few rows."""
    swelling: float = 0
    """If the table has a `filler`: how many bytes that writes for each that it holds."""
    adjoining: bool = False
    """Whether each row's span starts where that of the row before stops, from 0."""
    span_limit: int = 1 << 46
    """Spans stay below this number."""
    joinable: bool = True
    """Whether `over` can make such rows of other splits. Rows made of chosen ones cannot be."""

    @property
    def row_bytes(self) -> float:
        """The mean stored bytes of a row over all columns, uncompressed."""

    @property
    def block_edges(self) -> np.ndarray:
        """The first row of each block of rows, then the number of rows."""

    def over(self, parts: Parts) -> "Table":
        """Rows that are made in the same way of other stored splits."""
        raise _lacking(self)

    def pages(self, private: bool = False) -> Pages:
        """Memory to read through: the shared maps, or else copies that go with the result."""

    def check_unchanged(self) -> None:
        """Raise if a mapped file has been written into. Its blocks are checked only once."""

    def gather(self, name: str, rows: np.ndarray, pages: Pages) -> Values:
        """A copy of a column's rows. Strings come as ragged UTF-8 bytes."""

    def gather_with(self, name: str, rows: np.ndarray, pages: Pages) -> dict[str, Values]:
        """`gather` of a column, and of any others that are made in the same pass."""
        return {name: self.gather(name, rows, pages)}

    def filler(self, rows: np.ndarray, seats: np.ndarray, pages: Pages) -> Fill:
        """Read packed rows at once, to be written later. `seats` rise: one for each row."""
        raise _lacking(self)

    def locate(self, name: str, rows: np.ndarray, pages: Pages) -> np.ndarray:
        """The address of each row of a fixed column, good for as long as `pages` lives."""
        raise _lacking(self)

    def spans(self, name: str, rows: np.ndarray, pages: Pages) -> tuple[np.ndarray, np.ndarray]:
        """Where each row of a ragged column starts and stops among the column's values."""
        raise _lacking(self)

    def gather_spans(
        self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages
    ) -> Ragged:
        """Copy spans that lie within a ragged column's values."""
        raise _lacking(self)

    def load_spans(self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages) -> None:
        """Have `pages` read such spans when it is started."""
        raise _lacking(self)

    def load(self, names: Iterable[str], rows: np.ndarray, pages: Pages) -> None:
        """Have `pages` read these rows when it is started."""

    def size(self, name: str) -> int:
        """The bytes of a column's values, uncompressed."""

    def owners(self, rows: np.ndarray) -> np.ndarray:
        """The number of the sequence that each row lies in. Only rows of one can share data."""
        return rows

    def landmarks(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """If `adjoining`: some rows, from 0 to `rows`, and where their spans start, at no cost."""
        raise _lacking(self)

    def item_reader(self, name: str) -> Callable[[int], np.ndarray]:
        """A function that copies one row, known to exist, of a fixed column."""
        return lambda row: np.asarray(self.read(name, np.array([row]))[0])

    # The rest follows from the above, for all kinds.

    @property
    def files(self) -> Files:
        return self.parts[0][0]

    @property
    def manifest(self) -> Manifest:
        return self.files.manifest

    @cached_property
    def identity(self) -> str:
        stored = "+".join(f"{files.manifest.checksum}/{split}" for files, split in self.parts)
        return stored + self.making

    @cached_property
    def compressed(self) -> bool:
        return any(files.manifest.compression != "none" for files, _ in self.parts)

    @cached_property
    def remote(self) -> bool:
        return any(files.remote for files, _ in self.parts)

    @cached_property
    def streamed(self) -> bool:
        """Whether its rows cannot be mapped into memory, however few they are."""
        return self.compressed or self.remote

    @cached_property
    def divisible(self) -> bool:
        """Whether some rows of a block can be read and checked without the others."""
        return all(files.manifest.has_sums for files, _ in self.parts)

    @cached_property
    def absent(self) -> dict[str, Column]:
        """The dataset's columns that these rows lack, because their split has no labels."""
        return {
            name: column
            for files, split in self.parts
            for name, column in files.manifest.columns.items()
            if name not in files.manifest.columns_of(split)
        }

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise no_labels(name) if name in self.absent else unknown("column", name, self.columns)
        return self.columns[name]

    def source(self, name: str) -> str:
        """The stored column that a column's values lie in."""
        return self.cuts[name].source if name in self.cuts else name

    def read(self, name: str, rows: np.ndarray | None = None) -> Values:
        """`gather` for any rows, all by default."""
        self.column(name)
        return self.gather(name, self._checked(rows), self.pages())

    def lengths(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """The length of each row of a ragged column, without reading its values."""
        starts, stops = self.spans(name, self._checked(rows), self.pages())
        return stops - starts

    def touching(self, rows: np.ndarray) -> np.ndarray:
        """For each row of the table, whether it is one of `rows` or shares data with one."""
        owners = self.owners(np.arange(self.rows))
        starts = np.maximum(rows - self.reach, owners.searchsorted(owners[rows]))
        stops = np.minimum(rows + 1 + self.reach, owners.searchsorted(owners[rows], "right"))
        opened, closed = (np.bincount(ends, minlength=self.rows + 1) for ends in (starts, stops))
        return np.cumsum(opened - closed)[:-1] > 0

    def _checked(self, rows: np.ndarray | None) -> np.ndarray:
        if rows is None:
            return np.arange(self.rows)
        rows = np.array(rows, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.rows:
            raise OutOfRange(f"Row numbers must lie between 0 and {self.rows - 1}.")
        return rows


def _lacking(table: Table) -> TypeError:
    return TypeError(f"A {type(table).__name__} does not offer this.")


def no_labels(name: str) -> UnknownName:
    """The error for asking a split without labels for something that needs them."""
    return UnknownName(
        f"These rows have no {name!r}, because their split was stored without labels. Leave it "
        "out, or use a split that has labels."
    )

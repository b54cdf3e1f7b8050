"""Random access to the rows of a stored split."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from time import monotonic
from typing import Any

import numpy as np

from shardmill.errors import OutOfRange, ShardmillError, UnknownName, unknown
from shardmill.store import gather
from shardmill.store.blocks import Blocks
from shardmill.store.buffers import allocate
from shardmill.store.columns import Column, Ragged, Values
from shardmill.store.files import Files
from shardmill.store.manifest import REMEDY
from shardmill.store.pages import CACHE_BYTES, Pager, Pages

_FEW_FILES = 16
_SECONDS_A_FILE = 200e-6
"""Many mapped files are checked this seldom, which keeps the checks to a hundredth of the time."""


class Table:
    """The rows of one or more stored splits, end to end. Safe to share among threads.

    No byte leaves a table before the checksum of its block has been checked.
    """

    def __init__(self, parts: Sequence[tuple[Files, str]]) -> None:
        self.parts = tuple(parts)
        self.files = parts[0][0]
        self.manifest = self.files.manifest
        self.columns: dict[str, Column] = {
            name: column
            for name, column in self.manifest.columns.items()
            if all(files.manifest.columns_of(split).get(name) == column for files, split in parts)
        }
        self.absent: dict[str, Column] = {
            name: column
            for files, split in parts
            for name, column in files.manifest.columns.items()
            if name not in files.manifest.columns_of(split)
        }
        """The dataset's columns that these rows lack, because their split has no labels."""
        self.identity = "+".join(f"{files.manifest.checksum}/{split}" for files, split in parts)
        self.cuts: dict[str, Any] = {}
        """The columns that are windows of another: none, except in `Windows`."""
        self.compressed = any(files.manifest.compression != "none" for files, _ in parts)
        self._shards = [
            (files, shard) for files, split in parts for shard in files.manifest.splits[split]
        ]
        self._shard_first = np.cumsum([0, *(shard.rows for _, shard in self._shards)])
        self.rows = int(self._shard_first[-1])
        self._arrays: dict[tuple[str, str], Blocks] = {}
        self._copies = Pager(mapped=False, keep=CACHE_BYTES if self.compressed else 0)
        self._maps = Pages(Pager(mapped=True))
        self._next_check = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.parts,)

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise no_labels(name) if name in self.absent else unknown("column", name, self.columns)
        return self.columns[name]

    def read(self, name: str, rows: np.ndarray | None = None) -> Values:
        """A copy of a column's rows, all by default. Strings come as ragged UTF-8 bytes."""
        self.column(name)
        return self.gather(name, self._checked(rows), self.pages())

    def lengths(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """The length of each row of a ragged column, without reading its values."""
        starts, stops = self.spans(name, self._checked(rows), self.pages())
        return stops - starts

    def pages(self, private: bool = False) -> Pages:
        """Memory to read through: the shared maps, or else copies that go with the result."""
        if private or self.compressed:
            return Pages(self._copies)
        if monotonic() >= self._next_check:
            self.check_unchanged()
        return self._maps

    def check_unchanged(self) -> None:
        """Raise if a mapped file has been written into. Its blocks are checked only once."""
        maps = [mapped for files, _ in self.parts for mapped in list(files.maps.values())]
        for mapped in maps:
            mapped.check_unchanged()
        self._next_check = monotonic() + (len(maps) - _FEW_FILES) * _SECONDS_A_FILE

    def gather(self, name: str, rows: np.ndarray, pages: Pages) -> Values:
        """`read` for int64 rows that are known to exist."""
        if self.columns[name].kind == "fixed":
            return _items(self._array("values", name), rows, pages)
        return self.gather_spans(name, *self.spans(name, rows, pages), pages)

    def item(self, name: str, row: int) -> np.ndarray:
        """A copy of one row, known to exist, of a fixed column of an uncompressed table."""
        return self._array("values", name).item(row)

    def locate(self, name: str, rows: np.ndarray, pages: Pages) -> np.ndarray:
        """The address of each row of a fixed column, good for as long as `pages` lives."""
        return _locate(self._array("values", name), rows, pages)

    def spans(self, name: str, rows: np.ndarray, pages: Pages) -> tuple[np.ndarray, np.ndarray]:
        """Where each row of a ragged column starts and stops among the column's values."""
        shard = self._shard_first[1:-1].searchsorted(rows, "right")
        offsets, bounds = self._array("offsets", name), self._array("values", name).piece_first
        entries = rows + shard  # A shard has one more offset than rows.
        base = bounds[shard]
        starts = _items(offsets, entries, pages) + base
        stops = _items(offsets, entries + 1, pages) + base
        if len(rows) and (starts.min() < 0 or stops.max() > bounds[-1] or (starts > stops).any()):
            raise ShardmillError(f"{self.files.folder}: column {name!r} has bad offsets. {REMEDY}")
        return starts, stops

    def gather_spans(
        self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages
    ) -> Ragged:
        """Copy spans that lie within a ragged column's values."""
        blocks, lengths = self._array("values", name), stops - starts
        values = allocate((int(lengths.sum()), *blocks.shape), blocks.dtype)
        if len(values):
            addresses = pages.addresses(blocks, starts, stops)
            out = values.reshape(-1).view(np.uint8)
            gather.copy_spans(blocks.first, addresses, blocks.item_bytes, starts, stops, out)
        return Ragged.from_lengths(values, lengths)

    def load(self, names: Iterable[str], rows: np.ndarray, pages: Pages) -> None:
        """Bring the blocks that hold these rows into `pages`."""
        for name in names:
            fixed = self.columns[name].kind == "fixed"
            starts, stops = (rows, None) if fixed else self.spans(name, rows, pages)
            pages.addresses(self._array("values", name), starts, stops)

    def size(self, name: str) -> int:
        """The bytes of a column's values, uncompressed."""
        blocks = self._array("values", name)
        return int(blocks.first[-1]) * blocks.item_bytes

    @cached_property
    def row_bytes(self) -> float:
        """The mean bytes of a row over all columns, uncompressed."""
        return sum(map(self.size, self.columns)) / max(self.rows, 1)

    @cached_property
    def block_edges(self) -> np.ndarray:
        """The first row of each block of rows, then the number of rows."""
        edges = [
            np.arange(first, first + shard.rows, shard.block_rows)
            for first, (_, shard) in zip(self._shard_first, self._shards, strict=False)
        ]
        return np.concatenate([*edges, self._shard_first[-1:]])

    def _array(self, part: str, name: str) -> Blocks:
        if (blocks := self._arrays.get((part, name))) is not None:
            return blocks
        column = self.columns[name]
        pieces = [(files, getattr(shard, part)[name]) for files, shard in self._shards]
        layout = (column.dtype, column.shape) if part == "values" else ("int64", ())
        return self._arrays.setdefault((part, name), Blocks(pieces, *layout))

    def _checked(self, rows: np.ndarray | None) -> np.ndarray:
        if rows is None:
            return np.arange(self.rows)
        rows = np.array(rows, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.rows:
            raise OutOfRange(f"Row numbers must lie between 0 and {self.rows - 1}.")
        return rows


def no_labels(name: str) -> UnknownName:
    """The error for asking a split without labels for something that needs them."""
    return UnknownName(
        f"These rows have no {name!r}, because their split was stored without labels. Leave it "
        "out, or use a split that has labels."
    )


def _locate(blocks: Blocks, items: np.ndarray, pages: Pages) -> np.ndarray:
    addresses = pages.addresses(blocks, items, None)
    return gather.locate(blocks.first, addresses, blocks.item_bytes, items)


def _items(blocks: Blocks, items: np.ndarray, pages: Pages) -> np.ndarray:
    sources = _locate(blocks, items, pages)
    out = allocate((len(items), *blocks.shape), blocks.dtype)
    gather.copy_items(sources, blocks.item_bytes, out.reshape(-1).view(np.uint8))
    return out

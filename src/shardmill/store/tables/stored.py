"""Random access to the rows of a stored split."""

from collections.abc import Callable, Iterable
from functools import cached_property
from time import monotonic
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.store import gather
from shardmill.store.blocks import Blocks, cut_up
from shardmill.store.buffers import allocate
from shardmill.store.columns import Ragged, Values
from shardmill.store.manifest import REMEDY
from shardmill.store.mapped import TRUSTED_SECONDS
from shardmill.store.pages import CopiedPages, MappedPages, Pages
from shardmill.store.paging.pager import Pager
from shardmill.store.table import Parts, Table
from shardmill.store.tables.watching import Watcher

_FEW_FILES = 16
_SECONDS_A_FILE = 200e-6
"""Many mapped files are checked this seldom, which keeps the checks to a hundredth of the time."""


class StoredTable(Table):
    """The rows of one or more stored splits, end to end."""

    adjoining = True

    def __init__(self, parts: Parts) -> None:
        self.parts = tuple(parts)
        self.columns = {
            name: column
            for name, column in self.manifest.columns.items()
            if all(files.manifest.columns_of(split).get(name) == column for files, split in parts)
        }
        self.direct = not self.streamed
        self._shards = [
            (files, shard) for files, split in parts for shard in files.manifest.splits[split]
        ]
        self._shard_first = np.cumsum([0, *(shard.rows for _, shard in self._shards)])
        self.rows = int(self._shard_first[-1])
        self._arrays: dict[tuple[str, str], Blocks] = {}
        self._maps = MappedPages()
        self._next_check = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredTable, (self.parts,)

    def over(self, parts: Parts) -> Table:
        return StoredTable(parts)

    def pages(self, private: bool = False) -> Pages:
        if private or self.streamed:
            return CopiedPages(self._pager)
        if monotonic() >= self._next_check:
            self.check_unchanged()
        return self._maps

    def check_unchanged(self) -> None:
        count = sum(len(files.maps) for files, _ in self.parts)
        many = count > _FEW_FILES
        # The watcher misses writes by other machines, so each file still gets its turn.
        watched = many and monotonic() < self._next_check and len(self._watcher) == count
        if watched and self._watcher.is_quiet():
            return
        maps = [mapped for files, _ in self.parts for mapped in list(files.maps.values())]
        if many:
            self._watcher.watch(mapped.path for mapped in maps)
        for mapped in maps:
            mapped.check_unchanged()
        pause = (count - _FEW_FILES) * _SECONDS_A_FILE if many else TRUSTED_SECONDS
        self._next_check = monotonic() + pause

    @cached_property
    def _pager(self) -> Pager:
        return Pager(self.rows, int(self.rows * self.row_bytes), self.compressed)

    @cached_property
    def _watcher(self) -> Watcher:
        return Watcher()

    def gather(self, name: str, rows: np.ndarray, pages: Pages) -> Values:
        if self.columns[name].kind == "fixed":
            return _items(self._array("values", name), rows, pages)
        return self.gather_spans(name, *self.spans(name, rows, pages), pages)

    def item_reader(self, name: str) -> Callable[[int], np.ndarray]:
        return self._array("values", name).item if self.direct else super().item_reader(name)

    def landmarks(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self._shard_first, self._array("values", name).piece_first

    def locate(self, name: str, rows: np.ndarray, pages: Pages) -> np.ndarray:
        return _locate(self._array("values", name), rows, pages)

    def spans(self, name: str, rows: np.ndarray, pages: Pages) -> tuple[np.ndarray, np.ndarray]:
        shard = self._shard_first[1:-1].searchsorted(rows, "right")
        offsets, bounds = self._array("offsets", name), self._array("values", name).piece_first
        entries = rows + shard  # A shard has one more offset than rows.
        found = pages.find(offsets, entries, entries + 2)
        starts, stops, sound = gather.read_spans(*found, entries, shard, bounds)
        if not sound:
            raise ShardmillError(f"{self.files.folder}: column {name!r} has bad offsets. {REMEDY}")
        # A cached kernel returns a copy of the dtype, for which numpy skips its fast loops.
        return starts.view(np.int64), stops.view(np.int64)

    def gather_spans(
        self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages
    ) -> Ragged:
        blocks, lengths = self._array("values", name), stops - starts
        values = allocate((int(lengths.sum()), *blocks.shape), blocks.dtype)
        if len(values):
            found, out = pages.find(blocks, starts, stops), values.reshape(-1).view(np.uint8)
            gather.copy_spans(*found, blocks.item_bytes, starts, stops, out)
        return Ragged.from_lengths(values, lengths)

    def load(self, names: Iterable[str], rows: np.ndarray, pages: Pages) -> None:
        for name in names:
            fixed = self.columns[name].kind == "fixed"
            starts, stops = (rows, None) if fixed else self.spans(name, rows, pages)
            pages.want(self._array("values", name), starts, stops)

    def load_spans(self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages) -> None:
        pages.want(self._array("values", name), starts, stops)

    def size(self, name: str) -> int:
        return self._array("values", name).bytes

    @cached_property
    def row_bytes(self) -> float:
        return sum(map(self.size, self.columns)) / max(self.rows, 1)

    @cached_property
    def block_edges(self) -> np.ndarray:
        return cut_up(self._shard_first, [shard.block_rows for _, shard in self._shards])

    def _array(self, part: str, name: str) -> Blocks:
        if (blocks := self._arrays.get((part, name))) is not None:
            return blocks
        column = self.columns[name]
        pieces = [(files, getattr(shard, part)[name]) for files, shard in self._shards]
        layout = (column.dtype, column.shape) if part == "values" else ("int64", ())
        return self._arrays.setdefault((part, name), Blocks(pieces, *layout))


def _locate(blocks: Blocks, items: np.ndarray, pages: Pages) -> np.ndarray:
    return gather.locate(*pages.find(blocks, items, None), blocks.item_bytes, items)


def _items(blocks: Blocks, items: np.ndarray, pages: Pages) -> np.ndarray:
    first, addresses = pages.find(blocks, items, None)
    out = allocate((len(items), *blocks.shape), blocks.dtype)
    gather.copy_items(first, addresses, blocks.item_bytes, items, out.ravel().view(np.uint8))
    return out

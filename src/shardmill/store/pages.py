"""Which items are in memory, and where."""

from collections.abc import Sequence
from functools import partial
from threading import Lock
from typing import Self

import numpy as np

from shardmill.store import gather
from shardmill.store.blocks import Blocks
from shardmill.store.paging.pager import Page, Pager
from shardmill.store.paging.tasks import Task, finish

Found = tuple[np.ndarray, np.ndarray]
"""The `first` and `addresses` that the kernels in `gather` take."""

_MAPPERS = 8
_MANY_SPANS, _NEAR_BYTES = 1 << 14, 1 << 15
"""More spans than a window has of large rows are merged with near ones, and so sorted faster."""


class Pages:
    """Checked items, which stay at their addresses for as long as this object lives."""

    def find(self, blocks: Blocks, starts: np.ndarray, stops: np.ndarray | None) -> Found:
        """Where the spans or single items are, once they have been read."""
        raise NotImplementedError

    def want(self, blocks: Blocks, starts: np.ndarray, stops: np.ndarray | None) -> None:
        """Note spans or single items for `start`."""

    def start(self, earlier: Self) -> None:
        """Begin to read all that is wanted and `earlier` lacks, in as few requests as will do."""

    def expect(self, size: float) -> None:
        """Say that these pages serve a pass that reads about so many bytes."""

    def borrow(self, other: Self) -> None:
        """Hold all that `other` holds or is reading."""


class MappedPages(Pages):
    """Whole blocks of mapped files."""

    def __init__(self) -> None:
        self._addresses: dict[Blocks, np.ndarray] = {}
        self._complete: dict[Blocks, Found] = {}

    def find(self, blocks: Blocks, starts: np.ndarray, stops: np.ndarray | None) -> Found:
        if found := self._complete.get(blocks):
            return found
        if blocks not in self._addresses:
            self._addresses.setdefault(blocks, np.zeros(len(blocks), np.int64))
        first, addresses = blocks.first, self._addresses[blocks]
        stops = starts + 1 if stops is None else stops
        _, absent = gather.look_up(first, first[1:], addresses, starts, stops)
        if len(absent):
            shares = np.array_split(absent, min(len(absent), _MAPPERS) if len(absent) > 2 else 1)
            finish(Task(partial(_map, blocks, share.tolist(), addresses)) for share in shares)
            if addresses.all():
                self._complete[blocks] = first, addresses
        return first, addresses


def _map(blocks: Blocks, numbers: list[int], addresses: np.ndarray) -> None:
    for number in numbers:
        addresses[number] = blocks.load(number, True).ctypes.data


class CopiedPages(Pages):
    """Private copies of parts of blocks."""

    def __init__(self, pager: Pager) -> None:
        self._pager, self._expected = pager, 0.0
        self._held: dict[Blocks, _Held] = {}
        self._wanted: dict[Blocks, list[tuple[np.ndarray, np.ndarray]]] = {}
        self._lock = Lock()

    def find(self, blocks: Blocks, starts: np.ndarray, stops: np.ndarray | None) -> Found:
        held, stops = self._held.get(blocks, _NOTHING), starts + 1 if stops is None else stops
        missing, unread = held.look_up(starts, stops)
        if len(missing):
            self._plan(blocks, starts[missing], stops[missing])
            held = self._held[blocks]
            _, unread = held.look_up(starts, stops)
        if len(unread):
            pages = [held.in_order[number] for number in unread.tolist()]
            finish(page.task for page in pages)
            held.addresses[unread] = [page.address for page in pages]
        return held.first, held.addresses

    def want(self, blocks: Blocks, starts: np.ndarray, stops: np.ndarray | None) -> None:
        stops = starts + 1 if stops is None else stops
        if len(starts) > _MANY_SPANS:
            starts, stops = gather.merge_near(starts, stops, -(-_NEAR_BYTES // blocks.item_bytes))
        self._wanted.setdefault(blocks, []).append((starts, stops))

    def start(self, earlier: Self) -> None:
        for blocks in sorted(self._wanted, key=lambda blocks: blocks.bytes):
            starts, stops = map(np.concatenate, zip(*self._wanted.pop(blocks), strict=True))
            if blocks in earlier._held:
                self._add(blocks, earlier._held[blocks].holding(starts, stops))
            if len(missing := self._held.get(blocks, _NOTHING).look_up(starts, stops)[0]):
                self._plan(blocks, starts[missing], stops[missing])
        pages = (page for held in self._held.values() for page in held.pages if not page.address)
        for task in dict.fromkeys(page.task for page in pages):
            task.start()

    def expect(self, size: float) -> None:
        self._expected = size

    def borrow(self, other: Self) -> None:
        for blocks, held in other._held.copy().items():
            self._add(blocks, held.pages)

    def _plan(self, blocks: Blocks, starts: np.ndarray, stops: np.ndarray) -> None:
        self._add(blocks, self._pager.plan(blocks, starts, stops, self._expected))

    def _add(self, blocks: Blocks, pages: Sequence[Page]) -> None:
        with self._lock:
            self._held[blocks] = _Held([*self._held.get(blocks, _NOTHING).pages, *pages])


class _Held:
    """Some pages of one array. `in_order` leaves out those that lie within another."""

    def __init__(self, pages: Sequence[Page]) -> None:
        self.pages, self.in_order, reach = pages, list[Page](), 0
        for page in sorted(pages, key=lambda page: (page.start, -page.stop)):
            if page.stop > reach:
                self.in_order.append(page)
                reach = page.stop
        self.first = np.array([*(page.start for page in self.in_order), reach], np.int64)
        self._stops = np.array([page.stop for page in self.in_order], np.int64)
        self.addresses = np.array([page.address for page in self.in_order], np.int64)

    def look_up(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return gather.look_up(self.first, self._stops, self.addresses, starts, stops)

    def holding(self, starts: np.ndarray, stops: np.ndarray) -> list[Page]:
        unread = np.zeros_like(self.addresses)
        _, used = gather.look_up(self.first, self._stops, unread, starts, stops)
        return [self.in_order[number] for number in used.tolist()]


_NOTHING = _Held([])

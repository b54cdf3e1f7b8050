"""Which blocks are in memory, and where."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

import numpy as np

from shardmill.base import threads
from shardmill.store import gather
from shardmill.store.blocks import Blocks

CACHE_BYTES = 320 << 20
"""How much of a compressed table stays unpacked after its last use."""

_READERS = 8


class Pager:
    """Loads a table's blocks, once for all who hold them at the same time."""

    def __init__(self, mapped: bool, keep: int = 0) -> None:
        self._mapped, self._keep = mapped, keep
        self._live: WeakValueDictionary[tuple[Blocks, int], np.ndarray] = WeakValueDictionary()
        self._recent: deque[np.ndarray] = deque()

    def fetch(self, blocks: Blocks, numbers: Sequence[int]) -> list[np.ndarray]:
        """The checked bytes of these blocks."""
        pages = {number: self._live.get((blocks, number)) for number in numbers}
        absent = [number for number, page in pages.items() if page is None]

        def load(share: list[int]) -> None:
            for number in share:
                if (page := self._live.get((blocks, number))) is None:
                    page = blocks.load(number, self._mapped)
                pages[number] = self._live[blocks, number] = page
                if self._keep:
                    self._recent.append(page)

        if len(absent) > 2:  # A disk is fastest with several requests at a time.
            size = -(-len(absent) // _READERS)
            shares = [absent[start : start + size] for start in range(0, len(absent), size)]
            list(threads.pool("read", _READERS).map(load, shares))
        else:
            load(absent)
        if absent and self._keep:
            excess = sum(map(len, list(self._recent))) - self._keep
            with suppress(IndexError):  # Another thread may be trimming too.
                while excess > 0:
                    excess -= len(self._recent.popleft())
        return [page for page in pages.values() if page is not None]


class Pages:
    """Blocks that stay at their addresses for as long as this object lives."""

    def __init__(self, pager: Pager) -> None:
        self._pager = pager
        self._addresses: dict[Blocks, np.ndarray] = {}
        self._complete: set[Blocks] = set()
        self._held: list[np.ndarray] = []

    def addresses(self, blocks: Blocks, starts: np.ndarray, stops: np.ndarray | None) -> np.ndarray:
        """The address of each block, after loading those that hold the spans or single items."""
        if blocks in self._complete:
            return self._addresses[blocks]
        if blocks not in self._addresses:
            self._addresses.setdefault(blocks, np.zeros(len(blocks), np.int64))
        addresses = self._addresses[blocks]
        stops = starts + 1 if stops is None else stops
        absent = gather.absent_blocks(blocks.first, addresses, starts, stops)
        if len(absent):
            pages = self._pager.fetch(blocks, absent.tolist())
            self._held.extend(pages)
            addresses[absent] = [page.ctypes.data for page in pages]
            if addresses.all():
                self._complete.add(blocks)
        return addresses

"""Read the rows of a streamed epoch a window ahead of their use."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import numpy as np

from shardmill.base import threads
from shardmill.loading.orders.order import Epoch
from shardmill.loading.ranks import Ranks
from shardmill.loading.view import View
from shardmill.store.pages import Pages

_ROWS_AT_ONCE = 1 << 20
_QUICKLY_PLANNED = 1 << 18
_LONG_PASS = 4 << 30
"""Beside so many bytes, a few hundred requests for the first batch's rows cost nothing."""


class ReadAhead:
    """Holds this rank's rows among the `size` positions in use, and reads those of the next."""

    def __init__(
        self, view: View, columns: list[str], epoch: Epoch, ranks: Ranks, size: int
    ) -> None:
        self._view, self._columns, self._epoch, self._size = view, columns, epoch, size
        rows = min(epoch.steps.count * epoch.batch_rows, len(view) / ranks.size)
        self._expected = rows * view.table.row_bytes
        self._stride = min(size // ranks.size, _ROWS_AT_ONCE) // epoch.batch_rows + 2
        self._step = 0
        """The first that reaches into a window which is not planned yet."""
        self._windows: dict[int, Future[Pages]] = {}
        self._spare = view.table.pages(private=True)
        self._planned = view.table.pages(private=True)
        """The last window's. It may have read along rows that the next one needs."""
        if view.table.remote:
            self._alone = self._expected > _LONG_PASS or size // ranks.size > _QUICKLY_PLANNED
        else:
            self._alone = view.is_entire or not view.table.compressed
        """Whether the first batch reads its own rows. Else it waits for its window's plan, so as
        not to ask a server twice, or unpack blocks that the cache has."""

    def pages(self, positions: np.ndarray) -> Callable[[], Pages]:
        """What gives the pages of a chunk. Chunks must be asked for in their order."""
        if self._alone:
            self._alone, pages = False, self._spare
            return lambda: pages
        low, high = (positions[[0, -1]] // self._size).tolist()
        for number in range(low, high + 2):
            if number not in self._windows:
                pages, self._spare = self._spare, self._view.table.pages(private=True)
                self._windows[number] = threads.pool("window", 1).submit(self._plan, number, pages)
        self._windows = {n: window for n, window in self._windows.items() if n >= low}
        return partial(self._joined, [self._windows[n] for n in range(low, high + 1)])

    def _joined(self, windows: list[Future[Pages]]) -> Pages:
        if len(windows) == 1:
            return windows[0].result()
        pages = self._view.table.pages(private=True)
        for window in windows:
            pages.borrow(window.result())
        return pages

    def _plan(self, number: int, pages: Pages) -> Pages:
        table, steps = self._view.table, self._epoch.steps
        start, stop = number * self._size, (number + 1) * self._size
        pages.expect(self._expected)
        while self._step < steps.count:
            last = min(self._step + self._stride, steps.count)
            positions, _, ends = steps.batches(self._step, last)
            own = positions[(start <= positions) & (positions < stop)]
            if len(own):
                table.load(self._columns, self._view.rows_at(self._epoch.places(own)), pages)
            self._step += int(np.searchsorted(ends, stop, "right"))
            if self._step < last:
                break
        pages.start(self._planned)
        self._planned = pages
        return pages

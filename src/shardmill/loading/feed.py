"""One pass over an epoch: threads assemble a few chunks ahead of the consumer."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from shardmill.base import threads
from shardmill.base.errors import ShardmillError
from shardmill.base.keys import row_keys
from shardmill.loading.assembly.chunks import KEYS, assemble, slot
from shardmill.loading.assembly.late import fill_late
from shardmill.loading.assembly.recipe import Recipe
from shardmill.loading.orders.order import Epoch
from shardmill.loading.ranks import Ranks
from shardmill.loading.reading_ahead import ReadAhead
from shardmill.loading.settings import Settings
from shardmill.loading.transfer import CPU, Batches, Target, Transfer
from shardmill.loading.view import View
from shardmill.store.pages import Pages

CHUNK_BYTES = 4 << 20
CHUNK_BATCHES = 256
AHEAD_BYTES = 256 << 20
"""The most that is read ahead, on the host and on the device. A larger chunk is still made."""
SCATTERED_BYTES = 64 << 10
"""The most that is read around a single row."""
MOST_THREADS = 8
"""For chunks that are only copied together: more threads would just wait for the GIL."""


_Made = tuple[list[int], Iterable[tuple[Any, ...]]]
"""How far all ranks have come with each batch of a chunk, and the batches."""


class Feed:
    def __init__(self, view: View, settings: Settings, device: torch.device) -> None:
        self._view, self._room = view, settings.window
        self.recipe = Recipe(view, settings, device)
        # `pack_padded_sequence` takes lengths nowhere but on the host.
        on_host = {
            slot(key, each.number)
            for each in self.recipe.each_view
            for key, field in each.fields.items()
            if field.kind == "lengths"
        }
        self._finishing, on_device = None, {}
        if self.recipe.has_later_steps:
            from shardmill.loading.finishing import Finishing

            finishing = Finishing(self.recipe)
            on_host, on_device = on_host | finishing.on_host, finishing.on_device
            self._finishing = finishing if finishing.needed else None
        self._target = Target(device, settings.pin_memory, on_host, on_device)

    def __call__(self, epoch: Epoch, ranks: Ranks, seed: int) -> Batches:
        target = self._target.settled()
        batches = self._batches(epoch, ranks, seed, target)
        return self._finishing(batches, target) if self._finishing else batches

    def _batches(self, epoch: Epoch, ranks: Ranks, seed: int, target: Target) -> Batches:
        table = self._view.table
        table.check_unchanged()
        maps = table.pages()
        batch_bytes = self.recipe.row_bytes() * epoch.batch_rows
        # Then threads only read, and the consumer makes each batch as it takes it.
        late = self.recipe.as_filled and target.device == CPU and target.gpu is None
        if late:
            batch_bytes = max(int(batch_bytes / table.swelling), 1)
        size = min(-(-CHUNK_BYTES // batch_bytes), CHUNK_BATCHES)
        count, ahead = epoch.steps.count, None
        if window := epoch.window or self._window_of_scattered(ranks):
            step = epoch.batch_rows * ranks.size
            size = min(size, max(1, window // (4 * step)))
            # A photo is read without its neighbours, so less than a whole window need be held.
            held = max(window // 4, 1) if self.recipe.photos and not table.remote else window
            held *= -(-step // held)
            ahead = ReadAhead(self._view, self.recipe.stored_names(), epoch, ranks, held)
        # The first chunk is made on the spot. It is one batch if it has to wait for the disk.
        first = min(1 if ahead else size, count)
        if not first:
            return
        process, make = os.getpid(), partial(self._make, epoch, seed, None if late else target)

        def making(maps: Pages, start: int, stop: int) -> Callable[[], _Made]:
            steps = epoch.steps.batches(start, stop)
            return partial(make, ahead.pages(steps[0]) if ahead else lambda: maps, *steps)

        batches = zip(*making(maps, 0, first)(), strict=True)
        if first == count:
            yield from batches
            return
        workers = threads.cores() if self.recipe.plans else min(threads.cores(), MOST_THREADS)
        # All cores decode each chunk of photos, and a few lose little in the pause between two.
        least = 1 if self.recipe.photos and workers <= 4 else 2
        depth = min(max(least, AHEAD_BYTES // (size * batch_bytes)), 2 * workers)
        if ahead:
            yield from batches
        pool, starts = threads.pool("assemble", workers), iter(range(first, count, size))
        pending: deque[Future[_Made]] = deque()
        try:
            while True:
                _require_process(process)
                maps = table.pages()  # Checks the shards, so no chunk of a changed one is served.
                for start in islice(starts, depth - len(pending)):
                    stop = min(start + size, count)
                    pending.append(pool.submit(making(maps, start, stop)))
                if pending and target.device.type == "cuda":
                    _send_early(pending[0])
                yield from batches
                if not pending:
                    return
                _require_process(process)
                batches = zip(*pending.popleft().result(), strict=True)
        finally:
            if os.getpid() == process:
                for future in pending:
                    future.cancel()

    def _make(
        self,
        epoch: Epoch,
        seed: int,
        target: Target | None,
        find_pages: Callable[[], Pages],
        positions: np.ndarray,
        edges: np.ndarray,
        ends: list[int],
    ) -> _Made:
        """With no `target`, the batches are filled late."""
        pages = find_pages()
        if target is None:
            return ends, fill_late(self._view, epoch.places(positions), edges, pages)
        draws = self.recipe.plans or self._finishing or self._view.draws
        keys = row_keys(seed, positions) if draws else None
        chunk = assemble(self.recipe, epoch.places(positions), edges, keys, pages)
        if self._finishing and keys is not None:
            chunk[KEYS] = np.split(keys, edges[1:-1])
        return ends, Transfer(chunk, target)

    def _window_of_scattered(self, ranks: Ranks) -> int | None:
        """How many positions to fetch ahead where the order takes rows from anywhere."""
        table = self._view.table
        if not table.remote:
            return None
        if table.rows * table.row_bytes <= 2 * self._room:
            return len(self._view)
        return max(int(self._room / (table.row_bytes + SCATTERED_BYTES)), 1) * ranks.size


def _send_early(following: Future[_Made]) -> None:
    """Let the next chunk cross while the model works. The later ones wait on the host."""
    if following.done() and not following.exception():
        _, transfer = following.result()
        if isinstance(transfer, Transfer) and transfer.device_bytes <= AHEAD_BYTES:
            transfer.send()


def _require_process(process: int) -> None:
    if os.getpid() != process:
        raise ShardmillError(
            "This pass began before the process was forked, and its threads stayed in the parent. "
            "To go on here, call loader.load_state_dict(loader.state_dict()) and iterate anew."
        )

"""Decode in forked processes, where many short calls would keep threads queuing for the GIL."""

import faulthandler
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from itertools import cycle
from typing import TypeVar

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.base.threads import cores
from shardmill.ingest.executor import SCHEDULER_VARIABLE, Item
from shardmill.store.buffers import allocate

Notes = TypeVar("Notes")
"""What a job gives beside its uint8 pixels. It is small, and pickled."""

_slots: list[mmap.mmap] = []
"""In a worker, the memory that it shares with the parent: a pipe costs a third of decoding."""


def can_fork() -> bool:
    """Whether processes are safe here, and better than the stage's executor."""
    local = not os.environ.get(SCHEDULER_VARIABLE) and not multiprocessing.current_process().daemon
    return sys.platform == "linux" and local and cores() > 1


def forked_map(
    work: Callable[[Item], tuple[np.ndarray, Notes]], items: Iterable[Item], most_bytes: int
) -> Iterator[tuple[np.ndarray, Notes]]:
    """`map(work, items)` on all cores. `work` must take no lock that a thread may hold.

    Workers are forked, as a `DataLoader`'s are: other start methods run the user's script again.
    """
    slots = [mmap.mmap(-1, most_bytes) for _ in range(3 * cores())]
    running: deque[Future[tuple[int, tuple[int, ...], Notes]]] = deque()

    def oldest() -> tuple[np.ndarray, Notes]:
        slot, shape, notes = running.popleft().result()
        pixels = allocate(shape, np.uint8)
        pixels[:] = np.ndarray(shape, np.uint8, slots[slot])
        return pixels, notes

    pool = _pool(cores(), slots)
    try:
        for slot, item in zip(cycle(range(len(slots))), items):
            running.append(pool.submit(_run, work, item, slot))
            if len(running) == len(slots):
                yield oldest()
        while running:
            yield oldest()
    except BrokenProcessPool as error:
        raise ShardmillError(
            "A process that decodes images was killed, most likely for lack of memory. Free some, "
            "or give shardmill fewer cores with `taskset`."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def isolated(work: Callable[[Item], Notes], item: Item) -> Notes:
    """`work(item)` in a process of its own, where there can be one, so a crash is an exception."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return work(item)
    with _pool(1, []) as pool:
        return pool.submit(work, item).result()


def _pool(workers: int, slots: list[mmap.mmap]) -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (slots,))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning)
        pool.submit(int)  # The first job forks all workers.
    return pool


def _start(slots: list[mmap.mmap]) -> None:
    """Leave Ctrl-C to the parent, and end with it: an orphan would keep the build's lock."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    _slots[:] = slots
    faulthandler.disable()  # The parent reports a crash.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()


def _run(
    work: Callable[[Item], tuple[np.ndarray, Notes]], item: Item, slot: int
) -> tuple[int, tuple[int, ...], Notes]:
    pixels, notes = work(item)
    np.ndarray(pixels.shape, np.uint8, _slots[slot])[:] = pixels
    return slot, pixels.shape, notes

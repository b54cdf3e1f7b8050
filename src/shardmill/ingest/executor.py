"""Fan work out over this machine's threads or processes, or over a Dask cluster."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from shardmill.base.errors import ShardmillError
from shardmill.base.threads import cores

SCHEDULER_VARIABLE = "SHARDMILL_SCHEDULER"

Item = TypeVar("Item")
Result = TypeVar("Result")
Submit = Callable[[Any], "Future[Any]"]

_worker = threading.local()
"""`cores` is this worker's share of the machine, and `work` what a forked one inherited."""
_local = ContextVar("local", default=False)


@contextmanager
def on_this_machine() -> Iterator[None]:
    """Within the block no cluster is used, for work on what this process holds."""
    token = _local.set(True)
    try:
        yield
    finally:
        _local.reset(token)


def thread_map(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map(work, items)` within one unit, on the cores that no other unit is using."""
    threads = getattr(_worker, "cores", cores())
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from _in_order(lambda item: pool.submit(work, item), items, 2 * threads)


def distribute(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    processes: bool,
    ahead: int = 2,
    brief: bool = False,
) -> Iterator[Result]:
    """`map(work, items)` on all workers, each with at most `ahead` items in flight.

    `processes` is for work that holds the GIL, and `brief` for work that takes less time than
    starting them. On a cluster an item runs again if its worker dies, so paths must be absolute
    and `work` must be safe to repeat.
    """
    if (address := os.environ.get(SCHEDULER_VARIABLE)) and not _local.get():
        with _cluster(address, work) as (submit, workers):
            boxes = _in_order(submit, map(_Box, items), ahead * workers)
            yield from (box.content for box in boxes)
        return
    items = iter(items)
    first = deque(islice(items, cores()))
    workers = len(first)
    items = chain((first.popleft() for _ in range(workers)), items)
    if workers <= 1 or brief:
        yield from map(work, items)
        return
    with (_processes if processes and _can_fork() else _threads)(work, workers) as submit:
        yield from _in_order(submit, items, ahead * workers)


def isolated(work: Callable[[Item], Result], item: Item) -> Result:
    """`work(item)` in a process of its own, where there can be one, so a crash is an exception."""
    if not _can_fork():
        return work(item)
    with _pool(work, 1) as pool:
        result: Result = pool.submit(_inherited, item).result()
        return result


def _can_fork() -> bool:
    """Other ways to start a process would run the user's script again."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _pool(work: Callable[[Any], Any], workers: int) -> ProcessPoolExecutor:
    """Workers inherit `work`, so it is not pickled and a tokenizer is not loaded again."""
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(workers, context, _start, (work, cores() // workers))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning)
        pool.submit(int)  # The first job forks all workers.
    return pool


def _in_order(submit: Submit, items: Iterable[Any], most: int) -> Iterator[Any]:
    running: deque[Future[Any]] = deque()
    try:
        for item in items:
            running.append(submit(item))
            while running and (len(running) >= most or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


@contextmanager
def _threads(work: Callable[[Any], Any], workers: int) -> Iterator[Submit]:
    share = _worker, "cores", cores() // workers
    with ThreadPoolExecutor(workers, initializer=setattr, initargs=share) as pool:
        yield lambda item: pool.submit(work, item)


@contextmanager
def _processes(work: Callable[[Any], Any], workers: int) -> Iterator[Submit]:
    others = set(multiprocessing.active_children())
    pool = _pool(work, workers)
    ours = set(multiprocessing.active_children()) - others
    try:
        yield lambda item: pool.submit(_inherited, item)
    except BrokenProcessPool as error:
        raise ShardmillError(
            "A process that reads the input was killed, most likely for lack of memory. Free "
            "some, lower `unit_size`, or give shardmill fewer cores with `taskset`."
        ) from error
    except BaseException:  # No reason to wait for the units that are being read.
        for process in ours:
            process.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[Any], Any], share: int) -> None:
    """Leave Ctrl-C to the parent, and end with it: an orphan would keep the build's lock."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    _worker.work, _worker.cores = work, share
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Its threads did not survive the fork.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Nor did these.
    faulthandler.disable()  # The parent reports a crash.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()


def _inherited(item: Any) -> Any:
    return _worker.work(item)


@dataclass(frozen=True)
class _Box(Generic[Item]):
    """Dask pickles this in one piece. A bare list or dict it would send entry by entry."""

    content: Item


def _boxed(work: _Box[Callable[[Item], Result]], item: _Box[Item]) -> _Box[Result]:
    _worker.cores = 1
    return _Box(work.content(item.content))


@contextmanager
def _cluster(address: str, work: Callable[[Any], Any]) -> Iterator[tuple[Submit, int]]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise ShardmillError("A cluster needs Dask: install shardmill's `dask` extra.") from error
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ShardmillError(
            f"No Dask scheduler answers at {address}: {error}. "
            f"Start it, or leave out --scheduler and {SCHEDULER_VARIABLE} to use this machine."
        ) from error
    with client:
        slots = sum(client.nthreads().values())
        if not slots:  # No error: a cluster that scales by itself starts workers once it has work.
            print(f"Waiting for a worker to join {address}.", file=sys.stderr, flush=True)
        try:
            submit = client.get_executor(pure=False).submit
            yield partial(submit, _boxed, _Box(work)), slots or cores()
        except KilledWorker as error:
            raise ShardmillError(
                f"One piece of work ended every worker of {address} that tried it. Give the "
                "workers more memory, or lower `unit_size`."
            ) from error
        except FileNotFoundError as error:
            raise ShardmillError(
                f"{error}. The workers of {address} must see the workspace under the same path."
            ) from error
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise ShardmillError(f"The Dask scheduler at {address} went away.") from error

"""Fan a stage's work out over local threads or a Dask cluster."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from shardmill.base.errors import ShardmillError
from shardmill.base.threads import cores

SCHEDULER_VARIABLE = "SHARDMILL_SCHEDULER"

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Box(Generic[Item]):
    """Dask pickles this in one piece. A bare list or dict it would send entry by entry."""

    content: Item


def _boxed(work: Callable[[Item], Result], item: _Box[Item]) -> _Box[Result]:
    return _Box(work(item.content))


def ordered_map(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map(work, items)` in parallel, with a bounded number of items in flight.

    On a cluster `work` and the items are pickled, and an item runs again if its worker dies. So
    paths must be absolute, and `work` must be safe to repeat.
    """
    with _executor() as (executor, slots):
        running: deque[Future[_Box[Result]]] = deque()
        try:
            for item in items:
                running.append(executor.submit(_boxed, work, _Box(item)))
                if len(running) > 2 * slots:
                    yield running.popleft().result().content
            while running:
                yield running.popleft().result().content
        finally:
            for future in running:
                future.cancel()


@contextmanager
def _executor() -> Iterator[tuple[Executor, int]]:
    if address := os.environ.get(SCHEDULER_VARIABLE):
        with _cluster(address) as cluster:
            yield cluster
    else:
        with ThreadPoolExecutor(cores()) as threads:
            yield threads, cores()


@contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, int]]:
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
            yield client.get_executor(pure=False), slots or cores()
        except KilledWorker as error:
            raise ShardmillError(
                f"One piece of work ended every worker of {address} that tried it. Give the "
                "workers more memory, or lower `shard_size`."
            ) from error
        except FileNotFoundError as error:
            raise ShardmillError(
                f"{error}. The workers of {address} must see the workspace under the same path."
            ) from error
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise ShardmillError(f"The Dask scheduler at {address} went away.") from error

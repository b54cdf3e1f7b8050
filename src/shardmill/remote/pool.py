"""The threads that wait for servers.

They are daemons, unlike those of a `ThreadPoolExecutor`, so a silent server cannot keep a program
from ending.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")

THREADS = 64


def submit(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Start a job, in the order of submission. It must not wait for another job of this pool."""
    future: Future[Result] = Future()
    jobs, idle, room = _pool()
    jobs.put((future, function, arguments))
    if not idle.acquire(blocking=False) and room.acquire(blocking=False):
        threading.Thread(
            target=_work, args=(jobs, idle), name="shardmill-remote", daemon=True
        ).start()
    return future


def interruptible(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that is deaf to signals, so that Ctrl-C still reaches the main thread."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    # Not in the pool, whose jobs may be many, and may wait for a lock that this thread holds.
    future: Future[Result] = Future()
    job = future, function, arguments
    threading.Thread(target=_run, args=job, name="shardmill-request", daemon=True).start()
    return future.result()


@cache
def _pool() -> tuple[SimpleQueue, threading.Semaphore, threading.Semaphore]:
    return SimpleQueue(), threading.Semaphore(0), threading.Semaphore(THREADS)


def _work(jobs: SimpleQueue, idle: threading.Semaphore) -> None:
    while True:
        _run(*jobs.get())
        idle.release()


def _run(future: Future, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)


# A forked child inherits the queue without its threads.
os.register_at_fork(after_in_child=_pool.cache_clear)

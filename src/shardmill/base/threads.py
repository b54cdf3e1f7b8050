"""Thread pools that all loaders of a process share."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import current_thread


@cache
def cores() -> int:
    """The number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def pool(purpose: str, size: int) -> ThreadPoolExecutor:
    """The pool for one purpose. A job may wait for jobs of other pools, never of its own."""
    return ThreadPoolExecutor(size, thread_name_prefix=f"shardmill-{purpose}")


def leave_at_exit() -> None:
    """In a job of a pool, raise RuntimeError if the program only waits for such jobs to end."""
    if current_thread().name.startswith("shardmill-"):
        pool("exit", 1).submit(int)


# A forked child inherits the pools without their threads.
os.register_at_fork(after_in_child=pool.cache_clear)

"""Locks between processes and threads. The system frees one when its holder dies."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shardmill.base.errors import ShardmillError


@contextmanager
def locked(path: Path, busy: str = "", wait: bool = True, folder: bool = False) -> Iterator[int]:
    """Lock a file or a `folder`, which the holder may remove, and give the descriptor.

    If another has the lock, this says `busy` and waits, or else raises it.
    """
    while True:
        (path if folder else path.parent).mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            current = False
            with suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY if folder else os.O_RDWR | os.O_CREAT, 0o666)
                stack.callback(os.close, descriptor)
                _take(descriptor, busy, wait)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A child may share it.
                current = os.path.samestat(os.fstat(descriptor), path.stat())
            if current:
                yield descriptor
                return


def _take(descriptor: int, busy: str, wait: bool) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        if not wait:
            raise ShardmillError(busy) from None
        if busy:
            print(busy, file=sys.stderr, flush=True)
        fcntl.flock(descriptor, fcntl.LOCK_EX)

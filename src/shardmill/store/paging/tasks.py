"""Reads that run in the background, where one that is waited for goes first."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from threading import Event, Lock
from typing import Any

from shardmill.base import threads
from shardmill.remote import pool

_DISK_READERS = 8
"""A disk is fastest with several requests at a time."""
_PATIENCE = 0.5
"""The seconds that a silent server may keep a program from ending."""


class Task:
    """Work that is done once, by whoever comes to it first.

    A `remote` one is left to the threads that wait for servers, which may need all its locks.
    """

    def __init__(self, work: Callable[[], Any], remote: bool = False) -> None:
        self._work: Callable[[], Any] | None = work
        self._remote, self._process = remote, os.getpid()
        self._taken, self._done = Lock(), Event()
        self._value: Any = None
        self._error: BaseException | None = None

    @property
    def is_sound(self) -> bool:
        """Whether it is done or may yet be. A forked child lacks the thread that was on it."""
        return not self._error and (not self._work or self._process == os.getpid())

    def start(self, urgent: bool = False) -> None:
        if not self._taken.locked():
            queue = _queues[self._remote]
            queue.appendleft(self) if urgent else queue.append(self)
            submit = pool.submit if self._remote else threads.pool("read", _DISK_READERS).submit
            submit(lambda: queue.popleft()._run())

    def result(self) -> Any:
        if not self._remote:
            self._run()
        while not self._done.wait(_PATIENCE):
            threads.leave_at_exit()
        if self._error:
            raise self._error
        return self._value

    def _run(self) -> None:
        if (work := self._work) and self._taken.acquire(blocking=False):
            try:
                self._value = work()
            except BaseException as error:
                self._error = error
            finally:
                self._work = None
                self._done.set()


def finish(tasks: Iterable[Task]) -> None:
    """Wait for these tasks, which pass all others."""
    own = list(dict.fromkeys(tasks))
    for task in reversed(own):
        if task._remote or task is not own[0]:
            task.start(urgent=True)
    for task in own:
        task.result()


_queues: dict[bool, deque[Task]] = {}


def _start_afresh() -> None:
    _queues.update({False: deque(), True: deque()})


_start_afresh()
os.register_at_fork(after_in_child=_start_afresh)

"""Learn in one call that none of many files has been written to, where the system can say so."""

import ctypes
import os
import select
import weakref
from collections.abc import Iterable

_libc = ctypes.CDLL(None)
_WRITES = 0x2 | 0x4 | 0x8  # IN_MODIFY, IN_ATTRIB and IN_CLOSE_WRITE.


class Watcher:
    """Events are never read, so one event ends its use, and a forked child cannot take any."""

    def __init__(self) -> None:
        self._watched: set[str] = set()
        self._descriptor = (
            _libc.inotify_init1(os.O_CLOEXEC) if hasattr(_libc, "inotify_init1") else -1
        )
        self._sound = self._descriptor >= 0
        if self._sound:
            weakref.finalize(self, os.close, self._descriptor).atexit = False

    def __len__(self) -> int:
        return len(self._watched)

    def watch(self, paths: Iterable[str]) -> None:
        for path in set(paths) - self._watched:
            if (
                self._sound
                and _libc.inotify_add_watch(self._descriptor, os.fsencode(path), _WRITES) < 0
            ):
                self._sound = False
            self._watched.add(path)

    def is_quiet(self) -> bool:
        """Whether this machine has surely written to no file since it was first watched."""
        if not self._sound:
            return False
        events = select.poll()  # Threads cannot share one.
        events.register(self._descriptor, select.POLLIN)
        return not events.poll(0)

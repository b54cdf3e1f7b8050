"""Keep connections working in forked processes, such as the workers of a `DataLoader`.

obstore starts its threads once and for all. A child inherits their queues and sockets, but not the
threads: a request there never ends, and even closing a connection can stall the parent. So a child
never touches what it inherited, and loads a second copy of obstore's compiled module.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ExtensionFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Generic, TypeVar
from weakref import WeakSet

from shardmill.base.errors import ShardmillError

Value = TypeVar("Value")

_COMPILED = "obstore._obstore"


class PerProcess(Generic[Value]):
    """A value that is made at its first use in each process. Pickles leave it out."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._value: Value | None = None
        _all.add(self)

    def __reduce__(self) -> tuple[type, tuple[Callable[[], Value]]]:
        return PerProcess, (self._make,)

    def get(self) -> Value:
        with self._lock:
            if self._value is None:
                self._value = self._make()
            return self._value

    def discard(self, value: Value | None) -> None:
        """Have it made again, unless another thread has seen to that."""
        with self._lock:
            if self._value is value:
                self._value = None

    def _abandon(self) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._value))  # It is never freed.
        self._value, self._lock = None, threading.Lock()


def _load() -> ModuleType:
    if not _inherited:
        return import_module(_COMPILED)
    if not hasattr(os, "memfd_create"):
        raise ShardmillError("A forked process cannot read from a store here. Start it by `spawn`.")
    # The descriptor stays open, so that a grandchild's copy gets another name.
    copy = Path(f"/proc/self/fd/{os.memfd_create('obstore')}")
    copy.write_bytes(Path(str(sys.modules[_COMPILED].__file__)).read_bytes())
    loader = ExtensionFileLoader(_COMPILED, str(copy))
    spec = spec_from_loader(_COMPILED, loader)
    assert spec
    loader.exec_module(module := module_from_spec(spec))
    return module


def _after_fork() -> None:
    global _inherited
    _inherited = _COMPILED in sys.modules
    for value in _all:
        value._abandon()


_all: WeakSet[PerProcess] = WeakSet()
_inherited = False
obstore = PerProcess(_load)
os.register_at_fork(after_in_child=_after_fork)

"""Large arrays whose memory is used again once nothing refers to it.

Fresh memory costs a page fault for each page, which is slower than filling it.
"""

import weakref
from collections import deque
from math import prod

import numpy as np
from numpy.typing import DTypeLike

_SMALLEST = 1 << 16
_KEPT_BYTES = 1 << 29
_ALIGNMENT = 64

# Changed by single deque calls only: a finaliser may run in any thread, even inside `allocate`.
_idle: dict[int, deque[memoryview]] = {}


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Like `np.empty`. The memory is not handed out again while any view or tensor uses it."""
    count = prod(shape)
    size = count * np.dtype(dtype).itemsize
    if size < _SMALLEST:
        return np.empty(shape, dtype)
    grain = 1 << (size.bit_length() - 4)
    size = -(-size // grain) * grain
    # A slightly larger one will do, or sizes that vary would each keep memory of their own.
    idle = _idle.get(size) or _idle.get(size + grain) or _idle.get(size + 2 * grain) or deque()
    try:
        memory = idle.pop()
    except IndexError:
        idle = _idle.setdefault(size, deque())
        if _idle_bytes() + size > _KEPT_BYTES:  # The idle memory is all of other sizes.
            for others in _idle.copy().values():
                others.clear()
        fresh = np.empty(size + _ALIGNMENT, np.uint8)
        memory = fresh[-fresh.ctypes.data % _ALIGNMENT :].data
    # Every view of this array keeps it, not the memoryview, as its base.
    lease = np.frombuffer(memory, dtype, count)
    weakref.finalize(lease, _keep, idle, memory).atexit = False
    return lease.reshape(shape)


def _keep(idle: deque[memoryview], memory: memoryview) -> None:
    if _idle_bytes() < _KEPT_BYTES:
        idle.append(memory)


def _idle_bytes() -> int:
    return sum(size * len(idle) for size, idle in _idle.copy().items())

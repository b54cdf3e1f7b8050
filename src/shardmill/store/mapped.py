"""A file in memory, watched for writes into it."""

import ctypes
import mmap
import os
import weakref
from pathlib import Path
from time import monotonic

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.store.checksums import checksum
from shardmill.store.manifest import REMEDY, File

# Python's own mmap keeps a descriptor open for each map, which a thousand shards would exhaust.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

TRUSTED_SECONDS = 20e-6
"""Less than it takes to rewrite a file, and enough to spare a loop over rows most of its checks."""


class MappedFile:
    """`data` shows the file as it is now: a write changes it, and reading past a cut is fatal."""

    def __init__(self, path: Path, descriptor: int, expected: File) -> None:
        self.path, self._expected = str(path), expected
        self._stamp, self.trusted_until = _stamp(descriptor), 0.0
        size = expected.size
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        memory = (ctypes.c_uint8 * size).from_address(address)
        weakref.finalize(memory, _libc.munmap, address, size).atexit = False
        self.data = np.ctypeslib.as_array(memory)

    def check_unchanged(self) -> None:
        """Raise if the bytes have changed. A file that was only touched or replaced passes."""
        if (now := monotonic()) < self.trusted_until:
            return
        if (stamp := _stamp(self.path)) != self._stamp:
            if not _is_readable(self.data[-1:]) or checksum(self.data) != self._expected.checksum:
                raise ShardmillError(
                    f"{self.path} was overwritten or cut short while it was in use. {REMEDY} "
                    "Then open the dataset again."
                )
            self._stamp = stamp
        self.trusted_until = now + TRUSTED_SECONDS


def _stamp(file: str | int) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_readable(data: np.ndarray) -> bool:
    """The system answers with an error where reading the memory ourselves would raise SIGBUS."""
    reader, writer = os.pipe()
    try:
        return os.write(writer, data.data) == len(data)
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)

"""A block's file: its bytes, padding to whole pages, its length, and a checksum with its name.

So a file is written in place and never synced. What a kill, a full disk or a power cut leaves of it
counts as absent.
"""

import errno
import fcntl
import mmap
import os
import struct
from contextlib import suppress

import numpy as np
import xxhash

from shardmill.base.cache.entries import PAGE

_SEAL = struct.Struct("<QQ")
_DIRECT = getattr(os, "O_DIRECT", 0)
_DIRECT_FROM = 128 << 10


def file_size(data: np.ndarray) -> int:
    return -(-(len(data) + _SEAL.size) // PAGE) * PAGE


def read(path: str) -> np.ndarray | None:
    """The bytes that were written, or None. It notes the time of this use."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            content = file.readall()
        size, checksum = _SEAL.unpack(content[-_SEAL.size :])
    except (OSError, struct.error):
        return None
    data = np.frombuffer(content, np.uint8)[:size]
    if checksum != _checksum(path, data):
        return None
    with suppress(OSError):  # The cache may be read-only.
        os.utime(path)
    return data


class Sealer:
    """Writes one file at a time. Large ones pass the page cache by, where the file system can.

    Filling fresh pages of that cache took 20 times the CPU time on a virtual machine.
    """

    def __init__(self) -> None:
        self._aligned = mmap.mmap(-1, PAGE, mmap.MAP_PRIVATE)

    def write(self, descriptor: int, path: str, data: np.ndarray) -> None:
        size = file_size(data)
        if len(self._aligned) < size:
            self._aligned = mmap.mmap(-1, 2 * size, mmap.MAP_PRIVATE)
        content = np.frombuffer(self._aligned, np.uint8, size)
        content[: len(data)], content[len(data) :] = data, 0
        _SEAL.pack_into(content.data, size - _SEAL.size, len(data), _checksum(path, data))
        if size >= _DIRECT_FROM:
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETFL, _DIRECT)
        if os.write(descriptor, content.data) < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _checksum(path: str, data: np.ndarray) -> int:
    digest = xxhash.xxh3_64(path.rpartition("/")[2].encode())
    digest.update(data.data)
    return digest.intdigest()

"""A block's file: its bytes, a checksum for each sector, padding to whole pages, and its length.

So a file is written in place and never synced. What a kill, a full disk or a power cut leaves of it
counts as absent.
"""

import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import xxhash

from shardmill.base.cache.entries import PAGE
from shardmill.base.sectors import SECTOR, sector_sums

_LENGTH = struct.Struct("<Q")
_DIRECT = getattr(os, "O_DIRECT", 0)
_DIRECT_FROM = 128 << 10


Spans = Sequence[tuple[int, int]]


def file_size(data: np.ndarray) -> int:
    return -(-(len(data) + _sums_size(len(data)) + _LENGTH.size) // PAGE) * PAGE


def read(path: str, spans: Spans | None = None) -> list[np.ndarray] | None:
    """These runs of whole sectors, by default all in one, if they are as they were written."""
    parts, salt = [], _salt(path)
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            descriptor = file.fileno()
            end = os.fstat(descriptor).st_size - _LENGTH.size
            size = _LENGTH.unpack(os.pread(descriptor, _LENGTH.size, end))[0] ^ salt
            for low, high in spans or [(0, size)]:
                if not low <= high <= size <= end:
                    return None
                data = os.pread(descriptor, high - low, low)
                sums = os.pread(descriptor, _sums_size(high - low), size + _sums_size(low))
                if sums != sector_sums(data, salt).tobytes():
                    return None
                parts.append(np.frombuffer(data, np.uint8))
            with suppress(OSError):  # The cache may be read-only.
                os.utime(descriptor)
    except (OSError, struct.error):
        return None
    return parts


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
        sums = sector_sums(data, salt := _salt(path)).tobytes()
        self._aligned[len(data) : len(data) + len(sums)] = sums
        _LENGTH.pack_into(content.data, size - _LENGTH.size, len(data) ^ salt)
        if size >= _DIRECT_FROM:
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETFL, _DIRECT)
        if os.write(descriptor, content.data) < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _salt(path: str) -> int:
    """The checksums and the length are stored XOR this, which ties them to the file's name."""
    return xxhash.xxh3_64_intdigest(path.rpartition("/")[2].encode())


def _sums_size(size: int) -> int:
    return -(-size // SECTOR) * 8

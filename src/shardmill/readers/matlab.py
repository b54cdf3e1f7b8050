"""Numeric arrays in MATLAB's version 5 files, read as a stream so that size is no limit."""

import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BytesIO
from math import prod
from typing import BinaryIO

import numpy as np

_MATRIX, _COMPRESSED = 14, 15
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX = 0x800
_LONGEST_FIELD = 1024

Read = Callable[[int], bytes]
"""Gives the next bytes: as many as asked for, unless the variable ends first."""


@dataclass(frozen=True)
class Array:
    """A variable. MATLAB stores its last axis outermost, so `shape` has the axes reversed."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Read

    def slabs(self, step: int) -> Iterator[np.ndarray]:
        """The values, `step` rows at a time."""
        for start in range(0, self.shape[0], step):
            shape = (min(step, self.shape[0] - start), *self.shape[1:])
            data = _exactly(self.read, prod(shape) * self.dtype.itemsize)
            yield np.frombuffer(data, self.dtype).reshape(shape)
        self.read(8)  # Past the padding, where zlib compares its checksum.


def find(file: BinaryIO, name: str) -> Array | None:
    """The variable of that name, valid until `file` is next used. Faults are `ValueError`s."""
    file.seek(0)
    if file.read(128)[124:] != b"\x00\x01IM":
        raise ValueError("it is not a little-endian MATLAB file of version 5 to 7")
    while tag := file.read(8):
        kind, size = struct.unpack("<II", tag.ljust(8))
        end = file.tell() + size
        read = _inflater(file, end) if kind == _COMPRESSED else file.read
        if kind == _COMPRESSED:
            kind = _tag(read)[0]
        if kind == _MATRIX and (array := _array(read, name)):
            return array
        file.seek(end)
    return None


def _array(read: Read, name: str) -> Array | None:
    flags = int.from_bytes(_field(read)[:4], "little")
    if flags & 0xFF not in _NUMERIC_CLASSES or flags & _COMPLEX:
        return None
    shape = tuple(np.frombuffer(_field(read), "<u4").tolist()[::-1])
    if _field(read) != name.encode():
        return None
    kind, size, inline = _tag(read)
    dtype = np.dtype("<" + _TYPES.get(kind, "u1"))
    if kind not in _TYPES or not shape or prod(shape) * dtype.itemsize != size:
        raise ValueError(f"the size of {name!r} does not fit its shape")
    return Array(shape, dtype, BytesIO(inline).read if inline else read)


def _tag(read: Read) -> tuple[int, int, bytes]:
    """An element's type and size, and its bytes if they are so few that the tag holds them."""
    tag = _exactly(read, 8)
    kind, small, size = struct.unpack("<HHI", tag)
    return (kind, small, tag[4 : 4 + small]) if small else (kind, size, b"")


def _field(read: Read) -> bytes:
    _, size, inline = _tag(read)
    if size > _LONGEST_FIELD:
        raise ValueError("a variable's header is damaged")
    return inline or _exactly(read, size + -size % 8)[:size]


def _exactly(read: Read, size: int) -> bytes:
    if len(data := read(size)) < size:
        raise ValueError("it is cut off")
    return data


def _inflater(file: BinaryIO, end: int) -> Read:
    stream = zlib.decompressobj()

    def read(size: int) -> bytes:
        parts = []
        while size and not stream.eof:
            packed = stream.unconsumed_tail or file.read(min(1 << 20, end - file.tell()))
            try:
                parts.append(stream.decompress(packed, size))
            except zlib.error as error:
                raise ValueError(f"it is damaged ({error})") from error
            if not packed and not parts[-1]:
                raise ValueError("it is cut off")
            size -= len(parts[-1])
        return b"".join(parts)

    return read

"""The header of a baseline JPEG: the kind that has all its pixels in one Huffman-coded scan."""

from typing import NamedTuple

import numpy as np

from shardmill.base.jit import copy_bytes, inline, part, pointer
from shardmill.images.jpeg import huffman
from shardmill.images.jpeg.bits import byte
from shardmill.images.transforms.machine import ahead, viewed
from shardmill.images.transforms.steps import Pointer

MOST_BLOCKS = 10
"""In a unit: the blocks of all components that cover one rectangle of 8 to 32 pixels a side."""

_DEFINED = 4 * MOST_BLOCKS
_TABLES = _DEFINED + 8
CODING = _TABLES + 8 * huffman.TABLE
"""The int32 values that say how units are coded: each block's component and the places of its DC
and AC tables, which of the eight tables are defined, and the tables."""

GROWTH = 4096
"""How much longer than the file its header's copy may be."""

_FRAMES, _HUFFMAN, _QUANTISERS, _RESTARTS, _SCAN = (0xC0, 0xC1), 0xC4, 0xDB, 0xDD, 0xDA
_JFIF, _ADOBE, _COMMENT = 0xE0, 0xEE, 0xFE


class Header(NamedTuple):
    height: int
    """0 if the file is no baseline JPEG."""
    width: int
    unit_height: int
    unit_width: int
    blocks: int
    restart: int
    """After this many units the stream starts afresh, unless it is 0."""
    start: int
    """Where in the file the stream starts."""
    length: int
    """The length of the copy."""
    size_at: int
    """Where in the copy the height and the width stand."""


@inline
def _number(data: Pointer, at: int) -> int:
    return byte(data, at) << 8 | byte(data, at + 1)


@part
def read_header(address: int, size: int, coding: Pointer, copy_address: int) -> Header:
    """Fill `coding`, and copy what a decoder needs to start a stream with no restarts."""
    data, copy, refused = pointer(address), pointer(copy_address), Header(0, 0, 0, 0, 0, 0, 0, 0, 0)
    if size < 2 or _number(data, 0) != 0xFFD8:
        return refused
    for table in range(8):
        coding[_DEFINED + table] = 0
    copy[0], copy[1] = 0xFF, 0xD8
    at, length, frame, size_at, restart = 2, 2, 0, 0, 0
    while at + 4 <= size and byte(data, at) == 0xFF and length - at < GROWTH // 2:
        marker, end = byte(data, at + 1), at + 2 + _number(data, at + 2)
        if not at + 4 <= end <= size:
            break
        if marker == _HUFFMAN:
            written = _read_tables(ahead(data, at + 4), end - at - 4, coding, ahead(copy, length))
            if not written:
                break
            length += written
        elif marker == _RESTARTS and end == at + 6:
            restart = _number(data, at + 4)
        elif marker in _FRAMES or marker in (_QUANTISERS, _JFIF, _ADOBE, _SCAN):
            if marker in _FRAMES:
                if (
                    frame
                    or end < at + 10
                    or end != at + 10 + 3 * byte(data, at + 9)
                    or byte(data, at + 4) != 8
                ):
                    break
                frame, size_at = at, length + 5
            copy_bytes(copy_address + length, address + at, end - at)
            length += end - at
        elif not (_JFIF < marker < 0xF0 or marker == _COMMENT):
            break
        if marker == _SCAN:
            if not frame or end != at + 8 + 2 * byte(data, frame + 9):
                break
            down, across, blocks = _read_scan(ahead(data, frame + 9), ahead(data, at + 4), coding)
            height, width = _number(data, frame + 5), _number(data, frame + 7)
            if not (blocks and width):
                break
            return Header(
                height, width, 8 * down, 8 * across, blocks, restart, end, length, size_at
            )
        at = end
    return refused


@part
def _read_tables(segment: Pointer, size: int, coding: Pointer, copy: Pointer) -> int:
    """Gives the length of the segment's copy, or 0 if it is not valid."""
    at, length = 0, 4
    while at + 17 <= size and length - at < GROWTH // 4:
        copy[length] = name = byte(segment, at)
        symbols = 0
        for bits in range(1, 17):
            symbols += byte(segment, at + bits)
        if name & 0xEC or symbols > min(256, size - at - 17):
            return 0
        number = name >> 2 | name & 3
        table = ahead(coding, _TABLES + number * huffman.TABLE)
        out = ahead(copy, length + 1)
        written = huffman.fill_table(table, ahead(segment, at + 1), name < 16, out)
        if not written:
            return 0
        coding[_DEFINED + number] = 1
        at, length = at + 17 + symbols, length + 1 + written
    copy[0], copy[1], copy[2], copy[3] = 0xFF, _HUFFMAN, length - 2 >> 8, length - 2 & 0xFF
    return length if at == size and length < 1 << 16 else 0


@part
def _read_scan(frame: Pointer, scan: Pointer, coding: Pointer) -> tuple[int, int, int]:
    """A unit's height and width in blocks, and its number of blocks, which is 0 if not valid."""
    components, down, across, blocks = byte(frame, 0), 1, 1, 0
    if components not in (1, 3) or byte(scan, 0) != components:
        return 0, 0, 0
    for component in range(components):
        name, sampling = byte(frame, 1 + 3 * component), byte(frame, 2 + 3 * component)
        high, wide = (sampling & 15, sampling >> 4) if components > 1 else (1, 1)
        dc, ac = byte(scan, 2 + 2 * component) >> 4, 4 + (byte(scan, 2 + 2 * component) & 15)
        if name != byte(scan, 1 + 2 * component) or not (0 < high < 5 and wide in (1, 2, 4)):
            return 0, 0, 0
        if dc > 3 or ac > 7 or not (coding[_DEFINED + dc] and coding[_DEFINED + ac]):
            return 0, 0, 0
        if blocks + high * wide > MOST_BLOCKS:
            return 0, 0, 0
        for block in range(blocks, blocks + high * wide):
            coding[4 * block] = component
            coding[4 * block + 1] = _TABLES + dc * huffman.TABLE
            coding[4 * block + 2] = _TABLES + ac * huffman.TABLE
        down, across, blocks = max(down, high), max(across, wide), blocks + high * wide
    return down, across, blocks


@inline
def join_steps(coding: Pointer) -> None:
    for number in range(4, 8):
        if coding[_DEFINED + number]:
            huffman.join_steps(ahead(coding, _TABLES + number * huffman.TABLE))


@inline
def block_coding(coding: Pointer, block: int) -> tuple[int, Pointer, Pointer]:
    """A block's component, DC table and AC table."""
    component, dc, ac = coding[4 * block], coding[4 * block + 1], coding[4 * block + 2]
    return component, ahead(coding, dc), ahead(coding, ac)


@inline
def numbers(array: np.ndarray) -> Pointer:
    """An int32 array as a pointer."""
    return viewed(pointer(array.ctypes.data), np.int32)

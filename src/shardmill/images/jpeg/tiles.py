"""Index a baseline JPEG by tiles, and cut any box out of it as a smaller JPEG.

A tile is 64 pixels of one row of units. Its entry is four uint16: the file's bits from the tile
before it, and each component's DC where it starts, plus 1024. A cut copies the coded bits of the
units under the box and codes only their first DCs anew, so it decodes to the very same pixels.
Both kernels take any bytes and any index without reading or writing outside their memory.
"""

import numpy as np

from shardmill.base.jit import inline, kernel, part, pointer
from shardmill.images.jpeg import bits, huffman
from shardmill.images.jpeg.header import (
    CODING,
    GROWTH,
    Header,
    block_coding,
    join_steps,
    numbers,
    read_header,
)
from shardmill.images.transforms.machine import ahead
from shardmill.images.transforms.steps import Pointer

TILE_WIDTH = 64
NO_TILES = np.empty((0, 4), np.uint16)

_DC_BIAS = 1024
_SLACK = 8192
"""More than a unit's bytes. Bounds are checked only after each unit, and libjpeg takes a slower
path near the end of its input."""

Box = tuple[int, int, int, int]
"""Top, left, bottom and right."""


def index(data: np.ndarray) -> np.ndarray:
    """The tiles of a file. It has none unless it is a baseline JPEG with a flawless stream."""
    return _index(data.ctypes.data, len(data))


def cut(
    data: np.ndarray, tiles: np.ndarray, box: Box, step: int = 1
) -> tuple[np.ndarray, int, int]:
    """A JPEG that covers `box`, and its top and left. It is empty if the tiles do not fit the file.

    With a `step`, it has only every such row of units.
    """
    return _cut(data.ctypes.data, len(data), tiles, box, step)


@inline
def _grid(header: Header) -> tuple[int, int, int, int]:
    """The rows and the columns of units, the units in a tile, and the tiles in a row."""
    rows, columns = -(-header.height // header.unit_height), -(-header.width // header.unit_width)
    return rows, columns, TILE_WIDTH // header.unit_width, -(-header.width // TILE_WIDTH)


@part
def _skip(
    stream: Pointer, at: int, end: int, units: int, blocks: int, coding: Pointer, dcs: Pointer
) -> int:
    """The position after some units, whose differences are added to `dcs`, or one past `end`."""
    for _ in range(units):
        if at > end:
            break
        for block in range(blocks):
            component, dc_table, ac_table = block_coding(coding, block)
            at, difference = huffman.read_dc(stream, at, dc_table)
            if at != huffman.BAD:
                at = huffman.skip_ac(stream, at, ac_table)
            dcs[component] += difference
            if at == huffman.BAD or not -_DC_BIAS <= dcs[component] < _DC_BIAS:
                return huffman.BAD
    return at


@kernel
def _index(address: int, size: int) -> np.ndarray:
    data, none = pointer(address), np.empty((0, 4), np.uint16)
    memory, plain = np.empty(CODING + 3, np.int32), np.empty(size + _SLACK, np.uint8)
    coding, dcs, stream = numbers(memory), numbers(memory[CODING:]), pointer(plain.ctypes.data)
    header = read_header(address, size, coding, np.int64(plain.ctypes.data))
    if not header.height:
        return none
    rows, columns, units, across = _grid(header)
    if header.restart % columns or rows * columns > 4 * size:
        return none
    join_steps(coding)
    tiles = np.empty((rows * across, 4), np.uint16)
    start, last, run = header.start, 8 * header.start, header.restart // columns or rows
    for first in range(0, rows, run):
        read, written = bits.unstuff(stream, ahead(data, start), size - start)
        memory[CODING:] = at = counted = stuffed = 0
        for tile in range(first * across, min(first + run, rows) * across):
            for byte in range(counted, at >> 3):
                stuffed += stream[byte] == 0xFF
            counted, position = at >> 3, 8 * (start + stuffed) + at
            tiles[tile, 0] = position - last
            for component in range(3):
                tiles[tile, 1 + component] = dcs[component] + _DC_BIAS
            count = min(units, columns - tile % across * units)
            at = _skip(stream, at, 8 * written, count, header.blocks, coding, dcs)
            if at > 8 * written or position - last > 0xFFFF:
                return none
            last = position
        start += read + 2
        marker = 0xD9 if first + run >= rows else 0xD0 + first // run % 8
        if at <= 8 * written - 8 or start > size or data[start - 1] != marker:
            return none
    _keep(memory, plain)
    return tiles


@kernel
def _cut(
    address: int, size: int, tiles: np.ndarray, box: Box, step: int
) -> tuple[np.ndarray, int, int]:
    room = size + 64 * len(tiles) + _SLACK
    memory, work = np.zeros(CODING + 6, np.int32), np.empty(2 * room, np.uint8)
    out = np.empty(size + GROWTH + 2 * room, np.uint8)
    coding, dcs, last = numbers(memory), numbers(memory[CODING:]), numbers(memory[CODING + 3 :])
    line, stream = pointer(work.ctypes.data), pointer(work[room:].ctypes.data)
    header = read_header(address, size, coding, np.int64(out.ctypes.data))
    if not (0 <= box[0] < box[2] <= header.height and 0 <= box[1] < box[3] <= header.width):
        return out[:0], 0, 0
    rows, _, units, across = _grid(header)
    if len(tiles) != rows * across:
        return out[:0], 0, 0
    positions = np.full(len(tiles) + 1, 8 * size)
    position = 8 * header.start
    for tile in range(len(tiles)):
        position += tiles[tile, 0]
        positions[tile] = min(position, 8 * size)

    top, bottom = _span(box[0], box[2], header.unit_height, header.height)
    left, right = _span(box[1], box[3], header.unit_width, header.width)
    first, final = left // units, min(right // units, across - 1)
    height = length = 0
    for row in range(top, bottom, step):
        height += min(header.unit_height, header.height - row * header.unit_height)
        opening, closing = row * across + first, row * across + final
        start, middle = positions[opening] >> 3, positions[closing] >> 3
        stop = min((positions[closing + 1] >> 3) + 2, size)
        before = bits.unstuff(line, pointer(address + start), middle - start)[1]
        after = bits.unstuff(ahead(line, before), pointer(address + middle), stop - middle)[1]
        end, blocks = 8 * (before + after), header.blocks

        _start_at(tiles, opening, dcs)
        at = _skip(line, positions[opening] & 7, end, left - first * units, blocks, coding, dcs)
        for block in range(blocks):
            component, dc_table, ac_table = block_coding(coding, block)
            if at > end:
                return out[:0], 0, 0
            at, difference = huffman.read_dc(line, at, dc_table)
            dcs[component] += difference
            if at > end or abs(dcs[component] - last[component]) >> huffman.DC_SIZES - 1:
                return out[:0], 0, 0
            length = huffman.write_dc(stream, length, dc_table, dcs[component] - last[component])
            last[component], following = dcs[component], huffman.skip_ac(line, at, ac_table)
            if following > end:
                return out[:0], 0, 0
            length, at = bits.copy_bits(stream, length, line, at, following), following

        _start_at(tiles, closing, last)
        entry = 8 * before + (positions[closing] & 7)
        following = _skip(line, entry, end, right - final * units, blocks, coding, last)
        if not at <= following <= end:
            return out[:0], 0, 0
        length = bits.copy_bits(stream, length, line, at, following)

    bits.put(stream, length, 0xFF, 8)
    target = pointer(out.ctypes.data)
    length = header.length + bits.stuff(ahead(target, header.length), stream, length + 7 >> 3)
    target[length], target[length + 1] = 0xFF, 0xD9
    top, left = top * header.unit_height, left * header.unit_width
    width, at = min(right * header.unit_width, header.width) - left, header.size_at
    out[at], out[at + 1], out[at + 2], out[at + 3] = height >> 8, height, width >> 8, width
    _keep(memory, work)
    return out[: length + _SLACK], top, left


@inline
def _span(start: int, stop: int, unit: int, size: int) -> tuple[int, int]:
    """The units that some pixels depend on. Colour stored at half size blends with its neighbour.

    libjpeg does not blend in a picture of under 5 pixels, so none is cut that small.
    """
    margin = 2 * (unit > 8)
    return max(min(start - margin, size - 5), 0) // unit, -(-min(stop + margin, size) // unit)


@inline
def _start_at(tiles: np.ndarray, tile: int, dcs: Pointer) -> None:
    for component in range(3):
        dcs[component] = np.int64(tiles[tile, 1 + component]) - _DC_BIAS


@part
def _keep(numbers: np.ndarray, data: np.ndarray) -> int:
    """numba frees an array after its last use by name, however many pointers lead into it."""
    return len(numbers) + len(data)

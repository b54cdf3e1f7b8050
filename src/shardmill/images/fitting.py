"""Crop and resize a decoder's pixels in one step, into the planes that the transforms take.

A cut is a row of `Lead.cuts`. The arithmetic is Pillow's: first along the lines, then across them.
"""

from math import prod

import numpy as np

from shardmill.base.jit import copy_bytes, inline, kernel, pointer
from shardmill.images.transforms import filters
from shardmill.images.transforms.machine import (
    STRIP,
    ahead,
    viewed,
    weigh_strip,
)
from shardmill.images.transforms.resampling import transpose

_room = inline(filters.room)


def needed(cuts: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """For each cut, the top, left, bottom and right of the pixels that `fit` reads."""
    corner, sides, resized, window = (cuts[:, at : at + 2] for at in (0, 2, 4, 6))
    scale = sides / resized
    margin = np.clip(cuts[:, 8:], 1, 3) * np.maximum(scale, 1) * 2 + 3
    start = np.clip(window * scale - margin, 0, sides - 1)
    stop = np.clip((window + size) * scale + margin, start + 1, sides)
    return np.hstack([corner + start.astype(np.int64), corner + stop.astype(np.int64)])


def fit(
    pixels: np.ndarray, corner: tuple[int, int], cut: list[int], antialias: bool, out: np.ndarray
) -> None:
    """Fill `out` from contiguous `[height, width, channel]` pixels that cover what is `needed`.

    `corner` is their top and left in the picture. It writes up to `STRIP` bytes past `out`.
    """
    top, left, height, width, high, wide, y, x, number = cut
    channels, out_height, out_width = out.shape
    if y < 0 or x < 0 or y + out_height > high or x + out_width > wide:
        rows = slice(max(-y, 0), min(high - y, out_height))
        columns = slice(max(-x, 0), min(wide - x, out_width))
        out[:] = 0
        inside = out[:, rows, columns]
        part = _roomy(inside.shape)
        fit(pixels, corner, [*cut[:6], max(y, 0), max(x, 0), number], antialias, part)
        inside[:] = part
        return
    down = top - corner[0], height, high, y, out_height
    across = left - corner[1], width, wide, x, out_width
    kind = number, int(antialias), filters.STORED[2]
    if not _fit(pixels.ctypes.data, pixels.shape, down, across, kind, channels, out.ctypes.data):
        raise ValueError("it is smaller than its stored size")


def resized(pixels: np.ndarray, channels: int, size: tuple[int, int]) -> np.ndarray:
    """All of `[height, width, channel]` pixels as `[channel, *size]`, with the bilinear filter."""
    out = _roomy((channels, *size))
    fit(pixels, (0, 0), [0, 0, *pixels.shape[:2], *size, 0, 0, filters.STORED[0]], True, out)
    return out


def _roomy(shape: tuple[int, ...]) -> np.ndarray:
    return np.empty(prod(shape) + STRIP, np.uint8)[: prod(shape)].reshape(shape)


@inline
def _table(memory: np.ndarray, axis: tuple[int, ...], kind: tuple[int, ...]) -> tuple:
    """The first source line and the weights of each output line, the taps and the weights' bits."""
    _, size, resized, first, _ = axis
    head = viewed(pointer(memory.ctypes.data), np.int32)
    head[0] = 0
    table, _, taps, bits = filters.prepare(head, ahead(head, 16), size, float(size), resized, kind)
    return ahead(table, first), ahead(table, resized + first * taps), taps, bits


@kernel
def _fit(
    address: int,
    shape: tuple[int, int, int],
    down: tuple[int, ...],
    across: tuple[int, ...],
    kind: tuple[int, ...],
    channels: int,
    out: int,
) -> bool:
    """An axis is where the box starts in the pixels, its size, its resized size, and the window."""
    depth, out_height, out_width = shape[2], down[4], across[4]
    down_room = 64 + _room(down[1], down[2])
    tables = np.empty(down_room + 64 + _room(across[1], across[2]), np.uint8)
    rows, row_weights, row_taps, row_bits = _table(tables, down, kind)
    columns, weights, taps, bits = _table(tables[down_room:], across, kind)
    top, height = down[0] + rows[0], rows[out_height - 1] + row_taps - rows[0]
    left, width = across[0] + columns[0], columns[out_width - 1] + taps - columns[0]
    if min(top, left) < 0 or top + height > shape[0] or left + width > shape[1] or depth < channels:
        return False

    stride, out_stride = (width * depth + STRIP - 1) & -STRIP, (out_width + STRIP - 1) & -STRIP
    plane = ((height + STRIP - 1) & -STRIP) * out_stride
    memory = np.empty(64 + STRIP * (2 * stride + out_stride) + channels * plane, np.uint8)
    start = (np.int64(memory.ctypes.data) + 63) & -64
    turned = pointer(start + STRIP * stride)
    mixed = ahead(turned, STRIP * stride)
    middle = ahead(mixed, STRIP * out_stride)
    # Vectors can only add lines to lines, so the first pass works on transposed strips. There each
    # channel of a column is a line, which takes the channels apart at no cost.
    for first in range(0, height, STRIP):
        for line in range(min(STRIP, height - first)):
            source = address + ((top + first + line) * shape[1] + left) * depth
            copy_bytes(start + line * stride, source, width * depth)
        transpose(turned, pointer(start), np.int64(STRIP), stride, width * depth)
        for channel in range(channels):
            for x in range(out_width):
                lines = ahead(turned, ((columns[x] - columns[0]) * depth + channel) * STRIP)
                own = ahead(weights, x * taps)
                weigh_strip(ahead(mixed, x * STRIP), lines, depth * STRIP, own, taps, bits, True)
            done = ahead(middle, channel * plane + first * out_stride)
            transpose(done, mixed, out_stride, np.int64(STRIP), np.int64(STRIP))

    for channel in range(channels):
        for y in range(out_height):
            lines = ahead(middle, channel * plane + (rows[y] - rows[0]) * out_stride)
            target = pointer(out + (channel * out_height + y) * out_width)
            own = ahead(row_weights, y * row_taps)
            for x in range(0, out_width, STRIP):
                weigh_strip(
                    ahead(target, x), ahead(lines, x), out_stride, own, row_taps, row_bits, True
                )
    return len(tables) + len(memory) > 0  # numba would free them after their last use by name.

"""The two moves that make a resize: mixing lines by a filter, and turning lines into columns."""

import numpy as np

from shardmill.base.jit import inline, kernel, part, pointer
from shardmill.images.transforms import filters
from shardmill.images.transforms.machine import (
    BLOCK,
    STRIP,
    ahead,
    transpose_square,
    viewed,
    weigh_strip,
)
from shardmill.images.transforms.steps import Pointer


@inline
def mix(
    target: Pointer,
    target_stride: int,
    source: Pointer,
    stride: int,
    width: int,
    table: filters.Table,
    wide: bool,
) -> None:
    """Make each of the table's lines. `width` counts as the next multiple of `STRIP`."""
    entries, count, taps, bits = table
    for y in range(count):
        lines, weights = ahead(source, entries[y] * stride), ahead(entries, count + y * taps)
        for x in range(0, width, STRIP):
            out = ahead(target, y * target_stride + x)
            weigh_strip(out, ahead(lines, x), stride, weights, taps, bits, wide)


@part
def transpose(target: Pointer, source: Pointer, lines: int, stride: int, width: int) -> None:
    """Turn the first `width` pixels of lines that lie `stride` apart into as many lines."""
    for y in range(0, lines, BLOCK):
        for x in range(0, width, BLOCK):
            square = ahead(source, y * stride + x)
            transpose_square(ahead(target, x * lines + y), lines, square, stride)


def resize(pixels: np.ndarray, span: tuple[float, float], size: tuple[int, int]) -> np.ndarray:
    """The middle `span` (height, width) of `[height, width, channel]` as `[channel, *size]`."""
    height, width, channels = pixels.shape
    unused = max(0, int((width - span[1]) / 2 - span[1] / size[1]) - 2)
    lines = np.ascontiguousarray(pixels).reshape(height, -1)[
        :, unused * channels : (width - unused) * channels
    ]
    columns = _mixed_and_turned(lines, span[0], size[0]).reshape(width - 2 * unused, -1)
    rows = _mixed_and_turned(columns, span[1], size[1])
    return rows.reshape(channels, -1, rows.shape[1])[:, : size[0], : size[1]]


def _mixed_and_turned(lines: np.ndarray, span: float, count: int) -> np.ndarray:
    size, width = lines.shape
    if width < STRIP:
        lines = np.pad(lines, [(0, 0), (0, STRIP - width)])
    table = np.zeros((1, 64 + filters.room(size, count)), np.uint8)
    mixed = np.empty((BLOCK, -width % STRIP + width), np.uint8)
    out = np.empty((mixed.shape[1], -count % STRIP + count), np.uint8)
    _mix_and_turn(
        (lines.ctypes.data, lines.strides[0], *lines.shape), float(span), count, (table, mixed, out)
    )
    return out[:width]


@kernel
def _mix_and_turn(
    lines: tuple[int, ...], span: float, count: int, memory: tuple[np.ndarray, ...]
) -> None:
    room, mixed, out = memory
    address, stride, size, width = lines
    head = viewed(pointer(room.ctypes.data), np.int32)
    entries, _, taps, bits = filters.prepare(
        head, ahead(head, 16), size, span, count, filters.STORED
    )
    band, target = pointer(mixed.ctypes.data), pointer(out.ctypes.data)
    # A band of lines is turned while it is in the CPU's cache.
    for top in range(0, count, BLOCK):
        for y in range(top, min(top + BLOCK, count)):
            source, weights = (
                pointer(address + entries[y] * stride),
                ahead(entries, count + y * taps),
            )
            line = ahead(band, (y - top) * len(out))
            for start in range(0, width, STRIP):
                x = min(start, width - STRIP)  # Nothing is read past the image.
                weigh_strip(ahead(line, x), ahead(source, x), stride, weights, taps, bits, True)
        for x in range(0, width, BLOCK):
            square = ahead(target, x * out.shape[1] + top)
            transpose_square(square, out.shape[1], ahead(band, x), len(out))

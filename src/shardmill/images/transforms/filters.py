"""The weights with which one pass of a resize mixes its input lines.

A table holds, as int32, the first input line for each output line, and then the same number of
weights (the taps) for each. Its head holds the input size, the taps and the weights' bits.
"""

import math

import numpy as np

from shardmill.base.jit import inline, part
from shardmill.images.transforms.machine import ahead, viewed
from shardmill.images.transforms.steps import Pointer

NAMES = ("nearest-exact", "bilinear", "bicubic", "lanczos", "nearest")
_NEAREST_EXACT, _BILINEAR, _BICUBIC, _LANCZOS, _NEAREST = range(5)
"""The number of a filter that mixes lines is also its reach, in lines to each side."""

STORED = _BILINEAR, 1, 31
"""The kind of filter with which images are resized before they are stored."""

Table = tuple[Pointer, int, int, int]
"""A table, its output lines, its taps, and its weights' bits after the point."""


def room(size: int, out_size: int) -> int:
    """The bytes that a table may take, with its weights once more as float64, in whole lines."""
    taps = 2 * _LANCZOS * math.ceil(size / out_size) + 1
    return (out_size * (4 + 12 * taps) // 64 + 2) * 64


@part
def prepare(
    head: Pointer, table: Pointer, size: int, span: float, out_size: int, kind: tuple[int, ...]
) -> Table:
    """Fill the table for the middle `span` of `size` lines, unless the last row left the same one.

    `kind` is the filter, whether it antialiases, and the most bits of a weight, or 0 for float32.
    """
    if head[0] == size:
        return table, out_size, head[1], head[2]
    number, antialias, most_bits = kind
    if number in (_NEAREST, _NEAREST_EXACT):
        taps, exact = 1, viewed(ahead(table, 2 * out_size), np.float64)
        scale, offset = np.float32(size) / np.float32(out_size), 0.5 * (number == _NEAREST_EXACT)
        for line in range(out_size):
            table[line], exact[line] = min(int(np.float32(line + offset) * scale), size - 1), 1
    else:
        taps, exact = _weigh(table, size, span, out_size, number, antialias)
    weights, largest, bits = ahead(table, out_size), 0.0, 0
    if most_bits:
        for at in range(out_size * taps):
            largest = max(largest, exact[at])
        while bits < 22 and int(0.5 + largest * (2 << bits)) < 1 << most_bits:
            bits += 1
        for at in range(out_size * taps):
            weights[at] = np.int32(exact[at] * (1 << bits) + math.copysign(0.5, exact[at]))
    else:
        for at in range(out_size * taps):
            viewed(weights, np.float32)[at] = exact[at]
    head[0], head[1], head[2] = size, taps, bits
    return table, out_size, head[1], head[2]


@part
def _weigh(
    table: Pointer, size: int, span: float, out_size: int, number: int, antialias: int
) -> tuple[int, Pointer]:
    scale = span / out_size
    stretch = max(scale, 1.0) if antialias else 1.0
    reach, shrink = number * stretch, 1 / stretch
    taps = min(math.ceil(2 * reach), size)
    exact = viewed(ahead(table, (out_size * (1 + taps) + 1) & -2), np.float64)
    for at in range(out_size * taps):
        exact[at] = 0
    for line in range(out_size):
        center = (size - span) / 2 + scale * (line + 0.5)
        first, last = math.floor(center - reach + 0.5), math.floor(center + reach + 0.5)
        if antialias:  # What lies outside is left out. Otherwise the edge stands in for it.
            first, last = max(first, 0), min(last, size)
        table[line] = start = min(max(first, 0), size - taps)
        weights, total = ahead(exact, line * taps), 0.0
        for at in range(first, last):
            weight = _weight(abs(at - center + 0.5) * shrink, number, antialias)
            weights[min(max(at - start, 0), taps - 1)] += weight
            total += weight
        for tap in range(taps):
            weights[tap] /= total
    return taps, exact


@inline
def _weight(x: float, number: int, antialias: int) -> float:
    if number == _BILINEAR:
        return max(1 - x, 0.0)
    if x >= number:
        return 0.0
    if number == _BICUBIC:
        a = -0.5 if antialias else -0.75
        if x < 1:
            return ((a + 2) * x - (a + 3)) * x * x + 1
        return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    x *= math.pi
    return math.sin(x) / x * (math.sin(x / 3) / (x / 3)) if x else 1.0

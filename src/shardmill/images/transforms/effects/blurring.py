"""GaussianBlur, as one pass along the lines and one across them."""

import math
from typing import Any, NamedTuple

import numpy as np

from shardmill.base.jit import inline, part
from shardmill.images.transforms.draws import between
from shardmill.images.transforms.machine import STRIP, ahead, viewed, weigh_strip
from shardmill.images.transforms.steps import Entries, Form, Operation, Pointer, Unworkable

_SIGMAS = 5.0
"""Pixels further away than this have less than a millionth of the weight, and are left out."""


class Blur(NamedTuple):
    channels: int
    height: int
    width: int
    uint8: int
    reach_x: int
    reach_y: int
    least_sigma: float
    most_sigma: float


def gaussian_blur(transform: Any, image: Form) -> Entries:
    across, down = (int(size) // 2 for size in transform.kernel_size)
    if across >= image.width or down >= image.height:
        raise Unworkable("its kernel is over twice as large as they are. Give a smaller one")
    blur = Blur(*image, across, down, *transform.sigma)
    lines = image.height + 2 * down + 1
    floats = 2 * (across + down + 1) + lines * (image.width + STRIP) + 2 * across + STRIP
    return [Operation(_blur, blur, image, image, scratch=64 + 4 * floats)]


@inline
def draw_sigma(blur: Blur, key: np.uint64) -> float:
    return between(key, 0, blur.least_sigma, blur.most_sigma)


@part
def _bell(weights: Pointer, reach: int, sigma: float) -> int:
    """Fill in the weights, and give how far to each side they reach."""
    if _SIGMAS * sigma < reach:
        reach = math.ceil(_SIGMAS * sigma)
    total = 0.0
    for tap in range(2 * reach + 1):
        weights[tap] = math.exp(-0.5 * ((tap - reach) / sigma) ** 2)
        total += weights[tap]
    for tap in range(2 * reach + 1):
        weights[tap] /= total
    return reach


@inline
def _weigh(out: Pointer, lines: Pointer, apart: int, width: int, bell: Pointer, reach: int) -> None:
    weights, taps = viewed(bell, np.int32), 2 * reach + 1
    for x in range(0, width, STRIP):
        weigh_strip(ahead(out, x), ahead(lines, x), apart, weights, taps, np.int32(0), False)


def _blur(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    blur = settings[0]
    channels, height, width = blur[:3]
    across = ahead(viewed(scratch, np.float32), 16)
    down = ahead(across, 2 * blur.reach_x + 1)
    line = ahead(down, 2 * blur.reach_y + 1)
    stride = (width + STRIP - 1) & -STRIP
    plane = ahead(line, stride + 2 * blur.reach_x)
    sigma = draw_sigma(blur, key)
    reach_x, reach_y = _bell(across, blur.reach_x, sigma), _bell(down, blur.reach_y, sigma)
    for x in range(stride + 2 * reach_x):
        line[x] = 0
    middle = ahead(line, reach_x)
    for channel in range(channels):
        for y in range(-reach_y, height + reach_y):
            mirrored = min(abs(y), 2 * height - 2 - y)
            pixels = ahead(source, (channel * height + mirrored) * width)
            for x in range(width):
                middle[x] = pixels[x]
            for x in range(1, reach_x + 1):
                middle[-x], middle[width - 1 + x] = pixels[x], pixels[width - 1 - x]
            _weigh(ahead(plane, (y + reach_y) * stride), line, 1, width, across, reach_x)
        for y in range(height):
            _weigh(line, ahead(plane, y * stride), stride, width, down, reach_y)
            out = ahead(target, (channel * height + y) * width)
            for x in range(width):
                out[x] = np.rint(line[x]) if blur.uint8 else line[x]

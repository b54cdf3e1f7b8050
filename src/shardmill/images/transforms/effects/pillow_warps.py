"""Pillow's affine transform, with which timm shears, moves and turns an image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardmill.base.jit import inline, part
from shardmill.images.transforms.draws import below
from shardmill.images.transforms.machine import ahead, viewed, weigh_square
from shardmill.images.transforms.steps import LARGEST, Form, Operation, Pointer, Unsupported

NEAREST, BILINEAR, BICUBIC = 0, 2, 3
"""Pillow's numbers for them."""
_HALF, _ONE, _TWO = np.float32(0.5), np.float32(1), np.float32(2)


class Skew(NamedTuple):
    """The step's values are each channel's fill and then `choices` matrices, of which its draw
    number `draw` picks one. A matrix leads from a place in the result to one in the source."""

    channels: int
    height: int
    width: int
    filter: int
    choices: int
    draw: int


def skewed(
    image: Form, matrices: np.ndarray, filter: int, fills: Sequence[float], draw: int
) -> Operation:
    framed = 4 * (image.height + 4) * (image.width + 4)
    if filter not in (NEAREST, BILINEAR, BICUBIC) or not image.uint8 or framed >= LARGEST:
        raise Unsupported
    if filter != NEAREST and image.channels not in (1, 3):
        raise Unsupported
    skew = Skew(*image[:3], filter, len(matrices), draw)
    kernel, values = _nearest if filter == NEAREST else _smooth, [*fills, *matrices.ravel()]
    return Operation(kernel, skew, image, image, values, 64 + 40 * image.width + framed)


@inline
def _matrix(skew: Skew, values: Pointer, key: np.uint64) -> Pointer:
    return ahead(values, skew.channels + 6 * below(key, skew.draw, skew.choices))


def _nearest(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    channels, height, width = settings[0][:3]
    matrix, area = _matrix(settings[0], values, key), height * width
    for y in range(height):
        for x in range(width):
            across = matrix[0] * (x + 0.5) + matrix[1] * (y + 0.5) + matrix[2]
            down = matrix[3] * (x + 0.5) + matrix[4] * (y + 0.5) + matrix[5]
            inside = 0 <= across < width and 0 <= down < height
            for channel in range(channels):
                at = channel * area + y * width + x
                if inside:
                    target[at] = source[channel * area + int(down) * width + int(across)]
                else:
                    target[at] = values[channel]


@part
def _frame(framed: Pointer, source: Pointer, channels: int, height: int, width: int) -> None:
    """A pixel's channels side by side in one number, with the edges repeated twice all round."""
    apart = height * width if channels == 3 else 0
    for y in range(height + 4):
        red = ahead(source, min(max(y - 2, 0), height - 1) * width)
        green, blue, out = (
            ahead(red, apart),
            ahead(red, 2 * apart),
            ahead(framed, y * (width + 4) + 2),
        )
        for x in range(width):
            out[x] = red[x] | green[x] << 8 | blue[x] << 16
        out[-2] = out[-1] = out[0]
        out[width] = out[width + 1] = out[width - 1]


@part
def _weights(out: Pointer, start: np.float32, step: np.float32, width: int, cubic: bool) -> None:
    """Along one axis, four lines with the weights of each pixel's four neighbours."""
    for x in range(width):
        place = start + step * np.float32(np.int32(x)) - _HALF
        d = place - np.floor(place)
        rest = _ONE - d
        out[x] = -d * rest * rest if cubic else np.float32(0)
        out[width + x] = _ONE - d * d * (_TWO - d) if cubic else rest
        out[2 * width + x] = d * (_ONE + d * rest) if cubic else d
        out[3 * width + x] = -d * d * rest if cubic else np.float32(0)


def _smooth(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    channels, height, width, filter = settings[0][:4]
    matrix, stride = _matrix(settings[0], values, key), width + 4
    weights = ahead(viewed(scratch, np.float32), 16)
    places = viewed(ahead(weights, 8 * width), np.int32)
    line, framed = ahead(places, width), ahead(places, 2 * width)
    _frame(framed, source, channels, height, width)
    fill = 0
    for channel in range(channels):
        fill |= int(values[channel]) << 8 * channel
    step_x, step_y, right, bottom = matrix[0], matrix[3], np.float32(width), np.float32(height)
    for y in range(height):
        start_x = np.float32(step_x * 0.5 + matrix[1] * (y + 0.5) + matrix[2])
        start_y = np.float32(step_y * 0.5 + matrix[4] * (y + 0.5) + matrix[5])
        _weights(weights, start_x, step_x, width, filter == BICUBIC)
        _weights(ahead(weights, 4 * width), start_y, step_y, width, filter == BICUBIC)
        for x in range(width):
            across = start_x + step_x * np.float32(np.int32(x))
            down = start_y + step_y * np.float32(np.int32(x))
            inside = (across >= 0) & (across < right) & (down >= 0) & (down < bottom)
            left, top = np.int32(np.floor(across - _HALF)), np.int32(np.floor(down - _HALF))
            places[x] = np.int32((top + 1) * stride + left + 1) if inside else np.int32(-1)
        for x in range(width):
            if places[x] < 0:
                line[x] = fill
            else:
                line[x] = weigh_square(ahead(framed, places[x]), stride, ahead(weights, x), width)
        for channel in range(channels):
            out, shift = ahead(target, (channel * height + y) * width), np.int32(8 * channel)
            for x in range(width):
                out[x] = line[x] >> shift

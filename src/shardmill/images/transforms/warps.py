"""RandomRotation and RandomAffine.

Each output pixel's place in the source is worked out in float32, in the order of torch's
`affine_grid` and `grid_sample`, so that places half way between two pixels fall the same way.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from shardmill.base.jit import inline, part
from shardmill.images.transforms.draws import below, between
from shardmill.images.transforms.machine import ahead, fma, viewed
from shardmill.images.transforms.steps import (
    LARGEST,
    Entries,
    Form,
    Operation,
    Pointer,
    Unsupported,
    Unworkable,
    fill,
    mask_fill,
)

_HALF = np.float32(0.5)
_ONE = np.float32(1)


class Warp(NamedTuple):
    """The image, the fixed point (counted from its middle), and the range of each draw."""

    channels: int
    height: int
    width: int
    uint8: int
    center_x: float
    center_y: float
    turn: float
    """1 if a positive angle turns clockwise, else -1."""
    least_angle: float
    most_angle: float
    most_x: float = 0
    most_y: float = 0
    least_scale: float = 1
    most_scale: float = 1
    least_shear_x: float = 0
    most_shear_x: float = 0
    least_shear_y: float = 0
    most_shear_y: float = 0
    fades: int = 0
    """Whether a bilinear edge fades to the fill, after it has faded to zero."""
    choices: int = 0
    draw: int = 0
    """If there are choices, this draw picks a row of the table after the fills in the values."""


def rotation(transform: Any, image: Form) -> Entries:
    if transform.expand:
        raise Unsupported
    return [_step(transform, image, transform.center, -1, *transform.degrees)]


def affine(transform: Any, image: Form) -> Entries:
    across, down = transform.translate or (0, 0)
    scales = transform.scale or (1, 1)
    if min(scales) < 1 / LARGEST:
        raise Unworkable("its scale shrinks them to nothing. Give a larger one")
    shear = [*(transform.shear or ()), 0, 0, 0, 0][:4]
    moves = across * image.width, down * image.height
    ranges = *transform.degrees, *moves, *scales, *shear
    return [_step(transform, image, transform.center, 1, *ranges)]


def from_table(transform: Any, image: Form, center: Any, table: np.ndarray, draw: int) -> Operation:
    """A warp by one of a table's rows, each of which is like a result of `draw_warp`."""
    step = _step(transform, image, center, 1, 0, 0)
    warp = step.settings._replace(choices=len(table), draw=draw)
    # torchvision takes no masks here, so a plain number was meant for the image alone.
    of_masks = step.mask_fill if isinstance(transform.fill, dict) else 0
    return step._replace(settings=warp, values=[*step.values, *table.ravel()], mask_fill=of_masks)


def _step(transform: Any, image: Form, center: Any, *ranges: Any) -> Operation:
    name = getattr(transform.interpolation, "value", transform.interpolation)
    kernel = {"nearest": warp_nearest, "bilinear": _bilinear}.get(name)
    area = (image.height + 4) * (image.width + 4)
    too_large = area >= LARGEST or max(image[1:3]) >= 1 << 24  # For int32 and for float32.
    if kernel is None or too_large:
        raise Unsupported
    middle = image.width / 2, image.height / 2
    x, y = middle if center is None else center
    warp = Warp(*image, x - middle[0], y - middle[1], *ranges)
    warp, fills = warp._replace(fades=transform.fill is not None), fill(transform.fill, image)
    return Operation(kernel, warp, image, image, fills, 64 + 28 * area, mask_fill(transform.fill))


@inline
def draw_warp(warp: Warp, key: np.uint64) -> tuple[float, ...]:
    """The angle, the move in x and y, the scale, and the shear in x and y."""
    return (
        between(key, 0, warp.least_angle, warp.most_angle),
        np.rint(between(key, 1, -warp.most_x, warp.most_x)),
        np.rint(between(key, 2, -warp.most_y, warp.most_y)),
        between(key, 3, warp.least_scale, warp.most_scale),
        between(key, 4, warp.least_shear_x, warp.most_shear_x),
        between(key, 5, warp.least_shear_y, warp.most_shear_y),
    )


@part
def draw_matrix(
    warp: Warp, values: Pointer, key: np.uint64
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """From a pixel counted from the output's middle to the source, which spans -1 to 1."""
    angle, move_x, move_y, scale, shear_x, shear_y = draw_warp(warp, key)
    if warp.choices:
        at = warp.channels + 6 * below(key, warp.draw, warp.choices)
        angle, move_x, move_y = values[at], values[at + 1], values[at + 2]
        scale, shear_x, shear_y = values[at + 3], values[at + 4], values[at + 5]
    angle, shear_y = math.radians(warp.turn * angle), math.radians(shear_y)
    slant = math.tan(math.radians(shear_x))
    a = math.cos(angle - shear_y) / math.cos(shear_y)
    c = math.sin(angle - shear_y) / math.cos(shear_y)
    b, d = -(a * slant + math.sin(angle)), math.cos(angle) - c * slant
    x, y = warp.center_x + move_x, warp.center_y + move_y
    return (
        _row(d / scale, -b / scale, warp.center_x, x, y, warp.width),
        _row(-c / scale, a / scale, warp.center_y, x, y, warp.height),
    )


@inline
def _row(a: float, b: float, center: float, x: float, y: float, size: int) -> tuple[Any, ...]:
    half = np.float32(size / 2)
    return np.float32(a) / half, np.float32(b) / half, np.float32(center - a * x - b * y) / half


@inline
def _place(row: tuple[Any, ...], x: np.float32, y: np.float32, size: int) -> np.float32:
    """One coordinate in the source, held to where the image has just faded out. So is NaN."""
    grid = fma(y, row[1], x * row[0]) + row[2]
    place = fma(grid + _ONE, np.float32(size) * _HALF, -_HALF)
    return min(place, np.float32(size)) if place > np.float32(-2) else np.float32(-2)


@part
def _pixels(warp: Warp, scratch: Pointer) -> tuple[Pointer, Pointer]:
    """Each pixel's x and y from the middle, so that a whole image is one loop. Made once."""
    xs = ahead(viewed(scratch, np.float32), 16)
    ys = ahead(xs, warp.height * warp.width)
    if not scratch[0]:
        scratch[0] = 1
        for y in range(warp.height):
            for x in range(warp.width):
                xs[y * warp.width + x] = x - (warp.width - 1) / 2
                ys[y * warp.width + x] = y - (warp.height - 1) / 2
    return xs, ys


def warp_nearest(
    source: Pointer, target: Pointer, settings: Pointer, fills: Pointer, key: Any, scratch: Pointer
) -> None:
    warp = settings[0]
    channels, height, width = warp[:3]
    area = height * width
    across, down = draw_matrix(warp, fills, key)
    xs, ys = _pixels(warp, scratch)
    places = viewed(ahead(ys, area), np.int32)
    for at in range(area):
        x = np.int32(np.rint(_place(across, xs[at], ys[at], width)))
        y = np.int32(np.rint(_place(down, xs[at], ys[at], height)))
        inside = (np.uint32(x) < np.uint32(width)) & (np.uint32(y) < np.uint32(height))
        places[at] = np.int32(y * width + x) if inside else np.int32(area)
    plane = ahead(scratch, (64 + 12 * area) // (1 if warp.uint8 else 4))
    for channel in range(channels):
        for at in range(area):
            plane[at] = source[channel * area + at]
        plane[area] = fills[channel]
        for at in range(area):
            target[channel * area + at] = plane[places[at]]


def _bilinear(
    source: Pointer, target: Pointer, settings: Pointer, fills: Pointer, key: Any, scratch: Pointer
) -> None:
    warp = settings[0]
    channels, height, width = warp[:3]
    area, stride = height * width, width + 4
    across, down = draw_matrix(warp, fills, key)
    xs, ys = _pixels(warp, scratch)
    rights, lows, covers = ahead(ys, area), ahead(ys, 2 * area), ahead(ys, 3 * area)
    places, framed = viewed(ahead(ys, 4 * area), np.int32), ahead(ys, 5 * area)
    for at in range(area):
        x, y = _place(across, xs[at], ys[at], width), _place(down, xs[at], ys[at], height)
        rights[at], lows[at] = x - np.floor(x), y - np.floor(y)
        places[at] = (np.int32(np.floor(y)) + 2) * stride + np.int32(np.floor(x)) + 2
        covers[at] = _cover(x, width) * _cover(y, height) if warp.fades else _ONE
    for at in range((height + 4) * stride):
        framed[at] = 0
    for channel in range(channels):
        for y in range(height):
            for x in range(width):
                framed[(y + 2) * stride + x + 2] = source[(channel * height + y) * width + x]
        for at in range(area):
            corner = ahead(framed, places[at])
            upper = fma(corner[1] - corner[0], rights[at], corner[0])
            lower = fma(corner[stride + 1] - corner[stride], rights[at], corner[stride])
            # As in torchvision, an edge fades to zero and then once more to the fill.
            value = fma(lower - upper, lows[at], upper) - fills[channel]
            value = fma(value, covers[at], fills[channel])
            target[channel * area + at] = np.rint(value) if warp.uint8 else value


@inline
def _cover(place: np.float32, size: int) -> np.float32:
    """The share of a pixel at this place that lies within the image."""
    return min(max(min(place + _ONE, np.float32(size) - place), np.float32(0)), _ONE)

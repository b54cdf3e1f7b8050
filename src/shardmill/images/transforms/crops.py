"""Crops, padding and flips: steps that move whole runs of pixels."""

from typing import Any, NamedTuple

import numpy as np

from shardmill.base.jit import inline
from shardmill.images.transforms.draws import below
from shardmill.images.transforms.machine import BLOCK, ahead, mirror_block, move_block
from shardmill.images.transforms.naming import is_v2
from shardmill.images.transforms.steps import (
    Entries,
    Form,
    Gate,
    Operation,
    Pointer,
    Unsupported,
    Unworkable,
    fill,
    mask_fill,
)

_MODES = ("constant", "edge", "reflect", "symmetric")
_CONSTANT, _EDGE, _REFLECT, _SYMMETRIC = range(4)


class Window(NamedTuple):
    """A cut that may reach over the image's edges, at one of `tops × lefts` places."""

    channels: int
    height: int
    width: int
    out_height: int
    out_width: int
    top: int
    left: int
    tops: int = 1
    lefts: int = 1
    mode: int = _CONSTANT


class Planes(NamedTuple):
    channels: int
    height: int
    width: int


def pad(transform: Any, image: Form) -> Entries:
    return [_padded(transform, image, _margins(transform.padding))]


def center_crop(transform: Any, image: Form) -> Entries:
    after = image.sized(*transform.size)
    top, left = (
        round((side - cut) / 2) if cut <= side else -((cut - side) // 2)
        for side, cut in zip(image[1:3], after[1:3], strict=True)
    )
    window = Window(*image[:3], *after[1:3], top, left)
    return [Operation(_cut, window, image, after, [0.0] * image.channels)]


def random_crop(transform: Any, image: Form) -> Entries:
    after, first = image.sized(*transform.size), []
    padding: Any = transform.padding or 0
    if padding and is_v2(transform):
        padding = [padding[side] for side in (0, 2, 1, 3)]
    left, top, right, bottom = margins = _margins(padding)
    if transform.pad_if_needed:
        more_x = max(after.width - image.width - left - right, 0)
        more_y = max(after.height - image.height - top - bottom, 0)
        if (more_x or more_y) and not is_v2(transform):  # It reflects what it has padded.
            first = [_padded(transform, image, margins)]
            image, left, top, right, bottom = first[0].after, 0, 0, 0, 0
        margins = left + more_x, top + more_y, right + more_x, bottom + more_y
    step = _padded(transform, image, margins)
    tops, lefts = step.after.height - after.height + 1, step.after.width - after.width + 1
    if tops < 1 or lefts < 1:
        raise Unworkable("the crop is larger than the image. Add padding, or resize first")
    _, _, _, _, _, top, left, _, _, mode = step.settings
    window = Window(*image[:3], *after[1:3], top, left, tops, lefts, mode)
    return [*first, step._replace(settings=window, after=after)]


def whole(image: Form) -> Operation:
    """A crop that takes everything. Like any other, it holds boxes within the image."""
    return Operation(_cut, Window(*image[:3], *image[1:3], 0, 0), image, image, fill(0, image))


def horizontal_flip(transform: Any, image: Form) -> Entries:
    return [Gate(0, transform.p), Operation(mirror, Planes(*image[:3]), image, image)]


def vertical_flip(transform: Any, image: Form) -> Entries:
    return [Gate(0, transform.p), Operation(_overturn, Planes(*image[:3]), image, image)]


def _margins(padding: Any) -> tuple[int, ...]:
    """Left, top, right and bottom."""
    sides = tuple(padding) if isinstance(padding, list | tuple) else (padding,)
    if len(sides) not in (1, 2, 4) or not all(type(side) is int and side >= 0 for side in sides):
        raise Unsupported
    return sides * (4 // len(sides))


def _padded(transform: Any, image: Form, margins: tuple[int, ...]) -> Operation:
    if transform.padding_mode not in _MODES:
        raise Unsupported
    left, top, right, bottom = margins
    mode = _MODES.index(transform.padding_mode)
    room = min(image.width - max(left, right), image.height - max(top, bottom))
    if mode >= _REFLECT and room < (mode == _REFLECT):
        raise Unworkable("the padding is wider than what can be mirrored. Use another padding_mode")
    after = image.sized(top + image.height + bottom, left + image.width + right)
    window = Window(*image[:3], *after[1:3], -top, -left, mode=mode)
    fills = fill(transform.fill, image)
    return Operation(_cut, window, image, after, fills, mask_fill=mask_fill(transform.fill))


@inline
def draw_corner(window: Window, key: np.uint64) -> tuple[int, int]:
    """The top and left of the cut, counted from the image's own corner."""
    return window.top + below(key, 0, window.tops), window.left + below(key, 1, window.lefts)


@inline
def copy_run(target: Pointer, source: Pointer, count: int) -> None:
    """Copy pixels with no call and no loop over a remainder: the last block overlaps."""
    if count < BLOCK:
        for x in range(count):
            target[x] = source[x]
    else:
        x = 0
        while x < count - BLOCK:
            move_block(ahead(target, x), ahead(source, x))
            x += BLOCK
        move_block(ahead(target, count - BLOCK), ahead(source, count - BLOCK))


@inline
def _folded(at: int, size: int, mode: int) -> int:
    """The place in the image that padding at `at` repeats."""
    if mode == _EDGE:
        return min(max(at, 0), size - 1)
    repeats = mode == _SYMMETRIC
    return min(max(at, -at - repeats), 2 * size - 2 + repeats - at)


def _cut(
    source: Pointer, target: Pointer, settings: Pointer, fills: Pointer, key: Any, scratch: Pointer
) -> None:
    window = settings[0]
    channels, height, width, out_height, out_width = window[:5]
    top, left = draw_corner(window, key)
    start = min(max(-left, 0), out_width)
    stop = max(min(width - left, out_width), start)
    first, last = max(-top, 0), min(height - top, out_height)
    for channel in range(channels):
        plane = ahead(source, channel * height * width)
        out = ahead(target, channel * out_height * out_width)
        if window.mode == _CONSTANT:
            if (stop - start) * (last - first) < out_height * out_width:
                value = fills[channel]
                for at in range(out_height * out_width):
                    out[at] = value
            for y in range(first, last):
                line = ahead(plane, (top + y) * width + left + start)
                copy_run(ahead(out, y * out_width + start), line, stop - start)
            continue
        for y in range(out_height):
            line = ahead(plane, _folded(top + y, height, window.mode) * width)
            copy_run(ahead(out, y * out_width + start), ahead(line, left + start), stop - start)
        for margin in range(out_width - (stop - start)):
            x = margin if margin < start else margin + stop - start
            column = ahead(plane, _folded(left + x, width, window.mode))
            for y in range(out_height):
                out[y * out_width + x] = column[_folded(top + y, height, window.mode) * width]


def mirror(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    channels, height, width = settings[0]
    for y in range(channels * height):
        line, out = ahead(source, y * width), ahead(target, y * width)
        if width < BLOCK:
            for x in range(width):
                out[x] = line[width - 1 - x]
            continue
        x = 0
        while x < width - BLOCK:
            mirror_block(ahead(out, x), ahead(line, width - BLOCK - x))
            x += BLOCK
        mirror_block(ahead(out, width - BLOCK), line)


def _overturn(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    channels, height, width = settings[0]
    for channel in range(channels):
        for y in range(height):
            line = ahead(source, ((channel + 1) * height - 1 - y) * width)
            copy_run(ahead(target, (channel * height + y) * width), line, width)

"""Resize and RandomResizedCrop, as two passes of a filter: along the lines, then across them.

For uint8 the arithmetic is torch's and Pillow's: weights in fixed point, and rounding to uint8
pixels after each pass.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from shardmill.base.jit import inline
from shardmill.images.transforms import filters, scaling
from shardmill.images.transforms.crops import copy_run
from shardmill.images.transforms.draws import below, sides
from shardmill.images.transforms.machine import STRIP, ahead, viewed
from shardmill.images.transforms.naming import is_v2, torchvision_name
from shardmill.images.transforms.resampling import mix, transpose
from shardmill.images.transforms.steps import (
    Entries,
    Form,
    Operation,
    Pointer,
    Unsupported,
    one_of,
)

TRIES = 10
ON_PICTURES = "shardmill_on_pictures"
"""An attribute that marks a v1 step before a `ToTensor`, which was written for PIL images."""


class Resizing(NamedTuple):
    channels: int
    height: int
    width: int
    out_height: int
    out_width: int
    uint8: int
    filter: int
    antialias: int
    down_bytes: int
    across_bytes: int
    """The room for each pass's weights."""
    middle_height: int
    middle_width: int
    """The box that is taken from the middle if no drawn one fits."""
    tries: int = 0
    least_area: float = 0
    most_area: float = 0
    least_log_ratio: float = 0
    most_log_ratio: float = 0


def resize(transform: Any, image: Form) -> Entries:
    after = image.sized(*output_size(transform, image))
    return [] if after == image else _steps(transform, image, after, image[1:3])


def resized_crop(transform: Any, image: Form) -> Entries:
    _, height, width, _ = image
    scale, ratio = transform.scale, transform.ratio
    if not (0 <= scale[0] <= scale[1] and 0 < ratio[0] <= ratio[1]):
        raise Unsupported
    middle = image
    if width / height < ratio[0]:
        middle = image.sized(round(width / ratio[0]), width)
    elif width / height > ratio[1]:
        middle = image.sized(height, round(height * ratio[1]))
    draws = TRIES, *(height * width * share for share in scale), *map(math.log, ratio)
    return _steps(transform, image, image.sized(*transform.size), (*middle[1:3], *draws))


def output_size(transform: Any, image: Form) -> tuple[int, ...]:
    size = [transform.size] if isinstance(transform.size, int) else transform.size
    limit, (short, long) = transform.max_size, sorted(image[1:3])
    if size is None:
        short, long = int(limit * short / long), limit
    elif limit is not None and (len(size) == 2 or limit <= size[0]):
        raise Unsupported  # torchvision says what is wrong.
    elif len(size) == 2:
        return tuple(size)
    else:
        short, long = size[0], int(size[0] * long / short)
        if limit is not None and long > limit:
            short, long = int(limit * short / long), limit
    return (long, short) if image.width <= image.height else (short, long)


def _steps(transform: Any, image: Form, after: Form, box: tuple[Any, ...]) -> Entries:
    names = filter_names(transform)
    if len(names) == 1:
        return _filtered(transform, names[0], image, after, box)
    return one_of([_filtered(transform, name, image, after, box) for name in names])


def filter_names(transform: Any) -> list[str]:
    """The filters that a row draws from. Only timm has more than one."""
    given = transform.interpolation
    modes = given if isinstance(given, list | tuple) else [given]
    names = [str(getattr(mode, "value", mode)) for mode in modes]
    of_timm = not torchvision_name(transform)
    return ["nearest-exact" if name == "nearest" and of_timm else name for name in names]


def _filtered(transform: Any, name: str, image: Form, after: Form, box: tuple[Any, ...]) -> Entries:
    antialias = bool(getattr(transform, "antialias", True))
    of_v1 = torchvision_name(transform) and not is_v2(transform)
    like_pillow = not of_v1 or hasattr(transform, ON_PICTURES)
    if name not in filters.NAMES or (name == "lanczos" and not (antialias and like_pillow)):
        raise Unsupported
    if name == "bicubic" and image.uint8 and not like_pillow:
        # v1 works in floats, so what overshoots 0 or 255 in the first pass is not cut off.
        before, after = (Form(*form[:3], uint8=False) for form in (image, after))
        inner = _filtered(transform, name, before, after, box)
        return [*scaling.to_float(image), *inner, scaling.rounding(after)]
    return [operation(image, after, name, antialias, box)]


def operation(
    image: Form, after: Form, name: str, antialias: bool, box: tuple[Any, ...]
) -> Operation:
    """`box` holds the settings from `middle_height` on."""
    tables = filters.room(image.height, after.height), filters.room(image.width, after.width)
    kind = image.uint8, filters.NAMES.index(name), antialias
    resizing = Resizing(*image[:3], *after[1:3], *kind, *tables, *box)
    width, out_width, lines = (
        -(-count // STRIP) * STRIP
        for count in (image.width, after.width, image.channels * image.height)
    )
    pixels = STRIP * (2 * width + out_width) + lines * out_width
    scratch = 64 + sum(tables) + pixels * image.pixel_bytes
    return Operation(_resize, resizing, image, after, scratch=scratch)


@inline
def draw_box(resizing: Resizing, key: np.uint64) -> tuple[int, int, int, int]:
    """The top, left, height and width of the part of the image that is resized."""
    areas = resizing.least_area, resizing.most_area
    log_ratios = resizing.least_log_ratio, resizing.most_log_ratio
    for attempt in range(resizing.tries):
        width, height = sides(key, 2 + 2 * attempt, areas, log_ratios)
        if 0 < width <= resizing.width and 0 < height <= resizing.height:
            top = below(key, 0, resizing.height - height + 1)
            return top, below(key, 1, resizing.width - width + 1), height, width
    height, width = resizing.middle_height, resizing.middle_width
    return (resizing.height - height) // 2, (resizing.width - width) // 2, height, width


def _resize(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    resizing = settings[0]
    channels, _, _, out_height, out_width = resizing[:5]
    top, left, height, width = draw_box(resizing, key)
    down_head = viewed(scratch, np.int32)
    across_head, down = ahead(down_head, 4), ahead(down_head, 16)
    across = ahead(down, resizing.down_bytes // 4)
    kind = resizing.filter, resizing.antialias, 15 if resizing.uint8 else 0
    down_table = filters.prepare(down_head, down, height, float(height), out_height, kind)
    across_table = filters.prepare(across_head, across, width, float(width), out_width, kind)

    # Vectors can only add lines to lines, so the first pass works on transposed strips.
    stride, out_stride = (width + STRIP - 1) & -STRIP, (out_width + STRIP - 1) & -STRIP
    table_bytes = 64 + resizing.down_bytes + resizing.across_bytes
    strip = ahead(scratch, table_bytes // (1 if resizing.uint8 else 4))
    columns = ahead(strip, STRIP * stride)
    out_columns = ahead(columns, STRIP * stride)
    middle = ahead(out_columns, STRIP * out_stride)
    channel, y = 0, 0
    for first in range(0, channels * height, STRIP):
        for line in range(min(STRIP, channels * height - first)):
            start = (channel * resizing.height + top + y) * resizing.width + left
            copy_run(ahead(strip, line * stride), ahead(source, start), width)
            y += 1
            if y == height:
                channel, y = channel + 1, 0
        transpose(columns, strip, np.int64(STRIP), stride, width)
        mix(out_columns, STRIP, columns, STRIP, STRIP, across_table, False)
        done = ahead(middle, first * out_stride)
        transpose(done, out_columns, out_stride, np.int64(STRIP), np.int64(STRIP))

    for channel in range(channels):
        plane = ahead(middle, channel * height * out_stride)
        out = ahead(target, channel * out_height * out_width)
        mix(out, out_width, plane, out_stride, out_width, down_table, False)

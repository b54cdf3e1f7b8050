"""RandomErasing, of torchvision and of timm."""

import math
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from shardmill.base.jit import inline, part
from shardmill.base.keys import derive
from shardmill.images.transforms.draws import below, sides
from shardmill.images.transforms.machine import ahead
from shardmill.images.transforms.steps import (
    Entries,
    Form,
    Gate,
    Operation,
    Pointer,
    Unsupported,
    fill,
)

_TRIES = 10
_QUANTILES = 1024
_MOST_PATCHES = 64
_FILL, _NOISE, _COLOR = range(3)


class Erasing(NamedTuple):
    """The step's values are each channel's fill or, for noise, the normal quantiles."""

    channels: int
    height: int
    width: int
    filling: int
    least_area: float
    most_area: float
    least_log_ratio: float
    most_log_ratio: float
    least_patches: int = 1
    most_patches: int = 1
    """The patches of an image share the area."""


def random_erasing(transform: Any, image: Form) -> Entries:
    scale, ratio = transform.scale, transform.ratio
    noisy = transform.value is None or isinstance(transform.value, str)
    if (noisy and image.uint8) or not (0 <= scale[0] <= scale[1] and 0 < ratio[0] <= ratio[1]):
        raise Unsupported
    areas = (image.height * image.width * share for share in scale)
    erasing = Erasing(*image[:3], noisy, *areas, *map(math.log, ratio))
    values = _quantiles() if noisy else fill(transform.value, image)
    return [Gate(0, transform.p), Operation(_erase, erasing, image, image, values)]


def timm_erasing(transform: Any, image: Form) -> Entries:
    filling = _NOISE if transform.per_pixel else _COLOR if transform.rand_color else _FILL
    patches = transform.min_count, transform.max_count
    if (filling and image.uint8) or not 1 <= patches[0] <= patches[1] <= _MOST_PATCHES:
        raise Unsupported
    if not 0 <= transform.min_area <= transform.max_area:
        raise Unsupported
    area = image.height * image.width
    areas = area * transform.min_area, area * transform.max_area
    narrowest, widest = transform.log_aspect_ratio
    erasing = Erasing(*image[:3], filling, *areas, narrowest, widest, *patches)
    values = _quantiles() if filling else fill(0, image)
    return [Gate(0, transform.probability), Operation(_erase, erasing, image, image, values)]


@cache
def _quantiles() -> Any:
    values = np.array([NormalDist().inv_cdf((at + 0.5) / _QUANTILES) for at in range(_QUANTILES)])
    return values / values.std()


@inline
def draw_patch(erasing: Erasing, key: np.uint64, patches: int = 1) -> tuple[int, int, int, int]:
    """The top, left, height and width of what is erased. It is empty if no drawn one fits."""
    areas = erasing.least_area / patches, erasing.most_area / patches
    log_ratios = erasing.least_log_ratio, erasing.most_log_ratio
    for attempt in range(_TRIES):
        height, width = sides(key, 2 + 2 * attempt, areas, log_ratios)
        if height < erasing.height and width < erasing.width:
            top = below(key, 0, erasing.height - height + 1)
            return top, below(key, 1, erasing.width - width + 1), height, width
    return 0, 0, 0, 0


@inline
def _normal(quantiles: Pointer, bits: np.uint64) -> np.float32:
    """Half the sum of four coarse normal numbers is a fine one, and needs no logarithm."""
    total = np.float32(0)
    for shift in range(0, 64, 16):
        total += quantiles[np.int64(bits >> np.uint64(shift)) & (_QUANTILES - 1)]
    return total * np.float32(0.5)


def _erase(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    erasing = settings[0]
    for at in range(erasing.channels * erasing.height * erasing.width):
        target[at] = source[at]
    patches = erasing.least_patches + below(
        key, -2, erasing.most_patches - erasing.least_patches + 1
    )
    for _ in range(patches):
        _erase_patch(target, erasing, values, key, patches)
        key = derive(key, -3)


@part
def _erase_patch(
    target: Pointer, erasing: Erasing, values: Pointer, key: Any, patches: int
) -> None:
    top, left, height, width = draw_patch(erasing, key, patches)
    for channel in range(erasing.channels):
        for y in range(channel * erasing.height + top, channel * erasing.height + top + height):
            line = ahead(target, y * erasing.width + left)
            if erasing.filling == _NOISE:
                first = 2 + 2 * _TRIES + y * width
                for x in range(width):
                    line[x] = _normal(values, derive(key, first + x))
            else:
                value = values[channel]
                if erasing.filling == _COLOR:
                    value = _normal(values, derive(key, 2 + 2 * _TRIES + channel))
                for x in range(width):
                    line[x] = value
